//! How clients reach the service: over a Unix socket, or within one process.

use std::{io, path::Path};

use anyhow::{Result, anyhow};
use axum::http::Uri;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio_stream::StreamExt;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, Server},
};

use super::{
    proto::{profiler_client::ProfilerClient, profiler_server::ProfilerServer},
    service::Service,
};
use crate::net::{Stream, Token};

pub type Client = ProfilerClient<InterceptedService<Channel, Bearer>>;

/// Puts a token, if there is one, on each request.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub(super) fn new(token: Option<Token>) -> Result<Self> {
        let Some(token) = token else { return Ok(Self(None)) };
        let mut value: AsciiMetadataValue = format!("Bearer {}", token.expose()).parse()?;
        value.set_sensitive(true);
        Ok(Self(Some(value)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

pub async fn connect(path: &Path) -> Result<Client> {
    let shown = path.display();
    let stream = UnixStream::connect(path).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!("no daemon answers on {shown}: start one with `profiler run`, or give --socket or --data-dir")
        }
        io::ErrorKind::PermissionDenied => anyhow!(
            "permission denied for {shown}: try sudo, or join the group that the daemon was given \
             with --socket-group and log in again"
        ),
        _ => anyhow!("cannot connect to {shown}: {error}"),
    })?;
    client_over(stream).await
}

pub async fn connect_in_process(service: Service) -> Result<Client> {
    let (client_end, server_end) = tokio::io::duplex(256 << 10);
    let connections = tokio_stream::once(io::Result::Ok(server_end)).chain(tokio_stream::pending());
    tokio::spawn(Server::builder().serve_with_incoming(ProfilerServer::new(service), connections));
    client_over(client_end).await
}

async fn client_over(stream: impl Stream) -> Result<Client> {
    let channel = channel_over(stream, Uri::from_static("http://localhost")).await?;
    Ok(ProfilerClient::with_interceptor(channel, Bearer(None)))
}

/// `origin` is what requests name as their scheme and authority.
pub(super) async fn channel_over(stream: impl Stream, origin: Uri) -> Result<Channel> {
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the daemon has gone away"))
    });
    let endpoint = Endpoint::from_static("http://localhost").origin(origin);
    Ok(endpoint.connect_with_connector(connector).await?)
}
