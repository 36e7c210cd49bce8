//! Some stacks, as a store hands them on.

use model::{Frame, Node};

/// A prefix tree of frames as they were sampled: a native one has its location, and stands for all
/// the functions that are inlined there.
#[derive(Clone)]
pub struct Tree {
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    /// The node at which each stack ends.
    pub leaves: Vec<u32>,
}

impl Default for Tree {
    fn default() -> Self {
        Self { frames: vec![], nodes: vec![Node::default()], leaves: vec![] }
    }
}

impl Tree {
    /// The numbers of a stack's frames, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = u32> {
        Node::path(&self.nodes, self.leaves[stack as usize])
    }

    /// A tree of just these stacks, numbered in this order. Its frames share no location with ours,
    /// so that they can be given other sources.
    pub fn only(&self, stacks: &[u32]) -> Self {
        let mut is_needed = vec![false; self.nodes.len()];
        stacks.iter().for_each(|&stack| is_needed[self.leaves[stack as usize] as usize] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            is_needed[node.parent as usize] |= is_needed[index];
        }
        let mut tree = Self::default();
        let mut nodes = vec![0; self.nodes.len()];
        let mut frames = vec![None; self.frames.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1).filter(|it| is_needed[it.0]) {
            let frame = *frames[node.frame as usize].get_or_insert_with(|| {
                let frame = &self.frames[node.frame as usize];
                let location = frame.location.as_deref().cloned().map(Into::into);
                tree.frames.push(Frame { location, ..frame.clone() });
                tree.frames.len() as u32 - 1
            });
            nodes[index] = tree.nodes.len() as u32;
            tree.nodes.push(Node { parent: nodes[node.parent as usize], frame });
        }
        tree.leaves =
            stacks.iter().map(|&stack| nodes[self.leaves[stack as usize] as usize]).collect();
        tree
    }

    /// The frames of a stack, leaf first.
    pub fn frames_of(&self, stack: u32) -> impl Iterator<Item = &Frame> {
        self.stack(stack).map(|frame| &self.frames[frame as usize])
    }
}
