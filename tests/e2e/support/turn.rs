//! Keeps the tests that need a quiet host apart from all others, at any `--test-threads`.

use std::{
    cell::Cell,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// For a test that counts samples against time, races a timer, samples the whole host or loads it.
    Alone,
    /// For a test that passes on a fraction of a CPU and beside other daemons. It selects its
    /// processes by PID, as the command of `record`, or by a name from `Lab::unique`.
    Parallel,
}

static HOST: RwLock<()> = RwLock::new(());

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

pub enum Turn {
    Alone { _guard: RwLockWriteGuard<'static, ()> },
    Parallel { _guard: RwLockReadGuard<'static, ()> },
}

impl Turn {
    /// Gives `None` to a test that has its turn already, and would otherwise wait for itself.
    pub fn take(sharing: Sharing) -> Option<Self> {
        if HAS_TURN.replace(true) {
            return None;
        }
        // A test that fails poisons the lock, which guards no data.
        Some(match sharing {
            Sharing::Alone => {
                Self::Alone { _guard: HOST.write().unwrap_or_else(PoisonError::into_inner) }
            }
            Sharing::Parallel => {
                Self::Parallel { _guard: HOST.read().unwrap_or_else(PoisonError::into_inner) }
            }
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}
