//! What a pipeline is started with.

use std::path::PathBuf;

use model::Filter;
use runtimes::{Attach, Registry};
use sys::{Clock, ProcFs, Workers};

use crate::{capture, process::LabelSources};

/// What the user asked for.
#[derive(Clone)]
pub struct Options {
    pub capture: capture::Options,
    pub filter: Filter,
    pub attach: Attach,
    pub labels: LabelSources,
    /// Keep only the commands that this process runs, and their descendants.
    pub only_commands: bool,
}

/// The parts that a test replaces. Each stage is given those that it needs when it is made.
#[derive(Clone)]
pub struct Environment {
    pub clock: Clock,
    pub proc_fs: ProcFs,
    /// `/sys/module`.
    pub kernel_modules: PathBuf,
    pub cpus: usize,
    pub workers: Workers,
    pub registry: Registry,
    /// The room for samples that wait for a worker.
    pub max_pending_bytes: usize,
    /// How many threads unwind.
    pub shards: usize,
}
