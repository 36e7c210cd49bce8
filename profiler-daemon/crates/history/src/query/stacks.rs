//! The stacks of many partitions as one tree. They are matched by their hashes, so a partition's
//! names are unpacked only if it brings a new stack.

use anyhow::Result;
use foldhash::HashMap;
use model::{Effect, Frame, Node, Reason, State, TreeBuilder};

use crate::store::{Snapshot, Tree};

pub const UNSET: u32 = u32::MAX;
/// The stack with no frames.
pub const EMPTY: u32 = 0;

/// Why a stack is cut, and why the frame nearest its leaf has no name.
pub type Flaws = [Option<Reason>; 2];

#[derive(Clone, Copy)]
pub struct Stack {
    pub node: u32,
    pub state: State,
    pub flaws: Flaws,
}

pub struct Stacks {
    pub frames: Vec<Frame>,
    pub tree: TreeBuilder,
    pub stacks: Vec<Stack>,
    /// Both by hash.
    frame_numbers: HashMap<u64, u32>,
    stack_numbers: HashMap<u64, u32>,
    /// Of the stack that ends at each node.
    node_flaws: Vec<Flaws>,
    /// What is asked of each frame again and again, packed so that it stays in the cache.
    traits: Vec<(State, Option<Reason>)>,
}

impl Default for Stacks {
    fn default() -> Self {
        let (frames, tree, frame_numbers, stack_numbers, traits) = Default::default();
        let empty = Stack { node: 0, state: State::Running, flaws: Flaws::default() };
        Self {
            frames,
            tree,
            stacks: vec![empty],
            frame_numbers,
            stack_numbers,
            node_flaws: vec![empty.flaws],
            traits,
        }
    }
}

impl Stacks {
    /// The number here of each stack of the partition that `is_used`.
    pub fn import(&mut self, snapshot: &Snapshot, is_used: &[bool]) -> Result<Vec<u32>> {
        let number = |(hash, &is_used): (&u64, &bool)| {
            is_used.then(|| self.stack_numbers.get(hash)).flatten().copied().unwrap_or(UNSET)
        };
        let mut numbers: Vec<_> = snapshot.stack_hashes.iter().zip(is_used).map(number).collect();
        let new: Vec<_> =
            (0..numbers.len()).filter(|&it| is_used[it] && numbers[it] == UNSET).collect();
        if new.is_empty() {
            return Ok(numbers);
        }
        let tree = snapshot.tree()?;
        let nodes = self.copy(&tree, new.iter().map(|&stack| tree.leaves[stack]));
        self.stack_numbers.reserve(new.len());
        self.stacks.reserve(new.len());
        for stack in new {
            let node = nodes[tree.leaves[stack] as usize];
            let leaf = Node::path(&self.tree.nodes, node).next();
            let state = leaf.map_or(State::Running, |it| self.traits[it as usize].0);
            numbers[stack] = self.stacks.len() as u32;
            self.stack_numbers.insert(snapshot.stack_hashes[stack], numbers[stack]);
            self.stacks.push(Stack { node, state, flaws: self.node_flaws[node as usize] });
        }
        Ok(numbers)
    }

    /// Copies the paths to `leaves`, and says where their nodes went. It goes through the nodes in
    /// order, since following each path would miss the cache at every turn.
    fn copy(&mut self, tree: &Tree, leaves: impl Iterator<Item = u32>) -> Vec<u32> {
        let (mut nodes, mut frames) =
            (vec![UNSET; tree.nodes.len()], vec![UNSET; tree.frame_count()]);
        leaves.chain([0]).for_each(|leaf| nodes[leaf as usize] = 0);
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            if nodes[index] == 0 {
                nodes[node.parent as usize] = 0;
            }
        }
        // The nodes of one partition differ from each other.
        let is_first = self.tree.nodes.len() == 1;

        for (index, local) in tree.nodes.iter().enumerate().skip(1) {
            if nodes[index] == UNSET {
                continue;
            }
            let (parent, frame) = (nodes[local.parent as usize], &mut frames[local.frame as usize]);
            if *frame == UNSET {
                *frame = self.frame(tree.frame(local.frame));
            }
            let add = if is_first { TreeBuilder::new_child } else { TreeBuilder::child };
            nodes[index] = add(&mut self.tree, parent, *frame);
            if nodes[index] as usize == self.node_flaws.len() {
                let mut flaws = self.node_flaws[parent as usize];
                if let Some(flaw) = self.traits[*frame as usize].1 {
                    flaws[usize::from(flaw.effect() == Effect::Unnamed)] = Some(flaw);
                }
                self.node_flaws.push(flaws);
            }
        }
        nodes
    }

    fn frame(&mut self, frame: Frame) -> u32 {
        *self.frame_numbers.entry(frame.hash).or_insert_with(|| {
            self.traits.push((State::of_leaf(&frame), frame.flaw));
            self.frames.push(frame);
            self.frames.len() as u32 - 1
        })
    }
}
