//! The HTTP server: its routes, and which of them need credentials.

use std::{convert::Infallible, io, sync::Arc};

use axum::{
    Extension, Router,
    middleware::{from_fn, from_fn_with_state},
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, time};
use tokio_rustls::TlsAcceptor;
use tower::Layer;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::{assets, guard, guard::Site, metrics, routes};
use crate::{
    api::Service,
    net,
    net::{Access, Connection, Listener, Stream, Token},
};

pub struct Server {
    pub url: String,
    listener: Listener,
    site: Site,
    /// A random token, made when no credentials are configured. It is new at each start, so it is
    /// useless to another program that takes over the port and is sent it by a browser.
    random_token: Option<Token>,
}

impl Server {
    pub fn new(
        url: String,
        socket: TcpListener,
        tls: Option<TlsAcceptor>,
        access: Option<Access>,
        site: Site,
    ) -> io::Result<Self> {
        let (access, random_token) = match access {
            Some(access) => (access, None),
            None => {
                let token = Token::random()?;
                (Access::Token(token.clone()), Some(token))
            }
        };
        Ok(Self { url, listener: Listener::tcp(socket, tls, access), site, random_token })
    }

    /// The URL to open. A random token follows a `#`, which a browser never sends to a server. A
    /// configured token is never shown.
    pub fn link(&self) -> String {
        match &self.random_token {
            Some(token) => format!("{}#token={}", self.url, token.expose()),
            None => self.url.clone(),
        }
    }

    pub async fn serve(&self, service: Service) -> Infallible {
        let api = routes::router(service.clone());
        let metrics = metrics::router(service);
        // Prometheus cannot know a random token, so the metrics are then open. They name no process.
        let (private, open) = match self.random_token {
            Some(_) => (api, assets::router().merge(metrics)),
            None => (api.merge(metrics), assets::router()),
        };
        let router = private
            .route_layer(from_fn(guard::admit))
            .merge(open)
            .layer(RequestBodyTimeoutLayer::new(net::REQUEST_TIMEOUT))
            .layer(from_fn_with_state(self.site, guard::require_own_site));
        serve_http(&self.listener, router).await
    }
}

/// Serves `/metrics` and nothing else, to anyone.
pub async fn serve_metrics(listener: &Listener, service: Service) -> Infallible {
    serve_http(listener, metrics::router(service)).await
}

async fn serve_http(listener: &Listener, router: Router) -> Infallible {
    let mut http = http1::Builder::new();
    // Each connection carries one request, so the listener's own timeout covers its headers.
    http.header_read_timeout(None).max_buf_size(net::MAX_HEADER_BYTES).keep_alive(false);
    let handle = move |stream: Box<dyn Stream>, connection: Arc<Connection>| async move {
        let service = TowerToHyperService::new(Extension(connection).layer(router));
        // When the browser hangs up, this drops the query's stream, which cancels the query.
        let serving = http.serve_connection(TokioIo::new(stream), service);
        time::timeout(net::RESPONSE_TIMEOUT, serving).await.ok();
    };
    listener.serve(handle).await
}
