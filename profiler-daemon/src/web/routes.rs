//! The RPCs that the page uses, as `POST /api/METHOD`. A request is the RPC's message in JSON, and
//! a result is a line of JSON for each message of the stream.

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use serde::Serialize;
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Request, Status};
use tower_http::{CompressionLevel, compression::CompressionLayer};

use super::times;
use crate::api::{Service, proto, proto::profiler_server::Profiler};

const MAX_BODY_BYTES: usize = 64 << 10;

pub fn router(service: Service) -> Router {
    macro_rules! streamed {
        ($method:ident) => {
            post(async |State(service): State<Service>, Json(request)| {
                lines(service.$method(Request::new(request)).await?.into_inner()).await
            })
        };
    }
    Router::new()
        .route("/api/GetTimeline", streamed!(get_timeline))
        .route("/api/GetFlameGraph", streamed!(get_flame_graph))
        .route("/api/ListFunctions", streamed!(list_functions))
        .route("/api/ListCalls", streamed!(list_calls))
        .route("/api/ListGroups", streamed!(list_groups))
        .route("/api/ListLabels", streamed!(list_labels))
        .route("/api/ListCollectors", streamed!(list_collectors))
        .route("/api/Explain", streamed!(explain))
        .route("/api/GetStatus", post(status))
        .route("/api/ReadTimes", post(times::read))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .route("/api/Export", post(export))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(service)
}

async fn status(State(service): State<Service>) -> Result<Response, Failure> {
    let status = service.get_status(Request::new(proto::GetStatusRequest {})).await?;
    lines(tokio_stream::once(Ok(status.into_inner()))).await
}

/// Unlike the other routes, this one answers with the bytes of the file, and not with JSON.
async fn export(
    State(service): State<Service>,
    Json(request): Json<proto::ExportRequest>,
) -> Result<Response, Failure> {
    let parts = service.export(Request::new(request)).await?.into_inner();
    respond("application/octet-stream", parts.map(|part| Ok(part?.data))).await
}

async fn lines<T: Serialize>(
    messages: impl Stream<Item = Result<T, Status>> + Send + Unpin + 'static,
) -> Result<Response, Failure> {
    let lines = messages.map(|message| {
        let mut line =
            serde_json::to_vec(&message?).map_err(|error| Status::internal(error.to_string()))?;
        line.push(b'\n');
        Ok(line)
    });
    respond("application/x-ndjson", lines).await
}

/// Waits for the first part, so that a query which fails gets an HTTP error status. A later failure
/// breaks the connection, so that half a result is never taken for the whole.
async fn respond(
    content_type: &'static str,
    mut parts: impl Stream<Item = Result<Vec<u8>, Status>> + Send + Unpin + 'static,
) -> Result<Response, Failure> {
    let first = parts.next().await.transpose()?;
    let body = Body::from_stream(tokio_stream::iter(first.map(Ok)).chain(parts));
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}

struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, self.0.message().to_owned()).into_response()
    }
}
