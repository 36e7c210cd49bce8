//! A profile as one tree, in which processes and frames that read the same are merged.

use std::{cmp::Reverse, hash::Hash};

use foldhash::HashMap;

use super::{Profile, Weight};
use crate::profile::{Frame, Node, TreeBuilder};

#[derive(Clone, Copy)]
pub enum Label<'a> {
    Process(&'a str),
    Frame(&'a Frame),
}

#[derive(Clone, Default)]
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

impl<'a> FlameGraph<'a> {
    /// Frames for which `identity` gives the same are merged.
    pub fn new<K: Ord + Hash>(profile: &'a Profile, identity: impl Fn(Label<'a>) -> K) -> Self {
        Self::widest(profile, identity, usize::MAX)
    }

    /// Leaves out nodes that are narrower than `count` others and one more.
    pub fn widest<K: Ord + Hash>(
        profile: &'a Profile,
        identity: impl Fn(Label<'a>) -> K,
        count: usize,
    ) -> Self {
        let frames = profile.frames.iter().map(Label::Frame);
        let all = frames.chain(profile.processes.iter().map(|it| Label::Process(&it.process.name)));
        let (mut labels, mut numbers) = (vec![], HashMap::default());
        numbers.reserve(profile.frames.len());
        let number = |label| {
            *numbers.entry(identity(label)).or_insert_with(|| {
                labels.push(label);
                labels.len() as u32 - 1
            })
        };
        let label_of: Vec<_> = all.map(number).collect();
        let (nodes, leaves) = merge(profile, &label_of);

        let mut widths = vec![0_u64; nodes.len()];
        for (&leaf, entry) in leaves.iter().zip(&profile.entries) {
            widths[leaf as usize] = widths[leaf as usize].saturating_add(entry.weight.nanos);
        }
        for (index, node) in nodes.iter().enumerate().skip(1).rev() {
            widths[node.parent as usize] =
                widths[node.parent as usize].saturating_add(widths[index]);
        }
        let narrowest = match widths[1..].to_vec() {
            mut all if count < all.len() => {
                *all.select_nth_unstable_by_key(count, |&it| Reverse(it)).1
            }
            _ => 0,
        };

        // Where each node went, or else the nearest of its ancestors that is kept.
        let (mut drafts, mut places) = (vec![Draft::default()], vec![0; nodes.len()]);
        for (index, node) in nodes.iter().enumerate().skip(1) {
            places[index] = places[node.parent as usize];
            if widths[index] >= narrowest {
                drafts.push(Draft { parent: places[index], label: node.frame, ..Draft::default() });
                places[index] = drafts.len() as u32 - 1;
            }
        }
        for (&leaf, entry) in leaves.iter().zip(&profile.entries) {
            let draft = &mut drafts[places[leaf as usize] as usize];
            draft.total += entry.weight;
            if widths[leaf as usize] >= narrowest {
                draft.own += entry.weight;
            }
        }
        drop((nodes, widths, places));

        let mut ranks = vec![None; labels.len()];
        drafts.iter().skip(1).for_each(|draft| ranks[draft.label as usize] = Some(0));
        let mut used: Vec<_> = (0..labels.len()).filter(|&it| ranks[it].is_some()).collect();
        used.sort_by_cached_key(|&it| identity(labels[it]));
        used.iter().zip(0..).for_each(|(&label, rank)| ranks[label] = Some(rank));
        drafts.iter_mut().skip(1).for_each(|it| it.label = ranks[it.label as usize].unwrap_or(0));
        Self { labels: used.into_iter().map(|it| labels[it]).collect(), nodes: depth_first(drafts) }
    }
}

/// A tree of labels, with processes at its top, and the node at which each entry ends.
fn merge(profile: &Profile, label_of: &[u32]) -> (Vec<Node>, Vec<u32>) {
    let (frame_labels, process_labels) = label_of.split_at(profile.frames.len());
    let (mut tree, mut leaves) = (TreeBuilder::default(), vec![0; profile.entries.len()]);
    // For each node of the profile, the process that last passed it, and its node there.
    let mut visited = vec![(0, 0); profile.nodes.len()];
    let entries = profile.entries.iter().zip(0_u32..);
    let mut order: Vec<_> =
        entries.map(|(it, index)| (process_labels[it.process as usize], index)).collect();
    order.sort_unstable();
    let mut path = vec![];
    for (process, index) in order {
        let root = tree.child(0, process);
        visited[0] = (root, root);
        let mut node = profile.entries[index as usize].node as usize;
        while visited[node].0 != root {
            path.push(node);
            node = profile.nodes[node].parent as usize;
        }
        let mut leaf = visited[node].1;
        while let Some(node) = path.pop() {
            leaf = tree.child(leaf, frame_labels[profile.nodes[node].frame as usize]);
            visited[node] = (root, leaf);
        }
        leaves[index as usize] = leaf;
    }
    (tree.nodes, leaves)
}

#[derive(Clone, Copy, Default)]
struct Draft {
    parent: u32,
    label: u32,
    own: Weight,
    /// At first, without that of the children that are drafts too.
    total: Weight,
}

fn depth_first(mut drafts: Vec<Draft>) -> Vec<FlameNode> {
    let mut sizes = vec![1_u32; drafts.len()];
    for index in (1..drafts.len()).rev() {
        let Draft { parent, total, .. } = drafts[index];
        drafts[parent as usize].total += total;
        sizes[parent as usize] += sizes[index];
    }
    let children = drafts.iter().zip(0_u32..).skip(1);
    let mut children: Vec<_> = children.map(|(it, index)| (it.parent, it.label, index)).collect();
    children.sort_unstable();
    // For each draft, where its next child goes, and how deep that is.
    let mut next = vec![(0, 0); drafts.len()];
    let mut nodes = vec![FlameNode::default(); children.len()];
    for (parent, label, index) in children {
        let ((place, depth), index) = (next[parent as usize], index as usize);
        next[parent as usize].0 += sizes[index];
        next[index] = (place + 1, depth + 1);
        let Draft { own, total, .. } = drafts[index];
        nodes[place as usize] = FlameNode { depth, label, own, total };
    }
    nodes
}
