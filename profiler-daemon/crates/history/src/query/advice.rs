//! Tells the user how to get better stacks from the processes of a profile.

use std::cmp::Reverse;

use model::{Effect, Process, printable};

use super::profile::{ProcessTotals, Profile};

const MAX_PROCESSES: usize = 5;
/// Advice is given if at least one sample in this many is truncated or has an unnamed frame.
const FLAWED_ONE_IN: u64 = 20;

/// One warning for each of the busiest processes that need advice.
pub fn warnings(profile: &Profile) -> Vec<String> {
    let mut advised: Vec<_> = profile.processes.iter().filter(|it| needs_advice(it)).collect();
    advised.sort_by_key(|totals| Reverse(totals.weight.samples));
    advised.iter().take(MAX_PROCESSES).map(|totals| warning(&totals.process)).collect()
}

fn needs_advice(totals: &ProcessTotals) -> bool {
    let flawed = totals.flaws.total(Effect::Unnamed).max(totals.flaws.total(Effect::Truncated));
    !totals.process.advice.is_empty() && FLAWED_ONE_IN * flawed >= totals.weight.samples
}

fn warning(process: &Process) -> String {
    let Process { name, pid, advice, .. } = process;
    // A fleet's store may merge many processes into one, which then has no PID.
    let pid = if *pid == 0 { String::new() } else { format!(" ({pid})") };
    printable(&format!("{name}{pid}: {advice}"))
}
