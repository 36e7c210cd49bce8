//! What the gRPC and HTTP servers share: TLS, authentication, and the limits on connections.
//!
//! A [`Listener`] accepts connections and hands each to a server, together with a [`Connection`].
//! The server asks that `Connection` to authenticate each request, by the listener's [`Access`] rule.

mod access;
mod limits;
mod listener;
mod peer;
mod resolver;
mod stream;
pub mod tls;

pub use access::{Access, Connection, Denial, Token};
pub use limits::{MAX_HEADER_BYTES, REQUEST_TIMEOUT, RESPONSE_TIMEOUT};
pub use listener::Listener;
pub use resolver::resolve_without_plugins;
pub use stream::{Stream, set_tcp_options};
