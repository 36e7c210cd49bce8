//! Pauses, exceptions, locks and starved pools, from the events that runtimes report.

use anyhow::Result;
use bytesize::ByteSize;
use model::{Refusal, SampleType, ThreadState};

use super::{
    call_path,
    finding::{Claim, FindingKind, Findings, View, percent},
    service::{Service, ServiceKey, Services, Stack, describe, most_of_one_process},
    signs::Sign,
    sources::Sources,
    waits::{LEAST_THREADS, lock_sentence},
};
use crate::query::{
    collections::{ProcessCollections, collections},
    profile::Profile,
};

const LEAST_PAUSED_SHARE: f64 = 0.1;
/// One collection in a short window is no pattern.
const LEAST_PAUSED_NANOS: u64 = 200_000_000;
const LEAST_THROWS_PER_SECOND: f64 = 200.0;
/// About what a throw takes, in seconds. It only ranks the finding.
const THROW_COST: f64 = 20e-6;
/// A healthy pool grows once or twice while it warms up.
const LEAST_GROWTHS: u64 = 3;

/// `threads` has thread time if that was recorded, and otherwise CPU time.
pub fn find(
    sources: &Sources<'_>,
    cpu: &Profile,
    threads: &Services<'_>,
    found: &mut Findings,
) -> Result<()> {
    let read = collections(sources.history, &cpu.selection, sources.progress, sources.is_cancelled);
    let processes = match read {
        Ok(found) => found.processes,
        Err(error) if matches!(error.downcast_ref(), Some(Refusal::Empty(_))) => vec![],
        Err(error) => return Err(error),
    };
    let [allocations, throws, locks] = SampleType::WITH_STACKS.map(|it| sources.of_type(cpu, it));
    let [allocations, throws, locks] = &[allocations?, throws?, locks?];
    let allocations = Services::without_base(allocations);
    let (allocations, threads) = (allocations.all(), threads.all());
    for process in &processes {
        let key = ServiceKey::of(&process.process);
        find_pauses(process, allocations.get(&key), found);
        find_starvation(process, threads.get(&key), found);
    }
    Services::without_base(throws).all().values().for_each(|it| find_throws(it, found));
    Services::without_base(locks).all().values().for_each(|it| find_lock(it, found));
    Ok(())
}

/// A clause such as `, 70% of them Order`.
fn usual_type(service: &Service<'_>, found: &Findings) -> String {
    let usual = call_path::usual_type(&service.stacks);
    usual.map_or(String::new(), |(it, share)| {
        format!(", {} of them {}", percent(share), found.name(it))
    })
}

fn find_pauses(it: &ProcessCollections, allocations: Option<&Service<'_>>, found: &mut Findings) {
    let (paused, seconds) = (it.paused_nanos(), it.listened_millis.max(1) as f64 / 1000.0);
    let share = paused as f64 / 1e9 / seconds;
    if share < LEAST_PAUSED_SHARE || paused < LEAST_PAUSED_NANOS {
        return;
    }
    let of_generation_2 = it.causes.iter().filter(|(cause, _)| cause.0 == 2);
    let sentence = format!(
        "{} was paused for garbage collection for {} of the time: {} collections, {} of them of \
         generation 2, the longest {:.0} ms. It allocated {} a second{}.",
        describe([&it.process]),
        percent(share),
        it.pauses.len(),
        of_generation_2.map(|(_, totals)| totals.count).sum::<u64>(),
        it.pauses.last().map_or(0.0, |&nanos| nanos as f64 / 1e6),
        ByteSize((it.allocated_bytes as f64 / seconds) as u64),
        allocations.map_or(String::new(), |service| usual_type(service, found)),
    );
    let path = allocations.and_then(|service| call_path::of(&service.stacks));
    found.add(Claim {
        kind: FindingKind::Collections,
        process: &it.process,
        sentence,
        view: if path.is_some() { View::OfType(SampleType::Allocation) } else { View::Collections },
        path: path.map(|path| (path, "of the bytes are allocated")),
        weight: found.rate(paused as f64),
    });
}

fn find_starvation(it: &ProcessCollections, threads: Option<&Service<'_>>, found: &mut Findings) {
    let growths = it.starvations + it.blockings;
    if growths < LEAST_GROWTHS {
        return;
    }
    let at_work = |test: &dyn Fn(Stack<'_>) -> bool| {
        threads.map_or(vec![], |it| it.matching(|stack| stack.has(Sign::PoolWork) && test(stack)))
    };
    let blocked =
        at_work(&|stack| ![ThreadState::Running, ThreadState::Runnable].contains(&stack.state()));
    let blocked_threads = found.wait_rate(blocked.iter().map(|stack| stack.amount).sum());
    let (path, view) = match call_path::of(&blocked) {
        Some(path) => (Some((path, "of its workers' blocked time is")), View::ThreadTime),
        None => {
            let path = call_path::of(&at_work(&|stack| stack.has(Sign::Blocking)));
            (path.map(|path| (path, "of the samples on the way to a wait are")), View::Collections)
        }
    };
    let sentence = format!(
        "The thread pool of {} was starved: it had to grow {growths} times, up to {} workers.",
        describe([&it.process]),
        it.most_workers
    );
    // All of its queued work stands still, which is at least as bad as one thread that does.
    let (kind, weight) = (FindingKind::Starvation, blocked_threads.max(1.0));
    found.add(Claim { kind, process: &it.process, sentence, path, view, weight });
}

fn find_throws(service: &Service<'_>, found: &mut Findings) {
    let rate = service.total().amount / found.seconds;
    if most_of_one_process(&service.stacks) / found.seconds < LEAST_THROWS_PER_SECOND {
        return;
    }
    found.add(Claim {
        kind: FindingKind::Exceptions,
        process: service.processes[0],
        sentence: format!(
            "{} threw {rate:.0} exceptions a second{}.",
            service.name(),
            usual_type(service, found)
        ),
        path: call_path::of(&service.stacks).map(|path| (path, "are thrown")),
        view: View::OfType(SampleType::Exception),
        weight: rate * THROW_COST,
    });
}

fn find_lock(service: &Service<'_>, found: &mut Findings) {
    let weight = found.rate(service.total().amount);
    if found.rate(most_of_one_process(&service.stacks)) >= LEAST_THREADS {
        found.add(Claim {
            kind: FindingKind::Lock,
            process: service.processes[0],
            sentence: lock_sentence(service, weight),
            path: call_path::of(&service.stacks).map(|path| (path, "of the waiting is")),
            view: View::OfType(SampleType::Lock),
            weight,
        });
    }
}
