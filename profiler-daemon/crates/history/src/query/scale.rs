//! Scales a base by what was watched, which may differ for each host, for waits, and for the events of
//! each program.
//!
//! Views multiply all of a base by one factor. So where parts need factors of their own, the base's
//! time is shared out anew among its entries, and its watched time is set to give the right total.
//! Its totals stay as they were sampled.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use model::{Process, ThreadState, label, stack_hash};

use super::{
    coverage::Program,
    host_factors::{Factors, HostFactors, differ},
    notes::first_few,
    profile::{Entry, Profile},
    selection::{Granularity, Selection},
};
use crate::store::History;

struct Scale {
    hosts: HostFactors,
    /// For a `SampleType`: further factors, for programs that were listened to unequally.
    programs: BTreeMap<Program, f64>,
}

/// `read` reads a part of the base again.
pub fn scale(
    history: &dyn History,
    window: &Profile,
    base: &mut Profile,
    read: impl FnOnce(&Selection) -> Result<Profile>,
) -> Result<()> {
    let times = |it: &Profile| history.host_times(it.selection.window, &it.selection.filter);
    let mut hosts = HostFactors::new([window, base], [times(window)?, times(base)?]);
    base.warnings.append(&mut hosts.notes);
    let scale = Scale { hosts, programs: program_factors(window, base) };
    let plain = window.watched_millis as f64 / base.watched_millis as f64;
    let has_parts = !scale.hosts.uneven.is_empty() || !scale.programs.is_empty();
    if !has_parts && scale.hosts.common == [plain; 2] {
        return Ok(());
    }

    let scaled = match scale.part_to_read(&base.selection).filter(|_| has_parts) {
        Some(selection) => scale.merged_times(base, &read(&selection)?),
        None => Vec::from_iter(base.entries.iter().map(|entry| scale.time(base, entry))),
    };
    let total: f64 = scaled.iter().sum();
    if total >= 1.0 {
        let millis = window.watched_millis as f64 * base.weight.nanos as f64 / total;
        base.watched_millis = (millis.round() as u64).max(1);
    }
    let factor = window.watched_millis.max(1) as f64 / base.watched_millis as f64;
    base.processes.iter_mut().for_each(|totals| totals.weight.nanos = 0);
    for (entry, scaled) in base.entries.iter_mut().zip(scaled) {
        entry.weight.nanos = (scaled / factor).round() as u64;
        base.processes[entry.process as usize].weight.nanos += entry.weight.nanos;
    }
    Ok(())
}

/// Adds a note to the base for each.
fn program_factors(window: &Profile, base: &mut Profile) -> BTreeMap<Program, f64> {
    let mut factors = BTreeMap::new();
    let mut notes = vec![];
    for (program, &before) in base.heard_shares.iter().filter(|(_, share)| **share > 0.0) {
        let now = window.heard_shares.get(program).copied().unwrap_or(1.0);
        if differ(now, before) {
            factors.insert(program.clone(), now / before);
            notes.push(format!(
                "{program} was listened to for {:.0}% of its time, against {:.0}% in the window, \
                 and is scaled by that",
                100.0 * before,
                100.0 * now
            ));
        }
    }
    base.warnings.extend(first_few(notes, "programs"));
    factors
}

fn of_state(factors: Factors, entry: &Entry) -> f64 {
    factors[usize::from(entry.state != ThreadState::Running)]
}

fn process<'a>(profile: &'a Profile, entry: &Entry) -> &'a Process {
    &profile.processes[entry.process as usize].process
}

impl Scale {
    /// For a profile that keeps its processes apart.
    fn time(&self, profile: &Profile, entry: &Entry) -> f64 {
        let process = process(profile, entry);
        let host = process.label(label::HOST).and_then(|name| self.hosts.uneven.get(name));
        let program = match self.programs.is_empty() {
            true => None,
            false => self.programs.get(&Program::of(process)),
        };
        let factor = of_state(*host.unwrap_or(&self.hosts.common), entry) * program.unwrap_or(&1.0);
        entry.weight.nanos as f64 * factor
    }

    fn common_time(&self, entry: &Entry) -> f64 {
        entry.weight.nanos as f64 * of_state(self.hosts.common, entry)
    }

    /// If `selection` merges processes, one that keeps apart those with factors of their own. To read
    /// all of a fleet in that way would take far longer than to read its sums.
    fn part_to_read(&self, selection: &Selection) -> Option<Selection> {
        let granularity = match selection.granularity {
            Granularity::Stacks => Granularity::Full,
            Granularity::ProgramTotals => Granularity::ProcessTotals,
            _ => return None,
        };
        let mut part = Selection { granularity, ..selection.clone() };
        if self.programs.is_empty() {
            let labels = &mut part.filter.labels;
            labels.retain(|(key, _)| key != label::HOST);
            labels.extend(self.hosts.uneven.keys().map(|name| (label::HOST.into(), name.clone())));
        }
        Some(part)
    }

    /// The scaled time of each entry of `base`, in which those of `part` are merged with others.
    fn merged_times(&self, base: &Profile, part: &Profile) -> Vec<f64> {
        // For each key: its time if all had the common factor, and what the parts add to that.
        let mut sums = HashMap::<_, [f64; 2]>::default();
        for (entry, key) in base.entries.iter().zip(keys(base)) {
            sums.entry(key).or_default()[0] += self.common_time(entry);
        }
        for (entry, key) in part.entries.iter().zip(keys(part)) {
            sums.entry(key).or_default()[1] += self.time(part, entry) - self.common_time(entry);
        }
        let time = |(entry, key)| {
            let [common, added] = sums[&key];
            self.common_time(entry) * (1.0 + added / common.max(1.0)).max(0.0)
        };
        base.entries.iter().zip(keys(base)).map(time).collect()
    }
}

/// For each entry, what it has in common with those that a coarser profile would merge it with.
fn keys(profile: &Profile) -> impl Iterator<Item = (&str, Option<&str>, u64)> {
    let mut stacks = vec![0; profile.nodes.len()];
    for (index, node) in profile.nodes.iter().enumerate().skip(1) {
        let frame = profile.frames[node.frame as usize].hash;
        stacks[index] = stack_hash([stacks[node.parent as usize], frame].into_iter());
    }
    profile.entries.iter().map(move |entry| {
        let process = process(profile, entry);
        match profile.selection.granularity.keeps_stacks() {
            true => (&*process.name, None, stacks[entry.node as usize]),
            false => (&*process.name, process.label(label::APP), entry.state as u64),
        }
    })
}
