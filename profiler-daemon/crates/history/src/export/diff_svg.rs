//! A flame graph of one window, coloured by the change from another.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use inferno::flamegraph::{
    Options,
    color::{BackgroundColor, Color, StrokeColor},
    from_lines,
};

use super::folded;
use crate::query::{Base, Compared, FlameView, Profile};

/// Keeps the file quick to open.
const MAX_NODES: usize = 20_000;

pub fn write(profile: &Profile, base: &Base, out: &mut dyn Write) -> Result<()> {
    let view = FlameView::top_down(Compared { profile, base: Some(base) }, MAX_NODES);
    let texts: Vec<_> = view.labels.iter().map(|&label| folded::text(label)).collect();
    // What each node has beyond its children, in the base and in the window.
    let mut rest: Vec<_> =
        view.nodes.iter().map(|it| [it.total.base_nanos, it.total.weight.nanos]).collect();
    let mut path: Vec<usize> = vec![];
    for (index, node) in view.nodes.iter().enumerate() {
        path.truncate(node.depth as usize);
        if let Some(&parent) = path.last() {
            rest[parent] = [0, 1].map(|side| rest[parent][side].saturating_sub(rest[index][side]));
        }
        path.push(index);
    }
    let (mut lines, mut path) = (BTreeMap::<String, [u64; 2]>::new(), vec![]);
    for (node, rest) in view.nodes.iter().zip(rest) {
        path.truncate(node.depth as usize);
        path.push(&*texts[node.label as usize]);
        if rest.iter().any(|&nanos| nanos >= 1000) {
            let micros = lines.entry(path.join(";")).or_default();
            *micros = [0, 1].map(|side| micros[side] + rest[side] / 1000);
        }
    }
    let lines: Vec<_> = lines
        .into_iter()
        .map(|(stack, [before, after])| format!("{stack} {before} {after}"))
        .collect();

    let mut options = Options::default();
    options.title =
        format!("Change in self time: red is more, blue is less {}", profile.selection.filter)
            .trim_end()
            .into();
    options.subtitle =
        Some(format!("{}, against {}", profile.watched, base.profile.selection.window));
    // Frames that did not change are nearly white, and need an edge.
    options.bgcolors = Some(BackgroundColor::Grey);
    options.stroke_color = StrokeColor::Color(Color::new(190, 190, 190));
    options.count_name = "µs".into();
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
