//! Keeps out other users of the host, and other sites that are open in the user's browser.

use std::{io, net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;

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

/// It lasts as long as the daemon, so it is worth nothing to whoever has the port next.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn new() -> io::Result<Self> {
        // Up to 256 bytes always come whole.
        let mut bytes = [0; 16];
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(format!("{:032x}", u128::from_ne_bytes(bytes)).into()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// The token is no cookie, since a browser sends those to every port of a host.
pub async fn require_token(State(token): State<Token>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
    match given.and_then(|it| it.strip_prefix(b"Bearer ")) {
        Some(given) if given.ct_eq(token.text().as_bytes()).into() => next.run(request).await,
        _ => {
            let text = "the token is missing or out of date: `profiler status` gives the link";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
    }
}

pub async fn require_own_site(request: Request, next: Next) -> Response {
    let mut response = match refusal(request.headers()) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Another name in `Host` may be one that a site has pointed at loopback. Any port will do, since
/// a tunnel changes it.
fn refusal(headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or("");
    let is_loopback = host.parse::<Authority>().is_ok_and(|it| {
        it.host().eq_ignore_ascii_case("localhost")
            || it.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    if !is_loopback || host.contains('@') {
        return Some("open this page as localhost or 127.0.0.1, if need be through an SSH tunnel");
    }
    let is_foreign = |origin: &HeaderValue| *origin != format!("http://{host}");
    headers
        .get_all(header::ORIGIN)
        .iter()
        .any(is_foreign)
        .then_some("other sites may not use this page")
}
