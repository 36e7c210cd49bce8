//! A `.trace.zip` for PerfView, streamed from the store one block at a time.
//!
//! PerfView ignores a sample's period, and charges it the time until the next record on its CPU.
//! So each sample gets a CPU number of its own, and a frameless record that closes it.
//! A wait is a switch away from its thread and, at once, a switch back.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{Export, perfview_names as names};
use crate::{
    profile::{Process, State, label},
    query::Profile,
    store::{Detail, Row, Snapshot},
};

/// PerfView opens this many samples in a few seconds. Beyond it, equal stacks are merged.
const COMFORTABLE_SAMPLES: u64 = 100_000;
/// A merged trace keeps a timeline of about this many steps, each at most a minute long.
const TIMELINE_STEPS: i64 = 500;
const BUCKETS_MILLIS: [i64; 9] = [10, 20, 50, 100, 250, 1_000, 5_000, 15_000, 60_000];
/// Above the largest real PID.
const FIRST_SYNTHETIC_PID: u32 = 10_000_000;

/// Waits are always merged within buckets of this length.
fn step_millis(profile: &Profile) -> i64 {
    let fits = |bucket: &i64| bucket * TIMELINE_STEPS >= profile.watched.millis();
    BUCKETS_MILLIS.into_iter().find(fits).unwrap_or(60_000)
}

fn bucket_millis(profile: &Profile) -> Option<i64> {
    (profile.cpu_samples > COMFORTABLE_SAMPLES).then(|| step_millis(profile))
}

pub fn note(profile: &Profile) -> Option<String> {
    bucket_millis(profile).map(|it| format!("to keep PerfView quick, a thread's equal stacks within {it} ms are merged; times stay exact"))
}

pub fn write(export: &Export<'_>, out: &mut dyn Write) -> Result<()> {
    let mut archive = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let entry = format!("{}.trace/perf.data.txt", names::word(export.name));
    archive.start_file(entry, options.compression_level(Some(3)).large_file(true))?;

    let profile = export.profile;
    let mut containers = profile.processes.iter().map(|it| it.process.label(label::CONTAINER_ID));
    let first = containers.next().flatten();
    let mut trace = Trace {
        out: BufWriter::with_capacity(64 << 10, &mut archive),
        start: profile.watched.from.max(1),
        bucket: bucket_millis(profile),
        uses_inner_ids: first.is_some() && containers.all(|container| container == first),
        identities: HashMap::default(),
        pids: HashSet::default(),
        cpu: 0,
        samples: 0,
    };
    // Where processes share a PID, the busiest keeps it.
    let mut busiest: Vec<_> = profile.processes.iter().collect();
    busiest
        .sort_by_key(|it| (std::cmp::Reverse(it.states[State::Running as usize]), it.process.id));
    let identities: Vec<_> = busiest.iter().map(|it| trace.identity(&it.process)).collect();
    if let Some(Identity { name, pid }) = identities.first() {
        // The first record is time zero.
        writeln!(
            trace.out,
            "{name} {pid}/{pid} [0] {}: 1 window-start:",
            Seconds(trace.start * 1000)
        )?;
    }
    let damage = export.reader.scan(profile.watched, Detail::Samples, |snapshot| {
        match trace.add(export, snapshot) {
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
            {
                Err(error)
            }
            outcome => Ok(outcome),
        }
    })?;
    ensure!(
        trace.samples >= profile.cpu_samples,
        "part of the window was deleted meanwhile, or is damaged: try a later start. {}",
        damage.join("; ")
    );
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
    uses_inner_ids: bool,
    identities: HashMap<u64, Identity>,
    pids: HashSet<u32>,
    cpu: u32,
    samples: u64,
}

impl<W: Write> Trace<W> {
    /// PerfView allows one name for each PID, so all but one process of a PID get a synthetic one.
    fn identity(&mut self, process: &Process) -> Identity {
        let synthetic = FIRST_SYNTHETIC_PID + self.identities.len() as u32;
        let (name, pid) = (
            names::word(&process.name),
            if self.uses_inner_ids { process.ns_pid } else { process.pid },
        );
        let create = || match self.pids.insert(pid) {
            true => Identity { name, pid },
            false => Identity { name: format!("{name}_pid{pid}"), pid: synthetic },
        };
        self.identities.entry(process.id).or_insert_with(create).clone()
    }

    fn add(&mut self, export: &Export<'_>, snapshot: &Snapshot) -> Result<()> {
        let selected = export.profile.selection.threads(snapshot);
        if !selected.contains(&true) {
            return Ok(());
        }
        let tree = snapshot.tree()?;
        let frame_lines: Vec<_> = tree.frames.iter().map(names::frame_line).collect();
        // What starts each record of a thread, its id, and the outermost frame that carries its name.
        let mut threads = HashMap::<u32, (String, u32, String)>::default();
        snapshot.each_block(|rows| {
            let rows = rows.iter().filter(|row| export.profile.selection.takes(row, &selected));
            let (mut rows, mut waits): (Vec<Row>, Vec<Row>) = rows.partition(|row| row.kind == 0);
            self.samples += rows.len() as u64;
            if let Some(bucket) = self.bucket {
                merge(&mut rows, bucket);
            }
            merge(&mut waits, step_millis(export.profile));
            for row in rows.into_iter().chain(waits).filter(|row| row.weight_ns >= 500) {
                let (who, tid, name_line) = &*threads.entry(row.thread).or_insert_with(|| {
                    let (process, thread) = &snapshot.threads[row.thread as usize];
                    let process = &snapshot.processes[*process as usize];
                    let Identity { name, pid } = self.identity(process);
                    let tid = if self.uses_inner_ids { thread.ns_tid } else { thread.tid };
                    let name_line =
                        (thread.name != process.name).then(|| names::line(&thread.name, "thread"));
                    (format!("{name} {pid}/{tid}"), tid, name_line.unwrap_or_default())
                });
                let switch = |state, next| {
                    format!("1 sched:sched_switch: prev_comm=t prev_pid={tid} prev_prio=120 prev_state={state} ==> next_comm=t next_pid={next} next_prio=120")
                };
                self.cpu += u32::from(row.kind == 0);
                let (cpu, opening, closing) = match State::try_from(row.kind as i32)? {
                    State::Running => (self.cpu, format!("{} cpu-clock:", row.weight_ns), "1 sample-end:".into()),
                    State::Sleeping => (0, switch('S', 0), switch('R', *tid)),
                    State::Uninterruptible => (0, switch('D', 0), switch('R', *tid)),
                    State::Runnable => (0, switch('R', 0), switch('R', *tid)),
                };
                let start = row.time.max(self.start) * 1000;
                writeln!(self.out, "{who} [{cpu}] {}: {opening}", Seconds(start))?;
                for frame in tree.stack(row.stack) {
                    self.out.write_all(frame_lines[frame as usize].as_bytes())?;
                }
                let end = start + ((row.weight_ns + 500) / 1000) as i64;
                writeln!(self.out, "{name_line}{who} [{cpu}] {}: {closing}", Seconds(end))?;
            }
            Ok(())
        })
    }
}

/// Leaves one row, at the time of the first, for each thread and stack in each bucket.
fn merge(rows: &mut Vec<Row>, bucket: i64) {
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
