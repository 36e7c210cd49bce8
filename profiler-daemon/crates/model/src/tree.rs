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

/// Builds a tree in which no node has two children with the same frame.
pub struct TreeBuilder {
    pub nodes: Vec<Node>,
    /// Finds a node by its parent and frame. Most nodes come right after their parent, and are left out.
    branches: HashMap<(u32, u32), u32>,
    /// How many nodes have been considered for `branches`.
    indexed: usize,
}

impl Default for TreeBuilder {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], branches: HashMap::default(), indexed: 1 }
    }
}

impl TreeBuilder {
    /// Makes room for this many nodes and stacks in all.
    pub fn reserve(&mut self, nodes: usize, stacks: usize) {
        self.nodes.reserve(nodes.saturating_sub(self.nodes.len()));
        self.branches.reserve(stacks.saturating_sub(self.branches.len()));
    }

    /// Adds the child if it is new.
    #[inline]
    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        for (node, index) in self.nodes[self.indexed..].iter().zip(self.indexed as u32..) {
            if node.parent + 1 != index {
                self.branches.insert((node.parent, node.frame), index);
            }
        }

        let node = Node { parent, frame };
        let next = self.nodes.len() as u32;
        let child = match self.nodes.get(parent as usize + 1) {
            Some(&neighbour) if neighbour != node => {
                *self.branches.entry((parent, frame)).or_insert(next)
            }
            _ => parent + 1,
        };
        if child == next {
            self.nodes.push(node);
        }
        self.indexed = self.nodes.len();
        child
    }
}
