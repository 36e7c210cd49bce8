//! A flame graph as it is shown: beside its base, and cut down to its widest nodes.

use std::cmp::Reverse;

use anyhow::Result;

use super::{
    compare::{Compared, ComparedWeight},
    label::Label,
    sorted_stacks::SortedStacks,
};
use crate::budget;

/// Call this before adding to a list of `len` nodes, which will be copied once more at the end.
pub(super) fn reserve_in_steps(len: usize) -> Result<()> {
    const STEP: usize = 1 << 14;
    if len > 0 && len.is_multiple_of(STEP) {
        budget::reserve((len + 4 * STEP) * size_of::<FlameNode>())?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlameNode {
    pub depth: u32,
    /// An index into `FlameGraph::labels`.
    pub label: u32,
    pub self_weight: ComparedWeight,
    /// Includes the children that are left out.
    pub total_weight: ComparedWeight,
}

pub struct FlameGraph<'a> {
    /// Sorted by name.
    pub labels: Vec<Label<'a>>,
    /// Depth first, with siblings in the order of their labels.
    pub nodes: Vec<FlameNode>,
    /// Every node that is wider than this is present. Zero if none is left out.
    pub widest_omitted_nanos: u64,
}

impl<'a> FlameGraph<'a> {
    /// The usual flame graph, whose roots are the processes.
    pub fn top_down(compared: Compared<'a>, max_nodes: usize) -> Result<Self> {
        let stacks = SortedStacks::new(&compared.profiles(), Label::key)?;
        let mut widest = WidestNodes { max_nodes, nodes: vec![], widest_omitted_nanos: 0 };
        stacks.for_each_node(|visited| {
            let total_weight = compared.weigh(visited.total_weights);
            if total_weight.width() >= widest.widest_omitted_nanos {
                let depth = visited.path.len() - 1;
                let node = FlameNode {
                    depth: depth as u32,
                    label: visited.path[depth],
                    self_weight: compared.weigh(visited.self_weights),
                    total_weight,
                };
                widest.add(visited.position, node)?;
            }
            Ok(())
        })?;
        widest.trim();
        widest.nodes.sort_unstable_by_key(|&(position, _)| position);
        let nodes = widest.nodes.into_iter().map(|(_, node)| node).collect();
        Ok(Self::new(&stacks.labels, nodes, widest.widest_omitted_nanos))
    }

    /// Keeps only those of `all_labels` that a node has, and renumbers them.
    pub(super) fn new(
        all_labels: &[Label<'a>],
        mut nodes: Vec<FlameNode>,
        widest_omitted_nanos: u64,
    ) -> Self {
        let mut is_used = vec![false; all_labels.len()];
        for node in &nodes {
            is_used[node.label as usize] = true;
        }
        let mut labels = vec![];
        let mut new_numbers = vec![];
        for (&label, is_used) in all_labels.iter().zip(is_used) {
            new_numbers.push(labels.len() as u32);
            if is_used {
                labels.push(label);
            }
        }
        for node in &mut nodes {
            node.label = new_numbers[node.label as usize];
        }
        Self { labels, nodes, widest_omitted_nanos }
    }
}

/// The widest nodes seen so far. Of two that are equally wide, the earlier in depth-first order
/// wins. No node is wider than its parent or comes before it, so those that stay form a tree.
struct WidestNodes {
    max_nodes: usize,
    /// Each with its position in depth-first order.
    nodes: Vec<(usize, FlameNode)>,
    widest_omitted_nanos: u64,
}

impl WidestNodes {
    fn add(&mut self, position: usize, node: FlameNode) -> Result<()> {
        reserve_in_steps(self.nodes.len())?;
        self.nodes.push((position, node));
        // Trimming takes linear time, so it waits until there are many nodes to drop.
        if self.nodes.len() > self.max_nodes.saturating_add(self.max_nodes / 2) {
            self.trim();
        }
        Ok(())
    }

    fn trim(&mut self) {
        if self.nodes.len() > self.max_nodes {
            self.nodes.select_nth_unstable_by_key(self.max_nodes, |(position, node)| {
                (Reverse(node.total_weight.width()), *position)
            });
            self.widest_omitted_nanos = self.nodes[self.max_nodes].1.total_weight.width();
            self.nodes.truncate(self.max_nodes);
        }
    }
}
