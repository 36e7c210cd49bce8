//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because our locks guard data that stays usable when a job panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
