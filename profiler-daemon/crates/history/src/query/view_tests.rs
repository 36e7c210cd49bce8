//! Computes each view from a real store, and compares it with a naive computation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use model::{Filter, Frame, FrameKind, Process, SampleHead, Sink, ThreadState, Window};
use proptest::prelude::*;

use super::*;
use crate::store::{Limits, Reader, Recorder, Writer};

/// Milliseconds after `START`, a PID, and function numbers from the outermost.
type TestSample = (i64, u32, Vec<u8>);
/// For each path: its own time and its total, in the window and in the scaled base.
type Tree = BTreeMap<Vec<String>, [u64; 4]>;

const START: i64 = 1_800_000_000_000;
const NANOS: u64 = 1_000_000;
const BASE: Window = Window { from: START, to: START + 250 };
const WINDOW: Window = Window { from: START + 250, to: START + 1000 };
const SCALE: u64 = 3;

fn samples() -> impl Strategy<Value = Vec<TestSample>> {
    prop::collection::vec((0_i64..1000, 1_u32..5, prop::collection::vec(0_u8..3, 0..5)), 1..150)
}

fn store(samples: &[TestSample]) -> (tempfile::TempDir, Reader) {
    let folder = tempfile::tempdir().unwrap();
    // Two partitions, which number their processes and frames differently.
    for half in samples.chunks(samples.len().div_ceil(2)) {
        let mut recorder =
            Recorder::start(Writer::open(folder.path(), Limits::NONE).unwrap(), None).unwrap();
        for &(time, pid, ref functions) in half {
            let process =
                Process { id: pid.into(), pid, name: format!("p{pid}"), ..Process::default() };
            let head = SampleHead {
                time: START + time,
                tid: pid,
                ns_tid: pid,
                thread_name: [0; 16],
                weight_ns: NANOS,
                duration_ns: 0,
                state: ThreadState::Running,
            };
            let frame = |it| Arc::new(Frame::new(FrameKind::Native, &format!("f{it}"), "m", None));
            recorder.add(
                &process.into(),
                &head,
                &Vec::from_iter(functions.iter().rev().map(frame)),
            );
        }
        recorder.finish().unwrap();
    }
    let reader = Reader::open(folder.path(), None).unwrap();
    (folder, reader)
}

fn select(window: Window) -> Selection {
    Selection { window, ..Selection::default() }
}

fn read_both(samples: &[TestSample]) -> (Profile, Base) {
    let (_folder, reader) = store(samples);
    let read = |window| profile(&reader, &select(window), None, &|| false).unwrap();
    (
        read(WINDOW),
        Base { profile: Profile { watched_millis: 250, ..read(BASE) }, scaled_to_millis: 750 },
    )
}

/// Each stack from its process inwards, with its time in the window and in the scaled base.
fn stacks(samples: &[TestSample]) -> impl Iterator<Item = (Vec<String>, [u64; 2])> {
    samples.iter().map(|(time, pid, functions)| {
        let frames = functions.iter().map(|it| format!("f{it}"));
        let nanos = if BASE.contains(START + time) { [0, SCALE * NANOS] } else { [NANOS, 0] };
        (std::iter::once(format!("p{pid}")).chain(frames).collect(), nanos)
    })
}

fn name(label: Label<'_>) -> String {
    label.key().0.into()
}

