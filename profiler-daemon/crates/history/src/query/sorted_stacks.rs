//! Walks the flame graph of one or two profiles without building it.
//!
//! A profile's tree is shared by its processes, whereas a flame graph has a subtree for each process
//! name, and so can be many times larger. Here the stacks are only sorted into the flame graph's
//! order. A walk then holds no more than the path from the root to one node.

use std::cmp::Reverse;

use anyhow::Result;
use model::Node;

use super::{
    label::{Label, LabelNumbers, number_labels},
    profile::{Profile, Weight},
};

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
    /// Each node's position in depth-first order, with siblings in the order of their labels.
    /// Nodes whose paths have the same labels have the same rank, in both trees.
    ranks: Vec<u32>,
}

/// The fields are in the order by which stacks sort.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stack {
    process_label: u32,
    rank: u32,
    tree: u32,
    entry: u32,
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
    pub fn new<K: Ord>(profiles: &[&'a Profile], key: impl Fn(Label<'a>) -> K) -> Self {
        let (labels, numbers) = number_labels(profiles, key);
        let trees = profiles.iter().zip(numbers).map(|(profile, labels)| RankedTree {
            profile,
            labels,
            ranks: vec![0; profile.nodes.len()],
        });
        let mut trees: Vec<_> = trees.collect();
        rank_nodes(&mut trees);

        let mut stacks = Vec::with_capacity(profiles.iter().map(|it| it.entries.len()).sum());
        for (number, tree) in (0..).zip(&trees) {
            stacks.extend((0..).zip(&tree.profile.entries).map(|(index, entry)| Stack {
                process_label: tree.labels.of_processes[entry.process as usize],
                rank: tree.ranks[entry.node as usize],
                tree: number,
                entry: index,
            }));
        }
        stacks.sort_unstable();
        Self { labels, trees, stacks }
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
                weight += self.leaf(stack).2;
            }
            let (tree, leaf, _) = self.leaf(&same[0]);
            let frames = Node::path(&tree.profile.nodes, leaf);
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
            for stack in of_process {
                let (tree, leaf, weight) = self.leaf(stack);
                // In depth-first order, an ancestor that ranks no later than the previous stack's
                // leaf is on that stack too, so it is already open.
                let mut node = leaf as usize;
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
                    leaf.self_weights[stack.tree as usize] += weight;
                    leaf.total_weights[stack.tree as usize] += weight;
                }
                previous_rank = stack.rank;
            }
            while !path.nodes.is_empty() {
                path.close(&mut visit)?;
            }
        }
        Ok(())
    }

    /// The stack's tree, its leaf in that tree, and its weight.
    fn leaf(&self, stack: &Stack) -> (&RankedTree<'a>, u32, Weight) {
        let tree = &self.trees[stack.tree as usize];
        let entry = &tree.profile.entries[stack.entry as usize];
        (tree, entry.node, entry.weight)
    }
}

impl RankedTree<'_> {
    fn label(&self, node: usize) -> u32 {
        self.labels.of_frames[self.profile.nodes[node].frame as usize]
    }
}

/// Traverses all the trees together, as if nodes with the same path of labels were one.
fn rank_nodes(trees: &mut [RankedTree<'_>]) {
    struct Pending {
        parent_rank: u32,
        label: u32,
        tree: usize,
        node: usize,
    }
    let children: Vec<_> = trees.iter().map(|tree| Children::new(&tree.profile.nodes)).collect();
    let root = |tree| Pending { parent_rank: u32::MAX, label: 0, tree, node: 0 };
    // A stack, on which nodes that are to be merged lie next to each other.
    let mut pending: Vec<_> = (0..trees.len()).map(root).collect();
    let mut found = vec![];
    let mut rank = 0;
    while let Some(top) = pending.last() {
        let current = (top.parent_rank, top.label);
        while let Some(next) = pending.pop_if(|it| (it.parent_rank, it.label) == current) {
            let tree = &mut trees[next.tree];
            tree.ranks[next.node] = rank;
            for node in children[next.tree].of(next.node) {
                let label = tree.label(node);
                found.push(Pending { parent_rank: rank, label, tree: next.tree, node });
            }
        }
        found.sort_unstable_by_key(|child| Reverse(child.label));
        pending.append(&mut found);
        rank += 1;
    }
}

/// The children of each node, as linked lists. Zero ends a list, since the root is no one's child.
struct Children {
    first: Vec<u32>,
    next_sibling: Vec<u32>,
}

impl Children {
    fn new(nodes: &[Node]) -> Self {
        let mut first = vec![0; nodes.len()];
        let mut next_sibling = vec![0; nodes.len()];
        for (index, node) in nodes.iter().enumerate().skip(1) {
            next_sibling[index] = first[node.parent as usize];
            first[node.parent as usize] = index as u32;
        }
        Self { first, next_sibling }
    }

    fn of(&self, node: usize) -> impl Iterator<Item = usize> {
        let first = self.first[node] as usize;
        std::iter::successors(Some(first), |&child| Some(self.next_sibling[child] as usize))
            .take_while(|&child| child != 0)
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
