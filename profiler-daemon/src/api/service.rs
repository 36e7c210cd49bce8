//! The RPCs.

use std::{
    io::{BufWriter, Write},
    sync::Arc,
};

use agent::{pipeline, pipeline::Remote, process::Inspector};
use anyhow::Result;
use fleet::Shipper;
use history::{
    export,
    export::{Export, Format},
    query,
    query::{Base, Compared, Grain, Grouping, Profile, Refusal, Sampling, Selection},
    store::History,
};
use model::Progress;
use sys::settings;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status};

use super::{
    convert, proto,
    proto::{export_request, profiler_server::Profiler},
    reply::{Parts, Reply, Stream, profile_parts},
    status, views, watch,
};

/// Further calls are refused.
const MAX_QUERIES: usize = 16;
const MAX_WATCHES: usize = 32;
/// After this, a query goes on with what the disk already has.
const FLUSH_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// The pipeline that fills the store, or has just filled it.
pub struct Live {
    pub remote: Remote,
    pub options: pipeline::Options,
    pub started: i64,
    pub inspector: Inspector,
    pub shippers: Vec<Arc<Shipper>>,
}

#[derive(Clone)]
pub struct Service {
    pub(super) history: Arc<dyn History>,
    pub(super) live: Option<Arc<Live>>,
    queries: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    page_url: String,
}

type Streamed<T> = Result<Response<Stream<T>>, Status>;

impl Service {
    pub fn new(history: impl History + 'static, live: Option<Live>) -> Self {
        let (queries, watches) =
            (Semaphore::new(MAX_QUERIES).into(), Semaphore::new(MAX_WATCHES).into());
        let (history, live) = (Arc::new(history), live.map(Arc::new));
        Self { history, live, queries, watches, page_url: String::new() }
    }

    /// `GetStatus` then tells where the web page is.
    pub fn with_page_url(self, page_url: String) -> Self {
        Self { page_url, ..self }
    }

    /// `None` if nothing is being sampled.
    pub(super) async fn flush(&self) -> Option<Progress> {
        let flushed =
            tokio::time::timeout(FLUSH_PATIENCE, self.live.as_ref()?.remote.flush()).await;
        flushed.unwrap_or_else(|_| Some(Progress::default()))
    }

