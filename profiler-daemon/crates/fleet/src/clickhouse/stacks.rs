//! The frames of the stacks in a result. A key never changes its meaning, so they are cached.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use history::store::Tree;
use model::{Frame, FrameKind, Node, Reason, Refusal, ThreadState, TreeBuilder, stack_hash};

use super::{
    frames::{Frames, NameTables},
    schema::{STACKS, Shape},
};

/// About 150 MiB. Past either, the next query starts afresh.
const MAX_KEPT_NODES: usize = 4_000_000;
const MAX_KEPT_FRAMES: usize = 300_000;
const MAX_NODES: usize = 30_000_000;

/// A stack as the samples table has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackKey {
    pub key: u64,
    pub shape: u32,
    /// The exact place in its last function, or zero.
    pub leaf: u32,
}

#[derive(Default)]
pub struct Dictionary {
    tree: TreeBuilder,
    /// The node of each stack, by its key.
    leaves: HashMap<u64, u32>,
    /// The key of each frame in the tree, and the other way round.
    keys: Vec<u64>,
    numbers: HashMap<u64, u32>,
    frames: Frames,
}

impl Dictionary {
    /// Asks the server for what is not yet known of `stacks`, and gives the result of `tree`.
    pub fn fetch(
        &mut self,
        tables: NameTables<'_>,
        stacks: &[StackKey],
    ) -> Result<(Tree, Vec<u64>)> {
        let wanted = stacks.iter().map(|it| it.key).filter(|key| !self.leaves.contains_key(key));
        let wanted = Vec::from_iter(wanted);
        if !wanted.is_empty() {
            let statement = tables.select("frames", STACKS);
            tables.client.select(&statement, &[("wanted", &wanted)], |row, [key, frames]| {
                let advice =
                    "the window holds too many different stacks: shorten it, or add a filter";
                ensure!(self.tree.nodes.len() < MAX_NODES, Refusal::TooLarge(advice.into()));
                let leaf = self.add_path(0, frames.numbers(row));
                self.leaves.insert(key.number(row), leaf);
                Ok(())
            })?;
        }
        self.frames.fetch(tables, &self.keys)?;
        // Its frames share their locations with the cache, and so get the sources too.
        let result = self.tree(stacks, Some(Reason::StackMissing));
        self.frames.fetch_sources(tables, &self.keys)?;
        Ok(result)
    }

    /// The tree of `stacks`, and a hash for each of them. A stack that has not been fetched becomes a
    /// placeholder that shows only its shape. With `missing`, the placeholder is unnamed for that reason.
    pub fn tree(&mut self, stacks: &[StackKey], missing: Option<Reason>) -> (Tree, Vec<u64>) {
        let place = |stack: &StackKey| match self.leaves.get(&stack.key) {
            Some(&node) => {
                let hash = stack_hash([stack.key, stack.leaf.into()].into_iter());
                (hash, self.with_leaf(node, stack.leaf).unwrap_or(node))
            }
            None => {
                let shape = Shape::unpack(stack.shape);
                let is_own_named = shape.is_own_named && missing.is_none();
                self.add_placeholder(Shape {
                    unnamed: missing.or(shape.unnamed),
                    is_own_named,
                    ..shape
                })
            }
        };
        let (hashes, leaves) = stacks.iter().map(place).unzip();
        // Each has a name of its own, so that different lost frames are not merged.
        let lost = |key: &u64| {
            Frame::new(FrameKind::Native, &format!("[unknown {key:016x}]"), "", missing)
        };
        let frames = self
            .keys
            .iter()
            .map(|key| self.frames.by_key.get(key).cloned().unwrap_or_else(|| lost(key)));
        (Tree { frames: frames.collect(), nodes: self.tree.nodes.clone(), leaves }, hashes)
    }

    /// The sibling of `node` that is at this place in the same function.
    fn with_leaf(&mut self, node: u32, offset_code: u32) -> Option<u32> {
        if node == 0 || offset_code == 0 {
            return None;
        }
        let Node { parent, frame } = self.tree.nodes[node as usize];
        let key = self.frames.moved(self.keys[frame as usize], offset_code)?;
        Some(self.add_path(parent, &[key]))
    }

    /// Call this after each query.
    pub fn forget_if_large(&mut self) {
        if self.tree.nodes.len() > MAX_KEPT_NODES || self.keys.len() > MAX_KEPT_FRAMES {
            *self = Self::default();
        }
    }

    fn add_path(&mut self, start: u32, path: &[u64]) -> u32 {
        path.iter().fold(start, |parent, &key| {
            let frame = *self.numbers.entry(key).or_insert_with(|| {
                self.keys.push(key);
                self.keys.len() as u32 - 1
            });
            self.tree.child(parent, frame)
        })
    }

    /// Adds a stack that has only the flaws and the state of `shape`. Returns its hash and its node.
    fn add_placeholder(&mut self, shape: Shape) -> (u64, u32) {
        let frames = [
            shape.truncated.map(Frame::truncated),
            shape.unnamed.map(|why| Frame::unknown(FrameKind::Native, why)),
            shape.is_own_named.then(|| Frame::new(FrameKind::Native, "[named]", "", None)),
            (shape.state != ThreadState::Running).then(|| shape.state.marker()),
        ];
        let path: Vec<_> = frames.iter().flatten().map(|it| it.hash).collect();
        self.frames.by_key.extend(frames.into_iter().flatten().map(|it| (it.hash, it)));
        (stack_hash(path.iter().copied()), self.add_path(0, &path))
    }
}
