//! A flame graph of one window, coloured by the change from another.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use inferno::flamegraph::{
    Options,
    color::{BackgroundColor, Color, StrokeColor},
    from_lines,
};
use model::SampleType;

use super::{folded, svg::BYTES_PER_FRAME};
use crate::{
    budget,
    query::{Base, Compared, FlameGraph, Profile},
};

/// Keeps the file quick to open.
const MAX_NODES: usize = 20_000;

pub fn write(profile: &Profile, base: &Base, out: &mut dyn Write) -> Result<()> {
    let graph = FlameGraph::top_down(Compared { profile, base: Some(base) }, MAX_NODES)?;
    let texts: Vec<_> = graph.labels.iter().map(|&label| folded::text(label)).collect();
    budget::reserve(input_bytes(&graph, &texts))?;
    // Frames of one name and different modules have the same text, so equal stacks are added up.
    let mut counts_by_stack = BTreeMap::<String, [u64; 2]>::new();
    let mut path = vec![];
    let (subject, unit, divisor) = match profile.selection.sample_type {
        Some(SampleType::Allocation | SampleType::Exception) => {
            (profile.count_name(), profile.count_name(), 1)
        }
        _ => ("self time", "µs", 1000),
    };
    for (node, [before, after]) in graph.nodes.iter().zip(self_nanos(&graph)) {
        path.truncate(node.depth as usize);
        path.push(node.label);
        if before.max(after) >= divisor {
            let mut stack = String::new();
            folded::push_stack(&mut stack, &texts, &path);
            let counts = counts_by_stack.entry(stack).or_default();
            counts[0] += before / divisor;
            counts[1] += after / divisor;
        }
    }
    let lines: Vec<_> = counts_by_stack
        .into_iter()
        .map(|(stack, [before, after])| format!("{stack} {before} {after}"))
        .collect();

    let mut options = Options::default();
    options.title =
        format!("Change in {subject}: red is more, blue is less {}", profile.selection.filters())
            .trim_end()
            .into();
    let against = &base.profile.selection;
    let own_filter = if against.base_labels.is_empty() { "".into() } else { against.filters() };
    let subtitle = format!("{}, against {} {own_filter}", profile.watched, against.window);
    options.subtitle = Some(subtitle.trim_end().into());
    // Frames that did not change are nearly white, and need an edge.
    options.bgcolors = Some(BackgroundColor::Grey);
    options.stroke_color = StrokeColor::Color(Color::new(190, 190, 190));
    options.count_name = unit.into();
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

/// The most memory that the lines for inferno take. Each is held twice.
fn input_bytes(graph: &FlameGraph<'_>, texts: &[String]) -> usize {
    let mut line_lens: Vec<usize> = vec![];
    let mut bytes = 0;
    for node in &graph.nodes {
        line_lens.truncate(node.depth as usize);
        let len = line_lens.last().unwrap_or(&0) + texts[node.label as usize].len() + 1;
        line_lens.push(len);
        bytes += 2 * len + BYTES_PER_FRAME;
    }
    bytes
}

/// For each node, its time outside the children that are drawn: in the base, then in the window.
fn self_nanos(graph: &FlameGraph<'_>) -> Vec<[u64; 2]> {
    let mut nanos: Vec<[u64; 2]> = vec![];
    let mut ancestors: Vec<usize> = vec![];
    for (index, node) in graph.nodes.iter().enumerate() {
        let total = node.total_weight;
        ancestors.truncate(node.depth as usize);
        if let Some(&parent) = ancestors.last() {
            let [before, after] = &mut nanos[parent];
            *before = before.saturating_sub(total.base_nanos);
            *after = after.saturating_sub(total.nanos);
        }
        ancestors.push(index);
        nanos.push([total.base_nanos, total.nanos]);
    }
    nanos
}
