//! Keeps out other users of the host, and other sites that are open in the user's browser.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::net::{Connection, Denial};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, some browsers would send our own requests with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// The values of `Host` and `Origin` that the server accepts.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// Only `localhost` and loopback addresses, since another name may be one that a hostile site
    /// has pointed at loopback (DNS rebinding). Any port will do, since a tunnel changes it.
    Loopback,
    /// Any name, since the browser checks it against the certificate.
    Encrypted,
    /// Any name, over HTTP or through a proxy that adds TLS. A site that points its own name at
    /// this server still lacks the token.
    Unencrypted,
}

pub async fn admit(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    match connection.admit(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(Denial::TooManyConnections) => {
            let text = "too many connections are open: try again when one has ended";
            (StatusCode::TOO_MANY_REQUESTS, text).into_response()
        }
        Err(Denial::NoToken | Denial::OtherUser) => {
            let text = "the token is missing or wrong: give the configured one, or else the one in \
                        the link that `profiler status` shows";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
    }
}

pub async fn require_own_site(State(site): State<Site>, request: Request, next: Next) -> Response {
    let mut response = match refusal(site, request.headers()) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(site: Site, headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or("");
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else {
        return Some("the request names no host");
    };
    let name = authority.host().trim_matches(['[', ']']);
    let is_loopback = name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if site == Site::Loopback && !is_loopback {
        return Some("open this page as localhost or 127.0.0.1, if need be through an SSH tunnel");
    }
    let schemes: &[_] = match site {
        Site::Loopback => &["http"],
        Site::Encrypted => &["https"],
        Site::Unencrypted => &["http", "https"],
    };
    let is_own =
        |origin: &HeaderValue| schemes.iter().any(|scheme| *origin == format!("{scheme}://{host}"));
    (!headers.get_all(header::ORIGIN).iter().all(is_own))
        .then_some("other sites may not use this page")
}
