//! The runtimes of one process, and the choice between them for each frame.

use std::sync::Arc;

use model::{Counts, Frame};
use sys::Pending;

use crate::{
    attach::Attach,
    event_source::EventSource,
    frames::{FrameCache, Frames},
    interface::{CodeKind, Interest, Resolved, Runtime, Site, UnnamedCode},
    interpreter::Interpreter,
    other_jit::OtherJit,
    perf_map::Follower,
    registry::{KindSet, Registry},
    target::Target,
};

/// How many user ids a process is still trusted with after it has given them up.
const MAX_FORMER_OWNERS: usize = 4;

struct Started {
    /// Its place in the registry.
    rank: usize,
    runtime: Box<dyn Runtime>,
    has_claimed: bool,
}

pub struct ProcessRuntimes {
    target: Target,
    kinds: KindSet,
    /// By rank. `OtherJit` is here only while there is no other.
    started: Vec<Started>,
    /// That of the first kind which has one.
    pub interpreter: Option<Box<dyn Interpreter>>,
    /// Likewise.
    pub events: Option<Box<dyn EventSource>>,
    perf_map: Follower,
    cache: FrameCache,
}

impl ProcessRuntimes {
    const OTHER_JIT_RANK: usize = usize::MAX;

    /// `first_seen` is the time of the sample that needs it.
    pub fn new(target: Target, first_seen: u64) -> Self {
        let other_jit =
            Started { rank: Self::OTHER_JIT_RANK, runtime: Box::new(OtherJit), has_claimed: false };
        Self {
            perf_map: Follower::new(&target, first_seen),
            target,
            kinds: KindSet::default(),
            started: vec![other_jit],
            interpreter: None,
            events: None,
            cache: FrameCache::default(),
        }
    }

    /// Starts those of `kinds` that have not been started yet.
    pub fn start(&mut self, kinds: KindSet, registry: Registry, attach: &Attach) {
        let new = kinds.without(self.kinds);
        if new.is_empty() {
            return;
        }
        self.kinds.add(new);
        for (rank, kind) in registry.members(new) {
            if self.interpreter.is_none() {
                self.interpreter = kind.interpreter().map(|start| start(&self.target));
            }
            if self.events.is_none() {
                self.events = kind.listen(&self.target, attach.allows(kind), attach.events);
            }
            if let Some(runtime) = kind.start(&self.target, attach.allows(kind)) {
                self.started.retain(|other| other.rank != Self::OTHER_JIT_RANK);
                self.started.push(Started { rank, runtime, has_claimed: false });
            }
        }
        self.started.sort_by_key(|started| started.rank);
    }

    /// The process may have dropped its privileges since it made its files.
    pub fn set_owners(&mut self, owners: &[u32]) {
        let former = std::mem::replace(&mut self.target.owners, owners.into());
        let given_up = former.into_iter().filter(|owner| !owners.contains(owner));
        self.target.owners.extend(given_up.take(MAX_FORMER_OWNERS));
    }

    /// Makes sure that the perf map has been read since about `time`, and adds losses to `counts`.
    pub fn refresh(&mut self, time: u64, counts: &mut Counts) -> Result<(), Pending> {
        if self.perf_map.is_stale(time) {
            let mut tasks = vec![];
            for Started { runtime, .. } in &mut self.started {
                counts.add_all(&runtime.take_counts());
                tasks.extend(runtime.before_perf_map_read());
            }
            if self.uses_perf_map() {
                let run_tasks = |target: &Target| tasks.into_iter().for_each(|task| task(target));
                self.perf_map.start_read(&self.target, run_tasks);
            } else {
                self.perf_map.skip_read(self.target.now());
            }
        }
        self.perf_map.poll(counts)
    }

    /// Offers a frame to the runtimes, and gives `None` if none of them claims it. The claimant's
    /// frames are appended to `stack`.
    pub fn resolve(
        &mut self,
        site: &Site<'_>,
        stack: &mut Vec<Arc<Frame>>,
    ) -> Result<Option<Resolved>, Pending> {
        let is_generated = !matches!(site.code, CodeKind::Native(_));
        let names = is_generated.then(|| self.perf_map.names());
        let listed = names.as_ref().and_then(|names| names.find(site.position.address, site.time));
        let site = Site { listed, ..*site };

        // Of equal elements, `max_by_key` gives the last.
        let offers = self.started.iter_mut().rev().map(|it| (it.runtime.interest(&site), it));
        let Some((Interest::Possible | Interest::Certain, claimant)) =
            offers.max_by_key(|(interest, _)| *interest)
        else {
            return Ok(None);
        };
        claimant.has_claimed = true;
        let len = stack.len();
        let outcome =
            claimant.runtime.resolve(&site, &mut Frames { stack, cache: &mut self.cache });
        if !outcome.as_ref().is_ok_and(|resolved| resolved.is_named) {
            stack.truncate(len);
        }
        outcome.map(Some)
    }

    /// The frames of code that had no name when it was sampled, if it has one now.
    pub fn name_late(&mut self, code: &UnnamedCode) -> Option<Vec<Arc<Frame>>> {
        let mut frames = vec![];
        let resolved = self.resolve(&code.site(), &mut frames).ok()??;
        resolved.is_named.then_some(frames)
    }

    /// Asks for a name, and says whether one may yet come. `ending` is when sampling stopped.
    pub fn request_name(&mut self, code: &UnnamedCode, ending: Option<u64>) -> bool {
        let mut may_come = self.uses_perf_map() && self.perf_map.may_name(code.time, ending);
        for Started { runtime, .. } in &mut self.started {
            may_come |= runtime.request_name(code, ending.is_some());
        }
        may_come
    }

    /// What the code is, if a runtime can tell without a name.
    pub fn describe(&self, code: &UnnamedCode) -> Option<Frame> {
        self.started.iter().find_map(|started| started.runtime.describe(code))
    }

    /// What the user can do about missing names, which may be nothing. `None` while that is not known.
    pub fn advice(&self) -> Option<String> {
        let state = self.perf_map.state()?;
        let mut claimants = self.started.iter().filter(|started| started.has_claimed);
        let advice = claimants.find_map(|started| started.runtime.advice(state));
        Some(advice.or_else(|| self.interpreter.as_ref()?.advice()).unwrap_or_default())
    }

    /// For `doctor`: how the generated code would be named, or else what to do about it. This blocks.
    pub fn diagnose(mut self) -> Result<String, String> {
        if let Some(interpreter) = &mut self.interpreter
            && self.started.len() == 1
        {
            return interpreter.diagnose();
        }
        let runtime = &mut self.started[0].runtime;
        if let Some(way) = runtime.diagnose(&self.target) {
            return Ok(way);
        }
        let (state, _) = self.perf_map.blocking_read(&self.target)();
        match runtime.advice(state) {
            Some(advice) => Err(advice),
            None => Ok(format!("its perf map names {} functions", self.perf_map.names().len())),
        }
    }

    fn uses_perf_map(&self) -> bool {
        self.started.iter().any(|started| started.runtime.uses_perf_map())
    }
}