fn paths(view: &FlameGraph<'_>) -> Vec<(Vec<String>, [u64; 4])> {
    let mut path = vec![];
    let each = view.nodes.iter().map(|node| {
        assert!(node.depth as usize <= path.len(), "a node has no parent");
        path.truncate(node.depth as usize);
        path.push(name(view.labels[node.label as usize]));
        let own = node.self_weight;
        let total = node.total_weight;
        (path.clone(), [own.nanos, own.base_nanos, total.nanos, total.base_nanos])
    });
    each.collect()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(25))]

    #[test]
    fn a_flame_graph_is_exact_and_leaves_out_only_what_it_says(samples in samples(), max_nodes in 1_usize..60) {
        let (profile, base) = read_both(&samples);
        let compared = Compared { profile: &profile, base: Some(&base) };
        for is_inverted in [false, true] {
            let mut expected = Tree::new();
            for (mut stack, [nanos, base]) in stacks(&samples) {
                if is_inverted {
                    stack.reverse();
                }
                for depth in 1..=stack.len() {
                    let own = u64::from(depth == stack.len());
                    let sums = expected.entry(stack[..depth].to_vec()).or_default();
                    sums.iter_mut().zip([own * nanos, own * base, nanos, base]).for_each(|(sum, it)| *sum += it);
                }
            }
            let build = if is_inverted { FlameGraph::inverted } else { FlameGraph::top_down };
            let whole = build(compared, usize::MAX).unwrap();
            prop_assert_eq!(paths(&whole), Vec::from_iter(expected.clone()));
            prop_assert_eq!(whole.widest_omitted_nanos, 0);

            let cut = build(compared, max_nodes).unwrap();
            prop_assert_eq!(cut.nodes.len(), max_nodes.min(expected.len()));
            for (path, sums) in paths(&cut) {
                prop_assert_eq!(expected.remove(&path), Some(sums));
            }
            let widest = expected.values().map(|it| it[2] + it[3]).max();
            prop_assert_eq!(cut.widest_omitted_nanos, widest.unwrap_or(0));
        }
    }

    #[test]
    fn a_call_counts_once_for_each_stack(samples in samples()) {
        let (profile, base) = read_both(&samples);
        let found = calls(Compared { profile: &profile, base: Some(&base) }, |it| &*it.name == "f1");
        for (found, (own, other)) in found.iter().zip([(1, 0), (0, 1)]) {
            let mut expected = BTreeMap::<String, [u64; 2]>::new();
            for (stack, [nanos, base]) in stacks(&samples) {
                let edges = stack.windows(2).filter(|edge| edge[own] == "f1");
                for name in BTreeSet::from_iter(edges.map(|edge| edge[other].clone())) {
                    let sums = expected.entry(name).or_default();
                    *sums = [sums[0] + nanos, sums[1] + base];
                }
            }
            let found = found.iter().map(|it| (name(it.label), [it.weight.nanos, it.weight.base_nanos]));
            prop_assert_eq!(BTreeMap::from_iter(found), expected);
        }
    }

    #[test]
    fn a_timeline_has_each_sample_in_its_bucket(samples in samples(), from in 0_i64..900, len in 1_i64..999, max_buckets in 2_usize..120) {
        let (_folder, reader) = store(&samples);
        let window = Window { from: START + from, to: START + from + len };
        let resolution = Resolution { grouping: Grouping::Process, max_buckets, max_groups: 2, has_pauses: false, has_waits: false, has_throttling: false };
        let found = timeline(&reader, &select(window), resolution, None, &|| false).unwrap();
        prop_assert!(found.buckets.len() <= max_buckets);
        let listed: Vec<_> = found.groups.iter().map(|it| it.0.name(&Filter::default())).collect();
        let mut expected = vec![vec![0; listed.len() + 1]; found.buckets.len()];
        for (time, pid, _) in samples.iter().filter(|it| window.contains(START + it.0)) {
            let bucket = found.buckets.iter().rposition(|it| it.from <= START + time).unwrap();
            let group = listed.iter().position(|it| *it == format!("p{pid}"));
            expected[bucket][group.unwrap_or(listed.len())] += NANOS;
        }
        for (bucket, expected) in found.buckets.iter().zip(expected) {
            prop_assert_eq!(bucket.from % found.bucket_millis, 0);
            prop_assert_eq!([&bucket.nanos[..], &[bucket.other_nanos]].concat(), expected);
        }
        prop_assert_eq!(found.weight, profile(&reader, &select(window), None, &|| false).unwrap().weight);
    }
}

#[test]
fn a_limit_keeps_the_largest_fall_as_well_as_the_largest_rise() {
    let runs = |time, function, count| std::iter::repeat_n((time, 1, vec![function]), count);
    let before = runs(0, 1, 10).chain(runs(0, 2, 2));
    let after = runs(500, 2, 7).chain(runs(500, 3, 20));
    let (profile, base) = read_both(&Vec::from_iter(before.chain(after)));
    let ranked = |limit| {
        let functions = Compared { profile: &profile, base: Some(&base) }.functions(limit);
        Vec::from_iter(functions.iter().map(|it| it.frame.name.to_string()))
    };
    assert_eq!(ranked(9), ["f3", "f2", "f1"]);
    assert_eq!(ranked(2), ["f3", "f1"]);
    assert_eq!(ranked(1), ["f1"]);
}
