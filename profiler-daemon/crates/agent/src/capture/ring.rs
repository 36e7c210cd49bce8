//! Reads the records in the sampler's ring, each of which starts with a tag for its type.

use std::mem::offset_of;

use foldhash::HashMap;
use profiler_common::{Tagged, tag, wait, walk::Notes};

use super::plain::read_plain;
use crate::input::{Event, Sample, SweepCoverage};

/// Holds the notes on a thread's interpreter until its sample comes, which is next on that CPU.
#[derive(Default)]
pub struct WaitingNotes(HashMap<u32, Box<[u8]>>);

impl WaitingNotes {
    /// Those whose samples found no room in the ring stay behind.
    const MAX_THREADS: usize = 1024;

    /// Says whether `entry` held notes.
    pub fn keep(&mut self, entry: &[u8]) -> bool {
        let ([tag, tid, ..], _) = entry.as_chunks::<4>() else { return false };
        let are_notes = u32::from_ne_bytes(*tag) == tag::NOTES;
        if are_notes {
            if self.0.len() >= Self::MAX_THREADS {
                self.0.clear();
            }
            self.0.insert(u32::from_ne_bytes(*tid), entry[offset_of!(Notes, words)..].into());
        }
        are_notes
    }

    pub fn take(&mut self, event: &Event<'_>) -> Option<Box<[u8]>> {
        let Event::Sample(Sample { header, .. }) = event else { return None };
        (header.has_notes != 0).then(|| self.0.remove(&header.task.ids.tid))?
    }
}

/// Gives the record's time too. `coverage` is `None` without thread time.
pub fn parse(entry: &[u8], coverage: Option<SweepCoverage>) -> Option<(u64, Event<'_>)> {
    match u32::from_ne_bytes(*entry.first_chunk()?) {
        tag::SAMPLE => {
            let sample = Sample::parse(entry)?;
            Some((sample.header.time, Event::Sample(sample)))
        }
        tag::WAIT_END => {
            let end = read_plain::<Tagged<wait::End>>(entry)?.body;
            Some((end.until, Event::WaitEnd(end, coverage?)))
        }
        tag::THREAD_EXIT => {
            let totals = read_plain::<Tagged<wait::Totals>>(entry)?.body;
            Some((totals.since, Event::ThreadExit(totals)))
        }
        _ => None,
    }
}

#[test]
fn the_tag_and_not_the_length_says_what_a_record_is() {
    #[repr(align(8))]
    struct Entry([u8; 1024]);
    let kind = |tag: u32, len: usize| {
        let mut entry = Entry([0; _]);
        entry.0[..4].copy_from_slice(&tag.to_ne_bytes());
        match parse(&entry.0[..len], Some(SweepCoverage { min_age: 0, interval: 1 })) {
            Some((_, Event::Sample(_))) => "sample",
            Some((_, Event::WaitEnd(..))) => "end",
            Some((_, Event::ThreadExit(_))) => "exit",
            _ => "nothing",
        }
    };
    let tags = [tag::SAMPLE, tag::WAIT_END, tag::THREAD_EXIT, 99];
    assert_eq!(tags.map(|tag| kind(tag, 1024)), ["sample", "end", "exit", "nothing"]);
    assert_eq!(tags.map(|tag| kind(tag, 16)), ["nothing"; 4]);
}
