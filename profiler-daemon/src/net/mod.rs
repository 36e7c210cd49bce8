//! What every listener shares: TLS, who may come in, and the limits on connections.

mod access;
mod door;
mod peer;
pub mod tls;

use std::{io, time::Duration};

pub use access::{Access, Denial, Token, Visit};
pub use door::Door;
use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

/// For a handshake and the head of a request together, and for each part of a request's body.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough to download days of history through a tunnel.
pub const LONGEST_ANSWER: Duration = Duration::from_secs(30 * 60);
pub const MAX_HEADER_BYTES: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The kernel then finds a peer that has vanished within two minutes. Pings of our own would also
/// drop one that is only paused.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(10))?;
    Ok(sockopt::set_tcp_keepcnt(stream, 6)?)
}

/// A static glibc would load the host's NSS modules, such as mDNS, which are built for another
/// glibc and can crash it. The hosts file and DNS are built in.
pub fn resolve_without_plugins() {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: this is the declaration in <nss.h>, and both strings end in a zero and never go.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
