//! The thread that a query runs on, at a low priority and under the budget of memory.

use sys::{
    priority::{self, Urgent},
    query_memory, settings,
};
use tokio::{sync::mpsc::Sender, task::JoinHandle};

/// The query stops waiting for memory once `client` is closed.
pub fn spawn<M: Send + 'static, T: Send + 'static>(
    client: &Sender<M>,
    query: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let client = client.clone();
    tokio::task::spawn_blocking(move || {
        priority::lower_for_queries();
        query_memory::scope(
            move || client.is_closed(),
            || {
                let outcome = query();
                // The next query's room is what the kernel says that we have left.
                let _urgent = Urgent::begin();
                settings::release_free_memory();
                outcome
            },
        )
    })
}
