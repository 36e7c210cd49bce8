//! Threads for everything that can block: the pipeline itself never touches a profiled process's
//! files, so one that hangs holds up only the samples that need it.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::event::{EventfdFlags, eventfd};

const MAX_THREADS: usize = 64;
/// Further jobs fail at once.
const MAX_QUEUED: usize = 4096;
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// How long samples wait for a job.
const PATIENCE: Duration = Duration::from_secs(10);

/// Our locks guard data that stays usable when a job panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Wakes a thread that polls.
#[derive(Clone)]
pub struct Bell(Arc<OwnedFd>);

impl Bell {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn ring(&self) {
        rustix::io::write(&self.0, &1_u64.to_ne_bytes()).ok();
    }

    /// Not needed by a thread that polls edge-triggered.
    pub fn silence(&self) {
        rustix::io::read(&self.0, &mut [0; 8]).ok();
    }

    pub fn waker(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets a sample know when the job that it waits for is over.
#[derive(Clone)]
pub struct Ticket {
    done: Arc<AtomicBool>,
    deadline: Instant,
}

impl Ticket {
    pub fn is_worth_waiting(&self) -> bool {
        !self.is_done() && Instant::now() < self.deadline
    }

    pub fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }
}

pub struct Job<T> {
    result: Arc<Mutex<Option<T>>>,
    ticket: Ticket,
}

impl<T> Job<T> {
    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    /// The result, once; `None` if the job panicked or was refused.
    pub fn poll(&self) -> Result<Option<T>, Ticket> {
        if self.ticket.is_done() { Ok(lock(&self.result).take()) } else { Err(self.ticket.clone()) }
    }
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle: usize,
}

#[derive(Clone)]
pub struct Workers {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    bell: Bell,
}

impl Workers {
    pub fn new(bell: Bell) -> Self {
        Self { shared: Arc::default(), bell }
    }

    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        let ticket = Ticket { done: Arc::default(), deadline: Instant::now() + PATIENCE };
        let job = Job { result: Arc::default(), ticket };
        let (result, done, bell) = (job.result.clone(), job.ticket.done.clone(), self.bell.clone());
        let mut queue = lock(&self.shared.0);
        if queue.jobs.len() >= MAX_QUEUED {
            done.store(true, Ordering::Release);
            return job;
        }
        queue.jobs.push_back(Box::new(move || {
            let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
            *lock(&result) = outcome;
            done.store(true, Ordering::Release);
            bell.ring();
        }));
        if queue.jobs.len() > queue.idle && queue.threads < MAX_THREADS {
            let shared = self.shared.clone();
            let thread =
                std::thread::Builder::new().name("worker".into()).spawn(move || serve(&shared));
            queue.threads += usize::from(thread.is_ok());
        }
        drop(queue);
        self.shared.1.notify_one();
        job
    }
}

fn serve((queue, arrival): &(Mutex<Queue>, Condvar)) {
    loop {
        let mut guard = lock(queue);
        guard.idle += 1;
        let waited = arrival.wait_timeout_while(guard, IDLE_LIFE, |queue| queue.jobs.is_empty());
        let (mut guard, _) = waited.unwrap_or_else(PoisonError::into_inner);
        guard.idle -= 1;
        let Some(job) = guard.jobs.pop_front() else {
            guard.threads -= 1;
            return;
        };
        drop(guard);
        job();
    }
}
