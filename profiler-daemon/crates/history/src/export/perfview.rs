//! A `.trace.zip` for PerfView, streamed from the store.
//!
//! PerfView ignores a sample's period, and charges it the time until the next record on its CPU.
//! So each sample gets a CPU number of its own, and a frameless record that closes it.
//! A wait is a switch away from its thread and, at once, a switch back.
//!
//! PerfView's window ends at the start of the last sample, and lists only processes that have a CPU
//! sample. So the trace ends with a sample of no weight for each process.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use model::{Node, Process, ThreadState, label};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::perfview_names as names;
use crate::{
    budget,
    query::{Profile, Selection, StackTable},
    store::{GroupBy, History, Row, ScanRequest, Snapshot, StackDetail},
};

/// PerfView opens this many samples in a few seconds. Beyond it, equal stacks are merged.
const COMFORTABLE_SAMPLES: u64 = 100_000;
/// A merged trace keeps a timeline of about this many steps, each at most a minute long.
const TIMELINE_STEPS: i64 = 500;
const BUCKETS_MILLIS: [i64; 9] = [10, 20, 50, 100, 250, 1_000, 5_000, 15_000, 60_000];
/// Rows are sorted in lots of this many.
const SORTED_ROWS: usize = 200_000;
/// Above the largest real PID.
pub(super) const FIRST_SYNTHETIC_PID: u32 = 10_000_000;

/// Waits are always merged within buckets of this length.
fn step_millis(profile: &Profile) -> i64 {
    let fits = |bucket: &i64| bucket * TIMELINE_STEPS >= profile.watched.millis();
    BUCKETS_MILLIS.into_iter().find(fits).unwrap_or(60_000)
}

pub(super) fn bucket_millis(profile: &Profile) -> Option<i64> {
    (profile.cpu_samples > COMFORTABLE_SAMPLES).then(|| step_millis(profile))
}

pub fn note(profile: &Profile) -> Option<String> {
    bucket_millis(profile).map(|it| format!("to keep PerfView quick, a thread's equal stacks within {it} ms are merged; times stay exact"))
}

pub fn write(
    profile: &Profile,
    history: &dyn History,
    name: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let mut archive = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let entry = format!("{}.trace/perf.data.txt", names::word(name));
    let level = if profile.cpu_samples > COMFORTABLE_SAMPLES { 3 } else { 9 };
    archive.start_file(entry, options.compression_level(Some(level)).large_file(true))?;

    let mut containers = profile.processes.iter().map(|it| it.process.label(label::CONTAINER_ID));
    let first = containers.next().flatten();
    let mut trace = Trace {
        out: BufWriter::with_capacity(64 << 10, &mut archive),
        start: profile.watched.from.max(1),
        bucket: bucket_millis(profile),
        step: step_millis(profile),
        uses_inner_ids: first.is_some() && containers.all(|container| container == first),
        identities: HashMap::default(),
        pids: HashSet::default(),
        cpu: 0,
        samples: 0,
        end_micros: 0,
        threads: BTreeMap::new(),
    };
    // Where processes share a PID, the busiest keeps it.
    let mut busiest: Vec<_> = profile.processes.iter().collect();
    busiest.sort_by_key(|it| {
        (std::cmp::Reverse(it.states[ThreadState::Running as usize]), it.process.id)
    });
    let identities: Vec<_> = busiest.iter().map(|it| trace.identity(&it.process)).collect();
    if let Some(Identity { name, pid }) = identities.first() {
        // The first record is time zero.
        writeln!(
            trace.out,
            "{name} {pid}/{pid} [0] {}: 1 window-start:",
            Seconds(trace.start * 1000)
        )?;
    }
    let request = ScanRequest {
        window: profile.watched,
        group_by: GroupBy::Threads,
        stacks: StackDetail::Whole,
        leaves: profile.selection.view.leaf_detail(),
        step_millis: Some(trace.bucket.unwrap_or(1)),
        ..profile.selection.scan_request(&|| false)
    };
    let damage =
        history.scan(&request, &mut |snapshot| match trace.add(&profile.selection, snapshot) {
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
            {
                Err(error)
            }
            outcome => Ok(outcome),
        })?;
    ensure!(
        trace.samples >= profile.cpu_samples,
        "part of the window was deleted meanwhile, or is damaged: try a later start. {}",
        damage.join("; ")
    );
    trace.write_end()?;
    trace.out.flush()?;
    drop(trace);
    archive.finish()?;
    Ok(())
}

