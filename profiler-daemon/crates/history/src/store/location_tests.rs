//! What format 2 adds: locations and sources.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use model::{Build, Frame, FrameKind, Line, Node, Reason, Sink, Source, Window};
use proptest::prelude::*;
use rusqlite::Connection;

use super::{
    dictionary::{Dictionary, StackAt},
    tests::{START, commit_at, parts, write},
    *,
};
use crate::query::{self, FrameView, Granularity, Profile, Selection, Symbols};

/// Function `number` of a binary, `offset` bytes in.
fn frame(has_sources: bool, number: u8, offset: u8) -> Arc<Frame> {
    let build = Build {
        key: has_sources.into(),
        id: vec![0xab],
        code: 0..1 << 20,
        code_offset: 0,
        has_sources,
    };
    let start = 256 * u64::from(number);
    let function = match has_sources {
        true => Frame::new(FrameKind::Native, &format!("f{number}"), "m", None),
        false => Frame::at_offset(FrameKind::Native, "m", start, Reason::NoSymbol),
    };
    function.in_build(build.into(), start).at_address(start + u64::from(offset)).into()
}

/// Each offset is a line of its own, and from offset 2 on, each pair has a function inlined.
fn source(address: u64) -> Source {
    let offset = address as u32 % 256;
    let line = |name: String| Line {
        function: name.into(),
        file: "/src/a.c".into(),
        line: 10 + offset,
        start_line: 9,
    };
    let inlined = (offset >= 2).then(|| line(format!("inlined{}", offset / 2)));
    inlined.into_iter().chain([line(format!("f{}", address / 256))]).collect()
}

struct KnownSymbols;

impl Symbols for KnownSymbols {
    fn prefetch(&self, _: &[&Build]) {}

    fn sources(&self, build: &Build, _: &str, addresses: &[u64]) -> Option<Vec<Source>> {
        (build.hex_id() == "ab").then(|| addresses.iter().copied().map(source).collect())
    }

    fn notes(&self) -> Vec<String> {
        vec![]
    }
}

fn recorder(folder: &Path) -> Recorder {
    Recorder::start_at(Writer::open(folder, Limits::NONE).unwrap(), None, START).unwrap()
}

fn add(recorder: &mut Recorder, time: i64, frames: &[Arc<Frame>]) {
    let (process, head, _) = parts(&(time, 1, vec![]));
    recorder.add(&process, &head, frames);
}

fn profile(folder: &Path, window: Window, view: FrameView) -> Profile {
    let selection = Selection { window, view, ..Selection::default() };
    query::profile(&Reader::open(folder, None).unwrap(), &selection, None, &|| false).unwrap()
}

