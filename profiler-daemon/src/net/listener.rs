//! Accepts connections.
//!
//! A connection that has not authenticated yet gets little time, and is closed when too many newer
//! ones arrive. So clients that connect and then stall cannot keep anyone else out.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    net::{TcpListener, UnixListener},
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time,
};
use tokio_rustls::TlsAcceptor;

use super::{
    access::{Access, Connection},
    limits::{MAX_AUTHENTICATED, MAX_UNAUTHENTICATED, REQUEST_TIMEOUT},
    peer,
    stream::{Stream, set_tcp_options},
};

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    socket: Socket,
    tls: Option<TlsAcceptor>,
    access: Access,
}

impl Listener {
    pub fn tcp(socket: TcpListener, tls: Option<TlsAcceptor>, access: Access) -> Self {
        Self { socket: Socket::Tcp(socket), tls, access }
    }

    pub fn unix(socket: UnixListener) -> Self {
        Self { socket: Socket::Unix(socket), tls: None, access: Access::Connected }
    }

    /// Runs `handle` for each connection. Dropping the future closes them all.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        &self,
        handle: impl FnOnce(Box<dyn Stream>, Arc<Connection>) -> F + Clone + Send + 'static,
    ) -> Infallible {
        let slots = Arc::new(Semaphore::new(MAX_AUTHENTICATED));
        let mut tasks = JoinSet::new();
        let mut unauthenticated = Unauthenticated::default();
        loop {
            let Ok((stream, is_own_user)) = self.accept().await else {
                // Most likely we are out of file descriptors, and trying again at once would spin.
                time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            let connection =
                Arc::new(Connection::new(self.access.clone(), is_own_user, slots.clone()));
            let weak = Arc::downgrade(&connection);
            let task = tasks.spawn(serve_one(stream, self.tls.clone(), connection, handle.clone()));
            unauthenticated.push(task, weak);
            // In a burst of connections, this lets each one run before newer ones can push it out.
            tokio::task::yield_now().await;
        }
    }

    /// Returns the stream, and whether it is known to come from our own user or root.
    async fn accept(&self) -> io::Result<(Box<dyn Stream>, bool)> {
        match &self.socket {
            Socket::Unix(socket) => Ok((Box::new(socket.accept().await?.0), true)),
            Socket::Tcp(socket) => {
                let (stream, _) = socket.accept().await?;
                set_tcp_options(&stream).ok();
                let is_own_user = matches!(self.access, Access::OwnUser)
                    && peer::user(&stream)
                        .is_ok_and(|user| user == 0 || user == rustix::process::geteuid().as_raw());
                Ok((Box::new(stream), is_own_user))
            }
        }
    }
}

/// The connections that have not authenticated yet, oldest first, each with the task that serves it.
#[derive(Default)]
struct Unauthenticated(VecDeque<(AbortHandle, Weak<Connection>)>);

impl Unauthenticated {
    /// Closes the oldest connection if there is no room for the new one.
    fn push(&mut self, task: AbortHandle, connection: Weak<Connection>) {
        self.0.retain(|(_, earlier)| earlier.upgrade().is_some_and(|open| !open.is_admitted()));
        if self.0.len() >= MAX_UNAUTHENTICATED
            && let Some((oldest, _)) = self.0.pop_front()
        {
            oldest.abort();
        }
        self.0.push_back((task, connection));
    }
}

/// Closes the connection after `REQUEST_TIMEOUT`, unless a request on it has been admitted by then.
async fn serve_one<F: Future<Output = ()>>(
    stream: Box<dyn Stream>,
    tls: Option<TlsAcceptor>,
    connection: Arc<Connection>,
    handle: impl FnOnce(Box<dyn Stream>, Arc<Connection>) -> F,
) {
    let mut serving = pin!(async {
        let stream = match tls {
            None => stream,
            Some(tls) => match tls.accept(stream).await {
                Ok(stream) => Box::new(stream),
                // TLS has told the peer why. Logging it would let anyone fill the log.
                Err(_) => return,
            },
        };
        handle(stream, connection.clone()).await;
    });
    let is_still_open = time::timeout(REQUEST_TIMEOUT, &mut serving).await.is_err();
    if is_still_open && connection.is_admitted() {
        serving.await;
    }
}
