//! A flame graph whose roots are the frames that were running.
//!
//! Stacks share their outer frames but seldom their inner ones, so the whole of this tree can be
//! many times the size of the profile. It is grown widest node first, and only up to the limit.

use std::{collections::BinaryHeap, ops::Range};

use anyhow::Result;

use super::{
    compare::{Compared, ComparedWeight},
    flame_graph::{FlameGraph, FlameNode, reserve_in_steps},
    label::{Label, LabelNumbers, number_labels},
    profile::Profile,
};

const MAX_NODES: usize = 1_000_000;
/// The label and the node of a cursor that has read its whole stack. It sorts last.
const END: u32 = u32::MAX;

/// A stack that is being read from its leaf outwards.
struct Cursor {
    /// An index into `Builder::profiles`.
    profile: u32,
    process: u32,
    /// The next node to be read. The root stands for the process.
    node: u32,
    /// The label that was read last.
    label: u32,
    weight: ComparedWeight,
}

/// A node whose parent is in the graph, and which is not yet in it itself.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    width: u64,
    depth: u32,
    /// The range of the cursors that pass through the node.
    start: usize,
    end: usize,
}

struct Builder<'a> {
    profiles: Vec<&'a Profile>,
    labels: Vec<LabelNumbers>,
    cursors: Vec<Cursor>,
    candidates: BinaryHeap<Candidate>,
}

impl<'a> FlameGraph<'a> {
    pub fn inverted(compared: Compared<'a>, max_nodes: usize) -> Result<Self> {
        let profiles = compared.profiles();
        let (labels, numbers) = number_labels(&profiles, Label::key);
        let mut cursors = vec![];
        for (number, side) in (0..).zip(compared.sides()) {
            cursors.extend(side.profile.entries.iter().map(|entry| Cursor {
                profile: number,
                process: entry.process,
                node: entry.node,
                label: END,
                weight: side.weigh(entry.weight),
            }));
        }
        let mut builder =
            Builder { profiles, labels: numbers, cursors, candidates: BinaryHeap::new() };
        builder.expand(0..builder.cursors.len(), 0);

        let mut nodes = vec![];
        while nodes.len() < max_nodes.min(MAX_NODES)
            && let Some(Candidate { depth, start, end, .. }) = builder.candidates.pop()
        {
            let label = builder.cursors[start].label;
            let (self_weight, total_weight) = builder.expand(start..end, depth + 1);
            reserve_in_steps(nodes.len())?;
            nodes.push((start, FlameNode { depth, label, self_weight, total_weight }));
        }
        // A node's range lies inside its parent's, after those of its earlier siblings. So this
        // gives depth-first order.
        nodes.sort_unstable_by_key(|(start, node)| (*start, node.depth));
        let nodes = nodes.into_iter().map(|(_, node)| node).collect();
        let widest_omitted = builder.candidates.peek().map_or(0, |candidate| candidate.width);
        Ok(Self::new(&labels, nodes, widest_omitted))
    }
}

impl Builder<'_> {
    /// Moves a node's cursors outwards by one frame, and makes a candidate of each child that they
    /// reach. Returns the node's self weight and its total.
    fn expand(&mut self, range: Range<usize>, depth: u32) -> (ComparedWeight, ComparedWeight) {
        let mut start = range.start;
        let cursors = &mut self.cursors[range];
        for cursor in cursors.iter_mut() {
            let number = cursor.profile as usize;
            cursor.advance(self.profiles[number], &self.labels[number]);
        }
        cursors.sort_unstable_by_key(|cursor| cursor.label);

        let mut self_weight = ComparedWeight::default();
        let mut total_weight = ComparedWeight::default();
        for child in cursors.chunk_by(|a, b| a.label == b.label) {
            let mut weight = ComparedWeight::default();
            for cursor in child {
                weight += cursor.weight;
            }
            total_weight += weight;
            let end = start + child.len();
            match child[0].label {
                END => self_weight = weight,
                _ => self.candidates.push(Candidate { width: weight.width(), depth, start, end }),
            }
            start = end;
        }
        (self_weight, total_weight)
    }
}

impl Cursor {
    fn advance(&mut self, profile: &Profile, labels: &LabelNumbers) {
        (self.label, self.node) = match self.node {
            END => (END, END),
            0 => (labels.of_processes[self.process as usize], END),
            node => {
                let node = profile.nodes[node as usize];
                (labels.of_frames[node.frame as usize], node.parent)
            }
        };
    }
}
