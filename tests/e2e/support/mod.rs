//! What the end-to-end tests share. Each starts from a [`Lab`], its scratch folder.

mod agreement;
mod browser;
mod cgroup;
mod checks;
mod console;
mod container;
mod daemon;
mod folded;
mod lab;
mod paths;
mod ports;
mod process;
mod stored;
mod turn;

pub use browser::{Browser, HOSTILE, now};
pub use cgroup::Cgroup;
pub use checks::{assert_near, eventually, sleep};
pub use console::part_of;
pub use container::{Container, container_config};
pub use daemon::Daemon;
pub use folded::Folded;
pub use lab::Lab;
pub use paths::{source, tool};
pub use ports::free_port;
pub use process::{Outcome, Running};
pub use stored::SampledAddress;
pub use turn::Sharing;

/// A scratch folder, or an early return that says why the test cannot run.
///
/// With `lab!()` no other test runs meanwhile. With `lab!(parallel)` others do: see
/// [`Sharing::Parallel`] for what the test must then tolerate.
macro_rules! lab {
    () => {
        lab!(@ Alone)
    };
    (parallel) => {
        lab!(@ Parallel)
    };
    (@ $sharing:ident) => {
        match crate::support::Lab::new(crate::support::Sharing::$sharing) {
            Some(lab) => lab,
            None => return,
        }
    };
}
