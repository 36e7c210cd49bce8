//! Adds up the partitions of a window to one profile.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Counts, Node, Process, Progress, Refusal, ThreadState, Window, stack_sort_key};

use super::{
    advice,
    container_match::ContainerMatch,
    coverage::Coverage,
    profile::{ProcessTotals, Profile, StateTimes, Weight},
    rebuild::{drop_unused_processes, rebuild},
    selection::{Granularity, Selection},
    stack_table::{EMPTY_STACK, Stack, StackTable, UNSET},
    totals::Totals,
    watched::Watched,
};
use crate::{
    budget,
    prefetch::prefetch,
    store::{History, Snapshot},
};

/// The most nodes and totals that one profile may have. They take about 1 GiB.
const MAX_ITEMS: usize = 30_000_000;
/// The user is warned if the stored samples end this long before the window does.
const MAX_LAG_MILLIS: i64 = 2000;

/// Adds up the selected samples. `progress` comes from a running daemon that has just flushed its
/// samples to the store. `is_cancelled` is called between partitions.
pub fn profile(
    history: &dyn History,
    selection: &Selection,
    progress: Option<&Progress>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Profile> {
    let mut merger = Merger { stacks: StackTable::new(selection), ..Merger::default() };
    let mut coverage = selection.sample_type.and_then(|it| it.event_kind()).map(Coverage::new);
    let damage = history.scan(&selection.scan_request(is_cancelled), &mut |snapshot| {
        merger.ensure_room()?;
        coverage.iter_mut().for_each(|coverage| coverage.add(selection, snapshot));
        Ok(merger.add(selection, snapshot))
    })?;
    if let Some(corrected) = merger.containers.correction(selection)? {
        drop(merger);
        return profile(history, &corrected, progress, is_cancelled);
    }
    budget::reserve(merger.bytes_for_views())?;
    let source_notes =
        if selection.granularity.keeps_stacks() { merger.source_notes() } else { vec![] };
    let mut profile = merger.finish(selection, progress)?;
    if let Some(coverage) = coverage {
        profile.has_events = coverage.was_recorded;
        profile.is_estimate = coverage.is_estimate();
        profile.heard_shares = coverage.heard_shares();
        profile.warnings.extend(coverage.notes());
    }
    profile.warnings.extend(source_notes);
    profile.warnings.extend(selection.view.symbols.iter().flat_map(|symbols| symbols.notes()));
    if progress.is_some_and(|it| it.complete_until + MAX_LAG_MILLIS < selection.window.to) {
        profile.warnings.push(
            "the latest samples are missing: the daemon is waiting for a disk or a file".into(),
        );
    }
    profile.warnings.extend(damage);
    profile.warnings.extend(advice::warnings(&profile));
    Ok(profile)
}

#[derive(Default)]
struct Merger {
    processes: Vec<Process>,
    process_numbers: HashMap<u64, u32>,
    stacks: StackTable,
    totals: Totals,
    counts: Counts,
    watched: Vec<Window>,
    /// The sampling period of the latest partition that recorded waits.
    wait_period: Option<u64>,
    watched_with_waits: Vec<Window>,
    /// Spans all the partitions that did not record waits.
    without_waits: Option<Window>,
    containers: ContainerMatch,
}

/// Which of a partition's processes and stacks its rows refer to.
struct Usage {
    /// For each process, whether it has rows in the window.
    is_process_sampled: Vec<bool>,
    /// For each process, whether any of those rows is selected.
    is_process_selected: Vec<bool>,
    is_stack_selected: Vec<bool>,
}

impl Usage {
    fn of(selection: &Selection, snapshot: &Snapshot, threads: &[bool]) -> Result<Self> {
        let mut usage = Self {
            is_process_sampled: vec![false; snapshot.processes.len()],
            is_process_selected: vec![false; snapshot.processes.len()],
            is_stack_selected: vec![false; snapshot.stack_hashes.len()],
        };
        snapshot.for_each_batch(|rows| {
            for row in rows {
                let process = snapshot.threads[row.thread as usize].0 as usize;
                usage.is_process_sampled[process] = true;
                if selection.includes(row, threads) {
                    usage.is_process_selected[process] = true;
                    // A snapshot has no stacks if the query did not ask for them.
                    if let Some(is_selected) = usage.is_stack_selected.get_mut(row.stack as usize) {
                        *is_selected = true;
                    }
                }
            }
            Ok(())
        })?;
        Ok(usage)
    }
}

impl Merger {
    fn ensure_room(&self) -> Result<()> {
        let advice = "the window holds too many different stacks: shorten it, or add a filter";
        let items = self.stacks.tree.nodes.len() + self.totals.others.len();
        ensure!(items < MAX_ITEMS, Refusal::TooLarge(advice.into()));
        Ok(())
    }

    /// The most that the profile, and then a view or an export of it, add to what has been merged.
    fn bytes_for_views(&self) -> usize {
        let entries = self.totals.first.len() + self.totals.others.len();
        let frames: usize = self.stacks.frames.iter().map(|frame| 2 * frame.bytes()).sum();
        14 * self.stacks.tree.nodes.len() + 130 * entries + frames
    }

    /// Reads the rows twice, which costs less than keeping them. Any damage shows in the first pass
    /// or in the names, so a damaged partition adds nothing.
    fn add(&mut self, selection: &Selection, snapshot: &Snapshot) -> Result<()> {
        let threads = selection.threads(snapshot);
        let usage = Usage::of(selection, snapshot, &threads)?;
        let mut stacks = self.stacks.import(snapshot, &usage.is_stack_selected)?;
        if !selection.granularity.keeps_stacks() {
            self.merge_by_state_and_flaws(&mut stacks);
        }
        let mut processes = vec![UNSET; snapshot.processes.len()];
        for (index, process) in snapshot.processes.iter().enumerate() {
            if usage.is_process_selected[index] {
                processes[index] = self.add_process(process, selection.granularity);
            }
        }
        // A hash table that grows has both of its sizes at once.
        budget::reserve(24 * usage.is_stack_selected.len() + 60 * self.totals.others.capacity())?;
        self.totals.first.resize(self.stacks.stacks.len(), (UNSET, Weight::default()));
        let mut owners = vec![UNSET; snapshot.threads.len()];
        snapshot.for_each_batch(|rows| {
            let numbers = rows.iter().filter_map(|row| stacks.get(row.stack as usize));
            prefetch(numbers.map(|&it| self.totals.first.get(it as usize).copied()));
            for row in rows.iter().filter(|row| selection.includes(row, &threads)) {
                let owner = &mut owners[row.thread as usize];
                if *owner == UNSET {
                    let (process, thread) = &snapshot.threads[row.thread as usize];
                    let name = if selection.tells_threads_apart() { &thread.name } else { "" };
                    *owner = self.totals.owner(processes[*process as usize], name);
                }
                let stack = stacks.get(row.stack as usize).copied().unwrap_or(EMPTY_STACK);
                self.totals.add(stack, *owner, Weight::of(row));
            }
            Ok(())
        })?;

        self.containers.add(selection, snapshot, &usage.is_process_sampled);
        for (reason, count) in snapshot.counts.iter() {
            if reason.concerns_host(selection.thread_time) {
                self.counts.add(reason, count);
            }
        }
        self.watched.extend(&snapshot.watched);
        if snapshot.wait_period.is_some() {
            self.wait_period = snapshot.wait_period;
            self.watched_with_waits.extend(&snapshot.watched);
        } else {
            let windows = snapshot.watched.iter().copied().chain(self.without_waits);
            self.without_waits = windows.reduce(Window::union);
        }
        Ok(())
    }

    /// Replaces each stack's number by that of the first stack with the same state and flaws.
    fn merge_by_state_and_flaws(&self, numbers: &mut [u32]) {
        let mut first = HashMap::default();
        for number in numbers.iter_mut().filter(|number| **number != UNSET) {
            let Stack { state, flaws, unnamed, matches, .. } = self.stacks.stacks[*number as usize];
            *number = *first.entry((state as u8, flaws, unnamed, matches)).or_insert(*number);
        }
    }

    /// Says where inlined functions or lines are missing, if that is so for 1% of the time.
    fn source_notes(&self) -> Vec<String> {
        let nanos = |test: fn(&Stack) -> bool| {
            let passes = |it| self.stacks.is_kept(it) && test(&self.stacks.stacks[it as usize]);
            self.totals.nanos(passes) as f64
        };
        let total = nanos(|_| true);
        let note = |test, why: &str| {
            let percent = 100.0 * nanos(test) / total;
            (percent >= 1.0).then(|| {
                format!("{percent:.1}% of the time may lack inlined functions or lines: {why}")
            })
        };
        let awaited = note(
            |stack| stack.awaits_source,
            "the daemon had not read their debug information yet; if it still runs, ask again",
        );
        let coarse = note(
            |stack| stack.lacks_leaf,
            "over so many samples, --symbols names only the function that was running; shorten the window, or use --lines",
        );
        awaited.into_iter().chain(coarse).collect()
    }

    /// Returns the process's number. One that is already known takes the newer name and labels.
    fn add_process(&mut self, process: &Process, granularity: Granularity) -> u32 {
        let key =
            if granularity == Granularity::Stacks { process.program_key() } else { process.id };
        let number = *self.process_numbers.entry(key).or_insert(self.processes.len() as u32);
        match self.processes.get_mut(number as usize) {
            Some(known) => known.clone_from(process),
            None => self.processes.push(process.clone()),
        }
        number
    }

    fn finish(mut self, selection: &Selection, progress: Option<&Progress>) -> Result<Profile> {
        let unfiltered_nanos = self.totals.nanos(|_| true);
        let thread_names = std::mem::take(&mut self.totals.thread_names);
        let entries = self.totals.into_entries(&self.stacks);
        let processes = self.processes.into_iter().map(|process| ProcessTotals {
            process,
            weight: Weight::default(),
            states: StateTimes::default(),
            flaws: Counts::default(),
            unnamed_nanos: 0,
        });
        let watched = Watched::new(self.watched, progress, selection.window);
        let with_waits = Watched::new(self.watched_with_waits, None, selection.window);
        let with_waits = if self.without_waits.is_some() { &with_waits } else { &watched };
        let mut profile = Profile {
            selection: selection.clone(),
            watched: watched.whole(),
            watched_millis: watched.millis_within(Window::ALL),
            wait_millis: with_waits.millis_within(Window::ALL),
            cpu_samples: entries.iter().map(|entry| entry.weight.samples).sum(),
            has_waits: self.wait_period.is_some(),
            counts: self.counts,
            processes: processes.collect(),
            thread_names,
            frames: self.stacks.frames,
            nodes: self.stacks.tree.nodes,
            entries,
            unnamed: self.stacks.unnamed.into_iter().map(|code| (code, 0)).collect(),
            ..Profile::default()
        };
        if selection.thread_time
            && let Some(period) = self.wait_period
        {
            convert_waits_to_samples(&mut profile, period);
            if let Some(window) = self.without_waits {
                profile.warnings.push(format!(
                    "blocked time is missing in some or all of {window}, when the profiler ran \
                     without --thread-time"
                ));
            }
        }
        add_up_entries(&mut profile);
        profile.has_dropped_stacks = profile.weight.nanos < unfiltered_nanos;
        if unfiltered_nanos > 0 {
            let seen = self.stacks.stacks.iter().fold(0, |all, stack| all | stack.matches);
            let notes = selection.stack_filter.notes(seen, profile.weight.nanos, unfiltered_nanos);
            profile.warnings.extend(notes);
        }
        let adds_threads = selection.view.threads && selection.tells_threads_apart();
        if adds_threads || !selection.stack_filter.is_empty() {
            drop_unused_processes(&mut profile);
            rebuild(&mut profile, adds_threads)?;
        }
        profile.warnings.extend(watched.warnings());
        Ok(profile)
    }
}

/// Fills in the totals of each process, and those of the whole profile.
fn add_up_entries(profile: &mut Profile) {
    for entry in &profile.entries {
        let totals = &mut profile.processes[entry.process as usize];
        totals.weight += entry.weight;
        totals.states[entry.state as usize] += entry.weight.nanos;
        totals.flaws.add_flaws(entry.flaws.into_iter().flatten(), entry.weight.samples);
        profile.states[entry.state as usize] += entry.weight.nanos;
        if let Some(code) = entry.unnamed {
            totals.unnamed_nanos += entry.weight.nanos;
            profile.unnamed[code as usize].1 += entry.weight.nanos;
        }
    }
    for totals in &profile.processes {
        profile.weight += totals.weight;
        profile.counts.add_all(&totals.flaws);
    }
}

/// Gives each wait one sample for each `period` of its time. The remainder is carried over to the
/// next stack, so that many short waits are not all rounded to nothing.
fn convert_waits_to_samples(profile: &mut Profile, period: u64) {
    let Profile { entries, processes, nodes, frames, thread_names, .. } = profile;
    let mut waits: Vec<_> =
        entries.iter_mut().filter(|entry| entry.state != ThreadState::Running).collect();
    // The order decides which stack gets a remainder, and must be the same each time.
    let frame_keys: Vec<_> = frames.iter().map(|frame| frame.sort_key()).collect();
    waits.sort_by_cached_key(|wait| {
        let keys = Node::path(nodes, wait.node).map(|frame| frame_keys[frame as usize]);
        let process = processes[wait.process as usize].process.id;
        (process, wait.state as u8, stack_sort_key(keys), &thread_names[wait.thread as usize])
    });
    let mut remainder = period / 2;
    for wait in waits {
        let nanos = wait.weight.nanos.saturating_add(remainder);
        wait.weight.samples = nanos / period;
        remainder = nanos % period;
    }
}
