//! The web page, and the HTTP server that gives it the API and gives Prometheus its metrics.

mod assets;
mod cost;
mod guard;
mod metrics;
mod routes;

use std::{convert::Infallible, io, sync::Arc};

use axum::{
    Extension,
    middleware::{from_fn, from_fn_with_state},
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, time};
use tokio_rustls::TlsAcceptor;
use tower::Layer;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use self::guard::Site;
use crate::{
    api::Service,
    net,
    net::{Access, Door, Stream, Token, Visit},
};

pub struct Server {
    pub url: String,
    door: Door,
    site: Site,
    /// Stands in when no credentials are configured. It lasts as long as the daemon, so it is worth
    /// nothing to whoever has the port next.
    own_token: Option<Token>,
}

impl Server {
    pub fn new(
        url: String,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
        access: Option<Access>,
        site: Site,
    ) -> io::Result<Self> {
        let (access, own_token) = match access {
            Some(access) => (access, None),
            None => Token::random().map(|token| (Access::Token(token.clone()), Some(token)))?,
        };
        Ok(Self { url, door: Door::tcp(listener, tls, access), site, own_token })
    }

    /// Our own token follows a `#`, which a browser sends nowhere. A configured one is never told.
    pub fn link(&self) -> String {
        match &self.own_token {
            Some(token) => format!("{}#token={}", self.url, token.expose()),
            None => self.url.clone(),
        }
    }

    pub async fn serve(&self, service: Service) -> Infallible {
        let (api, metrics) = (routes::router(service.clone()), metrics::router(service));
        // Prometheus cannot know a token that is new at each start, and the metrics name nothing.
        let (private, open) = match self.own_token {
            Some(_) => (api, assets::router().merge(metrics)),
            None => (api.merge(metrics), assets::router()),
        };
        let router = private
            .route_layer(from_fn(guard::admit))
            .merge(open)
            .layer(RequestBodyTimeoutLayer::new(net::PATIENCE))
            .layer(from_fn_with_state(self.site, guard::require_own_site));
        let mut http = http1::Builder::new();
        // Each connection carries one request, so the door's patience covers its head.
        http.header_read_timeout(None).max_buf_size(net::MAX_HEADER_BYTES).keep_alive(false);
        let talk = move |stream: Box<dyn Stream>, visit: Arc<Visit>| async move {
            let service = TowerToHyperService::new(Extension(visit).layer(router));
            // When the browser hangs up, this drops the query's stream, which cancels the query.
            let connection = http.serve_connection(TokioIo::new(stream), service);
            time::timeout(net::LONGEST_ANSWER, connection).await.ok();
        };
        self.door.serve(talk).await
    }
}
