//! Threads for everything that can block. The pipeline never touches a profiled process's files or
//! memory itself, so a read that hangs holds up only the samples that need it.
//!
//! Most jobs cost less than waking a thread does. So threads are called one at a time, and the next
//! joins in only if jobs are still queued a moment later.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, Thread, ThreadId},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    clock::{Clock, MILLISECOND, SECOND},
    job::{Job, Pending},
    lock::lock,
    priority::Urgent,
    waker::Waker,
};

/// A thread whose job takes this long is replaced, up to `MAX_STUCK` of them.
const STUCK_AFTER: u64 = 700 * MILLISECOND;
const MAX_STUCK: usize = 1024;
/// Room for a few jobs of every process on a large host. Further ones fail at once.
const MAX_QUEUED: usize = 1 << 18;
/// How long queued jobs are left to the threads that are at work.
const JOIN_DELAY: u64 = MILLISECOND;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long samples wait for a job, and how much longer for each job that is ahead of it.
const TIMEOUT: u64 = 10 * SECOND;
const TIMEOUT_PER_JOB: u64 = MILLISECOND;

/// The workers' side of a job. It counts as done when it is dropped, whether it has run or not.
struct Task {
    work: Option<Box<dyn FnOnce() + Send>>,
    series: Option<u64>,
    /// Dead once the `Job` has been dropped.
    result: Weak<dyn Send + Sync>,
    done: Arc<AtomicBool>,
}

impl Task {
    /// Gives its series.
    fn run(mut self) -> Option<u64> {
        if let Some(work) = self.work.take() {
            work();
        }
        self.series
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Release);
    }
}

/// Tasks that run one after another. The first is ready or running, and the others wait here.
struct Series {
    advanced_at: u64,
    waiting: VecDeque<Task>,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<Task>,
    series: HashMap<u64, Series>,
    /// How many tasks wait in all series together.
    in_series: usize,
    /// The time at which each busy thread began its job.
    busy: HashMap<ThreadId, u64>,
    /// The last is called first, so that those which are not needed end.
    idle: Vec<Thread>,
    /// Whether a thread has been called, and has yet to look for a job.
    has_called: bool,
    /// Whether a job has ended without a wake-up. The thread that was called makes up for that.
    owes_wake: bool,
    threads: usize,
    stuck: usize,
}

impl Queue {
    /// Makes the next task of a series ready.
    fn advance(&mut self, key: Option<u64>, now: u64) {
        let Some((key, mut series)) = key.and_then(|key| self.series.remove_entry(&key)) else {
            return;
        };
        if let Some(next) = series.waiting.pop_front() {
            self.in_series -= 1;
            self.ready.push_back(next);
            self.series.insert(key, Series { advanced_at: now, ..series });
        }
    }
}

struct Pool {
    queue: Mutex<Queue>,
    waker: Waker,
    clock: Clock,
    max_threads: usize,
}

/// A pool of threads, which start when there is work and end when there is none.
#[derive(Clone)]
pub struct Workers(Arc<Pool>);

