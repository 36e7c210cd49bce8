//! Threads for everything that can block: the pipeline itself never touches a profiled process's
//! files, so one that hangs holds up only the samples that need it.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread::ThreadId,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use rustix::event::{EventfdFlags, eventfd};

/// A thread whose job takes this long is replaced, up to `MAX_STUCK` of them.
const STUCK_AFTER: Duration = Duration::from_millis(700);
const MAX_STUCK: usize = 1024;
/// Room for a few jobs of every process on a large host. Further ones fail at once.
const MAX_QUEUED: usize = 1 << 18;
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// How long samples wait for a job, and how much longer for each job that is ahead of it.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_PER_JOB: Duration = Duration::from_millis(1);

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
    /// When it was asked for, or the job ahead of it in its lane began.
    began: Instant,
    deadline: Instant,
}

impl Ticket {
    /// Only time decides: a job can end just after it was polled, and its result must not be missed.
    pub fn is_worth_waiting(&self) -> bool {
        Instant::now() < self.deadline
    }

    /// Whether a sample that waits on it should be tried again.
    pub fn is_due(&self) -> bool {
        self.is_done() || !self.is_worth_waiting()
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }
}

pub struct Job<T> {
    result: Arc<Mutex<Option<T>>>,
    ticket: Ticket,
}

impl<T> Job<T> {
    /// The result, once; `None` if the job panicked or was refused.
    pub fn poll(&self) -> Result<Option<T>, Ticket> {
        if self.ticket.is_done() { Ok(lock(&self.result).take()) } else { Err(self.ticket.clone()) }
    }
}

/// Its ticket is done when it is dropped, whether it has run or not.
struct Task {
    work: Option<Box<dyn FnOnce() + Send>>,
    lane: Option<u64>,
    /// Dead once the `Job` has been dropped.
    result: Weak<dyn Send + Sync>,
    done: Arc<AtomicBool>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Release);
    }
}

/// One of its tasks is ready or running, and the others wait here.
struct Lane {
    moved_at: Instant,
    waiting: VecDeque<Task>,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<Task>,
    lanes: HashMap<u64, Lane>,
    in_lanes: usize,
    /// With the time at which each began its job.
    busy: HashMap<ThreadId, Instant>,
    threads: usize,
    stuck: usize,
}

#[derive(Clone)]
pub struct Workers {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    bell: Bell,
    max_threads: usize,
}

