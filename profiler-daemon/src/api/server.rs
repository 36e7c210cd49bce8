//! Serves gRPC, with health checks and reflection, on a socket or a port.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use axum::{
    Extension,
    body::{Body, HttpBody},
    extract::Request,
    middleware::{Next, from_fn},
    response::Response,
};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tonic::{Status, service::Routes};
use tower::Layer;
use tower_http::timeout::TimeoutBody;

use super::{proto, proto::profiler_server::ProfilerServer, service::Service};
use crate::{
    net,
    net::{Connection, Denial, Listener, Stream},
};

const MAX_REQUEST_BYTES: usize = 256 << 10;
/// These two are small, because a client with no token can make us hold that much for each stream.
const MAX_HEALTH_CHECK_BYTES: usize = 1 << 10;
const MAX_HEADER_BYTES: u32 = 8 << 10;
/// For one connection. It is more than the service runs at once, so that a client with too many calls
/// gets the service's refusal, and is not left waiting for a stream.
const MAX_STREAMS: u32 = 64;

pub async fn serve(listener: &Listener, service: Service) -> Result<Infallible> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ProfilerServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let profiler = ProfilerServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    let router = Routes::from(Routes::new(profiler).into_axum_router().layer(from_fn(limit_time)))
        .add_service(health.max_decoding_message_size(MAX_HEALTH_CHECK_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        .into_axum_router()
        .layer(from_fn(admit))
        .with_state(());
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    let handle = move |stream: Box<dyn Stream>, connection: Arc<Connection>| async move {
        let service = TowerToHyperService::new(Extension(connection).layer(router));
        http.serve_connection(TokioIo::new(stream), service).await.ok();
    };
    Ok(listener.serve(handle).await)
}

async fn admit(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    // Load balancers have no token, and a health check reveals nothing.
    let is_health_check = request.uri().path().starts_with("/grpc.health.v1.Health/");
    let Some(denial) = connection.admit(request.headers()).err().filter(|_| !is_health_check)
    else {
        return next.run(request).await;
    };
    let status = match denial {
        Denial::NoToken => Status::unauthenticated(
            "the token is missing or wrong: give the server's with --token-file or PROFILER_TOKEN",
        ),
        Denial::OtherUser => Status::permission_denied(
            "the server has no token, so it answers only its own user and root: try sudo, or \
             start it with --token-file",
        ),
        Denial::TooManyConnections => Status::resource_exhausted(
            "too many connections are open: try again when one has ended",
        ),
    };
    status.into_http()
}

async fn limit_time(request: Request, next: Next) -> Response {
    let is_watch = request.uri().path() == "/profiler.v1.Profiler/Watch";
    let request = request.map(|body| Body::new(TimeoutBody::new(net::REQUEST_TIMEOUT, body)));
    match tokio::time::timeout(net::RESPONSE_TIMEOUT, next.run(request)).await {
        // A refusal has no body, and must end with its headers. Wrapping the body would prevent that.
        Ok(response) if is_watch || response.body().is_end_stream() => response,
        Ok(response) => {
            response.map(|body| Body::new(TimeoutBody::new(net::RESPONSE_TIMEOUT, body)))
        }
        Err(_) => Status::deadline_exceeded("the call took too long").into_http(),
    }
}
