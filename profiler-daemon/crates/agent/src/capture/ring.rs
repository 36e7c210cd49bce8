//! Reads the records in the sampler's ring, each of which starts with a tag for its type.

use profiler_common::{Tagged, tag, wait};

use super::plain::read_plain;
use crate::input::{Event, Sample, SweepCoverage};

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