impl Workers {
    pub fn new(bell: Bell, max_threads: usize) -> Self {
        Self { shared: Arc::default(), bell, max_threads }
    }

    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        self.run_in_lane(None, work)
    }

    /// The jobs of one lane run one after another, so they take a single thread if they hang.
    pub fn run_in_lane<T: Send + 'static>(
        &self,
        lane: Option<u64>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        let (result, done) = (Arc::new(Mutex::new(None)), Arc::<AtomicBool>::default());
        let place = Arc::downgrade(&result);
        let task = Task {
            lane,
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
        let deadline = began + PATIENCE + PATIENCE_PER_JOB * ahead as u32;
        Job { result, ticket: Ticket { done, began, deadline } }
    }

    /// Says when the wait for it began, and how many jobs are ahead of it.
    fn submit(&self, task: Task) -> (Instant, usize) {
        let (mut guard, now) = (lock(&self.shared.0), Instant::now());
        let queue = &mut *guard;
        let ahead = queue.ready.len();
        if ahead + queue.in_lanes >= MAX_QUEUED {
            return (now, 0);
        }
        if let Some(key) = task.lane {
            if let Some(lane) = queue.lanes.get_mut(&key) {
                lane.waiting.push_back(task);
                queue.in_lanes += 1;
                return (lane.moved_at, ahead + lane.waiting.len());
            }
            queue.lanes.insert(key, Lane { moved_at: now, waiting: VecDeque::new() });
        }
        queue.ready.push_back(task);
        self.hire(queue);
        drop(guard);
        self.shared.1.notify_one();
        (now, ahead)
    }

    fn hire(&self, queue: &mut Queue) {
        let limit = self.max_threads + queue.stuck.min(MAX_STUCK);
        while queue.threads < limit.min(queue.busy.len() + queue.ready.len()) {
            let workers = self.clone();
            let thread = std::thread::Builder::new().name("worker".into());
            if thread.spawn(move || workers.serve()).is_err() {
                break;
            }
            queue.threads += 1;
        }
    }

    /// Replaces the threads that hang, and drops the jobs behind them that nobody waits for.
    pub fn sweep(&self) {
        let queue = &mut *lock(&self.shared.0);
        queue.stuck = queue.busy.values().filter(|began| began.elapsed() > STUCK_AFTER).count();
        self.hire(queue);
        for lane in queue.lanes.values_mut() {
            lane.waiting.retain(|task| task.result.strong_count() > 0);
        }
        queue.in_lanes = queue.lanes.values().map(|lane| lane.waiting.len()).sum();
        queue.ready.shrink_to(64.max(2 * queue.ready.len()));
    }

    fn serve(&self) {
        let ((queue, arrival), id) = (&*self.shared, std::thread::current().id());
        let mut guard = lock(queue);
        loop {
            let waited = arrival.wait_timeout_while(guard, IDLE_LIFE, |it| it.ready.is_empty());
            guard = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some(mut task) = guard.ready.pop_front() else {
                guard.threads -= 1;
                return;
            };
            guard.busy.insert(id, Instant::now());
            drop(guard);
            task.work.take().into_iter().for_each(|work| work());
            let lane = task.lane;
            drop(task);
            self.bell.ring();
            guard = lock(queue);
            guard.busy.remove(&id);
            lane.into_iter().for_each(|key| guard.move_lane(key));
        }
    }
}

impl Queue {
    fn move_lane(&mut self, key: u64) {
        let Some(mut lane) = self.lanes.remove(&key) else { return };
        if let Some(next) = lane.waiting.pop_front() {
            self.in_lanes -= 1;
            self.ready.push_back(next);
            self.lanes.insert(key, Lane { moved_at: Instant::now(), ..lane });
        }
    }
}

#[test]
fn jobs_that_hang_take_one_thread_for_each_lane_and_hold_up_no_others() {
    let (workers, gate) = (Workers::new(Bell::new().unwrap(), 2), Arc::new(Mutex::new(())));
    let closed = lock(&gate);
    let hang = |number: u64| {
        let gate = gate.clone();
        workers.run_in_lane(Some(number % 2), move || drop(lock(&gate)))
    };
    let hung: Vec<_> = (0..100).map(hang).collect();
    let others: Vec<_> = (0..10_000).map(|_| workers.run(|| ())).collect();
    let finish = |job: &Job<()>| loop {
        match job.poll() {
            Ok(result) => return result.unwrap(),
            Err(ticket) => assert!(ticket.age() < Duration::from_secs(60)),
        }
        workers.sweep();
        std::thread::sleep(Duration::from_millis(10));
    };
    others.iter().for_each(finish);
    assert!(hung.iter().all(|job| job.poll().is_err()));
    assert_eq!(lock(&workers.shared.0).in_lanes, 98);
    drop(closed);
    hung.iter().for_each(finish);
}

#[test]
fn a_job_that_ends_just_after_it_was_polled_is_not_given_up_on() {
    let (workers, (open, gate)) =
        (Workers::new(Bell::new().unwrap(), 1), std::sync::mpsc::channel());
    let job = workers.run(move || gate.recv().unwrap());
    let ticket = job.poll().unwrap_err();
    assert!(!ticket.is_due());
    open.send(7).unwrap();
    while !ticket.is_due() {
        std::thread::yield_now();
    }
    assert!(ticket.is_worth_waiting());
    assert_eq!(job.poll().ok(), Some(Some(7)));
}
