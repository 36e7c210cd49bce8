//! The RPCs. Each checks its request, and hands the work to the service.

use anyhow::Result;
use history::{
    export::Format,
    query,
    query::{Granularity, Grouping},
};
use tonic::{Request, Response, Status};

use super::{
    collectors, convert, export, findings, proto,
    proto::profiler_server::Profiler,
    reply::Stream,
    service::{Service, Streamed},
    status, views, watch,
};

#[tonic::async_trait]
impl Profiler for Service {
    type GetProfileStream = Stream<proto::GetProfileResponse>;
    type GetFlameGraphStream = Stream<proto::GetFlameGraphResponse>;
    type ListFunctionsStream = Stream<proto::ListFunctionsResponse>;
    type ListProcessesStream = Stream<proto::ListProcessesResponse>;
    type ListCallsStream = Stream<proto::ListCallsResponse>;
    type ListGroupsStream = Stream<proto::ListGroupsResponse>;
    type ListLabelsStream = Stream<proto::ListLabelsResponse>;
    type GetTimelineStream = Stream<proto::GetTimelineResponse>;
    type ListCollectorsStream = Stream<proto::ListCollectorsResponse>;
    type ExplainStream = Stream<proto::ExplainResponse>;
    type WatchStream = Stream<proto::WatchResponse>;
    type ExportStream = Stream<proto::ExportResponse>;

    async fn get_profile(
        &self,
        request: Request<proto::GetProfileRequest>,
    ) -> Streamed<proto::GetProfileResponse> {
        self.answer(request.into_inner().selection, Granularity::Full, |profile, reply| {
            let send = |part| reply.send(proto::GetProfileResponse { profile: Some(part) });
            send(views::profile_parts(profile, send)?)
        })
        .await
    }

    async fn get_flame_graph(
        &self,
        request: Request<proto::GetFlameGraphRequest>,
    ) -> Streamed<proto::GetFlameGraphResponse> {
        let proto::GetFlameGraphRequest { selection, base, inverted, max_nodes } =
            request.into_inner();
        self.compare(selection, base, Granularity::Stacks, move |compared, reply| {
            views::flame_graph(compared, inverted, views::limit(max_nodes), reply)
        })
        .await
    }

    async fn list_functions(
        &self,
        request: Request<proto::ListFunctionsRequest>,
    ) -> Streamed<proto::ListFunctionsResponse> {
        let proto::ListFunctionsRequest { selection, limit, base } = request.into_inner();
        self.compare(selection, base, Granularity::Stacks, move |compared, reply| {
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
        self.compare(selection, base, Granularity::Stacks, move |compared, reply| {
            views::calls(compared, &function, reply)
        })
        .await
    }

    async fn list_groups(
        &self,
        request: Request<proto::ListGroupsRequest>,
    ) -> Streamed<proto::ListGroupsResponse> {
        let proto::ListGroupsRequest { selection, base, grouping, label } = request.into_inner();
        let grouping = views::grouping(grouping, &label)?;
        if grouping == Grouping::Thread {
            return Err(Status::invalid_argument("only GetTimeline groups by thread"));
        }
        let granularity = if grouping == Grouping::Process {
            Granularity::ProgramTotals
        } else {
            Granularity::ProcessTotals
        };
        self.compare(selection, base, granularity, move |compared, reply| {
            views::groups(compared, &grouping, reply)
        })
        .await
    }

    async fn list_labels(
        &self,
        request: Request<proto::ListLabelsRequest>,
    ) -> Streamed<proto::ListLabelsResponse> {
        self.answer(request.into_inner().selection, Granularity::ProcessTotals, views::labels).await
    }

    async fn get_timeline(
        &self,
        request: Request<proto::GetTimelineRequest>,
    ) -> Streamed<proto::GetTimelineResponse> {
        let request = request.into_inner();
        let resolution = views::resolution(&request)?;
        self.spawn_query(
            request.selection,
            Granularity::ProcessTotals,
            move |service, selection, progress, reply| {
                let is_cancelled = &|| reply.is_abandoned();
                let timeline = query::timeline(
                    &*service.history,
                    selection,
                    resolution,
                    progress,
                    is_cancelled,
                )?;
                views::timeline(timeline, reply)
            },
        )
        .await
    }

    async fn list_processes(
        &self,
        request: Request<proto::ListProcessesRequest>,
    ) -> Streamed<proto::ListProcessesResponse> {
        self.answer(request.into_inner().selection, Granularity::Processes, views::processes).await
    }

    async fn list_collectors(
        &self,
        request: Request<proto::ListCollectorsRequest>,
    ) -> Streamed<proto::ListCollectorsResponse> {
        self.spawn_query(
            request.into_inner().selection,
            Granularity::ProcessTotals,
            |service, selection, progress, reply| {
                let is_cancelled = &|| reply.is_abandoned();
                let found =
                    query::collections(&*service.history, selection, progress, is_cancelled)?;
                collectors::send(found, reply)
            },
        )
        .await
    }

    async fn explain(
        &self,
        request: Request<proto::ExplainRequest>,
    ) -> Streamed<proto::ExplainResponse> {
        let proto::ExplainRequest { selection, base } = request.into_inner();
        let proto::Selection { window, filter, .. } = selection.unwrap_or_default();
        let selection = Some(proto::Selection { window, filter, ..Default::default() });
        self.spawn_query(
            selection,
            Granularity::Full,
            move |service, selection, progress, reply| {
                let base = base.map(|window| convert::window(Some(window))).transpose()?;
                findings::send(service, selection, base, progress, reply)
            },
        )
        .await
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Streamed<proto::WatchResponse> {
        let permit = self.admit_watch()?;
        watch::start(self.clone(), request.into_inner(), permit).map(Response::new)
    }

    async fn export(
        &self,
        request: Request<proto::ExportRequest>,
    ) -> Streamed<proto::ExportResponse> {
        let request = request.into_inner();
        let format = export::format(&request)?;
        let proto::ExportRequest { mut selection, base, name, .. } = request;
        // It holds every type, so it must not fail for the lack of one.
        if let Some(selection) = selection.as_mut().filter(|_| format == Format::Nettrace) {
            selection.set_sample_type(proto::SampleType::Unspecified);
        }
        let history = self.history.clone();
        self.compare(selection, base, format, move |compared, reply| {
            export::send(compared, &*history, format, &name, reply)
        })
        .await
    }

    async fn get_status(
        &self,
        _: Request<proto::GetStatusRequest>,
    ) -> Result<Response<proto::GetStatusResponse>, Status> {
        let _permit = self.admit_query()?;
        let progress = self.flush(false).await;
        let history = self.history.clone();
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
