//! An interactive flame graph.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::{Options, Palette, color::MultiPalette, from_lines};
use model::FrameKind;

use super::folded;
use crate::query::{Label, Profile, SortedStacks};

/// A frame narrower than one part in this many is left out, which keeps the file quick to open.
const NARROWEST: u64 = 10_000;

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    // inferno colours by these suffixes, and does not show them.
    let text = |label: Label<'_>| match label {
        Label::Frame(frame) if frame.kind == FrameKind::Managed => folded::text(label) + "_[j]",
        _ => folded::text(label),
    };
    let stacks = SortedStacks::new(&[profile], text);
    let texts: Vec<_> = stacks.labels.iter().map(|&label| text(label)).collect();
    let mut lines = vec![];
    for_each_line(&stacks, profile.weight.samples / NARROWEST, |path, samples| {
        let mut line = String::new();
        folded::push_stack(&mut line, &texts, path);
        lines.push(format!("{line} {samples}"));
    })?;

    let mut options = Options::default();
    let (title, what) =
        if profile.selection.thread_time { ("Thread time", "thread") } else { ("CPU", "CPU") };
    options.title = format!("{title} flame graph {}", profile.selection.filter).trim_end().into();
    let seconds = profile.weight.nanos as f64 / 1e9;
    options.subtitle = Some(format!("{}, {seconds:.2} s of {what} time", profile.watched));
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

/// Calls `visit` with each folded stack and its samples. A frame with fewer than `min_samples` is
/// left out, and its samples go to its parent.
fn for_each_line(
    stacks: &SortedStacks<'_>,
    min_samples: u64,
    mut visit: impl FnMut(&[u32], u64),
) -> Result<()> {
    // For each depth, the samples of the frames already visited there that are drawn.
    let mut drawn: Vec<u64> = vec![];
    stacks.for_each_node(|node| {
        let depth = node.path.len() - 1;
        let total = node.total_weights[0].samples;
        let in_children = drawn.get(depth + 1).copied().unwrap_or(0);
        drawn.resize(depth + 1, 0);
        if depth == 0 || total >= min_samples {
            drawn[depth] += total;
            if total > in_children {
                visit(node.path, total - in_children);
            }
        }
        Ok(())
    })
}