    /// Adds up the selection on a thread of its own, and lets `respond` send what it makes of that.
    async fn answer<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        grain: Grain,
        respond: impl FnOnce(&Profile, &Reply<T>) -> Result<()> + Send + 'static,
    ) -> Streamed<T> {
        self.compare(selection, None, grain, |compared, reply| respond(compared.profile, reply))
            .await
    }

    /// Like `answer`, and adds up the window `base` too.
    async fn compare<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        base: Option<proto::Window>,
        grain: Grain,
        respond: impl FnOnce(Compared<'_>, &Reply<T>) -> Result<()> + Send + 'static,
    ) -> Streamed<T> {
        let base = base.map(|window| {
            convert::selection(Some(proto::Selection {
                window: Some(window),
                ..Default::default()
            }))
        });
        let base = base.transpose().map_err(|error| convert::status(&error))?.map(|it| it.window);
        self.spawn_query(selection, move |service, selection, progress, reply| {
            let selection = &Selection { grain, ..selection.clone() };
            let profile = &service.nonempty_profile(selection, progress, reply)?;
            let base = base.map(|window| {
                Base::read(&*service.history, profile, window, progress, &|| reply.is_abandoned())
            });
            respond(Compared { profile, base: base.transpose()?.as_ref() }, reply)
        })
        .await
    }

    async fn spawn_query<T: Send + 'static>(
        &self,
        selection: Option<proto::Selection>,
        query: impl FnOnce(&Self, &Selection, Option<&Progress>, &Reply<T>) -> Result<()>
        + Send
        + 'static,
    ) -> Streamed<T> {
        let selection = convert::selection(selection).map_err(|error| convert::status(&error))?;
        let permit = admit(&self.queries, "queries")?;
        let progress = self.flush().await;
        let ((reply, stream), service) = (Reply::channel(), self.clone());
        let errors = reply.0.clone();
        let work = tokio::task::spawn_blocking(move || {
            let outcome = query(&service, &selection, progress.as_ref(), &reply);
            settings::release_free_memory();
            drop(permit);
            outcome
        });
        // A stream that merely ended would pass for a whole result, so a panic is reported too.
        tokio::spawn(async move {
            if let Err(error) = work.await.unwrap_or_else(|panic| Err(panic.into())) {
                errors.send(Err(convert::status(&error))).await.ok();
            }
        });
        Ok(Response::new(stream))
    }

    fn nonempty_profile<T>(
        &self,
        selection: &Selection,
        progress: Option<&Progress>,
        reply: &Reply<T>,
    ) -> Result<Profile> {
        let profile =
            query::profile(&*self.history, selection, progress, &|| reply.is_abandoned())?;
        if profile.entries.is_empty() || selection.thread_time && !profile.has_waits {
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

fn admit(places: &Arc<Semaphore>, what: &str) -> Result<OwnedSemaphorePermit, Status> {
    let full = |_| {
        Status::resource_exhausted(format!(
            "too many {what} are running: try again when one has ended"
        ))
    };
    places.clone().try_acquire_owned().map_err(full)
}

#[tonic::async_trait]
impl Profiler for Service {
    type GetProfileStream = Stream<proto::GetProfileResponse>;
    type GetFlameGraphStream = Stream<proto::GetFlameGraphResponse>;
    type ListFunctionsStream = Stream<proto::ListFunctionsResponse>;
    type ListProcessesStream = Stream<proto::ListProcessesResponse>;
    type ListCallsStream = Stream<proto::ListCallsResponse>;
    type ListGroupsStream = Stream<proto::ListGroupsResponse>;
    type GetTimelineStream = Stream<proto::GetTimelineResponse>;
    type WatchStream = Stream<proto::WatchResponse>;
    type ExportStream = Stream<proto::ExportResponse>;

    async fn get_profile(
        &self,
        request: Request<proto::GetProfileRequest>,
    ) -> Streamed<proto::GetProfileResponse> {
        self.answer(request.into_inner().selection, Grain::Full, |profile, reply| {
            let send = |part| reply.send(proto::GetProfileResponse { profile: Some(part) });
            send(profile_parts(profile, send)?)
        })
        .await
    }

    async fn get_flame_graph(
        &self,
        request: Request<proto::GetFlameGraphRequest>,
    ) -> Streamed<proto::GetFlameGraphResponse> {
        let proto::GetFlameGraphRequest { selection, base, inverted, max_nodes } =
            request.into_inner();
        self.compare(selection, base, Grain::Stacks, move |compared, reply| {
            views::flame_graph(compared, inverted, views::limit(max_nodes), reply)
        })
        .await
    }

    async fn list_functions(
        &self,
        request: Request<proto::ListFunctionsRequest>,
    ) -> Streamed<proto::ListFunctionsResponse> {
        let proto::ListFunctionsRequest { selection, limit, base } = request.into_inner();
        self.compare(selection, base, Grain::Stacks, move |compared, reply| {
            views::functions(compared, views::limit(limit), reply)
        })
        .await
    }

    async fn list_calls(
        &self,
        request: Request<proto::ListCallsRequest>,
    ) -> Streamed<proto::ListCallsResponse> {
        let proto::ListCallsRequest { selection, base, function } = request.into_inner();
        let function =
            function.ok_or_else(|| Status::invalid_argument("the function is missing"))?;
        self.compare(selection, base, Grain::Stacks, move |compared, reply| {
            views::calls(compared, &function, reply)
        })
        .await
    }

    async fn list_groups(
        &self,
        request: Request<proto::ListGroupsRequest>,
    ) -> Streamed<proto::ListGroupsResponse> {
        let proto::ListGroupsRequest { selection, base, grouping } = request.into_inner();
        let grouping = views::grouping(grouping)?;
        if grouping == Grouping::Thread {
            return Err(Status::invalid_argument("only GetTimeline groups by thread"));
        }
        let grain =
            if grouping == Grouping::Process { Grain::ProgramWeights } else { Grain::Weights };
        self.compare(selection, base, grain, move |compared, reply| {
            views::groups(compared, grouping, reply)
        })
        .await
    }

    async fn get_timeline(
        &self,
        request: Request<proto::GetTimelineRequest>,
    ) -> Streamed<proto::GetTimelineResponse> {
        let request = request.into_inner();
        let resolution = views::resolution(&request)?;
        self.spawn_query(request.selection, move |service, selection, progress, reply| {
            let is_cancelled = &|| reply.is_abandoned();
            let timeline =
                query::timeline(&*service.history, selection, resolution, progress, is_cancelled)?;
            views::timeline(timeline, reply)
        })
        .await
    }

    async fn list_processes(
        &self,
        request: Request<proto::ListProcessesRequest>,
    ) -> Streamed<proto::ListProcessesResponse> {
        self.answer(request.into_inner().selection, Grain::Processes, |profile, reply| {
            let mut busiest: Vec<_> = profile.processes.iter().collect();
            busiest.sort_by_key(|it| (std::cmp::Reverse(it.weight.nanos), it.process.pid));
            let first = proto::ListProcessesResponse {
                summary: Some(convert::summary(profile)),
                processes: vec![],
            };
            let mut parts = Parts::new(first, |part| reply.send(part));
            parts.extend(
                |it| &mut it.processes,
                busiest.into_iter().map(|it| convert::process(profile, it)),
            )?;
            reply.send(parts.finish())
        })
        .await
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Streamed<proto::WatchResponse> {
        watch::start(self.clone(), request.into_inner(), admit(&self.watches, "watches")?)
            .map(Response::new)
    }

    async fn export(
        &self,
        request: Request<proto::ExportRequest>,
    ) -> Streamed<proto::ExportResponse> {
        let (request, history) = (request.into_inner(), self.history.clone());
        let format = match request.format() {
            export_request::Format::Folded => Format::Folded,
            export_request::Format::Svg => Format::Svg,
            export_request::Format::TraceZip => Format::TraceZip,
            export_request::Format::Pprof => Format::Pprof,
            export_request::Format::Speedscope => Format::Speedscope,
            export_request::Format::Unspecified => {
                return Err(Status::invalid_argument("the format is missing or unknown"));
            }
        };
        if request.base.is_some() && format != Format::Svg {
            return Err(Status::invalid_argument("only an SVG can show a comparison"));
        }
        self.compare(request.selection, request.base, format.grain(), move |compared, reply| {
            let profile = compared.profile;
            let name = if request.name.is_empty() {
                "profile"
            } else {
                &request.name[..request.name.floor_char_boundary(200)]
            };
            let export = Export { format, name, profile, history: &*history };
            let mut summary = convert::summary(profile);
            summary.warnings.extend(export.note());
            let comparison = views::comparison(compared);
            reply.send(proto::ExportResponse {
                summary: Some(summary),
                comparison,
                data: vec![],
            })?;
            let mut out = BufWriter::with_capacity(256 << 10, reply);
            match compared.base {
                Some(base) => export::write_diff_svg(profile, base, &mut out)?,
                None => export.write(&mut out)?,
            }
            Ok(out.flush()?)
        })
        .await
    }

    async fn get_status(
        &self,
        _: Request<proto::GetStatusRequest>,
    ) -> Result<Response<proto::GetStatusResponse>, Status> {
        let _permit = admit(&self.queries, "queries")?;
        let (progress, history) = (self.flush().await, self.history.clone());
        let stored = tokio::task::spawn_blocking(move || history.overview()).await;
        let stored = stored
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|error| convert::status(&error))?;
        Ok(Response::new(proto::GetStatusResponse {
            page_url: self.page_url.clone(),
            fleet: self.history.delay_millis().is_some(),
            ..status::response(stored, progress, self.live.as_deref())
        }))
    }
}
