//! Puts samples and events in order of time, and writes them.

use std::io::Write;

use anyhow::Result;
use foldhash::HashMap;
use model::{EventDetail, Node, SampleType};

use super::{
    blocks::{Blocks, EventType, Field, Origin, Payload},
    contents::{Contents, Sample},
    events::{self, Event},
    symbols,
};
use crate::budget;

const CPU: EventType = EventType {
    provider: "Universal.Events",
    number: 1,
    version: 0,
    name: "cpu",
    fields: &[("Value", Field::Number)],
};
const MILLISECOND: u64 = 1_000_000;

pub fn write(contents: &Contents, out: &mut dyn Write) -> Result<()> {
    let mut blocks = Blocks::begin(out, contents.window.from)?;
    let stacks = symbols::write(contents, &mut blocks)?;
    let mut timed = timed_events(contents)?.into_iter().peekable();
    let mut samples = Vec::from_iter(&contents.samples);
    samples.sort_by_key(|sample| sample.time);
    // What is left of a whole event goes to the next sample of the same process and type.
    let mut remainders = HashMap::default();
    for sample in samples {
        let origin = Origin {
            time: (sample.time - contents.window.from).max(0) as u64 * MILLISECOND,
            pid: contents.pids[sample.process as usize],
            tid: sample.tid,
            stack: stacks[&sample.node],
        };
        while let Some((origin, kind, payload)) = timed.next_if(|it| it.0.time < origin.time) {
            blocks.event(kind, origin, &payload)?;
        }
        let mut in_units_of = |unit: u64| {
            let key = (sample.process, sample.sample_type.is_some());
            let remainder = remainders.entry(key).or_insert(unit / 2);
            let value = sample.value.saturating_add(*remainder);
            *remainder = value % unit;
            value / unit
        };
        let (events, copies): (Vec<Event>, u64) = match sample.sample_type {
            None => {
                let millis = in_units_of(MILLISECOND);
                (vec![(0, CPU, Payload::default().varint(millis))], (millis > 0).into())
            }
            Some(SampleType::Allocation) => {
                (vec![events::allocation(type_name(contents, sample), sample.value)], 1)
            }
            Some(SampleType::Exception) => (
                vec![events::throw(type_name(contents, sample))],
                in_units_of(contents.throws_per_event),
            ),
            Some(_) => (events::contention(sample.value).into(), 1),
        };
        for (_, kind, payload) in (0..copies).flat_map(|_| &events) {
            blocks.event(*kind, origin, payload)?;
        }
    }
    timed.try_for_each(|(origin, kind, payload)| blocks.event(kind, origin, &payload))?;
    Ok(blocks.finish()?)
}

fn type_name<'a>(contents: &'a Contents, sample: &Sample) -> &'a str {
    let leaf = Node::path(&contents.stacks.tree.nodes, sample.node).next();
    let leaf = leaf.map(|it| &contents.stacks.frames[it as usize]);
    leaf.filter(|it| it.is_type()).map_or("[unknown]", |it| &it.name)
}

/// In order of time.
fn timed_events(contents: &Contents) -> Result<Vec<(Origin, EventType, Payload)>> {
    budget::reserve(2000 * contents.events.len())?;
    let mut sorted = Vec::from_iter(&contents.events);
    sorted.sort_by_key(|(_, event)| event.time_us);
    // PerfView follows one collection at a time, so for each process this is when the last one ended.
    let mut collected_until = vec![0; contents.processes.len()];
    let mut all = vec![];
    for (number, (process, event)) in (1..).zip(sorted) {
        let mut start = (event.time_us - 1000 * contents.window.from).max(0) as u64 * 1000;
        if let Some(EventDetail::Collection(_)) = event.detail {
            let until = &mut collected_until[*process as usize];
            start = start.max(*until);
            *until = start + event.duration_ns + 1;
        }
        let pid = contents.pids[*process as usize];
        let at = |after| Origin { time: start + after, pid, tid: event.ns_tid, stack: 0 };
        let events = events::of_timed(event, number).into_iter();
        all.extend(events.map(|(after, kind, payload)| (at(after), kind, payload)));
    }
    all.sort_by_key(|(origin, ..)| origin.time);
    Ok(all)
}
