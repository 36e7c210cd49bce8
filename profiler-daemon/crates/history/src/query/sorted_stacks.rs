//! Walks the flame graph of one or two profiles without building it.
//!
//! A profile's tree is shared by its processes, whereas a flame graph has a subtree for each process
//! name, and so can be many times larger. Here the stacks are only sorted into the flame graph's
//! order. A walk then holds no more than the path from the root to one node.

use anyhow::Result;
use model::Node;

use super::{
    label::{Label, LabelNumbers, number_labels},
    profile::{Profile, Weight},
    ranks::rank_nodes,
};
use crate::prefetch::{BATCH, prefetch};

/// A weight for each of the profiles. With one profile, the second is zero.
pub type Weights = [Weight; 2];

pub struct SortedStacks<'a> {
    /// Sorted by their keys.
    pub labels: Vec<Label<'a>>,
    trees: Vec<RankedTree<'a>>,
    stacks: Vec<Stack>,
}

/// The tree of one profile.
struct RankedTree<'a> {
    profile: &'a Profile,
    labels: LabelNumbers,
    /// As `rank_nodes` gives them.
    ranks: Vec<u32>,
}

/// With a copy of what a walk needs of its entry, since the entries are in another order.
struct Stack {
    process_label: u32,
    rank: u32,
    tree: u32,
    node: u32,
    weight: Weight,
}

/// A node of the flame graph.
pub struct Visited<'a> {
    /// The labels from the process to this node.
    pub path: &'a [u32],
    /// Its position in depth-first order.
    pub position: usize,
    pub self_weights: Weights,
    pub total_weights: Weights,
}

impl<'a> SortedStacks<'a> {
    /// Takes one or two profiles. Processes and frames are merged if their `key` is equal.
    pub fn new<K: Ord>(profiles: &[&'a Profile], key: impl Fn(Label<'a>) -> K) -> Result<Self> {
        let (labels, numbers) = number_labels(profiles, key);
        let labelled =
            profiles.iter().zip(&numbers).map(|(it, labels)| (&*it.nodes, &*labels.of_frames));
        let ranks = rank_nodes(&Vec::from_iter(labelled))?;
        let trees = profiles.iter().zip(numbers).zip(ranks);
        let trees = Vec::from_iter(trees.map(|((profile, labels), ranks)| RankedTree {
            profile,
            labels,
            ranks,
        }));

        let mut stacks = Vec::with_capacity(profiles.iter().map(|it| it.entries.len()).sum());
        for (number, tree) in (0..).zip(&trees) {
            stacks.extend(tree.profile.entries.iter().map(|entry| Stack {
                process_label: tree.labels.of_processes[entry.process as usize],
                rank: tree.ranks[entry.node as usize],
                tree: number,
                node: entry.node,
                weight: entry.weight,
            }));
        }
        stacks.sort_unstable_by_key(|it| u64::from(it.process_label) << 32 | u64::from(it.rank));
        Ok(Self { labels, trees, stacks })
    }

    /// Calls `visit` for each distinct stack, in sorted order, with its labels from the process to
    /// the leaf.
    pub fn for_each_stack(
        &self,
        mut visit: impl FnMut(&[u32], Weight) -> Result<()>,
    ) -> Result<()> {
        let mut path = vec![];
        let is_same = |a: &Stack, b: &Stack| (a.process_label, a.rank) == (b.process_label, b.rank);
        for same in self.stacks.chunk_by(is_same) {
            let mut weight = Weight::default();
            for stack in same {
                weight += stack.weight;
            }
            let tree = &self.trees[same[0].tree as usize];
            let frames = Node::path(&tree.profile.nodes, same[0].node);
            path.clear();
            path.extend(frames.map(|frame| tree.labels.of_frames[frame as usize]));
            path.push(same[0].process_label);
            path.reverse();
            visit(&path, weight)?;
        }
        Ok(())
    }

    /// Calls `visit` for each node of the flame graph, children before their parent.
    pub fn for_each_node(&self, mut visit: impl FnMut(Visited<'_>) -> Result<()>) -> Result<()> {
        let mut path = OpenPath::default();
        let mut new_nodes = vec![];
        for of_process in self.stacks.chunk_by(|a, b| a.process_label == b.process_label) {
            path.open(of_process[0].process_label, 0);
            let mut previous_rank = 0;
            for stack in of_process.chunks(BATCH).flat_map(|batch| self.prefetch(batch)) {
                let tree = &self.trees[stack.tree as usize];
                // In depth-first order, an ancestor that ranks no later than the previous stack's
                // leaf is on that stack too, so it is already open.
                let mut node = stack.node as usize;
                while tree.ranks[node] > previous_rank {
                    new_nodes.push((tree.label(node), tree.ranks[node]));
                    node = tree.profile.nodes[node].parent as usize;
                }
                while path.nodes.last().is_some_and(|open| open.rank > tree.ranks[node]) {
                    path.close(&mut visit)?;
                }
                while let Some((label, rank)) = new_nodes.pop() {
                    path.open(label, rank);
                }
                if let Some(leaf) = path.nodes.last_mut() {
                    leaf.self_weights[stack.tree as usize] += stack.weight;
                    leaf.total_weights[stack.tree as usize] += stack.weight;
                }
                previous_rank = stack.rank;
            }
            while !path.nodes.is_empty() {
                path.close(&mut visit)?;
            }
        }
        Ok(())
    }

    /// Fetches the leaves of these stacks, and with them the nodes just above.
    fn prefetch<'b>(&self, stacks: &'b [Stack]) -> &'b [Stack] {
        prefetch(stacks.iter().map(|stack| {
            let tree = &self.trees[stack.tree as usize];
            (tree.ranks[stack.node as usize], tree.profile.nodes[stack.node as usize].parent)
        }));
        stacks
    }
}

impl RankedTree<'_> {
    fn label(&self, node: usize) -> u32 {
        self.labels.of_frames[self.profile.nodes[node].frame as usize]
    }
}

/// The nodes that a walk has entered and not yet left.
#[derive(Default)]
struct OpenPath {
    labels: Vec<u32>,
    nodes: Vec<OpenNode>,
    opened: usize,
}

#[derive(Default)]
struct OpenNode {
    rank: u32,
    position: usize,
    self_weights: Weights,
    total_weights: Weights,
}

impl OpenPath {
    fn open(&mut self, label: u32, rank: u32) {
        self.labels.push(label);
        self.nodes.push(OpenNode { rank, position: self.opened, ..OpenNode::default() });
        self.opened += 1;
    }

    fn close(&mut self, visit: &mut impl FnMut(Visited<'_>) -> Result<()>) -> Result<()> {
        let Some(node) = self.nodes.pop() else { return Ok(()) };
        let OpenNode { position, self_weights, total_weights, .. } = node;
        if let Some(parent) = self.nodes.last_mut() {
            parent.total_weights[0] += total_weights[0];
            parent.total_weights[1] += total_weights[1];
        }
        visit(Visited { path: &self.labels, position, self_weights, total_weights })?;
        self.labels.pop();
        Ok(())
    }
}
