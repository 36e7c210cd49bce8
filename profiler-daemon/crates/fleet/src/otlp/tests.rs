use std::collections::{BTreeMap, HashSet};

use history::store::{Batch, Row, SealedBlock, Tree};
use model::{Frame, FrameKind, Node, Process, Reason, Thread, Window};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;

use super::{
    request::{Part, Parts},
    resource,
};

/// One thread, with a sample of each stack. A stack is a range of the frames.
fn batch(frames: &[Frame], stacks: impl Iterator<Item = std::ops::Range<u32>>) -> Batch {
    let mut nodes = vec![Node::default()];
    let mut leaves = vec![];
    for stack in stacks {
        leaves.push(stack.fold(0, |parent, frame| {
            nodes.push(Node { parent, frame });
            nodes.len() as u32 - 1
        }));
    }
    let row = |stack| Row {
        time: 5000,
        thread: 0,
        stack,
        kind: 0,
        count: 1,
        weight_ns: 10,
        duration_ns: 0,
        leaf: 0,
    };
    let rows = (0..leaves.len() as u32).map(row).collect();
    Batch {
        processes: vec![Process::default()],
        threads: vec![(0, Thread::default())],
        tree: Tree { frames: frames.into(), nodes, leaves },
        blocks: vec![SealedBlock {
            id: 1,
            window: Window { from: 0, to: 6000 },
            rows,
            ..SealedBlock::default()
        }],
        ..Batch::default()
    }
}

fn frames(count: u32, width: usize) -> Vec<Frame> {
    (0..count).map(|it| Frame::new(FrameKind::Native, &format!("{it:width$}"), "a", None)).collect()
}

fn parts(batch: &Batch) -> Vec<Part> {
    let parts = Parts::new(batch, &batch.blocks[0], Default::default());
    let limit = super::pace::Pace::default().limit(std::time::Instant::now());
    std::iter::successors(parts.at(0, limit), |part| parts.at(part.end, limit)).collect()
}

#[test]
fn a_large_block_is_split_the_same_way_each_time() {
    for (count, width) in [(3000, 4000), (20_000, 1)] {
        let batch = batch(&frames(count, width), (0..count).map(|it| it..it + 1));
        let requests = || Vec::from_iter(parts(&batch).into_iter().map(|it| it.request.unwrap()));
        let first = requests();
        assert!(first.len() > 1 && first == requests());
        assert!(first.iter().all(|it| it.encoded_len() < 4 << 20));
        let profiles =
            first.iter().map(|it| &it.resource_profiles[0].scope_profiles[0].profiles[0]);
        assert_eq!(profiles.clone().map(|it| it.samples.len() as u32).sum::<u32>(), count);
        assert!(profiles.clone().all(|it| it.samples.len() <= 16_000));
        assert_eq!(HashSet::<_>::from_iter(profiles.map(|it| &it.profile_id)).len(), first.len());
    }
}

#[test]
fn a_stack_that_fits_no_request_costs_only_itself() {
    let batch = batch(&frames(2000, 4000), [0..1, 0..2000, 1..2].into_iter());
    let outcomes = parts(&batch).into_iter().map(|it| (it.request.is_some(), it.samples));
    assert_eq!(Vec::from_iter(outcomes), [(true, 1), (false, 1), (true, 1)]);
}

#[test]
fn stacks_that_read_the_same_are_one_sample_in_the_time_of_the_rows() {
    let frames = [Reason::BadFrame, Reason::CopyCap].map(Frame::truncated);
    let request = parts(&batch(&frames, [0..1, 1..2].into_iter())).remove(0).request.unwrap();
    let profile = &request.resource_profiles[0].scope_profiles[0].profiles[0];
    let times = Vec::from_iter(profile.samples.iter().map(|it| &it.timestamps_unix_nano[..]));
    assert_eq!(times, [[5_000_000_000; 2]]);
    assert_eq!((profile.time_unix_nano, profile.duration_nano), (5_000_000_000, 1_000_000));
}

#[test]
fn labels_take_the_names_of_the_conventions() {
    let describe = |labels: &str| {
        let pairs = labels.split_whitespace().filter_map(|it| it.split_once('='));
        let labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let process = Process { name: "dotnet".into(), labels, ..Process::default() };
        let texts = resource::describe(&process, &Default::default(), &Default::default())
            .attributes
            .into_iter()
            .filter_map(|it| match it.value?.value? {
                Value::StringValue(text) if !it.key.starts_with("process.") => Some((it.key, text)),
                _ => None,
            });
        let texts =
            BTreeMap::from_iter(texts).into_iter().map(|(key, text)| format!("{key}={text}"));
        Vec::from_iter(texts).join(" ")
    };
    assert_eq!(describe("host=a zone=b"), "host.name=a service.name=dotnet zone=b");
    assert_eq!(describe("app=Shop.dll"), "app=Shop.dll service.name=Shop.dll");
    assert_eq!(
        describe("container_name=c container_id=1"),
        "container.id=1 container.name=c service.name=c"
    );
    assert_eq!(
        describe("container_name=c namespace=n pod_name=p pod_id=1"),
        "k8s.container.name=c k8s.namespace.name=n k8s.pod.name=p k8s.pod.uid=1 service.name=c"
    );
    assert_eq!(describe("service_name=s"), "service.name=s");
}
