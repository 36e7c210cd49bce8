//! Adds partitions up.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Counts, Node, Process, Progress, State, Window, stack_hash};

use super::{
    Entry, Grain, ProcessTotals, Profile, Refusal, Selection, States, Weight,
    candidates::Candidates,
    stacks::{EMPTY, Stack, Stacks, UNSET},
    watched::Watched,
};
use crate::store::Snapshot;

/// About 1 GiB of tree and totals.
const MAX_ITEMS: usize = 30_000_000;

pub struct Merger<'a> {
    selection: &'a Selection,
    profile: Profile,
    processes: HashMap<u64, u32>,
    stacks: Stacks,
    totals: Totals,
    watched: Vec<Window>,
    /// The latest sampling period with which waits were recorded, and the time in which they were not.
    wait_period: Option<u64>,
    without_waits: Option<Window>,
    pub candidates: Candidates,
}

/// By stack and process. Most stacks are of one process, and need no hashing.
#[derive(Default)]
struct Totals {
    first: Vec<(u32, Weight)>,
    others: HashMap<(u32, u32), Weight>,
}

impl Totals {
    fn add(&mut self, stack: u32, process: u32, weight: Weight) {
        match &mut self.first[stack as usize] {
            (owner, total) if *owner == process || *owner == UNSET => {
                *owner = process;
                *total += weight;
            }
            _ => *self.others.entry((stack, process)).or_default() += weight,
        }
    }

    fn into_entries(self, stacks: &[Stack]) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(self.first.len() + self.others.len());
        let first =
            (0..).zip(self.first).map(|(stack, (process, weight))| ((stack, process), weight));
        for ((stack, process), weight) in first.filter(|it| it.0.1 != UNSET).chain(self.others) {
            let Stack { node, state, flaws } = stacks[stack as usize];
            entries.push(Entry { process, node, state, flaws, weight });
        }
        entries
    }
}

