//! A rise in CPU time, and the busiest service.

use model::printable;

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View},
    service::{Estimate, Services},
};

/// A steady load drifts by more than sampling explains, so a rise must be large as well.
const LEAST_FACTOR: f64 = 1.3;
const LEAST_CPUS: f64 = 0.05;

pub fn find_rises(services: &Services<'_>, found: &mut Findings) {
    if !services.has_base() {
        return;
    }
    for service in services.all().values() {
        let process = service.processes[0];
        let (now, before) = (service.total(), Estimate::of(service.base_stacks.iter().copied()));
        let weight = found.rate(now.amount - before.amount);
        let has_risen = now.exceeds(before)
            && now.amount >= LEAST_FACTOR * before.amount
            && weight >= LEAST_CPUS;
        if !has_risen || found.in_storms.contains(&process.id) {
            continue;
        }
        let (name, [now, before]) = (service.name(), [now, before].map(|it| found.rate(it.amount)));
        let sentence = if service.base_stacks.is_empty() {
            format!("{name} used {now:.2} CPUs, and none in the base.")
        } else {
            format!("{name} rose from {before:.2} to {now:.2} CPUs.")
        };
        let path = call_path::of_change(&service.stacks, &service.base_stacks);
        let path = path.map(|path| (path, "of the rise is"));
        // The finding that names the cause of the rise comes first.
        let causes = [FindingKind::Collections, FindingKind::Exceptions, FindingKind::Kernel];
        for cause in causes {
            found.raise(cause, process, weight);
        }
        let (kind, view) = (FindingKind::CpuRise, View::Changes);
        found.add(Claim { kind, process, sentence, path, view, weight });
    }
}

pub fn overview(services: &Services<'_>, found: &Findings) -> String {
    let all = services.all();
    let busiest = all.values().max_by(|a, b| a.total().amount.total_cmp(&b.total().amount));
    let Some(service) = busiest else { return String::new() };
    let cpus = found.rate(service.total().amount);
    let path = call_path::of(&service.stacks).map(|path| found.describe(&path, "of that is"));
    let text = format!(
        "The busiest was {}, with {cpus:.2} CPUs. {}",
        service.name(),
        path.unwrap_or_default()
    );
    printable(text.trim_end())
}
