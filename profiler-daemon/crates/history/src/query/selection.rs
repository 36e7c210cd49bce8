//! Which samples a query wants, and in how much detail.

use model::{Filter, Process, SampleType, TimedEvent, Window};

use super::{frame_view::FrameView, stack_filter::StackFilter};
use crate::store::{Events, GroupBy, LeafDetail, Row, ScanRequest, Snapshot, StackDetail};

#[derive(Clone, Default)]
pub struct Selection {
    pub window: Window,
    pub filter: Filter,
    /// In a comparison, the base has these in place of the filter's values for their keys.
    pub base_labels: Vec<(String, String)>,
    pub stack_filter: StackFilter,
    /// Whether time off a CPU counts too.
    pub thread_time: bool,
    /// Samples of this type, in place of those of thread time.
    pub sample_type: Option<SampleType>,
    pub granularity: Granularity,
    pub view: FrameView,
    pub sort: Sort,
    /// Whether a fleet's window is to end where its hosts have shipped.
    pub settles: bool,
}

/// The time by which functions are ranked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sort {
    #[default]
    SelfTime,
    TotalTime,
}

/// What a query groups its samples by. A coarser query is quicker, because the store can answer it
/// from sums that it computed earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Granularity {
    /// By process, name of the thread and stack.
    Threads,
    /// By process and stack.
    #[default]
    Full,
    /// By stack and process name, as a flame graph does. Processes of one name are merged.
    Stacks,
    /// By process, thread state and flaw. Stacks that agree in the last two are merged.
    Processes,
    /// By process. The counts of flaws may be missing.
    ProcessTotals,
    /// By process name and `app` label. The counts of flaws may be missing.
    ProgramTotals,
}

impl Granularity {
    pub fn keeps_stacks(self) -> bool {
        matches!(self, Self::Threads | Self::Full | Self::Stacks)
    }
}

impl Selection {
    pub fn tells_threads_apart(&self) -> bool {
        self.granularity == Granularity::Threads
            || self.view.threads && self.granularity.keeps_stacks()
    }

    /// Both filters as they are typed, for a title.
    pub fn filters(&self) -> String {
        format!("{} {}", self.filter, self.stack_filter).trim().into()
    }

    /// What to ask of the store.
    pub fn scan_request<'a>(&'a self, is_cancelled: &'a dyn Fn() -> bool) -> ScanRequest<'a> {
        let needs_frames = self.granularity.keeps_stacks() || !self.stack_filter.is_empty();
        let (group_by, stacks) = match self.granularity {
            _ if self.tells_threads_apart() => (GroupBy::Threads, StackDetail::Whole),
            Granularity::Threads | Granularity::Full => (GroupBy::Processes, StackDetail::Whole),
            Granularity::Stacks => (GroupBy::Programs, StackDetail::Whole),
            _ if needs_frames => (GroupBy::Processes, StackDetail::Whole),
            // Only the frames themselves tell whether a debug file names them.
            Granularity::Processes if self.view.symbols.is_some() => {
                (GroupBy::Processes, StackDetail::Whole)
            }
            Granularity::Processes => (GroupBy::Processes, StackDetail::Flaws),
            Granularity::ProcessTotals => (GroupBy::Processes, StackDetail::None),
            Granularity::ProgramTotals => (GroupBy::Programs, StackDetail::None),
        };
        let without_rows = ScanRequest::without_rows(self.window, &self.filter);
        ScanRequest {
            group_by,
            stacks,
            leaves: if needs_frames { self.view.leaf_detail() } else { LeafDetail::None },
            sample_type: self.sample_type,
            events: if self.sample_type.is_some() { Events::Listening } else { Events::None },
            waits: self.thread_time,
            rows: true,
            is_cancelled,
            ..without_rows
        }
    }

    /// The timed events of a partition that pass the filter, each with its process.
    pub fn events<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (&'a Process, &'a TimedEvent)> + use<'a> {
        let matches = |process| snapshot.is_filtered || self.filter.matches_process(process);
        let selected: Vec<_> = snapshot.processes.iter().map(matches).collect();
        let events = snapshot.events.iter().filter(move |(process, _)| selected[*process as usize]);
        events.map(|(process, event)| (&snapshot.processes[*process as usize], event))
    }

    /// For each thread of a partition, whether it passes the filter.
    pub fn threads(&self, snapshot: &Snapshot) -> Vec<bool> {
        if snapshot.is_filtered {
            return vec![true; snapshot.threads.len()];
        }
        let processes: Vec<_> =
            snapshot.processes.iter().map(|process| self.filter.matches_process(process)).collect();
        let threads = snapshot.threads.iter().map(|(process, thread)| {
            processes[*process as usize] && self.filter.matches_thread(thread.tid, thread.ns_tid)
        });
        threads.collect()
    }

    /// `threads` is the result of [`Self::threads`] for the row's partition.
    pub fn includes(&self, row: &Row, threads: &[bool]) -> bool {
        (row.kind == 0 || self.thread_time || self.sample_type.is_some())
            && threads[row.thread as usize]
    }
}
