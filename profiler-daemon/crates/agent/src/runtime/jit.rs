//! The generated code of one process: its names, and when to look for more.

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
};

use binaries::unwind::Rule;
use foldhash::HashMap;
use model::{Counts, Frame};
use sys::{Job, MILLISECOND, Ticket, lock};
use xxhash_rust::xxh3::xxh3_64;

use super::{Miss, Runtime, Target, detect};
use crate::{
    process::{Mappings, Sampled, Services},
    symbolize::{PerfMap, PerfMapState},
};

/// How much older than a sample the last look at the perf map may be, when there is one and when not.
const FRESH_ENOUGH: u64 = 200 * MILLISECOND;
const FRESH_ENOUGH_IF_ABSENT: u64 = 2_000 * MILLISECOND;
/// Runtimes buffer their perf maps, so a missing line is looked for until this long after a sample.
const WRITE_DELAY: u64 = 2_500 * MILLISECOND;
const MAX_FRAMES: usize = 50_000;

pub struct Jit {
    target: Target,
    runtime: Box<dyn Runtime>,
    /// By the hash of the name.
    frames: HashMap<u64, Rc<Frame>>,
    perf_map: Arc<Mutex<PerfMap>>,
    refresh: Option<Job<(PerfMapState, Counts)>>,
    state: PerfMapState,
    checked_at: u64,
    first_seen: u64,
}

impl Jit {
    /// `None` if the process ended before we had its own root.
    pub fn new(process: &Sampled, mappings: &Mappings, services: &Services) -> Option<Self> {
        let ids = process.task.ids;
        let target = Target {
            pid: ids.pid,
            ns_pid: process.about.ns_pid,
            local_pid: ids.local_pid,
            start_time: process.task.start_time,
            root: process.access.root.clone().filter(|_| !process.owners.is_empty())?,
            owners: process.owners.clone(),
            clock: services.clock,
            names: Arc::default(),
        };
        Some(Self {
            runtime: detect(&target, mappings, services.attach, &services.contacts),
            frames: HashMap::default(),
            perf_map: Arc::new(Mutex::new(target.perf_map())),
            target,
            refresh: None,
            state: PerfMapState::Missing,
            checked_at: 0,
            first_seen: process.last_seen,
        })
    }

    /// The process may have dropped its privileges.
    pub fn set_owners(&mut self, owners: &[u32]) {
        let earlier = std::mem::replace(&mut self.target.owners, owners.into());
        self.target.owners.extend(earlier.into_iter().filter(|it| !owners.contains(it)).take(4));
    }

    /// Makes sure that the perf map has been read since about `time`.
    pub fn prepare(&mut self, time: u64, services: &mut Services) -> Result<(), Ticket> {
        let slack = if self.expects_perf_map(time) { FRESH_ENOUGH } else { FRESH_ENOUGH_IF_ABSENT };
        if self.refresh.is_none() && self.checked_at + slack < time {
            self.checked_at = services.clock.now();
            services.counts.add_all(&self.runtime.take_counts());
            let (map, target, chore) =
                (self.perf_map.clone(), self.target.clone(), self.runtime.chore());
            self.refresh = (!self.runtime.gives_names()).then(|| {
                services.workers.run(move || {
                    chore.into_iter().for_each(|chore| chore(&target));
                    let mut counts = Counts::default();
                    (
                        lock(&map).refresh(
                            &target.root,
                            &target.owners,
                            &target.names,
                            &mut counts,
                        ),
                        counts,
                    )
                })
            });
        }
        if let Some(job) = &self.refresh {
            if let Some((state, counts)) = job.poll()? {
                self.state = state;
                services.counts.add_all(&counts);
            }
            self.refresh = None;
        }
        Ok(())
    }

    fn expects_perf_map(&self, time: u64) -> bool {
        !self.runtime.gives_names()
            && (self.state == PerfMapState::Read || time < self.first_seen + WRITE_DELAY)
    }

    /// The rule at `address`, and the frame if its name is known.
    pub fn step(&mut self, address: u64, time: u64) -> (Rule, Option<Rc<Frame>>) {
        if self.frames.len() > MAX_FRAMES {
            self.frames.clear();
        }
        let names = lock(&self.target.names);
        let code = names.find(address, time);
        let frame = code.map(|code| {
            let known = self.frames.entry(xxh3_64(code.name.as_bytes()));
            known.or_insert_with(|| self.runtime.frame(&code.name).into()).clone()
        });
        (self.runtime.rule(code, address), frame)
    }

    pub fn label(&self, miss: Miss) -> Option<Frame> {
        self.runtime.label(miss)
    }

    /// Whether a name may still come. `ending` is when sampling stopped, if it has.
    pub fn may_name(&mut self, miss: Miss, ending: Option<u64>) -> bool {
        let until = ending.unwrap_or(u64::MAX).min(miss.time + WRITE_DELAY);
        let is_reading =
            self.refresh.is_some() || self.checked_at < until && self.expects_perf_map(miss.time);
        self.runtime.ask(miss, ending.is_some()) || is_reading
    }

    /// `None` while that is not known.
    pub fn advice(&self) -> Option<String> {
        self.refresh.is_none().then(|| self.runtime.advice(self.state).unwrap_or_default())
    }
}
