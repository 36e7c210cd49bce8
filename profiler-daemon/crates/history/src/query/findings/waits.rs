//! Waiting for a CPU and for locks, from thread time.

use model::ThreadState;

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View},
    service::{Estimate, Service, Services, most_of_one_process},
    signs::Sign,
};

/// In threads that wait all the time.
pub const LEAST_THREADS: f64 = 0.3;
/// For each second on a CPU.
const LEAST_WAIT_FOR_CPU: f64 = 0.5;

pub fn find(waits: &Services<'_>, found: &mut Findings) {
    let all = waits.all();
    let busiest = all.values().max_by(|a, b| running(a).total_cmp(&running(b)));
    for service in all.values() {
        find_lock(service, found);
        find_cpu_wait(service, busiest.unwrap_or(service), found);
    }
}

fn running(service: &Service<'_>) -> f64 {
    Estimate::of(service.matching(|it| it.state() == ThreadState::Running)).amount
}

fn find_lock(service: &Service<'_>, found: &mut Findings) {
    let (kind, process) = (FindingKind::Lock, service.processes[0]);
    let stacks = service.matching(|it| {
        it.state() == ThreadState::Sleeping && it.has(Sign::Lock) && !it.has(Sign::Condition)
    });
    let weight = found.wait_rate(Estimate::of(stacks.iter().copied()).amount);
    if found.wait_rate(most_of_one_process(&stacks)) >= LEAST_THREADS && !found.has(kind, process) {
        let sentence = lock_sentence(service, weight);
        let path = call_path::of(&stacks).map(|path| (path, "of the waiting is"));
        found.add(Claim { kind, process, sentence, path, view: View::ThreadTime, weight });
    }
}

pub fn lock_sentence(service: &Service<'_>, threads: f64) -> String {
    format!("{} had {threads:.1} threads waiting for a lock, on average.", service.name())
}

fn find_cpu_wait(service: &Service<'_>, busiest: &Service<'_>, found: &mut Findings) {
    let (kind, process) = (FindingKind::CpuWait, service.processes[0]);
    let stacks = service.matching(|it| it.state() == ThreadState::Runnable);
    let weight = found.wait_rate(Estimate::of(stacks.iter().copied()).amount);
    let cpus = found.rate(running(service));
    // A thread that is throttled waits for a CPU too.
    if weight < LEAST_THREADS.max(LEAST_WAIT_FOR_CPU * cpus)
        || found.has_nearby(FindingKind::Throttling, process)
    {
        return;
    }
    let mut sentence = format!(
        "{} had {weight:.1} threads waiting for a CPU, on average, while it got {cpus:.2} CPUs.",
        service.name()
    );
    if !std::ptr::eq(service, busiest) {
        let cpus = found.rate(running(busiest));
        sentence += &format!(" {} used the most, {cpus:.2} CPUs.", busiest.name());
    }
    let path = call_path::of(&stacks).map(|path| (path, "of the waiting is"));
    found.add(Claim { kind, process, sentence, path, view: View::ThreadTime, weight });
}