/// The names of each stack, leaf first.
fn stacks(profile: &Profile) -> BTreeMap<Vec<String>, u64> {
    let mut stacks = BTreeMap::new();
    for entry in &profile.entries {
        let names = Node::path(&profile.nodes, entry.node)
            .map(|it| profile.frames[it as usize].name.to_string());
        *stacks.entry(names.collect()).or_default() += entry.weight.samples;
    }
    stacks
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(12))]

    /// The sources come a commit after their samples or, for a stripped binary, at the query.
    #[test]
    fn each_view_is_exact_from_samples_and_from_rollups(
        samples in prop::collection::vec(prop::collection::vec((0_u8..3, 0_u8..6), 0..4), 1..120),
        has_sources: bool,
    ) {
        let folder = tempfile::tempdir().unwrap();
        for (part, samples) in (0..).zip(samples.chunks(60)) {
            let mut recorder = recorder(folder.path());
            let mut frames = BTreeMap::new();
            for places in samples {
                let shared = |&(number, offset): &(u8, u8)| {
                    frames.entry((number, offset)).or_insert_with(|| frame(has_sources, number, offset)).clone()
                };
                add(&mut recorder, 10 + part, &Vec::from_iter(places.iter().map(shared)));
            }
            commit_at(&mut recorder, START + 20);
            for frame in frames.values().filter(|_| has_sources) {
                frame.location.as_ref().unwrap().source.set(source(frame.address().unwrap())).unwrap();
            }
            recorder.finish().unwrap();
        }
        for (lines, no_inline) in [(false, false), (true, false), (false, true), (true, true)] {
            let mut expected = BTreeMap::new();
            for places in &samples {
                let names = places.iter().flat_map(|&(number, offset)| {
                    let source = source(256 * u64::from(number) + u64::from(offset));
                    let shown = &source[if no_inline { source.len() - 1 } else { 0 }..];
                    let name = |it: &Line| if lines { format!("{} a.c:{}", it.function, it.line) } else { it.function.to_string() };
                    Vec::from_iter(shown.iter().map(name))
                });
                *expected.entry(Vec::from_iter(names)).or_default() += 1;
            }
            // The first covers the partitions, and so reads their roll-ups where it can.
            for window in [Window::ALL, Window { from: START + 5, to: START + 15 }] {
                let symbols = (!has_sources).then(|| Arc::new(KnownSymbols) as _);
                let profile = profile(folder.path(), window, FrameView { lines, no_inline, symbols, ..FrameView::default() });
                prop_assert_eq!(&stacks(&profile), &expected);
                prop_assert!(profile.frames.iter().all(|it| it.is_inlined == it.name.starts_with("inlined")));
                prop_assert!(profile.unnamed.is_empty() && !profile.warnings.concat().contains("inlined"));
            }
        }
    }
}

#[test]
fn a_source_that_has_not_come_is_told_of_and_only_own_functions_count_as_unnamed() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = recorder(folder.path());
    add(&mut recorder, 1, &[frame(false, 1, 0), frame(false, 2, 0)]);
    (2..5).for_each(|time| add(&mut recorder, time, &[frame(true, 1, 2), frame(false, 2, 0)]));
    commit_at(&mut recorder, START + 10);
    let profile = profile(folder.path(), Window::ALL, FrameView::default());
    assert!(
        profile.warnings.concat().contains("75.0% of the time may lack inlined"),
        "{:?}",
        profile.warnings
    );
    assert_eq!(profile.counts.get(Reason::NoSymbol), 4);
    let [(code, nanos)] = &profile.unnamed[..] else { panic!("one binary has no names") };
    assert_eq!((&*code.module, &*code.build_id, 4 * nanos), ("m", "ab", profile.weight.nanos));
}

#[test]
fn many_samples_give_the_same_answers_whichever_way_they_are_added_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = recorder(folder.path());
    let with_source = |index: u8| {
        let frame = frame(!index.is_multiple_of(5), index / 6, index % 6);
        let source = source(frame.address().unwrap());
        let has_sources = frame.location.as_ref().unwrap().build.has_sources;
        Arc::new(Arc::unwrap_or_clone(frame).with_source(Some(&source).filter(|_| has_sources)))
    };
    let frames = Vec::from_iter((0..120).map(with_source));
    let cut = Arc::new(Frame::truncated(Reason::CopyCap));
    let process = |pid| {
        let (process, head, _) = parts(&(0, pid, vec![]));
        (Arc::new(model::Process { name: format!("p{}", pid % 3), ..(*process).clone() }), head)
    };
    let processes = Vec::from_iter((1..40).map(process));
    let mut random = fastrand::Rng::with_seed(1);
    for time in 0..120_000 {
        let (process, head) = &processes[random.usize(..processes.len())];
        let mut stack = Vec::from_iter((0..2).map(|_| frames[random.usize(..120)].clone()));
        stack.extend((time % 50 == 0).then(|| cut.clone()));
        recorder.add(process, &model::SampleHead { time: START + time, ..*head }, &stack);
    }
    commit_at(&mut recorder, START + 120_000);
    recorder.finish().unwrap();
    let (path, part) = (files::path(folder.path(), 1), Window { from: START + 9, to: i64::MAX });
    let connection = &mut Connection::open(&path).unwrap();
    let snapshot = Snapshot::read(&path, connection, part, snapshot::Detail::Samples).unwrap();
    assert!(snapshot.unwrap().has_many_samples());

    for window in [Window::ALL, part] {
        let ask = |granularity| {
            let selection = Selection { window, granularity, ..Selection::default() };
            let reader = Reader::open(folder.path(), None).unwrap();
            query::profile(&reader, &selection, None, &|| false).unwrap()
        };
        let flaws = |profile: &Profile| {
            let processes = profile.processes.iter().map(|it| {
                let counts = Vec::from_iter(it.flaws.iter());
                (it.process.pid, (it.weight.samples, it.weight.nanos, it.unnamed_nanos, counts))
            });
            BTreeMap::from_iter(processes)
        };
        // Telling threads apart takes each sample.
        let exact = ask(Granularity::Threads);
        assert!(exact.counts.get(Reason::CopyCap) > 2000 && !exact.unnamed.is_empty());
        assert_eq!(stacks(&ask(Granularity::Stacks)), stacks(&exact));
        assert_eq!(flaws(&ask(Granularity::Processes)), flaws(&exact));
    }
}

