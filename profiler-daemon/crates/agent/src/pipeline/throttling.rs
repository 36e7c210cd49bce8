//! Records for how long the CPU limit of each cgroup held up its processes.
//!
//! Only a cgroup that uses CPU time can reach its limit, so the samples say which ones to read.

use std::{collections::hash_map::Entry, sync::Arc};

use foldhash::HashMap;
use model::{Counts, Reason};
use sys::{Clock, CpuLimit, Job, MILLISECOND, ProcFs, SECOND, Throttled, Workers};

use super::output::Output;
use crate::process::Sampled;

/// Each one that has a limit keeps a file or two open.
const MAX_CGROUPS: usize = 2048;
/// The limits of a cgroup are looked up once it has used this much CPU time.
const LEAST_USE: u64 = 50 * MILLISECOND;
/// A limit can be changed, and a cgroup's key can be used again.
const LIMITS_LIFE: u64 = 60 * SECOND;
/// The time is known only as a sum. It is spread over the last second, in at most so many rows.
const MAX_ROWS: u64 = 10;
const LONGEST_GAP: u64 = 2500 * MILLISECOND;

/// It gives `None` if the limits cannot be seen, and fails if the process has ended.
type Lookup = Job<std::io::Result<Option<Vec<CpuLimit>>>>;

struct Cgroup {
    limits: Vec<CpuLimit>,
    lookup: Option<Lookup>,
    expires_at: u64,
    /// Since its limits were last read.
    used_ns: u64,
    read_at: u64,
    last_seen: u64,
    /// The process that was sampled last, with its start time. The cgroup's time counts as that one's.
    process: (Arc<model::Process>, u64),
}

struct Use {
    samples: u64,
    last_seen: u64,
    process: (Arc<model::Process>, u64),
}

/// The samples of CPU time that one shard has seen, by `Task::cgroups`.
#[derive(Default)]
pub struct CgroupSamples(HashMap<u64, Use>);

impl CgroupSamples {
    pub fn add(&mut self, sampled: &Sampled) {
        let process = (sampled.about.clone(), sampled.task.start_time);
        let entry = self.0.entry(sampled.task.cgroups);
        let samples = if let Entry::Occupied(seen) = &entry { seen.get().samples + 1 } else { 1 };
        entry.insert_entry(Use { samples, last_seen: sampled.last_seen, process });
    }
}

pub struct Throttling {
    /// By `Task::cgroups`.
    cgroups: HashMap<u64, Cgroup>,
    period_ns: u64,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl Throttling {
    pub fn new(period_ns: u64, workers: Workers, proc_fs: ProcFs, clock: Clock) -> Self {
        Self { cgroups: HashMap::default(), period_ns, workers, proc_fs, clock }
    }

    pub fn add(&mut self, samples: CgroupSamples, counts: &mut Counts) {
        for (key, Use { samples, last_seen, process }) in samples.0 {
            if self.cgroups.len() >= MAX_CGROUPS && !self.cgroups.contains_key(&key) {
                counts.add(Reason::CpuLimitUnseen, samples);
                continue;
            }
            let cgroup = self.cgroups.entry(key).or_insert_with(|| Cgroup {
                limits: vec![],
                lookup: None,
                expires_at: 0,
                used_ns: 0,
                read_at: 0,
                last_seen: 0,
                process: process.clone(),
            });
            cgroup.used_ns += samples * self.period_ns;
            if last_seen >= cgroup.last_seen {
                (cgroup.last_seen, cgroup.process) = (last_seen, process);
            }
        }
    }

    /// Whether a cgroup with a limit is at work, so that `record` must come on time.
    pub fn is_busy(&self, now: u64) -> bool {
        let may_have_limit = |it: &&Cgroup| !it.limits.is_empty() || it.lookup.is_some();
        self.cgroups.values().filter(may_have_limit).any(|it| now < it.last_seen + LONGEST_GAP)
    }

    /// Call it about once a second.
    pub fn record(&mut self, output: &mut Output, counts: &mut Counts) {
        let now = self.clock.now();
        self.cgroups.retain(|_, cgroup| now < cgroup.last_seen + LIMITS_LIFE);
        for cgroup in self.cgroups.values_mut() {
            cgroup.finish_lookup(counts);
            let is_in_use = cgroup.used_ns >= LEAST_USE || !cgroup.limits.is_empty();
            let is_expired = now >= cgroup.expires_at && is_in_use && cgroup.lookup.is_none();
            if is_expired || cgroup.used_ns > 0 && !cgroup.limits.is_empty() {
                cgroup.record(now, output);
            }
            if is_expired {
                let (pid, ticks) = (cgroup.process.0.pid, self.clock.ticks(cgroup.process.1));
                let proc_fs = self.proc_fs.clone();
                cgroup.limits.clear();
                cgroup.expires_at = now + LIMITS_LIFE;
                cgroup.lookup = Some(self.workers.run(move || {
                    let found = proc_fs.same_process(pid, ticks);
                    CpuLimit::find(&found.ok_or(std::io::ErrorKind::NotFound)?.0)
                }));
            }
        }
    }
}

impl Cgroup {
    fn finish_lookup(&mut self, counts: &mut Counts) {
        let Some(Ok(outcome)) = self.lookup.as_ref().map(Job::poll) else { return };
        self.lookup = None;
        match outcome {
            Some(Ok(Some(limits))) => self.limits = limits,
            Some(Ok(None)) => counts.add(Reason::CpuLimitUnseen, 1),
            // The next process that is sampled may last longer.
            Some(Err(_)) | None => self.expires_at = 0,
        }
    }

    fn record(&mut self, now: u64, output: &mut Output) {
        // After a quiet time, others under the same limit may have caused the sum long ago.
        let is_recent = now < self.read_at + LONGEST_GAP
            || self.limits.iter().any(|it| 2 * self.used_ns >= it.quota_ns);
        (self.used_ns, self.read_at) = (0, now);
        let found: Option<Vec<_>> = self.limits.iter_mut().map(CpuLimit::take_throttled).collect();
        if found.is_none() {
            self.expires_at = 0;
        }
        let Throttled { nanos, periods } = found.into_iter().flatten().max().unwrap_or_default();
        let rows = if is_recent { periods.min(MAX_ROWS) } else { 0 };
        for row in 0..rows {
            let time = now.saturating_sub(SECOND) + row * SECOND / rows;
            output.add_throttled(&self.process.0, time, nanos / rows);
        }
    }
}
