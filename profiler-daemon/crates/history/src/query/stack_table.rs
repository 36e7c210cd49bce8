//! The stacks of many partitions as one tree. Stacks are matched by their hashes, so a partition's
//! names are unpacked only if it has a stack that no earlier one had.

use anyhow::Result;
use foldhash::HashMap;
use model::{Effect, Frame, Node, Reason, ThreadState, TreeBuilder};

use super::profile::Flaws;
use crate::{
    budget,
    store::{Snapshot, Tree},
};

/// In a list of numbers, marks an item that has not been given one.
pub const UNSET: u32 = u32::MAX;
/// The number of the stack with no frames.
pub const EMPTY_STACK: u32 = 0;

#[derive(Clone, Copy)]
pub struct Stack {
    pub node: u32,
    pub state: ThreadState,
    pub flaws: Flaws,
}

pub struct StackTable {
    pub frames: Vec<Frame>,
    pub tree: TreeBuilder,
    pub stacks: Vec<Stack>,
    frames_by_hash: HashMap<u64, u32>,
    stacks_by_hash: HashMap<u64, u32>,
    /// The stack that ends at each node, or `UNSET`. A stack has another hash after each restart.
    stacks_by_node: Vec<u32>,
    /// The flaws of the stack that ends at each node.
    node_flaws: Vec<Flaws>,
    frame_summaries: Vec<FrameSummary>,
}

/// The parts of a frame that are read for every node, kept apart so that they fit the CPU's cache.
struct FrameSummary {
    /// The state of a thread whose stack ends in this frame.
    state: ThreadState,
    flaw: Option<Reason>,
}

impl Default for StackTable {
    fn default() -> Self {
        let empty = Stack { node: 0, state: ThreadState::Running, flaws: Flaws::default() };
        Self {
            frames: vec![],
            tree: TreeBuilder::default(),
            stacks: vec![empty],
            frames_by_hash: HashMap::default(),
            stacks_by_hash: HashMap::default(),
            stacks_by_node: vec![],
            node_flaws: vec![empty.flaws],
            frame_summaries: vec![],
        }
    }
}

impl StackTable {
    /// Adds those of a partition's stacks that are used. Returns the number that each of its stacks
    /// has in this table, or `UNSET` for an unused one.
    pub fn import(&mut self, snapshot: &Snapshot, is_used: &[bool]) -> Result<Vec<u32>> {
        let mut numbers = vec![UNSET; is_used.len()];
        let mut new_stacks = vec![];
        for stack in (0..is_used.len()).filter(|&stack| is_used[stack]) {
            match self.stacks_by_hash.get(&snapshot.stack_hashes[stack]) {
                Some(&number) => numbers[stack] = number,
                None => new_stacks.push(stack),
            }
        }
        if new_stacks.is_empty() {
            return Ok(numbers);
        }

        let tree = snapshot.tree()?;
        budget::reserve(20 * tree.nodes.len() + 100 * new_stacks.len() + tree.frame_bytes())?;
        let is_needed = nodes_on_paths(&tree, new_stacks.iter().map(|&stack| tree.leaves[stack]));
        let nodes = self.copy_nodes(&tree, &is_needed);
        self.stacks_by_hash.reserve(new_stacks.len());
        self.stacks.reserve(new_stacks.len());
        self.stacks_by_node.resize(self.tree.nodes.len(), UNSET);
        for stack in new_stacks {
            let node = nodes[tree.leaves[stack] as usize];
            let state = match Node::path(&self.tree.nodes, node).next() {
                Some(leaf) => self.frame_summaries[leaf as usize].state,
                None => ThreadState::Running,
            };
            if self.stacks_by_node[node as usize] == UNSET {
                self.stacks_by_node[node as usize] = self.stacks.len() as u32;
                self.stacks.push(Stack { node, state, flaws: self.node_flaws[node as usize] });
            }
            numbers[stack] = self.stacks_by_node[node as usize];
            self.stacks_by_hash.insert(snapshot.stack_hashes[stack], numbers[stack]);
        }
        Ok(numbers)
    }

    /// Returns the number that each needed node of `tree` has in this table.
    fn copy_nodes(&mut self, tree: &Tree, is_needed: &[bool]) -> Vec<u32> {
        let mut nodes = vec![0; tree.nodes.len()];
        let mut frames = vec![UNSET; tree.frame_count()];
        // One partition has no node twice, so those of the first need not be looked up.
        let is_first = self.tree.nodes.len() == 1;

        for (index, node) in tree.nodes.iter().enumerate().skip(1) {
            if !is_needed[index] {
                continue;
            }
            if frames[node.frame as usize] == UNSET {
                frames[node.frame as usize] = self.add_frame(tree.frame(node.frame));
            }
            let frame = frames[node.frame as usize];
            let parent = nodes[node.parent as usize];
            nodes[index] = match is_first {
                true => self.tree.new_child(parent, frame),
                false => self.tree.child(parent, frame),
            };
            let is_new = nodes[index] as usize == self.node_flaws.len();
            if is_new {
                let mut flaws = self.node_flaws[parent as usize];
                if let Some(flaw) = self.frame_summaries[frame as usize].flaw {
                    flaws[usize::from(flaw.effect() == Effect::Unnamed)] = Some(flaw);
                }
                self.node_flaws.push(flaws);
            }
        }
        nodes
    }

    fn add_frame(&mut self, frame: Frame) -> u32 {
        *self.frames_by_hash.entry(frame.hash).or_insert_with(|| {
            let summary = FrameSummary { state: ThreadState::of_leaf(&frame), flaw: frame.flaw };
            self.frame_summaries.push(summary);
            self.frames.push(frame);
            self.frames.len() as u32 - 1
        })
    }
}

/// For each node, whether it is one of `leaves` or an ancestor of one. This takes one pass over the
/// nodes, because following each path would miss the CPU's cache at every step.
fn nodes_on_paths(tree: &Tree, leaves: impl Iterator<Item = u32>) -> Vec<bool> {
    let mut is_on_path = vec![false; tree.nodes.len()];
    for leaf in leaves {
        is_on_path[leaf as usize] = true;
    }
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        if is_on_path[index] {
            is_on_path[node.parent as usize] = true;
        }
    }
    is_on_path
}
