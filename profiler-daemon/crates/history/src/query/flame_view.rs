//! A flame graph as it is shown: beside its base, and cut down to a number of nodes.

use std::cmp::{Ordering, Reverse};

use super::{Compared, FlameGraph, Label, Pair, inverted};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewNode {
    pub depth: u32,
    /// An index into `FlameView::labels`.
    pub label: u32,
    pub own: Pair,
    /// Includes children that are left out.
    pub total: Pair,
}

pub struct FlameView<'a> {
    /// Sorted by name.
    pub labels: Vec<Label<'a>>,
    /// Depth first, with siblings in the order of their labels.
    pub nodes: Vec<ViewNode>,
    /// Every node that is wider than this is there. Zero if none is left out.
    pub widest_omitted_nanos: u64,
}

/// Frames of one name stay apart if their modules differ.
pub fn identity(label: Label<'_>) -> (&str, Option<u64>) {
    match label {
        Label::Process(name) => (name, None),
        Label::Frame(frame) => (&*frame.name, Some(frame.hash)),
    }
}

/// Sorts labels and merges the equal ones. Also returns where each has gone, list by list.
pub fn number_labels<'a>(lists: &[&[Label<'a>]]) -> (Vec<Label<'a>>, Vec<Vec<u32>>) {
    let all = lists.iter().enumerate().flat_map(|(list, labels)| {
        (0..).zip(*labels).map(move |(index, &label)| (label, list, index))
    });
    let mut all: Vec<(_, _, usize)> = all.collect();
    all.sort_by_key(|it| identity(it.0));
    let (mut labels, mut numbers) =
        (vec![], Vec::from_iter(lists.iter().map(|it| vec![0; it.len()])));
    for same in all.chunk_by(|a, b| identity(a.0) == identity(b.0)) {
        same.iter().for_each(|&(_, list, index)| numbers[list][index] = labels.len() as u32);
        labels.push(same[0].0);
    }
    (labels, numbers)
}

impl<'a> FlameView<'a> {
    pub fn top_down(compared: Compared<'a>, max_nodes: usize) -> Self {
        let sides = compared.sides();
        // With a base, a node that is narrow on one side may be wide on the other.
        let count = if sides.len() == 1 { max_nodes } else { usize::MAX };
        let graphs: Vec<_> =
            sides.iter().map(|it| FlameGraph::widest(it.profile, identity, count)).collect();
        let (labels, numbers) = number_labels(&Vec::from_iter(graphs.iter().map(|it| &*it.labels)));
        let nodes_of = |side: usize| {
            let (sides, numbers) = (&sides, &numbers);
            graphs.get(side).into_iter().flat_map(|it| &it.nodes).map(move |node| ViewNode {
                depth: node.depth,
                label: numbers[side][node.label as usize],
                own: sides[side].pair(node.own),
                total: sides[side].pair(node.total),
            })
        };
        let all = || join(nodes_of(0), nodes_of(1));

        let mut widths: Vec<_> = all().map(|node| node.total.both_nanos()).collect();
        let (mut widest_omitted, mut room_for_ties) = (0, usize::MAX);
        if widths.len() > max_nodes {
            let (kept, &mut first_omitted, _) =
                widths.select_nth_unstable_by_key(max_nodes, |&it| Reverse(it));
            widest_omitted = first_omitted;
            room_for_ties = kept.iter().filter(|&&it| it == first_omitted).count();
        }
        drop(widths);
        // No node is wider than its parent or comes before it, so what stays is a tree.
        let nodes = all().filter(|node| match node.total.both_nanos().cmp(&widest_omitted) {
            Ordering::Equal if room_for_ties > 0 => {
                room_for_ties -= 1;
                true
            }
            order => order.is_gt(),
        });
        let nodes = nodes.collect();
        Self { labels, nodes, widest_omitted_nanos: widest_omitted }.compact()
    }

    pub fn inverted(compared: Compared<'a>, max_nodes: usize) -> Self {
        inverted::build(compared, max_nodes).compact()
    }

    /// Drops the labels that no node has.
    fn compact(mut self) -> Self {
        let mut numbers = vec![None; self.labels.len()];
        self.nodes.iter().for_each(|node| numbers[node.label as usize] = Some(0));
        let mut labels = vec![];
        for (number, &label) in numbers.iter_mut().zip(&self.labels) {
            if let Some(number) = number {
                *number = labels.len() as u32;
                labels.push(label);
            }
        }
        self.nodes.iter_mut().for_each(|it| it.label = numbers[it.label as usize].unwrap_or(0));
        Self { labels, ..self }
    }
}

/// Merges two trees that are each in depth-first order.
fn join(
    first: impl Iterator<Item = ViewNode>,
    second: impl Iterator<Item = ViewNode>,
) -> impl Iterator<Item = ViewNode> {
    let (mut first, mut second) = (first.peekable(), second.peekable());
    // Both next nodes hang from the path to the last one given, so at equal depth they are siblings.
    let place = |node: &ViewNode| (Reverse(node.depth), node.label);
    std::iter::from_fn(move || match (first.peek(), second.peek()) {
        (Some(a), Some(b)) => match place(a).cmp(&place(b)) {
            Ordering::Less => first.next(),
            Ordering::Greater => second.next(),
            Ordering::Equal => {
                let (mut node, other) = (first.next()?, second.next()?);
                node.own += other.own;
                node.total += other.total;
                Some(node)
            }
        },
        _ => first.next().or_else(|| second.next()),
    })
}
