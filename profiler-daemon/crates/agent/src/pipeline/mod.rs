//! Runs capture and the stages after it on one thread, for the daemon and for `record` alike.

mod late;
mod ledgers;
#[cfg(test)]
mod ledgers_tests;
mod newcomers;
mod output;
mod parked;
mod shedding;
mod sleepers;
mod stages;
mod steering;
mod thread;
mod wait_stack;
mod waits;
mod walk;

use std::{sync::mpsc, thread::JoinHandle};

use anyhow::{Context, Result, anyhow};
use model::{Filter, OnCommit, Progress, Sink};
use sys::Bell;
use tokio::sync::oneshot;

use crate::{capture, runtime::Attach};

#[derive(Clone)]
pub struct Options {
    pub capture: capture::Options,
    pub filter: Filter,
    pub attach: Attach,
    /// Keep only the commands that this process runs, and their descendants.
    pub only_commands: bool,
}

enum Request {
    Flush(OnCommit),
    Stop,
}

/// Asks things of a running pipeline.
#[derive(Clone)]
pub struct Remote {
    requests: mpsc::Sender<Request>,
    bell: Bell,
}

impl Remote {
    /// Makes the store hold all that has been sampled. Gives `None` if the pipeline has ended.
    pub async fn flush(&self) -> Option<Progress> {
        let (reply, progress) = oneshot::channel();
        self.send(Request::Flush(Box::new(|progress| drop(reply.send(progress)))));
        progress.await.ok()
    }

    fn send(&self, request: Request) {
        self.requests.send(request).ok();
        self.bell.ring();
    }
}

pub struct Pipeline {
    pub remote: Remote,
    thread: JoinHandle<Result<()>>,
    /// Closed when the thread ends.
    alive: oneshot::Receiver<()>,
}

impl Pipeline {
    /// Returns once every CPU is being sampled.
    pub fn start(
        options: Options,
        open_sink: impl FnOnce(Option<u64>) -> Result<Box<dyn Sink>> + Send + 'static,
    ) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let remote = Remote { requests, bell: Bell::new()? };
        let (bell, (started, has_started), (life, alive)) =
            (remote.bell.clone(), mpsc::channel(), oneshot::channel());
        let thread = std::thread::Builder::new().name("pipeline".into()).spawn(move || {
            let _life = life;
            let running = thread::Thread::start(options, open_sink, inbox, bell)?;
            started.send(()).ok();
            running.run()
        })?;
        let pipeline = Self { remote, thread, alive };
        match has_started.recv() {
            Ok(()) => Ok(pipeline),
            Err(_) => Err(pipeline.stop().err().context("the pipeline ended at once")?),
        }
    }

    /// Completes only if the pipeline fails. `stop` then says why.
    pub async fn failed(&mut self) {
        (&mut self.alive).await.ok();
    }

    /// Returns when all samples are in the store.
    pub fn stop(self) -> Result<()> {
        self.remote.send(Request::Stop);
        self.thread.join().map_err(|_| anyhow!("the pipeline crashed"))?
    }
}
