use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use model::{
    Filter, Frame, FrameKind, Node, Process, Progress, SampleHead, Sink, ThreadState, Window,
};
use proptest::prelude::*;

use super::*;
use crate::{
    export::{Export, Format},
    query,
    query::{Granularity, Grouping, Profile, Resolution, Selection},
};

/// Milliseconds after `START`, a PID, and function numbers from the leaf.
pub(super) type TestSample = (i64, u32, Vec<u8>);

/// Far ahead, so that no retention deletes it.
pub(super) const START: i64 = 7_800_000_000_000;

pub(super) fn parts(
    (time, pid, functions): &TestSample,
) -> (Arc<Process>, SampleHead, Vec<Arc<Frame>>) {
    let process = Process {
        id: (*pid).into(),
        pid: *pid,
        ns_pid: *pid,
        name: format!("p{pid}"),
        ..Process::default()
    };
    let head = SampleHead {
        time: START + time,
        tid: pid * 10 + *time as u32 % 2,
        ns_tid: 1,
        thread_name: [0; 16],
        state: ThreadState::Running,
        weight_ns: 1_000_000,
        duration_ns: 0,
    };
    (
        process.into(),
        head,
        functions
            .iter()
            .map(|it| Frame::new(FrameKind::Native, &format!("f{it}"), "m", None).into())
            .collect(),
    )
}

fn commit(recorder: &mut Recorder) {
    commit_at(recorder, model::now());
}

pub(super) fn commit_at(recorder: &mut Recorder, time: i64) -> Progress {
    let (reply, done) = std::sync::mpsc::channel();
    recorder.commit(time, vec![Box::new(move |progress| drop(reply.send(progress)))]);
    done.recv().unwrap()
}

/// Writes one partition.
pub(super) fn write(folder: &Path, samples: &[TestSample], per_commit: usize) {
    let mut recorder = Recorder::start(Writer::open(folder, Limits::NONE).unwrap(), None).unwrap();
    for batch in samples.chunks(per_commit) {
        for (process, head, frames) in batch.iter().map(parts) {
            recorder.add(&process, &head, &frames);
        }
        commit(&mut recorder);
    }
    recorder.finish().unwrap();
}

pub(super) fn read(folder: &Path, window: Window) -> anyhow::Result<Profile> {
    query::profile(
        &Reader::open(folder, None)?,
        &Selection { window, ..Selection::default() },
        None,
        &|| false,
    )
}

pub(super) fn stacks(profile: &Profile) -> BTreeMap<(u32, Vec<u8>), u64> {
    let function = |frame: u32| profile.frames[frame as usize].name[1..].parse().unwrap();
    let key = |it: &query::Entry| {
        (
            profile.processes[it.process as usize].process.pid,
            Node::path(&profile.nodes, it.node).map(function).collect(),
        )
    };
    profile.entries.iter().map(|entry| (key(entry), entry.weight.samples)).collect()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(30))]

    #[test]
    fn what_is_written_is_read_from_samples_and_from_rollups(
        samples in prop::collection::vec((0_i64..1000, 1_u32..4, prop::collection::vec(0_u8..3, 0..5)), 1..200),
        per_commit in 1_usize..50,
        (from, len) in (0_i64..1000, 1_i64..1000),
    ) {
        let folder = tempfile::tempdir().unwrap();
        samples.chunks(80).for_each(|part| write(folder.path(), part, per_commit));
        for window in [Window::ALL, Window { from: START + from, to: START + from + len }] {
            let mut expected = BTreeMap::new();
            for (_, pid, functions) in samples.iter().filter(|it| window.contains(START + it.0)) {
                *expected.entry((*pid, functions.clone())).or_default() += 1;
            }
            prop_assert_eq!(stacks(&read(folder.path(), window).unwrap()), expected);
        }
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(20))]

    /// A filter for all threads selects everything, and can be answered only from the samples.
    #[test]
    fn every_rollup_gives_what_the_samples_give(
        mut samples in prop::collection::vec((0_i64..400_000, 1_u32..7, prop::collection::vec(0_u8..3, 0..4)), 1..300),
        (from, len) in (-100_000_i64..200_000, 180_000_i64..700_000),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let limits = Limits { retention: Duration::from_secs(8 * 150), ..Limits::NONE };
        let mut recorder = Recorder::start_at(Writer::open(folder.path(), limits).unwrap(), None, START).unwrap();
        samples.sort();
        for batch in samples.chunks(7) {
            for (process, head, frames) in batch.iter().map(parts) {
                let process = Process { name: format!("p{}", process.pid % 3), ..Arc::unwrap_or_clone(process) };
                recorder.add(&process.into(), &head, &frames);
            }
            commit_at(&mut recorder, START + batch.last().unwrap().0 + 1);
        }
        let reader = Reader::open(folder.path(), None).unwrap();
        let window = Window { from: START + from, to: START + from + len };
        let [rolled_up, raw] = [vec![], (10..70).collect()].map(|tids| {
            let selection = Selection { window, filter: Filter { tids, ..Filter::default() }, ..Selection::default() };
            let with = |granularity| query::profile(&reader, &Selection { granularity, ..selection.clone() }, None, &|| false).unwrap();
            let mut folded = vec![];
            Export { format: Format::Folded, name: "", profile: &with(Granularity::Stacks), history: &reader }.write(&mut folded, |_| Ok(())).unwrap();
            let processes = BTreeMap::from_iter(with(Granularity::Processes).processes.iter().map(|it| (it.process.pid, it.weight)));
            let resolution = Resolution { grouping: Grouping::Process, max_buckets: 4, max_groups: 3, has_pauses: false, has_waits: false, has_throttling: false };
            let timeline = query::timeline(&reader, &selection, resolution, None, &|| false).unwrap();
            assert!(timeline.bucket_millis >= 60_000);
            let buckets = Vec::from_iter(timeline.buckets.into_iter().map(|it| it.nanos));
            (stacks(&with(Granularity::Full)), folded, processes, timeline.groups, buckets)
        });
        let selected = samples.iter().filter(|it| window.contains(START + it.0)).count();
        prop_assert_eq!(raw.0.values().sum::<u64>(), selected as u64);
        prop_assert_eq!(rolled_up, raw);
        recorder.finish().unwrap();
    }
}

