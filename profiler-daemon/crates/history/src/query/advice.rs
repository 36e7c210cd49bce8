//! Tells the user how to get better stacks from the processes of a profile.

use std::cmp::Reverse;

use model::{Effect, Frame, Node, Process, printable};

use super::profile::{ProcessTotals, Profile};

const MAX_PROCESSES: usize = 5;
/// Advice is given if at least one sample in this many is truncated or has an unnamed frame.
const FLAWED_ONE_IN: u64 = 20;
const NOTED_COLLECTOR_PERCENT: f64 = 10.0;

/// One warning for each of the busiest processes that need advice, and one if the collector is busy.
pub fn warnings(profile: &Profile) -> Vec<String> {
    let mut advised: Vec<_> = profile.processes.iter().filter(|it| needs_advice(it)).collect();
    advised.sort_by_key(|totals| Reverse(totals.weight.samples));
    let advice = advised.iter().take(MAX_PROCESSES).map(|totals| warning(&totals.process));
    advice.chain(collector_note(profile)).collect()
}

/// The collector's time is spread over many nameless functions, so no list of functions shows it.
fn collector_note(profile: &Profile) -> Option<String> {
    let collector = profile.frames.iter().position(Frame::is_collector)? as u32;
    let entries = profile.entries.iter();
    let collecting =
        entries.filter(|it| Node::path(&profile.nodes, it.node).any(|it| it == collector));
    let samples: u64 = collecting.map(|entry| entry.weight.samples).sum();
    let percent = 100.0 * samples as f64 / profile.cpu_samples.max(1) as f64;
    (percent >= NOTED_COLLECTOR_PERCENT).then(|| {
        format!(
            "{percent:.0}% of the CPU time is garbage collection, under [GC]: \
             see `profiler gc`, and `profiler top --type alloc`"
        )
    })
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
