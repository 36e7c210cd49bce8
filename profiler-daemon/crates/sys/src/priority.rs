//! The priorities of the daemon's threads.
//!
//! On an overloaded host, a thread at ordinary priority gets too little CPU time to keep up with the
//! sampler. So the threads that a sample passes through are *urgent*, and run at the highest nice
//! level. They share a budget of CPU time, past which they fall back to the level at which the daemon
//! was started. Queries run below that level.
//!
//! Workers load large files, which at that level would hold up the programs that share their CPU. So
//! they are urgent only while the host is crowded.
//!
//! Raising a priority takes `CAP_SYS_NICE`. Without it, urgent threads stay as they are.

use std::sync::{LazyLock, Mutex};

use rustix::{
    process::{Pid, getpid, getpriority_process, setpriority_process},
    thread::gettid,
};

use procfs::{Current, LoadAverage};

use crate::{clock::SECOND, lock::lock};

const URGENT_NICE: i32 = -20;
/// A query can hold a lock of the allocator that an urgent thread needs, so it must not starve.
const QUERY_NICE_STEP: i32 = 5;
/// Urgent threads may use one part in this many of the host's CPU time.
const SHARE_OF_HOST: u64 = 10;
/// The CPU time that they can save up for a burst, such as loading a large binary.
const BURST: u64 = 3 * SECOND;

/// With more runnable threads for each CPU, one at the ordinary level gets less than a quarter of one.
const CROWDED_THREADS_PER_CPU: usize = 4;

// SAFETY: the call takes only a number.
static CPUS: LazyLock<usize> =
    LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize);
static BASE_NICE: LazyLock<i32> =
    LazyLock::new(|| getpriority_process(Some(getpid())).unwrap_or_default());

struct Thread {
    id: Pid,
    /// The CPU time that it had used when it was last charged.
    charged: u64,
    only_if_crowded: bool,
}

struct UrgentThreads {
    threads: Vec<Thread>,
    /// What threads used between their last charge and their end.
    uncharged: u64,
    is_over_budget: bool,
    is_crowded: bool,
}

static URGENT: Mutex<UrgentThreads> = Mutex::new(UrgentThreads {
    threads: vec![],
    uncharged: 0,
    is_over_budget: false,
    is_crowded: false,
});

impl UrgentThreads {
    fn nice(&self, only_if_crowded: bool) -> i32 {
        // Whoever started the daemon with `nice` does not want it to get ahead of anything.
        let is_ordinary =
            self.is_over_budget || *BASE_NICE > 0 || only_if_crowded && !self.is_crowded;
        if is_ordinary { *BASE_NICE } else { URGENT_NICE }
    }

    fn set_state(&mut self, is_over_budget: bool, is_crowded: bool) {
        if (is_over_budget, is_crowded) != (self.is_over_budget, self.is_crowded) {
            self.is_over_budget = is_over_budget;
            self.is_crowded = is_crowded;
            self.threads
                .iter()
                .for_each(|thread| set_nice(thread.id, self.nice(thread.only_if_crowded)));
        }
    }
}

/// Keeps the thread that made it urgent until it is dropped.
pub struct Urgent {
    thread: Pid,
    former_nice: i32,
}

impl Urgent {
    pub fn begin() -> Self {
        Self::register(false)
    }

    pub fn begin_if_crowded() -> Self {
        Self::register(true)
    }

    fn register(only_if_crowded: bool) -> Self {
        let thread = gettid();
        let former_nice = getpriority_process(Some(thread)).unwrap_or(*BASE_NICE);
        // This comes first, so that the lock is not held at a low priority.
        if *BASE_NICE <= 0 {
            set_nice(thread, URGENT_NICE);
        }
        let is_crowded = only_if_crowded.then(is_crowded);
        let mut urgent = lock(&URGENT);
        urgent.threads.push(Thread { id: thread, charged: cpu_time(thread), only_if_crowded });
        let (is_over_budget, was_crowded) = (urgent.is_over_budget, urgent.is_crowded);
        urgent.set_state(is_over_budget, is_crowded.unwrap_or(was_crowded));
        set_nice(thread, urgent.nice(only_if_crowded));
        Self { thread, former_nice }
    }

