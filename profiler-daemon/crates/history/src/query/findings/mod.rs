//! Says what was wrong in a window, by plain rules. `docs/explain.md` lists them.
//!
//! [`explain`] reads the window's profiles one after another, and hands each to the rules that need
//! it. Each rule judges a `Service`, which is all processes of one program in one container, and may
//! add a [`Finding`]. `signs` tells what a stack is doing, and `call_path` finds the path that accounts
//! for most of an amount.

mod call_path;
mod collector;
mod cpu;
mod finding;
mod kernel;
mod runtime_events;
mod service;
mod signs;
mod sources;
#[cfg(test)]
mod tests;
mod throttling;
mod unexamined;
mod waits;

use anyhow::Result;
use model::Window;

use self::{finding::Findings, service::Services};
pub use self::{
    finding::{Evidence, Finding, FindingKind, View},
    sources::Sources,
};
use super::{
    compare::{Base, Compared},
    profile::Profile,
    selection::Selection,
};

const MAX_FINDINGS: usize = 8;

pub struct Explanation {
    /// The weightiest first.
    pub findings: Vec<Finding>,
    /// What used the most CPU time, whether or not that is wrong.
    pub overview: String,
    /// What could not be looked at, and why.
    pub unexamined: Vec<String>,
    pub base: Option<Base>,
}

/// `cpu` is the window's CPU time, by process and stack.
pub fn explain(
    sources: &Sources<'_>,
    cpu: &mut Profile,
    base: Option<Window>,
) -> Result<Explanation> {
    let base = sources.base(cpu, base)?;
    let cpu = &*cpu;
    let services = Services::of(Compared { profile: cpu, base: base.as_ref() });
    let mut found = Findings::new(cpu, sources);

    // A rule that knows the cause comes before those that would only report its effects.
    throttling::find(sources, &services, &mut found)?;
    let waits = cpu.has_waits.then(|| Selection { thread_time: true, ..cpu.selection.clone() });
    let waits = waits.map(|selection| sources.profile(&selection)).transpose()?;
    let waits = waits.as_ref().map(Services::without_base);
    runtime_events::find(sources, cpu, waits.as_ref().unwrap_or(&services), &mut found)?;
    collector::find(&services, &mut found);
    waits.iter().for_each(|waits| waits::find(waits, &mut found));
    kernel::find(&services, &mut found);
    cpu::find_rises(&services, &mut found);

    let overview = cpu::overview(&services, &found);
    let mut unexamined = unexamined::list(sources, cpu, base.is_some())?;
    found.keep(MAX_FINDINGS);
    if let more @ 1.. = found.dropped {
        unexamined.push(format!("{more} lesser findings: a filter would show them"));
    }
    Ok(Explanation { findings: found.list, overview, unexamined, base })
}
