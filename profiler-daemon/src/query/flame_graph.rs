//! A profile as one tree, in which processes and frames that read the same are merged.

use foldhash::HashMap;

use super::{Profile, Weight};
use crate::profile::Frame;

#[derive(Clone, Copy)]
pub enum Label<'a> {
    Process(&'a str),
    Frame(&'a Frame),
}

pub struct FlameNode {
    pub depth: u32,
    /// An index into `FlameGraph::labels`.
    pub label: u32,
    pub own: Weight,
    pub total: Weight,
}

pub struct FlameGraph<'a> {
    /// Sorted by name.
    pub labels: Vec<Label<'a>>,
    /// Depth first, with siblings in the order of their labels.
    pub nodes: Vec<FlameNode>,
}

#[derive(Clone, Copy, Default)]
struct Draft {
    parent: u32,
    label: u32,
    own: Weight,
}

impl<'a> FlameGraph<'a> {
    /// Frames for which `identity` gives the same are merged.
    pub fn new<K: Ord>(profile: &'a Profile, identity: impl Fn(Label<'a>) -> K) -> Self {
        let frames = profile.frames.iter().map(Label::Frame);
        let all: Vec<_> = frames
            .chain(profile.processes.iter().map(|it| Label::Process(&it.process.name)))
            .collect();
        let mut order: Vec<_> =
            all.iter().enumerate().map(|(index, &label)| (identity(label), index)).collect();
        order.sort_unstable();
        let (mut labels, mut label_of) = (vec![], vec![0; all.len()]);
        for same in order.chunk_by(|a, b| a.0 == b.0) {
            same.iter().for_each(|&(_, index)| label_of[index] = labels.len() as u32);
            labels.push(all[same[0].1]);
        }
        let (frame_labels, process_labels) = label_of.split_at(profile.frames.len());

        let mut drafts = vec![Draft::default()];
        let mut children = HashMap::default();
        let mut child = |drafts: &mut Vec<Draft>, parent, label| {
            *children.entry((parent, label)).or_insert_with(|| {
                drafts.push(Draft { parent, label, own: Weight::default() });
                drafts.len() as u32 - 1
            })
        };
        // For each node of the profile, the process that last passed it, and its draft there.
        let mut visited = vec![(0, 0); profile.nodes.len()];
        let mut entries: Vec<_> = profile.entries.iter().collect();
        entries.sort_unstable_by_key(|entry| process_labels[entry.process as usize]);
        let mut path = vec![];
        for entry in entries {
            let root = child(&mut drafts, 0, process_labels[entry.process as usize]);
            visited[0] = (root, root);
            let mut node = entry.node as usize;
            while visited[node].0 != root {
                path.push(node);
                node = profile.nodes[node].parent as usize;
            }
            let mut draft = visited[node].1;
            while let Some(node) = path.pop() {
                draft = child(&mut drafts, draft, frame_labels[profile.nodes[node].frame as usize]);
                visited[node] = (root, draft);
            }
            drafts[draft as usize].own += entry.weight;
        }
        Self { labels, nodes: depth_first(&drafts) }
    }
}

fn depth_first(drafts: &[Draft]) -> Vec<FlameNode> {
    let mut totals: Vec<_> = drafts.iter().map(|draft| draft.own).collect();
    for (index, draft) in drafts.iter().enumerate().skip(1).rev() {
        let total = totals[index];
        totals[draft.parent as usize] += total;
    }
    let mut by_parent: Vec<u32> = (1..drafts.len() as u32).collect();
    by_parent.sort_unstable_by_key(|&it| (drafts[it as usize].parent, drafts[it as usize].label));
    let children = |parent: u32| {
        let first = by_parent.partition_point(|&it| drafts[it as usize].parent < parent);
        by_parent[first..]
            .iter()
            .copied()
            .take_while(move |&it| drafts[it as usize].parent == parent)
    };
    let (mut nodes, mut open) = (Vec::with_capacity(drafts.len()), vec![children(0)]);
    while let Some(siblings) = open.last_mut() {
        let Some(next) = siblings.next() else {
            open.pop();
            continue;
        };
        let Draft { label, own, .. } = drafts[next as usize];
        nodes.push(FlameNode {
            depth: open.len() as u32 - 1,
            label,
            own,
            total: totals[next as usize],
        });
        open.push(children(next));
    }
    nodes
}
