//! Adds partitions up. Stacks are matched by their hashes, so a partition's names are unpacked only
//! if it brings a new stack.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{Entry, ProcessTotals, Profile, Refusal, Selection, States, Weight, gaps};
use crate::{
    profile::{Counts, Effect, Filter, Process, Reason, State, Window, stack_hash},
    store::{Node, Snapshot, Tree},
};

/// About 1 GiB of tree and totals.
const MAX_ITEMS: usize = 30_000_000;
const UNSET: u32 = u32::MAX;

pub struct Merger<'a> {
    selection: &'a Selection,
    profile: Profile,
    processes: HashMap<u64, u32>,
    frames: HashMap<u64, u32>,
    /// By parent and frame.
    nodes: HashMap<(u32, u32), u32>,
    /// From a stack's hash to its node.
    stacks: HashMap<u64, u32>,
    /// By process and node.
    totals: HashMap<(u32, u32), Weight>,
    watched: Vec<Window>,
    /// The latest sampling period with which waits were recorded, and the time in which they were not.
    wait_period: Option<u64>,
    without_waits: Option<Window>,
    /// Processes that a container or pod could mean, whatever the other filters say, and whether
    /// each was sampled in the window.
    known: HashMap<u64, (Process, bool)>,
}

impl<'a> Merger<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let profile = Profile {
            selection: selection.clone(),
            nodes: vec![Node::default()],
            ..Profile::default()
        };
        let (processes, frames, nodes, stacks, totals, watched, known) = Default::default();
        let (wait_period, without_waits) = (None, None);
        Self {
            selection,
            profile,
            processes,
            frames,
            nodes,
            stacks,
            totals,
            watched,
            wait_period,
            without_waits,
            known,
        }
    }

    pub fn ensure_room(&self) -> Result<()> {
        let advice = "the window holds too many different stacks: shorten it, or add a filter";
        ensure!(self.nodes.len() + self.totals.len() < MAX_ITEMS, Refusal::TooLarge(advice.into()));
        Ok(())
    }

    /// Adds nothing of a partition that turns out to be damaged.
    pub fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        let selected = self.selection.threads(snapshot);
        let mut totals = HashMap::<(u32, u32), Weight>::default();
        let mut is_active = vec![false; snapshot.processes.len()];
        snapshot.each_block(|rows| {
            for row in rows {
                let process = snapshot.threads[row.thread as usize].0;
                is_active[process as usize] = true;
                if self.selection.takes(row, &selected) {
                    *totals.entry((process, row.stack)).or_default() += Weight::of(row);
                }
            }
            Ok(())
        })?;
        let is_new = |&(_, stack): &(u32, u32)| {
            !self.stacks.contains_key(&snapshot.stack_hashes[stack as usize])
        };
        let tree = totals.keys().any(is_new).then(|| snapshot.tree()).transpose()?;

        let mut nodes = vec![UNSET; tree.as_ref().map_or(0, |tree| tree.nodes.len())];
        let mut processes = vec![UNSET; snapshot.processes.len()];
        for ((process, stack), weight) in totals {
            let hash = snapshot.stack_hashes[stack as usize];
            let node = match (self.stacks.get(&hash), &tree) {
                (Some(&node), _) => node,
                (None, Some(tree)) => {
                    let node = self.import(tree, tree.leaves[stack as usize], &mut nodes);
                    *self.stacks.entry(hash).or_insert(node)
                }
                (None, None) => unreachable!("the tree is unpacked whenever a stack is new"),
            };
            let number = &mut processes[process as usize];
            if *number == UNSET {
                *number = self.process(&snapshot.processes[process as usize]);
            }
            *self.totals.entry((*number, node)).or_default() += weight;
        }

        if !(self.selection.filter.containers.is_empty() && self.selection.filter.pods.is_empty()) {
            for (process, is_active) in snapshot.processes.iter().zip(is_active) {
                self.known.entry(process.id).or_insert_with(|| (process.clone(), false)).1 |=
                    is_active;
            }
        }
        let for_whole_host =
            |reason: Reason| matches!(reason.effect(), Effect::Lost | Effect::Other);
        for (reason, count) in snapshot.counts.iter().filter(|it| for_whole_host(it.0)) {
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
        let number = *self.processes.entry(process.id).or_insert(known.len() as u32);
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

    /// Copies the path to `leaf` into the merged tree. `copied` maps the nodes that are there already.
    fn import(&mut self, tree: &Tree, leaf: u32, copied: &mut [u32]) -> u32 {
        copied[0] = 0;
        let ancestors =
            std::iter::successors(Some(leaf), |&node| Some(tree.nodes[node as usize].parent));
        let path: Vec<_> = ancestors.take_while(|&node| copied[node as usize] == UNSET).collect();
        for &local in path.iter().rev() {
            let Node { parent, frame } = tree.nodes[local as usize];
            let (parent, frame) = (copied[parent as usize], &tree.frames[frame as usize]);
            let Profile { frames, nodes, .. } = &mut self.profile;
            let frame = *self.frames.entry(frame.hash).or_insert_with(|| {
                frames.push(frame.clone());
                frames.len() as u32 - 1
            });
            copied[local as usize] = *self.nodes.entry((parent, frame)).or_insert_with(|| {
                nodes.push(Node { parent, frame });
                nodes.len() as u32 - 1
            });
        }
        copied[leaf as usize]
    }

    /// Another filter, if this one took the name of a container for the start of another's id.
    pub fn filter_without_doubt(&self) -> Result<Option<Filter>> {
        let mut filter = self.selection.filter.clone();
        filter.prefer_names(self.known.values().map(|(process, _)| process));
        let active =
            self.known.values().filter(|(_, is_active)| *is_active).map(|(process, _)| process);
        if let Some(text) = filter.ambiguity(active) {
            return Err(Refusal::Invalid(text).into());
        }
        Ok((filter != self.selection.filter).then_some(filter))
    }

    pub fn finish(mut self, idle_since: Option<i64>) -> Profile {
        drop((self.nodes, self.stacks));
        let profile = &mut self.profile;
        // Why each node's stack is cut, and why the frame nearest its leaf has no name.
        let mut flaws = vec![[None::<Reason>; 2]; profile.nodes.len()];
        for (index, node) in profile.nodes.iter().enumerate().skip(1) {
            flaws[index] = flaws[node.parent as usize];
            if let Some(flaw) = profile.frames[node.frame as usize].flaw {
                flaws[index][usize::from(flaw.effect() == Effect::Unnamed)] = Some(flaw);
            }
        }
        let entry = |((process, node), weight)| {
            let leaf = Node::path(&profile.nodes, node).next();
            let state =
                leaf.map_or(State::Running, |it| State::of_leaf(&profile.frames[it as usize]));
            Entry { process, node, state, weight }
        };
        profile.entries = self.totals.into_iter().map(entry).collect();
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
            totals
                .flaws
                .add_flaws(flaws[entry.node as usize].into_iter().flatten(), entry.weight.samples);
        }
        for totals in &profile.processes {
            profile.weight += totals.weight;
            profile.counts.add_all(&totals.flaws);
        }

        self.watched.extend(idle_since.map(|from| Window { from, to: i64::MAX }));
        let (watched, gaps) = gaps::coverage(self.selection.window, self.watched);
        profile.watched = watched;
        profile.warnings.extend(gaps);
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
