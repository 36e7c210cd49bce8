//! How a query asks for memory before it allocates.

use anyhow::Result;
use model::Refusal;
use sys::query_memory::{self, Shortage};

/// Waits until the query may allocate `bytes` more, or refuses it. This replaces the last reservation.
pub fn reserve(bytes: usize) -> Result<()> {
    let problem = "the query would pass the memory limit of the profiler's cgroup";
    let refusal = match query_memory::reserve(bytes) {
        Ok(()) => return Ok(()),
        Err(Shortage::Cancelled) => Refusal::Cancelled,
        Err(Shortage::TooLarge) => {
            Refusal::TooLarge(format!("{problem}: shorten the window, or raise the limit"))
        }
        Err(Shortage::OtherQueries) => Refusal::TooLarge(format!(
            "{problem} while other queries run: try again when they have ended, or raise the limit"
        )),
    };
    Err(refusal.into())
}