    /// Runs `work` at the urgent level even past the budget, for when a profiled process waits on it.
    pub fn despite_budget<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_over_budget = lock(&URGENT).is_over_budget;
        if !is_over_budget || *BASE_NICE > 0 {
            return work();
        }
        set_nice(self.thread, URGENT_NICE);
        let outcome = work();
        let nice = lock(&URGENT).nice(false);
        set_nice(self.thread, nice);
        outcome
    }
}

impl Drop for Urgent {
    fn drop(&mut self) {
        let mut urgent = lock(&URGENT);
        if let Some(index) = urgent.threads.iter().position(|thread| thread.id == self.thread) {
            let Thread { charged, .. } = urgent.threads.swap_remove(index);
            urgent.uncharged += cpu_time(self.thread).saturating_sub(charged);
        }
        drop(urgent);
        set_nice(self.thread, self.former_nice);
    }
}

/// Puts the calling thread below the daemon's own level, for good.
pub fn lower_for_queries() {
    set_nice(gettid(), *BASE_NICE + QUERY_NICE_STEP);
}

/// A new thread inherits its priority, so one that is started by an urgent thread may call this.
pub fn reset() {
    set_nice(gettid(), *BASE_NICE);
}

/// Holds the urgent threads to their budget.
pub struct Governor {
    cpus: u64,
    /// The CPU time that is left.
    balance: u64,
    updated_at: u64,
}

impl Governor {
    pub fn new(cpus: usize, now: u64) -> Self {
        Self { cpus: cpus as u64, balance: BURST, updated_at: now }
    }

    /// Call this about once a second.
    pub fn update(&mut self, now: u64) {
        let mut urgent = lock(&URGENT);
        let mut used = std::mem::take(&mut urgent.uncharged);
        for Thread { id, charged, .. } in &mut urgent.threads {
            let total = cpu_time(*id);
            used += total.saturating_sub(std::mem::replace(charged, total));
        }
        let is_over_budget = self.charge(now, used, urgent.is_over_budget);
        let has_workers = urgent.threads.iter().any(|thread| thread.only_if_crowded);
        urgent.set_state(is_over_budget, has_workers && is_crowded());
    }

    /// Says whether the threads are over their budget. Time at the ordinary level is not charged.
    fn charge(&mut self, now: u64, used: u64, was_over_budget: bool) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.updated_at, now));
        let available = self.balance + elapsed * self.cpus / SHARE_OF_HOST;
        if was_over_budget {
            self.balance = available.min(BURST);
            // Less would be overdrawn before the next update.
            return self.balance < SECOND;
        }
        self.balance = available.saturating_sub(used).min(BURST);
        self.balance == 0
    }
}

fn is_crowded() -> bool {
    LoadAverage::current().is_ok_and(|load| load.cur as usize > CROWDED_THREADS_PER_CPU * *CPUS)
}

fn set_nice(thread: Pid, nice: i32) {
    setpriority_process(Some(thread), nice).ok();
}

fn cpu_time(thread: Pid) -> u64 {
    // This is how the kernel numbers the scheduler's clock of a thread.
    let clock = !thread.as_raw_pid() << 3 | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`. If it fails, that stays zero.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

#[test]
fn threads_that_never_rest_are_urgent_for_about_a_tenth_of_the_host_s_time() {
    let urgent_seconds = |used: u64| {
        let mut governor = Governor::new(2, 0);
        let mut is_over_budget = false;
        let is_urgent = |second: &u64| {
            is_over_budget = governor.charge(second * SECOND, used, is_over_budget);
            !is_over_budget
        };
        (1..=1000).filter(is_urgent).count()
    };
    assert_eq!(urgent_seconds(SECOND / 6), 1000);
    assert!((150..=300).contains(&urgent_seconds(SECOND)), "{}", urgent_seconds(SECOND));
}

#[test]
fn a_thread_s_clock_is_its_own() {
    let before = crate::Clock::thread_time();
    assert!((before..=crate::Clock::thread_time() + SECOND).contains(&cpu_time(gettid())));
}
