//! Storms of short processes, and time in the kernel.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View, percent},
    service::{Estimate, Place, Service, Services, describe},
    signs::Sign,
};

const LEAST_CPUS: f64 = 0.1;
const LEAST_SHARE: f64 = 0.25;
/// Reclaim has page faults under it, so it comes first.
const CAUSES: [(Sign, &str); 3] = [
    (Sign::Reclaim, "reclaiming memory, which is short"),
    (Sign::KernelLock, "spinning on its locks"),
    (Sign::PageFault, "handling page faults"),
];
/// A program that uses no more CPU time than this for each process may be a short one.
const SHORT_NANOS: f64 = 200e6;
/// Many idle processes have few samples too. So this many must be seen to start or to end.
const LEAST_STARTS: usize = 20;

pub fn find(services: &Services<'_>, found: &mut Findings) {
    let all = services.all();
    let mut places = BTreeMap::<Option<Place<'_>>, Vec<&Service<'_>>>::new();
    all.iter().for_each(|(key, service)| places.entry(key.place).or_default().push(service));
    places.values().for_each(|neighbours| find_storm(neighbours, found));
    for service in all.values() {
        if !found.in_storms.contains(&service.processes[0].id) {
            find_kernel_time(service, found);
        }
    }
}

/// How many of its processes were seen to start or to end.
fn starts(service: &Service<'_>) -> usize {
    let seen = service.matching(|it| it.has(Sign::StartOrEnd));
    BTreeSet::from_iter(seen.iter().map(|it| it.process().id)).len()
}

fn find_storm(neighbours: &[&Service<'_>], found: &mut Findings) {
    let is_short = |it: &&Service<'_>| {
        it.total().amount <= SHORT_NANOS * it.processes.len() as f64 && starts(it) > 0
    };
    let mut short = Vec::from_iter(neighbours.iter().copied().filter(is_short));
    let weight = found.rate(short.iter().map(|it| it.total().amount).sum());
    if short.iter().map(|it| starts(it)).sum::<usize>() < LEAST_STARTS || weight < LEAST_CPUS {
        return;
    }
    short.sort_by(|a, b| b.total().amount.total_cmp(&a.total().amount));
    let count: usize = short.iter().map(|it| it.processes.len()).sum();
    let mut sentence = format!(
        "At least {count} short processes took {weight:.2} CPUs, most of all {}.",
        short[0].name()
    );
    let mut forks = BTreeMap::<u64, Vec<_>>::new();
    for stack in neighbours.iter().flat_map(|it| it.matching(|stack| stack.has(Sign::Fork))) {
        forks.entry(stack.process().id).or_default().push(stack);
    }
    let most =
        forks.values().max_by_key(|stacks| Estimate::of(stacks.iter().copied()).amount as u64);
    if let Some(stacks) = most {
        sentence += &format!(" {} forked most.", describe([stacks[0].process()]));
    }
    let path = most.and_then(|it| call_path::of(it)).map(|path| (path, "of its forking is"));
    let (kind, process) = (FindingKind::ShortProcesses, short[0].processes[0]);
    found.add(Claim { kind, process, sentence, path, view: View::Processes, weight });
    found.in_storms.extend(short.iter().flat_map(|it| &it.processes).map(|it| it.id));
}

fn find_kernel_time(service: &Service<'_>, found: &mut Findings) {
    let total = service.total();
    // Much time in system calls is normal for many programs, so only a change in that counts.
    let base_total = Estimate::of(service.base_stacks.iter().copied()).amount;
    let base_in_kernel = service.base_stacks.iter().copied().filter(|it| it.has(Sign::Kernel));
    let base_share = Estimate::of(base_in_kernel).amount / base_total;
    let calls = (base_total > 0.0).then(|| {
        let what = format!("against {} in the base", percent(base_share));
        (Sign::Kernel, what, base_share)
    });
    let causes = CAUSES.into_iter().map(|(sign, what)| (sign, what.to_owned(), 0.0));
    for (sign, what, usual_share) in causes.chain(calls) {
        let stacks = service.matching(|it| it.has(sign));
        let part = Estimate::of(stacks.iter().copied());
        let (share, weight) = (part.amount / total.amount, found.rate(part.amount));
        let is_large = share >= usual_share + LEAST_SHARE
            && part.exceeds(total.times(usual_share + LEAST_SHARE / 2.0));
        if is_large && weight >= LEAST_CPUS {
            let sentence = format!(
                "{} spent {} of its CPU time ({weight:.2} CPUs) in the kernel, {what}.",
                service.name(),
                percent(share)
            );
            let path = call_path::of(&stacks).map(|path| (path, "of that is"));
            let (kind, process) = (FindingKind::Kernel, service.processes[0]);
            return found.add(Claim { kind, process, sentence, path, view: View::Cpu, weight });
        }
    }
}