#[test]
fn a_partition_waits_a_little_for_its_sources() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = recorder(folder.path());
    let frames = [frame(true, 1, 2)];
    add(&mut recorder, 1, &frames);
    for millis in [7_200_000, 7_203_000] {
        commit_at(&mut recorder, START + millis);
    }
    assert!(recorder.wants_sources());
    frames[0].location.as_ref().unwrap().source.set(source(258)).unwrap();
    for millis in [7_204_000, 7_205_000] {
        commit_at(&mut recorder, START + millis);
    }
    add(&mut recorder, 7_205_001, &frames);
    recorder.finish().unwrap();
    assert_eq!(files::list(folder.path()).unwrap().len(), 2);
    let stacks = stacks(&profile(folder.path(), Window::ALL, FrameView::default()));
    assert_eq!(Vec::from_iter(stacks), [(vec!["inlined1".into(), "f1".into()], 2)]);
}

#[test]
fn a_few_stacks_unpack_a_small_part_of_the_dictionary() {
    let folder = tempfile::tempdir().unwrap();
    let samples = (0..40_000_u32).map(|it| (0, 1, vec![it as u8, (it >> 8) as u8]));
    write(folder.path(), &Vec::from_iter(samples), 40_000);
    let connection = Connection::open(files::path(folder.path(), 1)).unwrap();
    let mut dictionary = Dictionary::read(&connection, vec![]).unwrap();
    let whole = dictionary.packed_bytes();
    let tree = dictionary.tree(&[StackAt { stack: 0x8102, leaf: 0 }], super::Places::All).unwrap();
    assert_eq!(Vec::from_iter(tree.frames_of(0).map(|it| &*it.name)), ["f2", "f129"]);
    assert!(dictionary.packed_bytes() > whole / 10 * 9);
}

#[test]
fn both_formats_merge_in_one_query() {
    let folder = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/fixtures/format-1");
    for file in std::fs::read_dir(fixture).unwrap().flatten() {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let old = profile(folder.path(), Window::ALL, FrameView::default());
    let mut recorder = recorder(folder.path());
    // The same functions again, now with locations.
    for entry in &old.entries {
        let locate = |number: u32| {
            let function = old.frames[number as usize].clone();
            Arc::new(function.in_build(Arc::default(), 100 * u64::from(number)).at_offset_code(7))
        };
        add(&mut recorder, 0, &Vec::from_iter(Node::path(&old.nodes, entry.node).map(locate)));
    }
    recorder.finish().unwrap();
    let both = profile(folder.path(), Window::ALL, FrameView::default());
    assert_eq!(both.cpu_samples, old.cpu_samples + old.entries.len() as u64);
    assert_eq!((both.frames.len(), both.nodes.len()), (old.frames.len(), old.nodes.len()));
}
