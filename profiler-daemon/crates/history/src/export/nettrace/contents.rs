//! Reads all that a trace holds, since its events must be written in order of time.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use model::{EventKind, Process, Refusal, SampleType, TimedEvent, Window, label};

use crate::{
    budget,
    export::perfview,
    query::{Coverage, Profile, Selection, StackTable},
    store::{Events, GroupBy, History, Row, ScanRequest, Snapshot, StackDetail},
};

/// PerfView opens a trace of so many in about a minute.
const MAX_RECORDS: usize = 5_000_000;
/// PerfView counts one throw for each event. Beyond so many, only a share of them is written.
const MAX_THROWS: u64 = 1_000_000;

pub struct Sample {
    /// Unix milliseconds.
    pub time: i64,
    /// An index into `Contents::processes`.
    pub process: u32,
    pub tid: u32,
    /// A node of `Contents::stacks`.
    pub node: u32,
    /// `None` for CPU time.
    pub sample_type: Option<SampleType>,
    pub value: u64,
}

pub struct Contents {
    pub window: Window,
    pub processes: Vec<Process>,
    /// The PID of each in the trace.
    pub pids: Vec<u32>,
    pub stacks: StackTable,
    pub samples: Vec<Sample>,
    /// Each with the index of its process.
    pub events: Vec<(u32, TimedEvent)>,
    pub throws_per_event: u64,
    pub notes: Vec<String>,
    indices: HashMap<u64, u32>,
}

impl Contents {
    pub fn read(profile: &Profile, history: &dyn History) -> Result<Self> {
        let mut contents = Self {
            window: profile.watched,
            processes: vec![],
            pids: vec![],
            stacks: StackTable::new(&profile.selection),
            samples: vec![],
            events: vec![],
            throws_per_event: 1,
            notes: Vec::from_iter(perfview::note(profile)),
            indices: HashMap::default(),
        };
        let mut coverages = EventKind::ALL.map(Coverage::new);
        for sample_type in [None].into_iter().chain(SampleType::WITH_STACKS.map(Some)) {
            let selection =
                Selection { sample_type, thread_time: false, ..profile.selection.clone() };
            let bucket = perfview::bucket_millis(profile);
            let request = ScanRequest {
                window: profile.watched,
                group_by: GroupBy::Threads,
                stacks: StackDetail::Whole,
                leaves: selection.view.leaf_detail(),
                step_millis: Some(bucket.unwrap_or(1)),
                events: if sample_type.is_none() { Events::All } else { Events::None },
                ..selection.scan_request(&|| false)
            };
            history.scan(&request, &mut |snapshot| {
                let count = contents.samples.len() + 9 * contents.events.len();
                let advice =
                    "the window holds too many events for PerfView: shorten it, or add a filter";
                ensure!(count < MAX_RECORDS, Refusal::TooLarge(advice.into()));
                budget::reserve(100 * count + 400 * snapshot.events.len())?;
                coverages.iter_mut().for_each(|coverage| coverage.add(&selection, snapshot));
                Ok(contents.add(&selection, snapshot, bucket))
            })?;
        }
        contents.finish(&coverages, profile.selection.thread_time);
        Ok(contents)
    }

    fn index_of(&mut self, process: &Process) -> u32 {
        *self.indices.entry(process.id).or_insert_with(|| {
            self.processes.push(process.clone());
            self.processes.len() as u32 - 1
        })
    }

    fn add(
        &mut self,
        selection: &Selection,
        snapshot: &Snapshot,
        bucket: Option<i64>,
    ) -> Result<()> {
        let selected = selection.threads(snapshot);
        let mut is_used = vec![false; snapshot.stack_hashes.len()];
        let mut rows: Vec<Row> = vec![];
        let mut merged_len = 0;
        snapshot.for_each_batch(|batch| {
            rows.extend(batch.iter().filter(|row| selection.includes(row, &selected)));
            if let Some(bucket) = bucket.filter(|_| rows.len() > 2 * merged_len) {
                perfview::merge(&mut rows, bucket);
                merged_len = rows.len();
                budget::reserve(2 * size_of::<Row>() * merged_len)?;
            }
            Ok(())
        })?;
        rows.iter().for_each(|row| is_used[row.stack as usize] = true);
        let stacks = self.stacks.import(snapshot, &is_used)?;
        rows.retain(|row| self.stacks.is_kept(stacks[row.stack as usize]));
        for row in rows {
            let (process, thread) = &snapshot.threads[row.thread as usize];
            let sample = Sample {
                time: row.time,
                process: self.index_of(&snapshot.processes[*process as usize]),
                // The runtime's events know a thread by no other id.
                tid: thread.ns_tid,
                node: self.stacks.stacks[stacks[row.stack as usize] as usize].node,
                sample_type: selection.sample_type,
                value: row.weight_ns,
            };
            self.samples.push(sample);
        }
        for (process, event) in selection.events(snapshot).filter(|it| it.1.listening().is_none()) {
            let process = self.index_of(process);
            self.events.push((process, event.clone()));
        }
        Ok(())
    }

    fn finish(&mut self, coverages: &[Coverage], has_waits: bool) {
        let mut containers = self.processes.iter().map(|it| it.label(label::CONTAINER_ID));
        let first = containers.next().flatten();
        let uses_inner_ids = first.is_some() && containers.all(|container| container == first);
        let mut taken = HashSet::default();
        let pids =
            (perfview::FIRST_SYNTHETIC_PID..).zip(&self.processes).map(|(spare, process)| {
                let pid = if uses_inner_ids { process.ns_pid } else { process.pid };
                if taken.insert(pid) { pid } else { spare }
            });
        self.pids = pids.collect();

        let throws = self.samples.iter().filter(|it| it.sample_type == Some(SampleType::Exception));
        let throws = throws.fold(0, |sum: u64, sample| sum.saturating_add(sample.value));
        self.throws_per_event = throws.div_ceil(MAX_THROWS).max(1);
        if let step @ 2.. = self.throws_per_event {
            self.notes
                .push(format!("a .nettrace gets only one in {step} of these {throws} throws"));
        }
        if has_waits {
            self.notes.push("a .nettrace has no thread time: write a .trace.zip for that".into());
        }
        let with_views = &coverages[..=EventKind::Compilation as usize];
        self.notes.extend(Coverage::joint_notes(with_views));
    }
}