impl<'a> Merger<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let profile = Profile { selection: selection.clone(), ..Profile::default() };
        let (processes, stacks, totals, watched, wait_period, without_waits, candidates) =
            Default::default();
        Self {
            selection,
            profile,
            processes,
            stacks,
            totals,
            watched,
            wait_period,
            without_waits,
            candidates,
        }
    }

    pub fn ensure_room(&self) -> Result<()> {
        let advice = "the window holds too many different stacks: shorten it, or add a filter";
        let items = self.stacks.tree.nodes.len() + self.totals.others.len();
        ensure!(items < MAX_ITEMS, Refusal::TooLarge(advice.into()));
        Ok(())
    }

    /// Adds nothing of a partition that turns out to be damaged.
    pub fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        let selected = self.selection.threads(snapshot);
        let mut is_active = vec![false; snapshot.processes.len()];
        let (mut is_used, mut has_samples) =
            (vec![false; snapshot.stack_hashes.len()], is_active.clone());
        // Unpacking the rows twice costs less than keeping them.
        snapshot.for_each_batch(|rows| {
            for row in rows {
                let process = snapshot.threads[row.thread as usize].0 as usize;
                is_active[process] = true;
                if self.selection.takes(row, &selected) {
                    has_samples[process] = true;
                    is_used.get_mut(row.stack as usize).into_iter().for_each(|it| *it = true);
                }
            }
            Ok(())
        })?;
        let mut stacks = self.stacks.import(snapshot, &is_used)?;
        if matches!(self.selection.grain, Grain::Processes | Grain::Weights | Grain::ProgramWeights)
        {
            let mut stand_ins = HashMap::default();
            for number in stacks.iter_mut().filter(|it| **it != UNSET) {
                let Stack { state, flaws, .. } = self.stacks.stacks[*number as usize];
                *number = *stand_ins.entry((state as u8, flaws)).or_insert(*number);
            }
        }
        let processes = snapshot.processes.iter().zip(has_samples);
        let processes: Vec<_> =
            processes.map(|(it, has)| if has { self.process(it) } else { UNSET }).collect();
        self.totals.first.resize(self.stacks.stacks.len(), (UNSET, Weight::default()));
        snapshot.for_each_batch(|rows| {
            for row in rows.iter().filter(|row| self.selection.takes(row, &selected)) {
                let process = processes[snapshot.threads[row.thread as usize].0 as usize];
                let stack = stacks.get(row.stack as usize).copied().unwrap_or(EMPTY);
                self.totals.add(stack, process, Weight::of(row));
            }
            Ok(())
        })?;

        self.candidates.add(self.selection, snapshot, is_active);
        for (reason, count) in
            snapshot.counts.iter().filter(|it| it.0.concerns_host(self.selection.thread_time))
        {
            self.profile.counts.add(reason, count);
        }
        self.watched.extend(&snapshot.watched);
        self.wait_period = snapshot.wait_period.or(self.wait_period);
        if snapshot.wait_period.is_none() {
            self.without_waits =
                snapshot.watched.iter().copied().chain(self.without_waits).reduce(Window::union);
        }
        Ok(())
    }

    /// The latest name and labels win.
    fn process(&mut self, process: &Process) -> u32 {
        let known = &mut self.profile.processes;
        let key =
            if self.selection.grain == Grain::Stacks { process.program_key() } else { process.id };
        let number = *self.processes.entry(key).or_insert(known.len() as u32);
        let totals = ProcessTotals {
            process: process.clone(),
            weight: Weight::default(),
            states: States::default(),
            flaws: Counts::default(),
        };
        match known.get_mut(number as usize) {
            Some(earlier) => *earlier = totals,
            None => known.push(totals),
        }
        number
    }

    pub fn finish(mut self, progress: Option<&Progress>) -> Profile {
        let profile = &mut self.profile;
        profile.entries = self.totals.into_entries(&self.stacks.stacks);
        (profile.frames, profile.nodes) = (self.stacks.frames, self.stacks.tree.nodes);
        profile.cpu_samples = profile.entries.iter().map(|entry| entry.weight.samples).sum();
        profile.has_waits = self.wait_period.is_some();
        if let Some(period) = self.wait_period.filter(|_| self.selection.thread_time) {
            count_waits(profile, period);
            profile.warnings.extend(self.without_waits.map(|it| format!("blocked time is missing in some or all of {it}, when the profiler ran without --thread-time")));
        }
        for entry in &profile.entries {
            let totals = &mut profile.processes[entry.process as usize];
            totals.weight += entry.weight;
            totals.states[entry.state as usize] += entry.weight.nanos;
            profile.states[entry.state as usize] += entry.weight.nanos;
            totals.flaws.add_flaws(entry.flaws.into_iter().flatten(), entry.weight.samples);
        }
        for totals in &profile.processes {
            profile.weight += totals.weight;
            profile.counts.add_all(&totals.flaws);
        }

        let watched = Watched::new(self.watched, progress, self.selection.window);
        (profile.watched, profile.watched_millis) =
            (watched.whole(), watched.millis_within(Window::ALL));
        profile.warnings.extend(watched.gaps());
        self.profile
    }
}

/// What is rounded off one stack is carried to the next, so that many short waits still show.
fn count_waits(profile: &mut Profile, period: u64) {
    let Profile { entries, processes, nodes, frames, .. } = profile;
    let mut waits: Vec<_> = entries.iter_mut().filter(|it| it.state != State::Running).collect();
    // The same window must give the same numbers each time.
    waits.sort_by_cached_key(|it| {
        let hash = stack_hash(Node::path(nodes, it.node).map(|frame| frames[frame as usize].hash));
        (processes[it.process as usize].process.id, it.state as u8, hash)
    });
    let mut carried = period / 2;
    for wait in waits {
        let nanos = wait.weight.nanos.saturating_add(carried);
        (wait.weight.samples, carried) = (nanos / period, nanos % period);
    }
}