impl Workers {
    /// `waker` is woken when jobs have ended. With no threads allowed, jobs run only in `run_queued`.
    pub fn new(waker: Waker, clock: Clock, max_threads: usize) -> Self {
        Self(Arc::new(Pool { queue: Mutex::default(), waker, clock, max_threads }))
    }

    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        self.run_in_series(None, work)
    }

    /// Jobs with the same key run one after another, so they take a single thread if they hang.
    pub fn run_in_series<T: Send + 'static>(
        &self,
        key: Option<u64>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        let job = self.run_later(key, work);
        self.start_queued();
        job
    }

    pub fn start_queued(&self) {
        self.call_thread(lock(&self.0.queue));
    }

    /// As `run_in_series`, but the job may wait for `start_queued`. This is for a job that takes all
    /// the work that has piled up by then, since waking a thread costs more than one piece of it.
    pub fn run_later<T: Send + 'static>(
        &self,
        key: Option<u64>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        let result = Arc::new(Mutex::new(None));
        let done = Arc::<AtomicBool>::default();
        let place = Arc::downgrade(&result);
        let task = Task {
            series: key,
            result: place.clone(),
            done: done.clone(),
            work: Some(Box::new(move || {
                let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
                if let Some(place) = place.upgrade() {
                    *lock(&place) = outcome;
                }
            })),
        };
        let (began, ahead) = self.submit(task);
        let deadline = began + TIMEOUT + TIMEOUT_PER_JOB * ahead as u64;
        Job { result, pending: Pending { done, clock: self.0.clock, began, deadline } }
    }

    /// Says when the wait for the task began, and how many are ahead of it.
    fn submit(&self, task: Task) -> (u64, usize) {
        let now = self.0.clock.now();
        let queue = &mut *lock(&self.0.queue);
        let ahead = queue.ready.len();
        if ahead + queue.in_series >= MAX_QUEUED {
            return (now, 0);
        }
        if let Some(key) = task.series {
            if let Some(series) = queue.series.get_mut(&key) {
                series.waiting.push_back(task);
                queue.in_series += 1;
                return (series.advanced_at, ahead + series.waiting.len());
            }
            queue.series.insert(key, Series { advanced_at: now, waiting: VecDeque::new() });
        }
        queue.ready.push_back(task);
        (now, ahead)
    }

    /// Wakes or starts a thread, if jobs are queued and none is on its way.
    fn call_thread(&self, mut queue: MutexGuard<'_, Queue>) {
        if queue.has_called || queue.ready.is_empty() {
            return;
        }
        if let Some(idle) = queue.idle.pop() {
            queue.has_called = true;
            drop(queue);
            idle.unpark();
        } else if queue.threads < self.0.max_threads + queue.stuck.min(MAX_STUCK) {
            let workers = self.clone();
            let builder = thread::Builder::new().name("worker".into());
            queue.has_called = builder.spawn(move || workers.serve()).is_ok();
            queue.threads += usize::from(queue.has_called);
        }
    }

    /// Replaces the threads that hang, and drops the jobs behind them that nobody waits for.
    pub fn maintain(&self) {
        let now = self.0.clock.now();
        let mut queue = lock(&self.0.queue);
        queue.stuck = queue.busy.values().filter(|&&began| began + STUCK_AFTER < now).count();
        for series in queue.series.values_mut() {
            series.waiting.retain(|task| task.result.strong_count() > 0);
        }
        queue.in_series = queue.series.values().map(|series| series.waiting.len()).sum();
        let room = 64.max(2 * queue.ready.len());
        queue.ready.shrink_to(room);
        self.call_thread(queue);
    }

    /// Runs the queued jobs on this thread, and says whether there were any. A job stays queued, as
    /// if it hung, while `hangs` is true of its series. This is how a test orders jobs exactly.
    pub fn run_queued(&self, hangs: impl Fn(Option<u64>) -> bool) -> bool {
        let mut has_run = false;
        loop {
            let mut queue = lock(&self.0.queue);
            let next = queue.ready.iter().position(|task| !hangs(task.series));
            let Some(task) = next.and_then(|index| queue.ready.remove(index)) else {
                return has_run;
            };
            drop(queue);
            let series = task.run();
            lock(&self.0.queue).advance(series, self.0.clock.now());
            has_run = true;
        }
    }

    fn serve(&self) {
        let _urgent = Urgent::begin_if_crowded();
        let this = thread::current();
        loop {
            self.wait_for_busy_threads();
            self.work_until_idle(&this);
            if !self.wait_for_call(&this) {
                return;
            }
        }
    }

    /// One that has only just begun its job will probably be back for the rest.
    fn wait_for_busy_threads(&self) {
        let latest = lock(&self.0.queue).busy.values().copied().max();
        if latest.is_some_and(|began| self.0.clock.now() < began + JOIN_DELAY) {
            thread::sleep(Duration::from_nanos(JOIN_DELAY));
        }
    }

    fn work_until_idle(&self, this: &Thread) {
        let Pool { queue, waker, clock, .. } = &*self.0;
        let mut guard = lock(queue);
        guard.has_called = false;
        while let Some(task) = guard.ready.pop_front() {
            guard.busy.insert(this.id(), clock.now());
            let must_wake = !guard.has_called && std::mem::take(&mut guard.owes_wake);
            self.call_thread(guard);
            if must_wake {
                waker.wake();
            }
            let series = task.run();
            guard = lock(queue);
            guard.advance(series, clock.now());
            guard.owes_wake = true;
        }
        // The woken thread may at once have a new job, so this one must be idle by then.
        guard.busy.remove(&this.id());
        guard.idle.push(this.clone());
        let must_wake = std::mem::take(&mut guard.owes_wake);
        drop(guard);
        if must_wake {
            waker.wake();
        }
    }

    /// Says whether a call came. If not, the thread must end.
    fn wait_for_call(&self, this: &Thread) -> bool {
        let until = Instant::now() + IDLE_TIMEOUT;
        loop {
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
            let mut queue = lock(&self.0.queue);
            let Some(place) = queue.idle.iter().position(|it| it.id() == this.id()) else {
                return true;
            };
            if Instant::now() >= until {
                queue.idle.remove(place);
                queue.threads -= 1;
                return false;
            }
        }
    }
}

