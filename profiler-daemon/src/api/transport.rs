//! How clients reach the service: over a Unix socket, or within one process.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use hyper_util::rt::TokioIo;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{UnixListener, UnixStream},
};
use tokio_stream::{StreamExt, wrappers::UnixListenerStream};
use tonic::transport::{Channel, Endpoint, Server};

use super::{
    Service,
    proto::{self, profiler_client::ProfilerClient, profiler_server::ProfilerServer},
};

pub type Client = ProfilerClient<Channel>;

const MAX_REQUEST_BYTES: usize = 256 << 10;

/// The daemon's socket. Its file goes when it does.
pub struct Socket {
    path: PathBuf,
    listener: Option<UnixListener>,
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
        Ok(Self { path: path.into(), listener: Some(listener) })
    }

    pub async fn serve(&mut self, service: Service) -> Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<ProfilerServer<Service>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let server = Server::builder()
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(ProfilerServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES));
        let listener = self.listener.take().context("the socket is already being served")?;
        Ok(server.serve_with_incoming(UnixListenerStream::new(listener)).await?)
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

async fn client_over(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Client> {
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the daemon has gone away"))
    });
    Ok(Client::new(
        Endpoint::from_static("http://localhost").connect_with_connector(connector).await?,
    ))
}
