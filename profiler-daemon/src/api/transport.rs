//! How clients reach the service: over a Unix socket, or within one process.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use axum::http::Uri;
use hyper_util::rt::TokioIo;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::StreamExt;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, Server},
};

use super::{
    Service,
    proto::{profiler_client::ProfilerClient, profiler_server::ProfilerServer},
};
use crate::net::{Listener, Stream, Token};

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

/// The daemon's socket. Its file goes when it does.
pub struct Socket {
    pub path: PathBuf,
    pub listener: Listener,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        let shown = path.display();
        match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => bail!(
                "another daemon already answers on {shown}: stop it, or choose another --socket"
            ),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                if !fs::symlink_metadata(path)?.file_type().is_socket() {
                    bail!("{shown} exists and is not a socket: choose another --socket");
                }
                fs::remove_file(path)?;
            }
            Err(_) => {}
        }
        let listener =
            listen_privately(path).with_context(|| format!("cannot listen on {shown}"))?;
        Ok(Self { path: path.into(), listener: Listener::unix(listener) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    let address = SocketAddrUnix::new(path)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(Path::new("")))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    // Linux gives the file the mode of the socket, so there is no moment at which it is open to all.
    rustix::fs::fchmod(&socket, 0o600.into())?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 128)?;
    UnixListener::from_std(socket.into())
}

pub async fn connect(path: &Path) -> Result<Client> {
    let shown = path.display();
    let stream = UnixStream::connect(path).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!("no daemon answers on {shown}: start one with `profiler run`, or give --socket or --data-dir")
        }
        io::ErrorKind::PermissionDenied => anyhow!("permission denied for {shown}, which only the daemon's user may open: try sudo"),
        _ => anyhow!("cannot connect to {shown}: {error}"),
    })?;
    client_over(stream).await
}

pub async fn connect_in_process(service: Service) -> Result<Client> {
    let (near, far) = tokio::io::duplex(256 << 10);
    let connections = tokio_stream::once(io::Result::Ok(far)).chain(tokio_stream::pending());
    tokio::spawn(Server::builder().serve_with_incoming(ProfilerServer::new(service), connections));
    client_over(near).await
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
