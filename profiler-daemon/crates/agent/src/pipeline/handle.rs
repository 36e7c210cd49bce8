//! Starts the pipeline's thread on the real kernel, and talks to it from outside.

use std::{os::fd::AsFd, sync::mpsc, thread::JoinHandle};

use anyhow::{Context, Result, anyhow};
use model::{Progress, Sink};
use runtimes::Registry;
use sys::{Clock, PidView, ProcFs, Waker, Workers, memory, priority::Urgent};
use tokio::sync::oneshot;

use super::{
    event_loop::{EventLoop, Request},
    options::{Environment, Options},
};
use crate::capture::{self, Capture};

/// Asks things of a running pipeline.
#[derive(Clone)]
pub struct Remote {
    requests: mpsc::Sender<Request>,
    waker: Waker,
}

impl Remote {
    /// Makes the sink hold all that has been sampled. Gives `None` if the pipeline has ended.
    ///
    /// `wants_sources` asks for inlined functions and lines too, which can take a second longer.
    pub async fn flush(&self, wants_sources: bool) -> Option<Progress> {
        let (reply, progress) = oneshot::channel();
        let reply = Box::new(|progress| drop(reply.send(progress)));
        self.send(Request::Flush { reply, wants_sources });
        progress.await.ok()
    }

    fn send(&self, request: Request) {
        self.requests.send(request).ok();
        self.waker.wake();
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
    ///
    /// `open_sink` is called on the pipeline's thread, with the sampling period if waits are recorded.
    pub fn start(
        options: Options,
        open_sink: impl FnOnce(Option<u64>) -> Result<Box<dyn Sink>> + Send + 'static,
    ) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (started, has_started) = mpsc::channel();
        let (held_while_alive, alive) = oneshot::channel();
        let waker = Waker::new()?;
        let remote = Remote { requests, waker: waker.clone() };
        let thread = std::thread::Builder::new().name("pipeline".into()).spawn(move || {
            let _held_while_alive = held_while_alive;
            let _urgent = Urgent::begin();
            let event_loop = start_sampling(options, open_sink, inbox, waker)?;
            started.send(()).ok();
            event_loop.run()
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

    /// Returns when all samples are in the sink.
    pub fn stop(self) -> Result<()> {
        self.remote.send(Request::Stop);
        self.thread.join().map_err(|_| anyhow!("the pipeline crashed"))?
    }
}

fn start_sampling(
    options: Options,
    open_sink: impl FnOnce(Option<u64>) -> Result<Box<dyn Sink>>,
    inbox: mpsc::Receiver<Request>,
    waker: Waker,
) -> Result<EventLoop<Capture>> {
    let pids = PidView::detect()?;
    let clock = Clock::system();
    let (capture, control) =
        memory::count_kernel_memory_of(|| Capture::start(options.capture, &pids, clock))?;
    capture.wake_on(waker.as_fd())?;
    let environment = Environment {
        clock,
        proc_fs: ProcFs::system(),
        kernel_modules: "/sys/module".into(),
        cpus: capture::online_cpus()?.len(),
        workers: Workers::new(waker, clock, capture.sizes.workers),
        registry: Registry::BUILT_IN,
        max_pending_bytes: capture.sizes.pending_bytes,
        shards: capture.sizes.shards,
    };
    let sink = open_sink(options.capture.thread_time.then(|| options.capture.period_ns()))?;
    EventLoop::new(options, environment, capture, Box::new(control), sink, inbox)
}
