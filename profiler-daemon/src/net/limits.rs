//! How much time, memory and how many connections the clients of one listener can take.

use std::time::Duration;

/// The time for the TLS handshake and the first request's headers together. Each part of a
/// request's body gets the same again.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// This is long enough to download days of history through a tunnel.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub const MAX_HEADER_BYTES: usize = 64 << 10;
/// Past this many connections that have not authenticated yet, the oldest one is closed.
pub const MAX_UNAUTHENTICATED: usize = 128;
/// Past this many authenticated connections, requests on further ones are refused.
pub const MAX_AUTHENTICATED: usize = 128;
