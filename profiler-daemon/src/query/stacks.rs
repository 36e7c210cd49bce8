//! The stacks of many partitions as one tree. They are matched by their hashes, so a partition's
//! names are unpacked only if it brings a new stack.

use anyhow::Result;
use foldhash::HashMap;

use crate::{
    profile::{Effect, Frame, Node, Reason, State, TreeBuilder},
    store::{Snapshot, Tree},
};

pub const UNSET: u32 = u32::MAX;

/// Why a stack is cut, and why the frame nearest its leaf has no name.
pub type Flaws = [Option<Reason>; 2];

#[derive(Clone, Copy)]
pub struct Stack {
    pub node: u32,
    pub state: State,
    pub flaws: Flaws,
}

#[derive(Default)]
pub struct Stacks {
    pub frames: Vec<Frame>,
    pub tree: TreeBuilder,
    pub stacks: Vec<Stack>,
    /// Both by hash.
    frame_numbers: HashMap<u64, u32>,
    stack_numbers: HashMap<u64, u32>,
    /// Of the stack that ends at each node.
    node_flaws: Vec<Flaws>,
}

impl Stacks {
    /// The number here of each stack of the partition that `is_used`.
    pub fn import(&mut self, snapshot: &Snapshot, is_used: &[bool]) -> Result<Vec<u32>> {
        let number = |(hash, &is_used)| self.stack_numbers.get(hash).filter(|_| is_used).copied();
        let hashes = snapshot.stack_hashes.iter().zip(is_used);
        let mut numbers: Vec<_> =
            hashes.map(|it| if *it.1 { number(it) } else { None }.unwrap_or(UNSET)).collect();
        let new: Vec<_> =
            (0..numbers.len()).filter(|&it| is_used[it] && numbers[it] == UNSET).collect();
        if new.is_empty() {
            return Ok(numbers);
        }
        let tree = snapshot.tree()?;
        let mut copy = Copied {
            nodes: vec![UNSET; tree.nodes.len()],
            frames: vec![UNSET; tree.frame_count()],
            path: vec![],
        };
        copy.nodes[0] = 0;
        self.stack_numbers.reserve(new.len());
        self.node_flaws.resize(self.tree.nodes.len(), Flaws::default());
        for stack in new {
            let node = self.copy_path(&tree, tree.leaves[stack], &mut copy);
            let leaf = Node::path(&self.tree.nodes, node).next();
            let state = leaf.map_or(State::Running, |it| State::of_leaf(&self.frames[it as usize]));
            numbers[stack] = self.stacks.len() as u32;
            self.stack_numbers.insert(snapshot.stack_hashes[stack], numbers[stack]);
            self.stacks.push(Stack { node, state, flaws: self.node_flaws[node as usize] });
        }
        Ok(numbers)
    }

    fn copy_path(&mut self, tree: &Tree, leaf: u32, copy: &mut Copied) -> u32 {
        let mut local = leaf as usize;
        while copy.nodes[local] == UNSET {
            copy.path.push(local);
            local = tree.nodes[local].parent as usize;
        }
        let mut node = copy.nodes[local];
        while let Some(local) = copy.path.pop() {
            let (parent, local_frame) = (node, tree.nodes[local].frame);
            let frame = &mut copy.frames[local_frame as usize];
            if *frame == UNSET {
                let (new, next) = (tree.frame(local_frame), self.frames.len() as u32);
                *frame = *self.frame_numbers.entry(new.hash).or_insert(next);
                self.frames.extend((*frame == next).then_some(new));
            }
            node = self.tree.child(parent, *frame);
            copy.nodes[local] = node;
            if node as usize == self.node_flaws.len() {
                let mut flaws = self.node_flaws[parent as usize];
                if let Some(flaw) = self.frames[*frame as usize].flaw {
                    flaws[usize::from(flaw.effect() == Effect::Unnamed)] = Some(flaw);
                }
                self.node_flaws.push(flaws);
            }
        }
        node
    }
}

/// Where a partition's nodes and frames have gone.
struct Copied {
    nodes: Vec<u32>,
    frames: Vec<u32>,
    path: Vec<usize>,
}
