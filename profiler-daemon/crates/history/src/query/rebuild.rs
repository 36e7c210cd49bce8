//! Builds the tree of a profile anew, after its entries or its frames have changed.

use anyhow::Result;
use foldhash::HashMap;
use model::{Frame, FrameKind, Node, TreeBuilder};

use super::profile::Profile;
use crate::budget;

const THREAD_MODULE: &str = "thread";

#[derive(Default)]
struct Builder {
    tree: TreeBuilder,
    frames: Vec<Frame>,
    numbers: HashMap<u64, u32>,
}

impl Builder {
    fn child(&mut self, parent: u32, frame: &Frame) -> u32 {
        let number = *self.numbers.entry(frame.hash).or_insert_with(|| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        });
        self.frames[number as usize].is_inlined &= frame.is_inlined;
        self.tree.child(parent, number)
    }
}

/// Drops the frames that no entry has, and merges those that are equal. With `adds_threads`, each
/// stack then starts with the name of its thread.
pub fn rebuild(profile: &mut Profile, adds_threads: bool) -> Result<()> {
    let Profile { entries, nodes, frames, thread_names, .. } = profile;
    let mut builder = Builder::default();
    // For each old node, the root under which it was last copied, and that copy.
    let mut copies = vec![(u32::MAX, 0); nodes.len()];
    let mut uncopied = vec![];
    let mut reserved = 0;
    entries.sort_by_key(|entry| entry.thread);
    for entry in entries {
        // Each name of a thread has a subtree of its own, so the new tree may be far larger.
        if builder.tree.nodes.len() >= reserved {
            reserved = 2 * builder.tree.nodes.len().max(1 << 14);
            budget::reserve(30 * reserved)?;
        }
        let root = if adds_threads {
            let name = &thread_names[entry.thread as usize];
            builder.child(0, &Frame::new(FrameKind::Marker, name, THREAD_MODULE, None))
        } else {
            0
        };
        copies[0] = (root, root);
        let mut node = entry.node as usize;
        while copies[node].0 != root {
            uncopied.push(node);
            node = nodes[node].parent as usize;
        }
        while let Some(node) = uncopied.pop() {
            let Node { parent, frame } = nodes[node];
            let copy = builder.child(copies[parent as usize].1, &frames[frame as usize]);
            copies[node] = (root, copy);
        }
        entry.node = copies[entry.node as usize].1;
    }
    (*nodes, *frames) = (builder.tree.nodes, builder.frames);
    Ok(())
}

/// Drops the processes that no entry has.
pub fn drop_unused_processes(profile: &mut Profile) {
    let mut old = Vec::from_iter(profile.processes.drain(..).map(Some));
    let mut numbers = vec![0; old.len()];
    for entry in &mut profile.entries {
        let index = entry.process as usize;
        if let Some(process) = old[index].take() {
            numbers[index] = profile.processes.len() as u32;
            profile.processes.push(process);
        }
        entry.process = numbers[index];
    }
}
