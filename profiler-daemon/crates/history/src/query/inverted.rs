//! A flame graph whose roots are the frames that were running.
//!
//! Stacks share their outer frames but seldom their inner ones, so the whole of this tree can be
//! many times the size of the profile. It is grown widest node first, and only up to the limit.

use std::{collections::BinaryHeap, ops::Range};

use super::{
    Compared, FlameView, Label, Pair,
    flame_view::{ViewNode, number_labels},
};

const MAX_NODES: usize = 1_000_000;
/// As a label, it says that the stack has no more. It sorts last.
const END: u32 = u32::MAX;

/// A stack that is being read from its leaf outwards.
struct Cursor {
    side: u32,
    process: u32,
    /// The next node of its profile to be read. The root stands for the process.
    node: u32,
    /// What was read last.
    label: u32,
    weight: Pair,
}

pub fn build(compared: Compared<'_>, max_nodes: usize) -> FlameView<'_> {
    let sides = compared.sides();
    let (mut lists, mut cursors) = (vec![], vec![]);
    for (number, side) in sides.iter().enumerate() {
        let frames = side.profile.frames.iter().map(Label::Frame);
        let processes = side.profile.processes.iter().map(|it| Label::Process(&it.process.name));
        lists.push(Vec::from_iter(frames.chain(processes)));
        cursors.extend(side.profile.entries.iter().map(|entry| Cursor {
            side: number as u32,
            process: entry.process,
            node: entry.node,
            label: END,
            weight: side.pair(entry.weight),
        }));
    }
    let (labels, numbers) = number_labels(&Vec::from_iter(lists.iter().map(Vec::as_slice)));
    let advance = |cursor: &mut Cursor| {
        let (profile, numbers) =
            (sides[cursor.side as usize].profile, &numbers[cursor.side as usize]);
        (cursor.label, cursor.node) = match cursor.node {
            END => (END, END),
            0 => (numbers[profile.frames.len() + cursor.process as usize], END),
            node => {
                let node = profile.nodes[node as usize];
                (numbers[node.frame as usize], node.parent)
            }
        };
    };

    // Each is a width, a depth and the range of the cursors that pass through that node.
    let mut candidates = BinaryHeap::new();
    let mut branch = |candidates: &mut BinaryHeap<_>, range: Range<usize>, depth: u32| {
        let mut start = range.start;
        let cursors = &mut cursors[range];
        let mut node =
            ViewNode { label: cursors.first().map_or(END, |it| it.label), ..ViewNode::default() };
        cursors.iter_mut().for_each(advance);
        cursors.sort_unstable_by_key(|it| it.label);
        for same in cursors.chunk_by(|a, b| a.label == b.label) {
            let mut weight = Pair::default();
            same.iter().for_each(|it| weight += it.weight);
            node.total += weight;
            match same[0].label {
                END => node.own = weight,
                _ => candidates.push((weight.both_nanos(), depth, start, start + same.len())),
            }
            start += same.len();
        }
        node
    };
    let stacks = sides.iter().map(|it| it.profile.entries.len()).sum();
    branch(&mut candidates, 0..stacks, 0);
    let mut nodes = vec![];
    while nodes.len() < max_nodes.min(MAX_NODES)
        && let Some((_, depth, start, end)) = candidates.pop()
    {
        nodes.push((start, ViewNode { depth, ..branch(&mut candidates, start..end, depth + 1) }));
    }
    // A node's range lies inside its parent's, after those of its earlier siblings.
    nodes.sort_unstable_by_key(|(start, node)| (*start, node.depth));
    FlameView {
        labels,
        nodes: nodes.into_iter().map(|(_, node)| node).collect(),
        widest_omitted_nanos: candidates.peek().map_or(0, |it| it.0),
    }
}