#[test]
fn a_job_is_announced_though_the_next_one_hangs() {
    use rustix::event::{PollFd, PollFlags, poll};

    let waker = Waker::new().unwrap();
    let workers = Workers::new(waker.clone(), Clock::system(), 8);
    let gate = Arc::new(Mutex::new(()));
    let _closed = lock(&gate);
    let quick = workers.run_later(None, || ());
    let hang = |gate: Arc<Mutex<()>>| workers.run_later(None, move || drop(lock(&gate)));
    let _hung = [gate.clone(), gate.clone(), gate.clone()].map(hang);
    workers.start_queued();
    let patience = Duration::from_secs(60).try_into().unwrap();
    assert_eq!(poll(&mut [PollFd::new(&waker, PollFlags::IN)], Some(&patience)), Ok(1));
    assert!(quick.poll().is_ok());
}

#[test]
fn jobs_that_hang_take_one_thread_for_each_series_and_hold_up_no_others() {
    let workers = Workers::new(Waker::new().unwrap(), Clock::system(), 2);
    let gate = Arc::new(Mutex::new(()));
    let closed = lock(&gate);
    let hang = |number: u64| {
        let gate = gate.clone();
        workers.run_in_series(Some(number % 2), move || drop(lock(&gate)))
    };
    let hung: Vec<_> = (0..100).map(hang).collect();
    let others: Vec<_> = (0..10_000).map(|_| workers.run(|| ())).collect();
    let finish = |job: &Job<()>| loop {
        match job.poll() {
            Ok(result) => return result.unwrap(),
            Err(pending) => assert!(pending.age() < 60 * SECOND),
        }
        workers.maintain();
        std::thread::sleep(Duration::from_millis(10));
    };
    others.iter().for_each(finish);
    assert!(hung.iter().all(|job| job.poll().is_err()));
    assert_eq!(lock(&workers.0.queue).in_series, 98);
    drop(closed);
    hung.iter().for_each(finish);
}

#[test]
fn a_job_that_ends_just_after_it_was_polled_is_not_given_up_on() {
    let workers = Workers::new(Waker::new().unwrap(), Clock::system(), 0);
    let job = workers.run(|| 7);
    let pending = job.poll().unwrap_err();
    assert!(!pending.is_due());
    workers.run_queued(|_| false);
    assert!(pending.is_due() && pending.is_worth_waiting());
    assert_eq!(job.poll().ok(), Some(Some(7)));
}
