//! CPU time in the garbage collector of a runtime that reports no events.

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View, percent},
    service::{Estimate, Services},
    signs::Sign,
};

const LEAST_SHARE: f64 = 0.25;
const LEAST_CPUS: f64 = 0.1;

pub fn find(services: &Services<'_>, found: &mut Findings) {
    let kind = FindingKind::Collections;
    for service in services.all().values() {
        let (process, total) = (service.processes[0], service.total());
        let collecting = Estimate::of(service.matching(|it| it.has(Sign::Collector)));
        let (share, weight) = (collecting.amount / total.amount, found.rate(collecting.amount));
        let is_large = share >= LEAST_SHARE && collecting.exceeds(total.times(LEAST_SHARE / 2.0));
        if !is_large || weight < LEAST_CPUS || found.has(kind, process) {
            continue;
        }
        let sentence = format!(
            "{} spent {} of its CPU time collecting garbage ({weight:.2} CPUs).",
            service.name(),
            percent(share)
        );
        // A collection that runs on the application's thread was set off by an allocation there.
        let allocating = service.matching(|it| {
            (it.has(Sign::Collector) || it.has(Sign::Allocator)) && call_path::has_application(it)
        });
        let path = match call_path::of(&allocating) {
            Some(path) => Some((path, "of the time in which it allocated is")),
            None => call_path::of(&service.matching(|it| !it.has(Sign::Collector)))
                .map(|path| (path, "of the rest is")),
        };
        found.add(Claim { kind, process, sentence, path, view: View::Cpu, weight });
    }
}
