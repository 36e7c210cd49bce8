//! Samples of other types, and timed events.

use std::{path::Path, time::Duration};

use model::{
    Collection, EventDetail, EventKinds, Listening, SampleHead, SampleType, Sink, TimedEvent,
    Window,
};

use super::{
    tests::{START, commit_at, parts},
    *,
};
use crate::query::{self, Profile, Selection};

fn event(millis: i64, length_millis: u64, detail: EventDetail) -> TimedEvent {
    let (time_us, duration_ns) = (1000 * (START + millis), 1_000_000 * length_millis);
    TimedEvent { time_us, duration_ns, ns_tid: 1, detail: Some(detail) }
}

fn listening(second: i64, estimated: u32) -> TimedEvent {
    let EventKinds(all) = EventKinds::DEFAULT.parse().unwrap();
    let listened_ms = 1000 * (second as u64 + 1);
    let heard =
        Listening { wanted: all, recorded: all, estimated, listened_ms, ..Listening::default() };
    event(1000 * second, 1000, EventDetail::Listening(heard))
}

fn selection(from: i64, to: i64, sample_type: Option<SampleType>) -> Selection {
    let window = Window { from: START + from, to: START + to };
    Selection { window, sample_type, ..Selection::default() }
}

fn profile(folder: &Path, selection: &Selection) -> Profile {
    query::profile(&Reader::open(folder, None).unwrap(), selection, None, &|| false).unwrap()
}

#[test]
fn each_type_and_each_collection_is_in_one_window_only() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::open(folder.path(), Limits::NONE).unwrap();
    let mut recorder = Recorder::start_at(writer, None, START).unwrap();
    let (process, head, frames) = parts(&(1500, 1, vec![1]));
    recorder.add(&process, &head, &frames);
    for (sample_type, weight_ns) in SampleType::WITH_STACKS.into_iter().zip([4096, 1, 7]) {
        recorder.add_measure(sample_type, &process, &SampleHead { weight_ns, ..head }, &frames);
    }
    for (millis, pause) in [(100, 1), (990, 30), (1100, 2), (1200, 4)] {
        let collection = EventDetail::Collection(Collection::default());
        recorder.add_event(&process, event(millis, pause, collection));
    }
    for (second, estimated) in [(0, 0), (1, 0), (2, 1 << 1)] {
        recorder.add_event(&process, listening(second, estimated));
        commit_at(&mut recorder, START + 1000 * (second + 1));
    }
    recorder.finish().unwrap();

    let total = |from, to, sample_type| {
        let profile = profile(folder.path(), &selection(from, to, sample_type));
        (profile.weight.nanos, profile.is_estimate)
    };
    assert_eq!(total(0, 3000, None), (1_000_000, false));
    assert_eq!(total(0, 3000, Some(SampleType::Allocation)), (4096, true));
    assert_eq!(total(0, 2000, Some(SampleType::Allocation)), (4096, false));
    assert_eq!(total(0, 3000, Some(SampleType::Lock)), (7, false));
    assert_eq!(total(0, 1500, Some(SampleType::Lock)), (0, false));

    let reader = Reader::open(folder.path(), None).unwrap();
    let pauses = |from, to| {
        let found = query::collections(&reader, &selection(from, to, None), None, &|| false);
        let process = found.unwrap().processes.remove(0);
        (Vec::from_iter(process.pauses.iter().map(|it| it / 1_000_000)), process.listened_millis)
    };
    assert_eq!(pauses(0, 1000), (vec![1, 30], 1000));
    assert_eq!(pauses(1000, 9000), (vec![2, 4], 2000));
}

#[test]
fn a_storm_of_events_loses_its_oldest_and_leaves_the_cpu_history() {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits { retention: Duration::from_secs(1 << 30), max_bytes: 4 << 20 };
    let writer = Writer::open(folder.path(), limits).unwrap();
    let mut recorder = Recorder::start_at(writer, None, START).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    // Together these take twice the limit.
    for second in 0..200 {
        let (process, head, frames) = parts(&(1000 * second, 1, vec![1]));
        recorder.add(&process, &head, &frames);
        for _ in 0..8000 {
            let head = SampleHead { weight_ns: random.u64(..1 << 40), ..head };
            recorder.add_measure(SampleType::Lock, &process, &head, &frames);
        }
        recorder.add_event(&process, listening(second, 0));
        commit_at(&mut recorder, START + 1000 * (second + 1));
    }
    recorder.finish().unwrap();

    let overview = Reader::open(folder.path(), None).unwrap().overview().unwrap();
    assert!(overview.bytes <= limits.max_bytes, "{}", overview.bytes);
    assert_eq!(profile(folder.path(), &selection(0, 200_000, None)).weight.samples, 200);
    let locks = |from, to| profile(folder.path(), &selection(from, to, Some(SampleType::Lock)));
    assert_eq!(locks(190_000, 200_000).weight.samples, 80_000);
    let oldest = locks(0, 10_000);
    assert!(oldest.entries.is_empty() && !oldest.was_recorded());
    assert!(oldest.warnings[0].contains("for 10.0 s: they were deleted"), "{:?}", oldest.warnings);
}
