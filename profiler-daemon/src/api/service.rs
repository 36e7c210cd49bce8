//! The RPCs.

use std::{
    io::{BufWriter, Write},
    sync::Arc,
};

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status};

use super::{
    convert,
    proto::{self, export_request, get_flame_graph_response, profiler_server::Profiler},
    reply::{Parts, Reply, Stream, profile_parts},
    watch,
};
use crate::{
    export::{Export, Format},
    pipeline::{self, Remote},
    process::Inspector,
    profile::{Effect, Reason},
    query::{self, FlameGraph, Label, Profile, Refusal, Sampling, Selection},
    store::{Progress, Reader},
    system,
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
}

#[derive(Clone)]
pub struct Service {
    pub(super) reader: Reader,
    pub(super) live: Option<Arc<Live>>,
    queries: Arc<Semaphore>,
    watches: Arc<Semaphore>,
}

type Streamed<T> = Result<Response<Stream<T>>, Status>;

impl Service {
    pub fn new(reader: Reader, live: Option<Live>) -> Self {
        let (queries, watches) =
            (Semaphore::new(MAX_QUERIES).into(), Semaphore::new(MAX_WATCHES).into());
        Self { reader, live: live.map(Arc::new), queries, watches }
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
        respond: impl FnOnce(&Profile, &Reply<T>) -> Result<()> + Send + 'static,
    ) -> Streamed<T> {
        let selection = convert::selection(selection).map_err(|error| convert::status(&error))?;
        let permit = admit(&self.queries, "queries")?;
        let progress = self.flush().await;
        let ((reply, stream), service) = (Reply::channel(), self.clone());
        let errors = reply.0.clone();
        let work = tokio::task::spawn_blocking(move || {
            let outcome = service
                .nonempty_profile(&selection, progress.as_ref(), &reply)
                .and_then(|it| respond(&it, &reply));
            system::release_free_memory();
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
        let profile = query::profile(&self.reader, selection, progress, &|| reply.is_abandoned())?;
        if profile.entries.is_empty() || selection.thread_time && !profile.has_waits {
            let sampling = self.live.as_ref().map(|live| Sampling {
                only_commands: live.options.only_commands,
                filter: live.options.filter.clone(),
                running: live.inspector.running(),
            });
            return Err(Refusal::Empty(query::why_empty(&self.reader, &profile, sampling)?).into());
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
    type WatchStream = Stream<proto::WatchResponse>;
    type ExportStream = Stream<proto::ExportResponse>;

    async fn get_profile(
        &self,
        request: Request<proto::GetProfileRequest>,
    ) -> Streamed<proto::GetProfileResponse> {
        self.answer(request.into_inner().selection, |profile, reply| {
            let send = |part| reply.send(proto::GetProfileResponse { profile: Some(part) });
            send(profile_parts(profile, send)?)
        })
        .await
    }

    async fn get_flame_graph(
        &self,
        request: Request<proto::GetFlameGraphRequest>,
    ) -> Streamed<proto::GetFlameGraphResponse> {
        self.answer(request.into_inner().selection, |profile, reply| {
            let graph = FlameGraph::new(profile, |label| match label {
                Label::Process(name) => (name, None),
                Label::Frame(frame) => (&*frame.name, Some(frame.hash)),
            });
            let nodes = graph.nodes.iter().map(|node| get_flame_graph_response::Node {
                depth: node.depth,
                frame: node.label,
                self_samples: node.own.samples,
                total_samples: node.total.samples,
                self_time_ns: node.own.nanos,
                total_time_ns: node.total.nanos,
            });
            let first = proto::GetFlameGraphResponse {
                summary: Some(convert::summary(profile)),
                ..Default::default()
            };
            let mut parts = Parts::new(first, |part| reply.send(part));
            parts.extend(|it| &mut it.frames, graph.labels.iter().map(convert::label))?;
            parts.extend(|it| &mut it.nodes, nodes)?;
            reply.send(parts.finish())
        })
        .await
    }

    async fn list_functions(
        &self,
        request: Request<proto::ListFunctionsRequest>,
    ) -> Streamed<proto::ListFunctionsResponse> {
        let proto::ListFunctionsRequest { selection, limit } = request.into_inner();
        self.answer(selection, move |profile, reply| {
            let ranked = query::rank_functions(profile).into_iter().take(if limit == 0 {
                usize::MAX
            } else {
                limit as usize
            });
            let functions = ranked.map(|function| proto::Function {
                frame: Some(convert::frame(function.frame)),
                self_samples: function.own.samples,
                total_samples: function.total.samples,
                self_time_ns: function.own.nanos,
                self_states: convert::states(profile, function.own_states),
                total_time_ns: function.total.nanos,
            });
            let first = proto::ListFunctionsResponse {
                summary: Some(convert::summary(profile)),
                functions: vec![],
            };
            let mut parts = Parts::new(first, |part| reply.send(part));
            parts.extend(|it| &mut it.functions, functions)?;
            reply.send(parts.finish())
        })
        .await
    }

    async fn list_processes(
        &self,
        request: Request<proto::ListProcessesRequest>,
    ) -> Streamed<proto::ListProcessesResponse> {
        self.answer(request.into_inner().selection, |profile, reply| {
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
        let (request, reader) = (request.into_inner(), self.reader.clone());
        let format = match request.format() {
            export_request::Format::Folded => Format::Folded,
            export_request::Format::Svg => Format::Svg,
            export_request::Format::TraceZip => Format::TraceZip,
            export_request::Format::Unspecified => {
                return Err(Status::invalid_argument("the format is missing or unknown"));
            }
        };
        self.answer(request.selection, move |profile, reply| {
            let name = if request.name.is_empty() {
                "profile"
            } else {
                &request.name[..request.name.floor_char_boundary(200)]
            };
            let export = Export { format, name, profile, reader: &reader };
            let mut summary = convert::summary(profile);
            summary.warnings.extend(export.note());
            reply.send(proto::ExportResponse { summary: Some(summary), data: vec![] })?;
            let mut out = BufWriter::with_capacity(256 << 10, reply);
            export.write(&mut out)?;
            Ok(out.flush()?)
        })
        .await
    }

    async fn get_status(
        &self,
        _: Request<proto::GetStatusRequest>,
    ) -> Result<Response<proto::GetStatusResponse>, Status> {
        let _permit = admit(&self.queries, "queries")?;
        let (progress, reader) = (self.flush().await, self.reader.clone());
        let stored = tokio::task::spawn_blocking(move || reader.overview()).await;
        let stored = stored
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|error| convert::status(&error))?;
        let mut warnings = stored.warnings;
        let is_stuck = progress.as_ref().is_some_and(|it| it.complete_until == 0);
        warnings.extend(
            is_stuck.then(|| {
                "the daemon is waiting for the disk, so these are the stored figures".into()
            }),
        );
        let (samples, counts) = progress
            .filter(|_| !is_stuck)
            .map_or((stored.samples, stored.counts), |it| (it.samples, it.counts));
        Ok(Response::new(proto::GetStatusResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            sampling: self.live.is_some(),
            thread_time: self.live.as_ref().is_some_and(|live| live.options.capture.thread_time),
            started_unix_ms: self.live.as_ref().map_or(0, |live| live.started),
            frequency_hz: self.live.as_ref().map_or(0, |live| live.options.capture.frequency),
            samples,
            lost_samples: counts.total(Effect::Lost),
            counters: Reason::ALL
                .iter()
                .map(|&reason| convert::counter((reason, counts.get(reason))))
                .collect(),
            stored_window: stored.window.map(Into::into),
            stored_samples: stored.samples,
            stored_bytes: stored.bytes,
            warnings,
        }))
    }
}
