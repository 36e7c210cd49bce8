//! A profile as one tree, in which processes and frames that read the same are merged.

use std::cmp::Reverse;

use model::{Frame, Node, TreeBuilder};

use super::{Entry, Profile, Weight};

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
    pub fn new<K: Ord>(profile: &'a Profile, identity: impl Fn(Label<'a>) -> K) -> Self {
        Self::of_nodes(profile, identity, |_| true)
    }

    /// May leave out nodes that are narrower than `count` others and one more. `identity` must tell
    /// all frames apart.
    pub fn widest<K: Ord>(
        profile: &'a Profile,
        identity: impl Fn(Label<'a>) -> K,
        count: usize,
    ) -> Self {
        // A node of the profile is as wide as its nodes under all processes together.
        let mut widths = vec![0_u64; profile.nodes.len()];
        for entry in &profile.entries {
            widths[entry.node as usize] =
                widths[entry.node as usize].saturating_add(entry.weight.nanos);
        }
        for (index, node) in profile.nodes.iter().enumerate().skip(1).rev() {
            widths[node.parent as usize] =
                widths[node.parent as usize].saturating_add(widths[index]);
        }
        let mut narrowest = match widths[1..].to_vec() {
            mut all if count < all.len() => {
                *all.select_nth_unstable_by_key(count, |&it| Reverse(it)).1
            }
            _ => 0,
        };
        loop {
            let graph = Self::of_nodes(profile, &identity, |node| widths[node] >= narrowest);
            if narrowest == 0
                || graph.nodes.iter().filter(|it| it.total.nanos >= narrowest).count() > count
            {
                return graph;
            }
            narrowest /= 2;
        }
    }

    /// The parent of a node that is kept must be kept too.
    fn of_nodes<K: Ord>(
        profile: &'a Profile,
        identity: impl Fn(Label<'a>) -> K,
        is_kept: impl Fn(usize) -> bool,
    ) -> Self {
        // Where each node went, or else the nearest of its ancestors that is kept.
        let (mut kept, mut places) = (vec![Node::default()], vec![0; profile.nodes.len()]);
        for (index, node) in profile.nodes.iter().enumerate().skip(1) {
            places[index] = places[node.parent as usize];
            if is_kept(index) {
                kept.push(Node { parent: places[index], frame: node.frame });
                places[index] = kept.len() as u32 - 1;
            }
        }

        let mut is_used = vec![false; profile.frames.len()];
        kept.iter().skip(1).for_each(|node| is_used[node.frame as usize] = true);
        let frames = profile.frames.iter().map(Label::Frame);
        let all: Vec<_> = frames
            .chain(profile.processes.iter().map(|it| Label::Process(&it.process.name)))
            .collect();
        let used = (0..all.len()).filter(|&index| is_used.get(index) != Some(&false));
        let mut order: Vec<_> = used.map(|index| (identity(all[index]), index)).collect();
        order.sort_unstable();
        let (mut labels, mut label_of) = (vec![], vec![0; all.len()]);
        for same in order.chunk_by(|a, b| a.0 == b.0) {
            same.iter().for_each(|&(_, index)| label_of[index] = labels.len() as u32);
            labels.push(all[same[0].1]);
        }
        let (frame_labels, process_labels) = label_of.split_at(profile.frames.len());
        kept.iter_mut().skip(1).for_each(|node| node.frame = frame_labels[node.frame as usize]);

        let end = |(entry, index): (&Entry, u32)| {
            (process_labels[entry.process as usize], places[entry.node as usize], index)
        };
        let (nodes, leaves) = merge(&kept, profile.entries.iter().zip(0..).map(end).collect());
        let draft =
            |node: &Node| Draft { parent: node.parent, label: node.frame, ..Draft::default() };
        let mut drafts: Vec<_> = nodes.iter().map(draft).collect();
        for (&leaf, entry) in leaves.iter().zip(&profile.entries) {
            let draft = &mut drafts[leaf as usize];
            draft.total += entry.weight;
            if entry.node == 0 || is_kept(entry.node as usize) {
                draft.own += entry.weight;
            }
        }
        Self { labels, nodes: depth_first(drafts) }
    }
}

/// Gives each process a tree of its own from `shared`, whose frames are labels. Each of `ends` is a
/// process's label, a shared node, and the place in the second result of the node that it became.
fn merge(shared: &[Node], mut ends: Vec<(u32, u32, u32)>) -> (Vec<Node>, Vec<u32>) {
    let (mut tree, mut leaves) = (TreeBuilder::default(), vec![0; ends.len()]);
    // For each shared node, the process that last passed it, and its node there.
    let (mut visited, mut path) = (vec![(0, 0); shared.len()], vec![]);
    ends.sort_unstable();
    for (process, node, index) in ends {
        let (root, mut node) = (tree.child(0, process), node as usize);
        visited[0] = (root, root);
        while visited[node].0 != root {
            path.push(node);
            node = shared[node].parent as usize;
        }
        let mut leaf = visited[node].1;
        while let Some(node) = path.pop() {
            leaf = tree.child(leaf, shared[node].frame);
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
