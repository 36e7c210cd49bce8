//! Admits queries, and runs each on a thread of its own.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use history::{
    export::Format,
    query,
    query::{Base, Compared, Granularity, Profile, Refusal, Sampling, Selection, Symbols},
    store::{History, LeafDetail},
};
use model::Progress;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Response, Status};

use super::{
    convert,
    live::Live,
    proto, query_thread,
    reply::{Reply, Stream},
};
use crate::symbols::DebugFiles;

/// Calls beyond these are refused.
const MAX_QUERIES: usize = 16;
const MAX_WATCHES: usize = 32;
/// If the pipeline takes longer than this to flush, a query goes on with what the disk already has.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Service {
    pub(super) history: Arc<dyn History>,
    pub(super) live: Option<Arc<Live>>,
    pub(super) page_url: String,
    debug_files: Option<DebugFiles>,
    queries: Arc<Semaphore>,
    watches: Arc<Semaphore>,
}

pub type Streamed<T> = Result<Response<Stream<T>>, Status>;

/// What an RPC needs of the samples that its request selects.
pub struct Detail {
    granularity: Granularity,
    keeps_locations: bool,
    shows_frames: bool,
}

impl From<Granularity> for Detail {
    fn from(granularity: Granularity) -> Self {
        Self { granularity, keeps_locations: false, shows_frames: granularity.keeps_stacks() }
    }
}

impl From<Format> for Detail {
    fn from(format: Format) -> Self {
        Self {
            granularity: format.granularity(),
            keeps_locations: format.has_locations(),
            shows_frames: true,
        }
    }
}

impl Service {
    pub fn new(history: impl History + 'static, live: Option<Live>) -> Self {
        Self {
            history: Arc::new(history),
            live: live.map(Arc::new),
            page_url: String::new(),
            debug_files: None,
            queries: Arc::new(Semaphore::new(MAX_QUERIES)),
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
        }
    }

    /// Sets the address of the web page, for `GetStatus` to report.
    pub fn with_page_url(self, page_url: String) -> Self {
        Self { page_url, ..self }
    }

    pub fn with_debug_files(self, debug_files: Option<DebugFiles>) -> Self {
        Self { debug_files, ..self }
    }

    /// What one query may use of `--symbols`. It stops looking once the client has hung up.
    pub(super) fn symbols<T: Send + 'static>(&self, reply: &Reply<T>) -> Option<Arc<dyn Symbols>> {
        let client = reply.0.downgrade();
        let is_cancelled = move || client.upgrade().is_none_or(|client| client.is_closed());
        Some(self.debug_files.as_ref()?.for_query(Box::new(is_cancelled)))
    }

    pub(super) fn admit_query(&self) -> Result<OwnedSemaphorePermit, Status> {
        admit(&self.queries, "queries")
    }

    pub(super) fn admit_watch(&self) -> Result<OwnedSemaphorePermit, Status> {
        admit(&self.watches, "watches")
    }

    /// Has the pipeline write its samples to the store. Returns `None` if nothing is being sampled.
    pub(super) async fn flush(&self, wants_sources: bool) -> Option<Progress> {
        let flush = self.live.as_ref()?.remote.flush(wants_sources);
        match tokio::time::timeout(FLUSH_TIMEOUT, flush).await {
            Ok(progress) => progress,
            Err(_) => Some(Progress::default()),
        }
    }

    /// Reads the selected profile, and passes it to `respond`, which sends the result.
    pub(super) async fn answer<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        granularity: Granularity,
        respond: impl FnOnce(&Profile, &Reply<T>) -> Result<()> + Send + 'static,
    ) -> Streamed<T> {
        self.compare(selection, None, granularity, |compared, reply| {
            respond(compared.profile, reply)
        })
        .await
    }

    /// Like `answer`, but also reads the window `base`, if there is one.
    pub(super) async fn compare<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        base: Option<proto::Window>,
        detail: impl Into<Detail>,
        respond: impl FnOnce(Compared<'_>, &Reply<T>) -> Result<()> + Send + 'static,
    ) -> Streamed<T> {
        let base_window = base.map(|window| convert::window(Some(window))).transpose();
        let base_window = base_window.map_err(|error| convert::status(&error))?;
        self.spawn_query(selection, detail, move |service, selection, progress, reply| {
            let profile = &mut service.nonempty_profile(selection, progress, reply)?;
            let read_base = |window| {
                Base::read(&*service.history, profile, window, progress, &|| reply.is_abandoned())
            };
            let base = base_window.map(read_base).transpose()?;
            respond(Compared { profile, base: base.as_ref() }, reply)
        })
        .await
    }

    /// Flushes the pipeline, and then runs `query`. If that fails, its error ends the stream.
    pub(super) async fn spawn_query<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        detail: impl Into<Detail>,
        query: impl FnOnce(&Self, &Selection, Option<&Progress>, &Reply<T>) -> Result<()>
        + Send
        + 'static,
    ) -> Streamed<T> {
        let Detail { granularity, keeps_locations, shows_frames } = detail.into();
        let mut selection =
            convert::selection(selection).map_err(|error| convert::status(&error))?;
        let permit = self.admit_query()?;
        let (reply, stream) = Reply::channel();
        selection.granularity = granularity;
        selection.view.keeps_locations = keeps_locations;
        selection.view.symbols = self.symbols(&reply);
        let needs_frames = shows_frames || !selection.stack_filter.is_empty();
        let progress =
            self.flush(needs_frames && selection.view.leaf_detail() != LeafDetail::None).await;
        let service = self.clone();
        let errors = reply.0.clone();
        let work = query_thread::spawn(&errors, move || {
            let _permit = permit;
            let progress = query::settle(&*service.history, &mut selection)?.or(progress);
            query(&service, &selection, progress.as_ref(), &reply)
        });
        // A client takes the end of the stream for success, so a panic must be reported too.
        tokio::spawn(async move {
            if let Err(error) = work.await.unwrap_or_else(|panic| Err(panic.into())) {
                errors.send(Err(convert::status(&error))).await.ok();
            }
        });
        Ok(Response::new(stream))
    }

    pub(super) fn nonempty_profile<T>(
        &self,
        selection: &Selection,
        progress: Option<&Progress>,
        reply: &Reply<T>,
    ) -> Result<Profile> {
        let profile =
            query::profile(&*self.history, selection, progress, &|| reply.is_abandoned())?;
        if profile.entries.is_empty() || !profile.was_recorded() {
            let sampling = self.live.as_ref().map(|live| Sampling {
                only_commands: live.options.only_commands,
                filter: live.options.filter.clone(),
                running: live.inspector.running(),
            });
            return Err(
                Refusal::Empty(query::why_empty(&*self.history, &profile, sampling)?).into()
            );
        }
        Ok(profile)
    }
}

fn admit(permits: &Arc<Semaphore>, what: &str) -> Result<OwnedSemaphorePermit, Status> {
    let full = |_| {
        Status::resource_exhausted(format!(
            "too many {what} are running: try again when one has ended"
        ))
    };
    permits.clone().try_acquire_owned().map_err(full)
}
