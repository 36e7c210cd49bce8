//! The daemon's Unix socket.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, FileTypeExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::net::UnixListener;

use crate::net::Listener;

/// Dropping this removes the socket's file.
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
