//! The web page, and the HTTP server that gives it the API.

mod assets;
mod guard;
mod routes;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::middleware::{from_fn, from_fn_with_state};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time};
use tower_http::timeout::RequestBodyTimeoutLayer;

use self::guard::Token;
use crate::api::Service;

/// Further connections wait in the kernel. Each carries one request.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// Long enough to download days of history through a tunnel.
const LONGEST_CONNECTION: Duration = Duration::from_secs(30 * 60);

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    token: Token,
}

impl Server {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        Ok(Self { address: listener.local_addr()?, listener, token: Token::new()? })
    }

    /// The token follows a `#`, which a browser sends nowhere.
    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token.text())
    }

    pub async fn serve(self, service: Service) {
        let router = routes::router(service)
            .route_layer(from_fn_with_state(self.token, guard::require_token))
            .merge(assets::router())
            .layer(RequestBodyTimeoutLayer::new(REQUEST_PATIENCE))
            .layer(from_fn(guard::require_own_site));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REQUEST_PATIENCE)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false);
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = self.listener.accept().await else {
                // Most likely we are out of files, and trying again at once would spin.
                time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            stream.set_nodelay(true).ok();
            let service = TowerToHyperService::new(router.clone());
            // When the browser hangs up, this drops the query's stream, which cancels the query.
            let connection = http.serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                time::timeout(LONGEST_CONNECTION, connection).await.ok();
                drop(place);
            });
        }
    }
}