#[derive(Clone)]
struct Identity {
    name: String,
    pid: u32,
}

struct Trace<W: Write> {
    out: BufWriter<W>,
    /// Unix milliseconds.
    start: i64,
    bucket: Option<i64>,
    step: i64,
    uses_inner_ids: bool,
    identities: HashMap<u64, Identity>,
    pids: HashSet<u32>,
    cpu: u32,
    samples: u64,
    /// The latest time that has been written.
    end_micros: i64,
    /// By PID, the name of each process that has been written, and one of its threads.
    threads: BTreeMap<u32, (String, u32)>,
}

impl<W: Write> Trace<W> {
    /// PerfView allows one name for each PID, so all but one process of a PID get a synthetic one.
    fn identity(&mut self, process: &Process) -> Identity {
        let synthetic = FIRST_SYNTHETIC_PID + self.identities.len() as u32;
        let name = names::word(&process.name);
        let pid = if self.uses_inner_ids { process.ns_pid } else { process.pid };
        let create = || match self.pids.insert(pid) {
            true => Identity { name, pid },
            false => Identity { name: format!("{name}_pid{pid}"), pid: synthetic },
        };
        self.identities.entry(process.id).or_insert_with(create).clone()
    }

    fn add(&mut self, selection: &Selection, snapshot: &Snapshot) -> Result<()> {
        let selected = selection.threads(snapshot);
        if !selected.contains(&true) {
            return Ok(());
        }
        let mut is_used = vec![false; snapshot.stack_hashes.len()];
        snapshot.for_each_batch(|rows| {
            let rows = rows.iter().filter(|row| selection.includes(row, &selected));
            rows.for_each(|row| is_used[row.stack as usize] = true);
            Ok(())
        })?;
        let mut table = StackTable::new(selection);
        let stacks = table.import(snapshot, &is_used)?;
        let frame_lines = table.frames.iter().map(names::frame_line).collect();
        let part = Part { snapshot, nodes: &table.tree.nodes, frame_lines };
        // The rows are held twice while they are sorted.
        budget::reserve(2 * SORTED_ROWS * size_of::<Row>())?;
        let mut rows = vec![];
        snapshot.for_each_batch(|batch| {
            let batch = batch.iter().filter(|row| selection.includes(row, &selected));
            let batch = batch.filter(|row| table.is_kept(stacks[row.stack as usize]));
            let node = |row: &Row| table.stacks[stacks[row.stack as usize] as usize].node;
            rows.extend(batch.map(|row| Row { stack: node(row), ..*row }));
            if rows.len() < SORTED_ROWS {
                Ok(())
            } else {
                self.write(&part, std::mem::take(&mut rows))
            }
        })?;
        self.write(&part, rows)
    }