#[test]
fn provisional_samples_are_seen_once_and_then_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder =
        Recorder::start(Writer::open(folder.path(), Limits::NONE).unwrap(), None).unwrap();
    for (function, is_final) in [(1, false), (2, false), (3, true)] {
        let (process, head, frames) = parts(&(0, 1, vec![function]));
        if is_final {
            recorder.add(&process, &head, &frames)
        } else {
            recorder.add_provisional(&process, &head, &frames)
        }
        commit(&mut recorder);
        assert_eq!(
            stacks(&read(folder.path(), Window::ALL).unwrap()),
            [((1, vec![function]), 1)].into()
        );
    }
    recorder.finish().unwrap();
}

#[test]
fn a_long_trace_is_merged_into_buckets_and_keeps_its_time() {
    let folder = tempfile::tempdir().unwrap();
    // One stack runs for the first minute, and another for the second.
    let samples: Vec<TestSample> =
        (0..120_000).map(|time| (time, 1, vec![(time / 60_000) as u8])).collect();
    write(folder.path(), &samples, 30_000);
    let window = Window { from: START, to: START + 120_000 };
    let profile = read(folder.path(), window).unwrap();
    let reader = Reader::open(folder.path(), None).unwrap();
    let export =
        Export { format: Format::TraceZip, name: "long", profile: &profile, history: &reader };
    let mut zip = vec![];
    let begin = |notes: Vec<String>| {
        assert!(notes[0].contains("250 ms"));
        Ok(())
    };
    export.write(&mut zip, begin).unwrap();

    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(zip)).unwrap();
    let text = std::io::read_to_string(archive.by_index(0).unwrap()).unwrap();
    let micros = |line: &str| {
        line.split([' ', ':']).nth(3).unwrap().replace('.', "").parse::<i64>().unwrap()
            - START * 1000
    };
    let mut lines: Vec<_> = text.lines().skip(1).collect();
    assert!(lines.split_off(lines.len() - 2)[0].ends_with("window-end:"));
    // Two threads, each with one record of four lines in each bucket.
    assert_eq!(lines.len(), 2 * 480 * 4);
    for record in lines.chunks(4) {
        assert_eq!(micros(record[3]) - micros(record[0]), 125_000);
        assert_eq!(record[1], format!("\t0 f{}+0x0 (m)", micros(record[0]) / 60_000_000));
    }
}

#[test]
fn adjacent_windows_share_a_loss_without_counting_it_twice() {
    let mut counters = format::CounterRecords::default();
    let mut counts = model::Counts::default();
    counts.add(model::Reason::RingFull, 7);
    counters.add(Window { from: 1002, to: 2002 }, &counts);
    let lost = |from| counters.within(Window { from, to: from + 500 }).get(model::Reason::RingFull);
    assert_eq!([500, 1000, 1500, 2000].map(lost), [0, 4, 3, 0]);
}

/// Its first partition was closed in good order, and the second, which has thread time, was left by
/// a daemon that was killed.
#[test]
fn a_store_of_format_1_opens_whole() {
    assert_opens_whole("format-1");
}

/// It has a host's name and labels, and was left by a daemon that was killed while it shipped.
#[test]
fn a_shipped_store_of_format_1_opens_whole() {
    assert_opens_whole("format-1-shipped");
}

/// It has locations, sources that came late, and a last partition that a kill left open.
#[test]
fn a_store_of_format_2_opens_whole() {
    assert_opens_whole("format-2");
}

fn assert_opens_whole(fixture: &str) {
    let folder = tempfile::tempdir().unwrap();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/fixtures");
    for file in std::fs::read_dir(format!("{fixtures}/{fixture}")).unwrap().flatten() {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let folded = || {
        let reader = Reader::open(folder.path(), None).unwrap();
        let all = Selection {
            window: Window::ALL,
            thread_time: true,
            granularity: Granularity::Stacks,
            ..Selection::default()
        };
        let profile = query::profile(&reader, &all, None, &|| false).unwrap();
        let mut text = vec![];
        Export { format: Format::Folded, name: "", profile: &profile, history: &reader }
            .write(&mut text, |_| Ok(()))
            .unwrap();
        String::from_utf8(text).unwrap()
    };
    let expected = std::fs::read_to_string(folder.path().join("expected.folded")).unwrap();
    assert_eq!(folded(), expected);
    // A daemon that starts on it finishes the last partition.
    write(folder.path(), &[], 1);
    assert_eq!(folded(), expected);
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(200))]

    #[test]
    fn the_parts_of_a_wait_add_up_to_it(duration_ns in 1_u64..1 << 40, weight_ns in 0_u64..1 << 40, cut in -5_i64..1 << 20) {
        let row = Row { time: START, kind: 1, weight_ns, duration_ns, ..Row::default() };
        let [before, after] = [(0, START + cut), (START + cut, i64::MAX)].map(|(from, to)| row.within(Window { from, to }));
        prop_assert_eq!(before.weight_ns + after.weight_ns, weight_ns);
        prop_assert_eq!(before.duration_ns + after.duration_ns, duration_ns);
    }
}
