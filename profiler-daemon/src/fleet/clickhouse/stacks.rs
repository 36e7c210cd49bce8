//! Fetches the frames of the stacks in a result.

use anyhow::Result;
use foldhash::HashMap;

use super::{
    Client,
    schema::{self, FRAMES, STACKS, Shape},
};
use crate::{
    profile::{Frame, FrameKind, Reason, State, TreeBuilder, Window, stack_hash},
    store::Tree,
};

#[derive(Default)]
struct Builder {
    tree: TreeBuilder,
    /// The hash of each frame, and the other way round.
    hashes: Vec<u64>,
    numbers: HashMap<u64, u32>,
    frames: HashMap<u64, Frame>,
}

impl Builder {
    fn add_path(&mut self, path: &[u64]) -> u32 {
        path.iter().fold(0, |parent, &hash| {
            let frame = *self.numbers.entry(hash).or_insert_with(|| {
                self.hashes.push(hash);
                self.hashes.len() as u32 - 1
            });
            self.tree.child(parent, frame)
        })
    }

    /// A stack with no more than its shape. Gives its hash and its node.
    fn add_stand_in(&mut self, shape: Shape) -> (u64, u32) {
        let frames = [
            shape.truncated.map(Frame::truncated),
            shape.unnamed.map(|why| Frame::unknown(FrameKind::Native, why)),
            (shape.state != State::Running).then(|| shape.state.marker()),
        ];
        let path: Vec<_> = frames.iter().flatten().map(|it| it.hash).collect();
        self.frames.extend(frames.into_iter().flatten().map(|it| (it.hash, it)));
        (stack_hash(path.iter().copied()), self.add_path(&path))
    }
}

/// The tree of `stacks`, each a hash and a shape, and the hashes of what it holds for them. Unless
/// `is_whole`, the shape will do.
pub fn fetch(
    client: &Client,
    window: Window,
    stacks: &[(u64, u32)],
    is_whole: bool,
) -> Result<(Tree, Vec<u64>)> {
    let select = |columns, table| {
        let days = schema::days(table, window);
        format!(
            "SELECT key, {columns} FROM {} WHERE {days} AND key IN wanted LIMIT 1 BY key",
            client.table(table)
        )
    };
    let (mut builder, mut nodes) = (Builder::default(), HashMap::default());
    if is_whole && !stacks.is_empty() {
        let wanted = Vec::from_iter(stacks.iter().map(|it| it.0));
        client.select(
            &select("frames", STACKS),
            &[("wanted", &wanted)],
            |row, [key, frames]| {
                nodes.insert(key.number(row), builder.add_path(frames.numbers(row)));
                Ok(())
            },
        )?;
    }
    if !builder.hashes.is_empty() {
        let statement = select("kind, flaw, name, module", FRAMES);
        client.select(
            &statement,
            &[("wanted", &builder.hashes)],
            |row, [key, kind, flaw, name, module]| {
                let kind =
                    FrameKind::try_from(kind.number(row) as i32).unwrap_or(FrameKind::Native);
                let flaw = Reason::from_code(flaw.number(row) as u32);
                builder.frames.insert(
                    key.number(row),
                    Frame::new(kind, name.text(row), module.text(row), flaw),
                );
                Ok(())
            },
        )?;
    }

    let missing = is_whole.then_some(Reason::StackMissing);
    let place = |&(hash, shape): &(u64, u32)| match nodes.get(&hash) {
        Some(&node) => (hash, node),
        None => {
            let shape = Shape::unpack(shape);
            builder.add_stand_in(Shape { unnamed: missing.or(shape.unnamed), ..shape })
        }
    };
    let (hashes, leaves) = stacks.iter().map(place).unzip();
    // Each has a name of its own, since the nodes of a tree must differ.
    let lost =
        |hash: &u64| Frame::new(FrameKind::Native, &format!("[unknown {hash:016x}]"), "", missing);
    let frames =
        builder.hashes.iter().map(|hash| builder.frames.remove(hash).unwrap_or_else(|| lost(hash)));
    Ok((Tree::new(&Vec::from_iter(frames), builder.tree.nodes, leaves), hashes))
}
