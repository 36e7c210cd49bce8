//! Numbers the nodes of prefix trees in the order of a flame graph.

use anyhow::Result;
use model::{Node, TreeBuilder};

use crate::budget;

/// A tree, and the label of each of its frames.
pub type LabelledTree<'a> = (&'a [Node], &'a [u32]);

/// For each tree, each node's position in depth-first order, with siblings in the order of their
/// labels. Nodes whose paths have the same labels have the same rank, in all of the trees.
pub fn rank_nodes(trees: &[LabelledTree<'_>]) -> Result<Vec<Vec<u32>>> {
    if let &[(nodes, labels)] = trees
        && let Some(ranks) = depth_first(nodes, |frame| labels[frame as usize])
    {
        return Ok(vec![ranks]);
    }
    budget::reserve(45 * trees.iter().map(|(nodes, _)| nodes.len()).sum::<usize>())?;
    let mut merged = TreeBuilder::default();
    let add = |&(nodes, labels): &LabelledTree<'_>| {
        let mut places = vec![0; nodes.len()];
        for (index, node) in nodes.iter().enumerate().skip(1) {
            places[index] = merged.child(places[node.parent as usize], labels[node.frame as usize]);
        }
        places
    };
    let mut places = Vec::from_iter(trees.iter().map(add));
    let ranks = depth_first(&merged.nodes, |label| label).expect("the builder merges siblings");
    places.iter_mut().flatten().for_each(|place| *place = ranks[*place as usize]);
    Ok(places)
}

/// Gives `None` if two siblings have one label. It passes over the nodes in their stored order, since
/// a walk of the tree would miss the CPU's cache at every branch.
fn depth_first(nodes: &[Node], label_of: impl Fn(u32) -> u32) -> Option<Vec<u32>> {
    let below_root = || (0..nodes.len() as u32).zip(nodes).skip(1);
    let mut sizes = vec![1; nodes.len()];
    for (index, node) in below_root().rev() {
        sizes[node.parent as usize] += sizes[index as usize];
    }
    let has_siblings =
        |&(index, node): &(u32, &Node)| sizes[node.parent as usize] != sizes[index as usize] + 1;
    let with_key = |(index, node): (u32, &Node)| {
        (u64::from(node.parent) << 32 | u64::from(label_of(node.frame)), index)
    };
    let mut siblings = Vec::from_iter(below_root().filter(has_siblings).map(with_key));
    siblings.sort_unstable_by_key(|&(key, _)| key);

    // At first, each is counted from its parent.
    let mut ranks = vec![1; nodes.len()];
    for (&(earlier_key, earlier), &(key, index)) in siblings.iter().zip(siblings.iter().skip(1)) {
        if key == earlier_key {
            return None;
        } else if key >> 32 == earlier_key >> 32 {
            ranks[index as usize] = ranks[earlier as usize] + sizes[earlier as usize];
        }
    }
    ranks.iter_mut().take(1).for_each(|root| *root = 0);
    for (index, node) in below_root() {
        ranks[index as usize] += ranks[node.parent as usize];
    }
    Some(ranks)
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn ranks_are_in_the_order_of_the_paths(
        shapes in proptest::collection::vec(proptest::collection::vec((0_u32..99, 0_u32..40), 0..30), 1..3),
        label_count in 2_u32..40,
    ) {
        let tree = |shape: &Vec<(u32, u32)>| {
            let nodes = (1..).zip(shape).map(|(index, &(parent, frame))| Node { parent: parent % index, frame });
            Vec::from_iter([Node::default()].into_iter().chain(nodes))
        };
        let trees = Vec::from_iter(shapes.iter().map(tree));
        let labels = Vec::from_iter((0..40).map(|frame| frame * 7 % label_count));
        let path = |nodes: &[Node], node: usize| {
            let mut path = Vec::from_iter(Node::path(nodes, node as u32).map(|it| labels[it as usize]));
            path.reverse();
            path
        };
        let paths = Vec::from_iter(trees.iter().flat_map(|it| (0..it.len()).map(|node| path(it, node))));
        let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(&paths));
        let expected = Vec::from_iter(paths.iter().map(|it| distinct.binary_search(&it).unwrap() as u32));
        let labelled = Vec::from_iter(trees.iter().map(|it| (&it[..], &labels[..])));
        proptest::prop_assert_eq!(rank_nodes(&labelled).unwrap().concat(), expected);
    }
}
