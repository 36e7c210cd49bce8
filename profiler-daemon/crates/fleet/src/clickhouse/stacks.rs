//! The frames of the stacks in a result. A key never changes its meaning, so they are cached.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use history::store::Tree;
use model::{
    Frame, FrameKind, Node, Reason, Refusal, ThreadState, TreeBuilder, Window, stack_hash,
};

use super::{
    client::Client,
    schema,
    schema::{FRAMES, STACKS, Shape},
};

/// About 150 MiB. Past either, the next query starts afresh.
const MAX_KEPT_NODES: usize = 4_000_000;
const MAX_KEPT_FRAMES: usize = 300_000;
const MAX_NODES: usize = 30_000_000;

#[derive(Default)]
pub struct Dictionary {
    tree: TreeBuilder,
    /// The node of each stack, by its key.
    leaves: HashMap<u64, u32>,
    /// The key of each frame in the tree, and the other way round.
    hashes: Vec<u64>,
    numbers: HashMap<u64, u32>,
    frames: HashMap<u64, Frame>,
}

impl Dictionary {
    /// Asks the server for what is not yet known of `stacks`.
    pub fn fetch(
        &mut self,
        client: &Client,
        window: Window,
        stacks: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let select = |columns, table| {
            let days = schema::days(table, window);
            let table = client.table(table);
            format!(
                "SELECT key, {columns} FROM {table} WHERE {days} AND key IN wanted LIMIT 1 BY key"
            )
        };
        let wanted = Vec::from_iter(stacks.filter(|it| !self.leaves.contains_key(it)));
        if !wanted.is_empty() {
            client.select(
                &select("frames", STACKS),
                &[("wanted", &wanted)],
                |row, [key, frames]| {
                    let advice =
                        "the window holds too many different stacks: shorten it, or add a filter";
                    ensure!(self.tree.nodes.len() < MAX_NODES, Refusal::TooLarge(advice.into()));
                    let leaf = self.add_path(frames.numbers(row));
                    self.leaves.insert(key.number(row), leaf);
                    Ok(())
                },
            )?;
        }
        let wanted =
            Vec::from_iter(self.hashes.iter().copied().filter(|it| !self.frames.contains_key(it)));
        if wanted.is_empty() {
            return Ok(());
        }
        let statement = select("kind, flaw, name, module", FRAMES);
        client.select(&statement, &[("wanted", &wanted)], |row, [key, kind, flaw, name, module]| {
            let kind = FrameKind::try_from(kind.number(row) as i32).unwrap_or(FrameKind::Native);
            let flaw = Reason::from_code(flaw.number(row) as u32);
            self.frames
                .insert(key.number(row), Frame::new(kind, name.text(row), module.text(row), flaw));
            Ok(())
        })
    }

    /// The tree of `stacks`, which are given by key and shape, and a hash for each of them. A stack
    /// that has not been fetched becomes a placeholder that shows only its shape. With `missing`,
    /// the placeholder is unnamed for that reason.
    pub fn tree(&mut self, stacks: &[(u64, u32)], missing: Option<Reason>) -> (Tree, Vec<u64>) {
        let place = |&(hash, shape): &(u64, u32)| match self.leaves.get(&hash) {
            Some(&node) => (hash, node),
            None => {
                let shape = Shape::unpack(shape);
                self.add_placeholder(Shape { unnamed: missing.or(shape.unnamed), ..shape })
            }
        };
        let (hashes, leaves) = stacks.iter().map(place).unzip();
        // Each has a name of its own, so that different lost frames are not merged.
        let lost = |hash: &u64| {
            Frame::new(FrameKind::Native, &format!("[unknown {hash:016x}]"), "", missing)
        };
        let frames = self
            .hashes
            .iter()
            .map(|hash| self.frames.get(hash).cloned().unwrap_or_else(|| lost(hash)));
        (merged_tree(frames, &self.tree.nodes, leaves), hashes)
    }

    /// Call this after each query.
    pub fn forget_if_large(&mut self) {
        if self.tree.nodes.len() > MAX_KEPT_NODES || self.hashes.len() > MAX_KEPT_FRAMES {
            *self = Self::default();
        }
    }

    fn add_path(&mut self, path: &[u64]) -> u32 {
        path.iter().fold(0, |parent, &hash| {
            let frame = *self.numbers.entry(hash).or_insert_with(|| {
                self.hashes.push(hash);
                self.hashes.len() as u32 - 1
            });
            self.tree.child(parent, frame)
        })
    }

    /// Adds a stack that has only the flaws and the state of `shape`. Returns its hash and its node.
    fn add_placeholder(&mut self, shape: Shape) -> (u64, u32) {
        let frames = [
            shape.truncated.map(Frame::truncated),
            shape.unnamed.map(|why| Frame::unknown(FrameKind::Native, why)),
            (shape.state != ThreadState::Running).then(|| shape.state.marker()),
        ];
        let path: Vec<_> = frames.iter().flatten().map(|it| it.hash).collect();
        self.frames.extend(frames.into_iter().flatten().map(|it| (it.hash, it)));
        (stack_hash(path.iter().copied()), self.add_path(&path))
    }
}

/// One frame has several keys if hosts used different secrets. Its nodes are merged here, since a
/// query relies on no two nodes being equal.
fn merged_tree(frames: impl Iterator<Item = Frame>, nodes: &[Node], leaves: Vec<u32>) -> Tree {
    let mut distinct = vec![];
    let mut numbers_by_hash = HashMap::default();
    let mut new_frames = vec![];
    for frame in frames {
        new_frames.push(*numbers_by_hash.entry(frame.hash).or_insert_with(|| {
            distinct.push(frame);
            distinct.len() as u32 - 1
        }));
    }
    if distinct.len() == new_frames.len() {
        return Tree::new(distinct.into_iter(), nodes.into(), leaves);
    }

    let mut merged = TreeBuilder::default();
    let mut new_nodes = vec![0];
    for node in &nodes[1..] {
        new_nodes
            .push(merged.child(new_nodes[node.parent as usize], new_frames[node.frame as usize]));
    }
    let leaves = leaves.iter().map(|&leaf| new_nodes[leaf as usize]).collect();
    Tree::new(distinct.into_iter(), merged.nodes, leaves)
}