    fn write(&mut self, part: &Part<'_>, rows: Vec<Row>) -> Result<()> {
        let (mut rows, mut waits): (Vec<Row>, Vec<Row>) =
            rows.iter().partition(|row| row.kind == 0);
        self.samples += rows.iter().map(|row| row.count).sum::<u64>();
        if let Some(bucket) = self.bucket {
            merge(&mut rows, bucket);
        }
        merge(&mut waits, self.step);
        rows.extend(waits.into_iter().filter(|row| row.weight_ns >= 500));

        // PerfView needs no order of time, and like stacks compress far better side by side.
        rows.sort_unstable_by_key(|row| (row.thread, row.stack, row.time));
        let mut runs: Vec<_> =
            rows.chunk_by(|a, b| (a.thread, a.stack) == (b.thread, b.stack)).collect();
        let frames: usize =
            runs.iter().map(|run| Node::path(part.nodes, run[0].stack).count() + 16).sum();
        budget::reserve(2 * size_of::<u32>() * frames)?;
        runs.sort_by_cached_key(|run| {
            let mut path: Vec<_> = Node::path(part.nodes, run[0].stack).collect();
            path.reverse();
            (run[0].thread, path)
        });
        runs.into_iter().try_for_each(|run| self.write_run(part, run))
    }

    /// The rows have one thread and one stack.
    fn write_run(&mut self, part: &Part<'_>, rows: &[Row]) -> Result<()> {
        let (process, thread) = &part.snapshot.threads[rows[0].thread as usize];
        let process = &part.snapshot.processes[*process as usize];
        let Identity { name, pid } = self.identity(process);
        let tid = if self.uses_inner_ids { thread.ns_tid } else { thread.tid };
        self.threads.entry(pid).or_insert_with(|| (name.clone(), tid));
        let lines =
            Node::path(part.nodes, rows[0].stack).map(|frame| &*part.frame_lines[frame as usize]);
        let mut frames: String = lines.collect();
        if thread.name != process.name {
            frames += &names::line(&thread.name, "thread");
        }
        let switch = |state, next| {
            format!(
                "1 sched:sched_switch: prev_comm=t prev_pid={tid} prev_prio=120 prev_state={state} ==> next_comm=t next_pid={next} next_prio=120"
            )
        };
        for row in rows {
            self.cpu += u32::from(row.kind == 0);
            let (cpu, opening, closing) = match ThreadState::try_from(row.kind as i32)? {
                ThreadState::Running => {
                    (self.cpu, format!("{} cpu-clock:", row.weight_ns), "1 sample-end:".into())
                }
                ThreadState::Sleeping => (0, switch('S', 0), switch('R', tid)),
                ThreadState::Uninterruptible => (0, switch('D', 0), switch('R', tid)),
                ThreadState::Runnable => (0, switch('R', 0), switch('R', tid)),
            };
            let start = row.time.max(self.start) * 1000;
            let end = start + ((row.weight_ns + 500) / 1000) as i64;
            self.end_micros = self.end_micros.max(end);
            write!(self.out, "{name} {pid}/{tid} [{cpu}] {}: {opening}\n{frames}", Seconds(start))?;
            writeln!(self.out, "{name} {pid}/{tid} [{cpu}] {}: {closing}", Seconds(end))?;
        }
        Ok(())
    }

    fn write_end(&mut self) -> Result<()> {
        for ((pid, (name, tid)), cpu) in self.threads.iter().zip(self.cpu + 1..) {
            let head = format!("{name} {pid}/{tid} [{cpu}] {}: 1", Seconds(self.end_micros));
            writeln!(self.out, "{head} window-end:\n{head} sample-end:")?;
        }
        Ok(())
    }
}

/// One partition.
struct Part<'a> {
    snapshot: &'a Snapshot,
    /// The `stack` of a row that is to be written is one of these.
    nodes: &'a [Node],
    frame_lines: Vec<String>,
}

/// Leaves one row, at the time of the first, for each thread and stack in each bucket.
pub(super) fn merge(rows: &mut Vec<Row>, bucket: i64) {
    let key = |row: &Row| (row.time / bucket, row.thread, row.stack, row.kind);
    rows.sort_unstable_by_key(|row| (key(row), row.time));
    rows.dedup_by(|later, first| {
        let is_same = key(later) == key(first);
        first.weight_ns += if is_same { later.weight_ns } else { 0 };
        is_same
    });
}

/// From microseconds.
struct Seconds(i64);

impl std::fmt::Display for Seconds {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}
