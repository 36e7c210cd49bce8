//! Time for which a cgroup's CPU limit held up its processes.

use std::collections::BTreeMap;

use anyhow::Result;
use model::{Process, SampleType, label};

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View, percent},
    service::{ServiceKey, Services, describe},
    sources::Sources,
};

const LEAST_SHARE: f64 = 0.05;

/// The processes of one cgroup, as far as their labels tell.
fn cgroup_of(process: &Process) -> [Option<&str>; 3] {
    let place = process.label(label::CONTAINER_ID).or(process.label(label::UNIT));
    [process.label(label::HOST), place, place.is_none().then_some(&process.name)]
}

pub fn find(sources: &Sources<'_>, services: &Services<'_>, found: &mut Findings) -> Result<()> {
    let cpu = services.profile();
    let throttled = sources.of_type(cpu, SampleType::Throttle)?;
    let mut cgroups = BTreeMap::<_, Vec<_>>::new();
    for totals in &throttled.processes {
        cgroups.entry(cgroup_of(&totals.process)).or_default().push(totals);
    }
    let all = services.all();
    for (cgroup, members) in cgroups {
        let weight = found.rate(members.iter().map(|it| it.weight.nanos as f64).sum());
        let busiest = members.iter().max_by_key(|it| it.weight.nanos).map(|it| &it.process);
        let Some(process) = busiest.filter(|_| weight >= LEAST_SHARE) else { continue };
        let Some(service) = all.get(&ServiceKey::of(process)) else { continue };
        let used = cpu.processes.iter().filter(|it| cgroup_of(&it.process) == cgroup);
        let cpus = found.rate(used.map(|it| it.weight.nanos as f64).sum());
        let sentence = format!(
            "{} was throttled by its CPU limit for {} of the time, while it used {cpus:.2} CPUs.",
            describe([process]),
            percent(weight)
        );
        let path = call_path::of(&service.stacks).map(|path| (path, "of its CPU time is"));
        let (kind, view) = (FindingKind::Throttling, View::Cpu);
        found.add(Claim { kind, process, sentence, path, view, weight });
    }
    Ok(())
}
