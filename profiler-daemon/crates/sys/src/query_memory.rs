//! The one budget of memory from which all queries reserve, if the daemon's cgroup has a limit.
//!
//! Before each step that allocates much, a query says how much. While the limit is far, it goes ahead.
//! Otherwise queries grow one at a time, so that they do not all stall halfway. One that does not fit
//! waits for the others to end, and is refused if that cannot help.

use std::{
    cell::RefCell,
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{
    lock::lock,
    memory::{self, Claim},
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Other processes of the cgroup free memory without telling us, and a client may go away.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A query that has reserved less than this is not worth waiting for, and needs no turn.
const SMALL: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Shortage {
    /// It would not fit even with no other query running.
    TooLarge,
    OtherQueries,
    Cancelled,
}

struct Queries {
    /// How many have reserved more than `SMALL`, and are not waiting for their turn.
    running: usize,
    /// How many such are waiting.
    stalled: usize,
    is_turn_taken: bool,
}

static QUERIES: Mutex<Queries> =
    Mutex::new(Queries { running: 0, stalled: 0, is_turn_taken: false });
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Query {
    /// For the step that is under way. What earlier steps took is in the kernel's count by now.
    claim: Option<Claim>,
    is_large: bool,
    has_turn: bool,
    is_cancelled: Option<Box<dyn Fn() -> bool>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Query>> = const { RefCell::new(None) };
}

/// Runs one query on the calling thread. It must have freed its memory when it returns.
pub fn scope<T>(is_cancelled: impl Fn() -> bool + 'static, query: impl FnOnce() -> T) -> T {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            CURRENT.take();
        }
    }
    let mut state = Query::default();
    state.is_cancelled = Some(Box::new(is_cancelled));
    CURRENT.set(Some(state));
    let _end = End;
    query()
}

/// Says that the calling thread's query may allocate this much more before its next call.
pub fn reserve(bytes: usize) -> Result<(), Shortage> {
    let Some(limit) = memory::limit() else { return Ok(()) };
    CURRENT.with_borrow_mut(|query| {
        query.as_mut().map_or(Ok(()), |query| query.reserve(bytes as u64, limit))
    })
}

/// Says that the query is about to wait for its client, so that another may grow meanwhile.
pub fn yield_turn() {
    CURRENT.with_borrow_mut(|query| {
        if let Some(query) = query.as_mut().filter(|query| query.has_turn) {
            query.has_turn = false;
            lock(&QUERIES).is_turn_taken = false;
            CHANGED.notify_all();
        }
    });
}

impl Query {
    fn reserve(&mut self, bytes: u64, limit: u64) -> Result<(), Shortage> {
        self.claim = None;
        let began = Instant::now();
        let mut queries = lock(&QUERIES);
        loop {
            let kept_free = if self.has_turn || bytes < SMALL { 0 } else { limit / 2 };
            self.claim = memory::claim_for_query(bytes, kept_free);
            if self.claim.is_some() {
                queries.running += usize::from(!self.is_large && bytes >= SMALL);
                self.is_large |= bytes >= SMALL;
                return Ok(());
            }
            if !queries.is_turn_taken {
                queries.is_turn_taken = true;
                self.has_turn = true;
                continue;
            }
            let own = usize::from(self.is_large);
            if self.has_turn && queries.running == own {
                let is_alone = queries.stalled == 0;
                return Err(if is_alone { Shortage::TooLarge } else { Shortage::OtherQueries });
            }
            if began.elapsed() > LONGEST_WAIT {
                return Err(Shortage::OtherQueries);
            }
            if self.is_cancelled.as_ref().is_some_and(|is_cancelled| is_cancelled()) {
                return Err(Shortage::Cancelled);
            }
            queries.running -= own;
            queries.stalled += own;
            let woken = CHANGED.wait_timeout(queries, POLL_INTERVAL);
            queries = woken.unwrap_or_else(PoisonError::into_inner).0;
            queries.running += own;
            queries.stalled -= own;
        }
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.claim = None;
        let mut queries = lock(&QUERIES);
        queries.running -= usize::from(self.is_large);
        queries.is_turn_taken &= !self.has_turn;
        CHANGED.notify_all();
    }
}
