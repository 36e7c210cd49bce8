//! The generated code of one process: its names, and when to look for more.

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
};

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Runtime, Unknown};
use crate::{
    process::{Mappings, Root, Sampled, Services},
    profile::{Counts, Frame},
    symbolize::{CodeMap, PerfMap, PerfMapState},
    unwind::Rule,
    workers::{Job, Ticket, lock},
};

const MILLISECOND: u64 = 1_000_000;
/// How much older than a sample the last look at the perf map may be, when there is one and when not.
const FRESH_ENOUGH: u64 = 200 * MILLISECOND;
const FRESH_ENOUGH_IF_ABSENT: u64 = 2_000 * MILLISECOND;
/// Runtimes buffer their perf maps, so a missing line is looked for until this long after a sample.
const WRITE_DELAY: u64 = 2_500 * MILLISECOND;
const MAX_FRAMES: usize = 50_000;

pub struct Jit {
    runtime: Box<dyn Runtime>,
    names: Arc<Mutex<CodeMap>>,
    /// By the hash of the name.
    frames: HashMap<u64, Rc<Frame>>,
    perf_map: Arc<Mutex<PerfMap>>,
    refresh: Option<Job<(PerfMapState, Counts)>>,
    state: PerfMapState,
    checked_at: u64,
    first_seen: u64,
}

impl Jit {
    pub fn new(process: &Sampled, _mappings: &Mappings, services: &Services) -> Self {
        let started = process.task.start_time as i64 + services.clock.unix_offset();
        Self {
            runtime: Box::new(Unknown),
            names: Arc::default(),
            frames: HashMap::default(),
            perf_map: Arc::new(Mutex::new(PerfMap::new(process.task.ids.ns_pid, started))),
            refresh: None,
            state: PerfMapState::Missing,
            checked_at: 0,
            first_seen: process.last_seen,
        }
    }

    /// Makes sure that the perf map has been read since about `time`.
    pub fn prepare(
        &mut self,
        time: u64,
        root: Option<&Arc<Root>>,
        owners: &[u32],
        services: &mut Services,
    ) -> Result<(), Ticket> {
        let slack = if self.expects_perf_map(time) { FRESH_ENOUGH } else { FRESH_ENOUGH_IF_ABSENT };
        if self.refresh.is_none()
            && self.checked_at + slack < time
            && let Some(root) = root.filter(|_| !owners.is_empty())
        {
            self.checked_at = services.clock.now();
            let (map, names) = (self.perf_map.clone(), self.names.clone());
            let (root, owners) = (root.clone(), owners.to_vec());
            self.refresh = Some(services.workers.run(move || {
                let mut counts = Counts::default();
                (lock(&map).refresh(&root, &owners, &names, &mut counts), counts)
            }));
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
        self.state == PerfMapState::Read || time < self.first_seen + WRITE_DELAY
    }

    /// The rule at `address`, and the frame if its name is known.
    pub fn step(&mut self, address: u64, time: u64) -> (Rule, Option<Rc<Frame>>) {
        if self.frames.len() > MAX_FRAMES {
            self.frames.clear();
        }
        let names = lock(&self.names);
        let code = names.find(address, time);
        let frame = code.map(|code| {
            let known = self.frames.entry(xxh3_64(code.name.as_bytes()));
            known.or_insert_with(|| self.runtime.frame(&code.name).into()).clone()
        });
        (self.runtime.rule(code, address), frame)
    }

    pub fn unnamed(&self) -> Frame {
        self.runtime.unnamed()
    }

    /// Whether a name that a sample at `time` lacks may still come. `is_ending` if no runtime
    /// should be given more time to write its perf map.
    pub fn may_name(&mut self, time: u64, is_ending: Option<u64>) -> bool {
        let until = is_ending.map_or(time + WRITE_DELAY, |end| end.min(time + WRITE_DELAY));
        let is_reading = self.refresh.is_some() || self.checked_at != 0 && self.checked_at < until;
        self.runtime.ask(time) || is_reading && self.expects_perf_map(time)
    }

    pub fn advice(&self) -> Option<String> {
        self.runtime.advice(self.state).filter(|_| self.refresh.is_none())
    }
}
