//! Accepts connections. One that has yet to show its credentials is a stranger: it has little time,
//! and makes way for newer ones, so strangers who stall can keep nobody out.

use std::{collections::VecDeque, convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, UnixListener},
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time,
};
use tokio_rustls::TlsAcceptor;

use super::{Access, PATIENCE, Stream, Visit, peer};

const MAX_STRANGERS: usize = 128;
/// Connections that have been admitted. Requests on further ones are refused.
const MAX_CONNECTIONS: usize = 128;

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Door {
    listener: Listener,
    tls: Option<TlsAcceptor>,
    access: Access,
}

impl Door {
    pub fn tcp(listener: TcpListener, tls: Option<TlsAcceptor>, access: Access) -> Self {
        Self { listener: Listener::Tcp(listener), tls, access }
    }

    pub fn unix(listener: UnixListener) -> Self {
        Self { listener: Listener::Unix(listener), tls: None, access: Access::Connected }
    }

    /// Runs `talk` for each connection. Dropping the future ends them all.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        &self,
        talk: impl FnOnce(Box<dyn Stream>, Arc<Visit>) -> F + Clone + Send + 'static,
    ) -> Infallible {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let (mut tasks, mut strangers) = (JoinSet::new(), VecDeque::<(AbortHandle, _)>::new());
        loop {
            let Ok((stream, is_own_user)) = self.accept().await else {
                // Most likely we are out of files, and trying again at once would spin.
                time::sleep(Duration::from_millis(200)).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            strangers.retain(|(_, visit)| {
                std::sync::Weak::<Visit>::upgrade(visit).is_some_and(|it| !it.is_admitted())
            });
            if strangers.len() >= MAX_STRANGERS
                && let Some((oldest, _)) = strangers.pop_front()
            {
                oldest.abort();
            }
            let (access, places) = (self.access.clone(), places.clone());
            let visit = Arc::new(Visit { access, is_own_user, places, place: Default::default() });
            let stranger = Arc::downgrade(&visit);
            let task = tasks.spawn(receive(stream, self.tls.clone(), visit, talk.clone()));
            strangers.push_back((task, stranger));
            // In a burst, each connection gets its turn before it can be the oldest.
            tokio::task::yield_now().await;
        }
    }

    /// The stream, and whether it is known to come from our own user.
    async fn accept(&self) -> io::Result<(Box<dyn Stream>, bool)> {
        match &self.listener {
            Listener::Unix(listener) => Ok((Box::new(listener.accept().await?.0), true)),
            Listener::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                super::tune(&stream).ok();
                let is_own_user = matches!(self.access, Access::OwnUser)
                    && peer::user(&stream)
                        .is_ok_and(|user| user == 0 || user == rustix::process::geteuid().as_raw());
                Ok((Box::new(stream), is_own_user))
            }
        }
    }
}

async fn receive<F: Future<Output = ()>>(
    stream: Box<dyn Stream>,
    tls: Option<TlsAcceptor>,
    visit: Arc<Visit>,
    talk: impl FnOnce(Box<dyn Stream>, Arc<Visit>) -> F,
) {
    let mut conversation = pin!(async {
        let stream = match tls {
            None => stream,
            Some(tls) => match tls.accept(stream).await {
                Ok(stream) => Box::new(stream),
                // The peer has been told why. Logging it would let anyone fill the log.
                Err(_) => return,
            },
        };
        talk(stream, visit.clone()).await;
    });
    if time::timeout(PATIENCE, &mut conversation).await.is_err() && visit.is_admitted() {
        conversation.await;
    }
}
