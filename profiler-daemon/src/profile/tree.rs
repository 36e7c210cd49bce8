//! Stacks as a prefix tree.

use foldhash::HashMap;

/// Node 0 is the root, and parents come before their children.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Node {
    pub parent: u32,
    pub frame: u32,
}

impl Node {
    /// The frames from `node` up to the root.
    pub fn path(nodes: &[Self], node: u32) -> impl Iterator<Item = u32> {
        let ancestors =
            std::iter::successors(Some(node), |&node| Some(nodes[node as usize].parent));
        ancestors.take_while(|&node| node != 0).map(|node| nodes[node as usize].frame)
    }
}

/// Most nodes come right after their parent, so only the others need an index.
pub struct TreeBuilder {
    pub nodes: Vec<Node>,
    branches: HashMap<(u32, u32), u32>,
}

impl Default for TreeBuilder {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], branches: HashMap::default() }
    }
}

impl TreeBuilder {
    /// Adds the child if it is new.
    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        let (node, next) = (Node { parent, frame }, self.nodes.len() as u32);
        let child = match self.nodes.get(parent as usize + 1) {
            Some(&neighbour) if neighbour != node => {
                *self.branches.entry((parent, frame)).or_insert(next)
            }
            _ => parent + 1,
        };
        if child == next {
            self.nodes.push(node);
        }
        child
    }
}
