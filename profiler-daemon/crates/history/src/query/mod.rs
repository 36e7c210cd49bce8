//! Answers questions about a window of the store. Every command and every RPC goes through here.

mod calls;
mod candidates;
mod compare;
mod explain;
mod flame_graph;
mod flame_view;
mod functions;

mod groups;
mod inverted;
mod merge;
mod stacks;
mod timeline;
#[cfg(test)]
mod view_tests;
mod watched;

use anyhow::Result;
pub use calls::{Call, calls};
pub use compare::{Base, Compared, Pair};
pub use explain::{Sampling, why_empty};
pub use flame_graph::{FlameGraph, Label};
pub use flame_view::FlameView;
pub use functions::rank_functions;
pub use groups::{Group, Grouping, rank_groups};
pub use model::Refusal;
use model::{Counts, Effect, Filter, Frame, Node, Process, Progress, State, Window, printable};
pub use timeline::{Resolution, Timeline, timeline};

use crate::store::{GroupBy, History, Row, ScanRequest, Snapshot, StackDetail};

#[derive(Clone, Default)]
pub struct Selection {
    pub window: Window,
    pub filter: Filter,
    /// Whether time off a CPU counts too.
    pub thread_time: bool,
    pub grain: Grain,
}

/// What a result has to tell apart. The less, the quicker it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grain {
    /// Each stack of each process.
    #[default]
    Full,
    /// One process stands for all that are like it.
    Stacks,
    /// One stack stands for all that have the same state and flaws.
    Processes,
    /// As `Processes`, but the flaws may be left out too.
    Weights,
    /// As `Weights`, and one process may stand for all with its name and app.
    ProgramWeights,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub nanos: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

impl Weight {
    pub fn of(row: &Row) -> Self {
        Self { samples: row.count, nanos: row.weight_ns }
    }
}

/// Nanoseconds, by `State`.
pub type States = [u64; 4];

/// The samples of one process that have one stack.
pub struct Entry {
    pub process: u32,
    pub node: u32,
    pub state: State,
    pub flaws: stacks::Flaws,
    pub weight: Weight,
}

pub struct ProcessTotals {
    pub process: Process,
    pub weight: Weight,
    pub states: States,
    pub flaws: Counts,
}

#[derive(Default)]
pub struct Profile {
    /// As it was understood.
    pub selection: Selection,
    /// From the first to the last moment in the window at which the daemon was watching.
    pub watched: Window,
    /// The length of that without its gaps, which would otherwise pass for idleness.
    pub watched_millis: u64,
    /// Waits count as the samples that as much time on a CPU would have drawn.
    pub weight: Weight,
    pub cpu_samples: u64,
    pub states: States,
    /// Whether waits were recorded in any of the window.
    pub has_waits: bool,
    pub counts: Counts,
    pub warnings: Vec<String>,
    pub processes: Vec<ProcessTotals>,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub entries: Vec<Entry>,
}

impl Selection {
    pub fn need<'a>(&'a self, is_cancelled: &'a dyn Fn() -> bool) -> ScanRequest<'a> {
        let (owners, stacks) = match self.grain {
            Grain::Full => (GroupBy::Processes, StackDetail::Whole),
            Grain::Stacks => (GroupBy::Programs, StackDetail::Whole),
            Grain::Processes => (GroupBy::Processes, StackDetail::Flaws),
            Grain::Weights => (GroupBy::Processes, StackDetail::None),
            Grain::ProgramWeights => (GroupBy::Programs, StackDetail::None),
        };
        let outline = ScanRequest::without_rows(self.window, &self.filter);
        ScanRequest {
            group_by: owners,
            stacks,
            waits: self.thread_time,
            rows: true,
            is_cancelled,
            ..outline
        }
    }

    /// For each thread of a partition, whether it is selected.
    pub fn threads(&self, snapshot: &Snapshot) -> Vec<bool> {
        if snapshot.is_filtered {
            return vec![true; snapshot.threads.len()];
        }

        let processes: Vec<_> =
            snapshot.processes.iter().map(|it| self.filter.matches_process(it)).collect();
        let threads = snapshot.threads.iter();
        threads
            .map(|(process, it)| {
                processes[*process as usize] && self.filter.matches_thread(it.tid, it.ns_tid)
            })
            .collect()
    }

    pub fn takes(&self, row: &Row, threads: &[bool]) -> bool {
        (row.kind == 0 || self.thread_time) && threads[row.thread as usize]
    }
}

/// Adds up the selected samples. `progress` is that of a running daemon, which has just flushed.
/// `is_cancelled` is asked between partitions.
pub fn profile(
    history: &dyn History,
    selection: &Selection,
    progress: Option<&Progress>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Profile> {
    let mut merger = merge::Merger::new(selection);
    let damage = history.scan(&selection.need(is_cancelled), &mut |snapshot| {
        merger.ensure_room()?;
        Ok(merger.add(snapshot))
    })?;
    if let Some(selection) = merger.candidates.correction(selection)? {
        return profile(history, &selection, progress, is_cancelled);
    }
    let mut profile = merger.finish(progress);
    if progress.is_some_and(|it| it.complete_until + 2000 < selection.window.to) {
        profile.warnings.push(
            "the latest samples are missing: the daemon is waiting for a disk or a file".into(),
        );
    }
    profile.warnings.extend(damage);
    profile.warnings.extend(advice(&profile));
    Ok(profile)
}

/// For the few busiest processes that have more than the odd flawed stack.
fn advice(profile: &Profile) -> Vec<String> {
    let is_flawed = |it: &&ProcessTotals| {
        20 * it.flaws.total(Effect::Unnamed).max(it.flaws.total(Effect::Truncated))
            >= it.weight.samples
    };
    let mut advised: Vec<_> = profile
        .processes
        .iter()
        .filter(|it| !it.process.advice.is_empty())
        .filter(is_flawed)
        .collect();
    advised.sort_by_key(|it| std::cmp::Reverse(it.weight.samples));
    let line = |it: &&ProcessTotals| {
        let Process { name, pid, advice, .. } = &it.process;
        // In a fleet, what stands for many processes has no PID.
        let pid = if *pid == 0 { String::new() } else { format!(" ({pid})") };
        printable(&format!("{name}{pid}: {advice}"))
    };
    advised.iter().take(5).map(line).collect()
}
