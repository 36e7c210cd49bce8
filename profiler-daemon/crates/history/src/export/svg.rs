//! An interactive flame graph.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::{Options, Palette, color::MultiPalette, from_lines};
use model::FrameKind;

use super::folded;
use crate::{
    budget,
    query::{Label, Profile, SortedStacks},
};

/// A frame narrower than one part in this many is left out, which keeps the file quick to open.
const NARROWEST: u64 = 10_000;
/// inferno holds all of its input, though it streams its output. Wider frames are left out too until
/// the input takes no more than this.
const MAX_INPUT_BYTES: usize = 16 << 20;
/// What inferno keeps for each frame that it draws.
pub(super) const BYTES_PER_FRAME: usize = 128;

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    // inferno colours by these suffixes, and does not show them.
    let text = |label: Label<'_>| match label {
        Label::Frame(frame) if frame.kind == FrameKind::Managed => folded::text(label) + "_[j]",
        _ => folded::text(label),
    };
    let stacks = SortedStacks::new(&[profile], text)?;
    let texts: Vec<_> = stacks.labels.iter().map(|&label| text(label)).collect();
    let total = profile.count(profile.weight);
    let mut min_samples = total / NARROWEST;
    let mut is_coarser = false;
    loop {
        let bytes = input_bytes(profile, &stacks, &texts, min_samples)?;
        if bytes <= MAX_INPUT_BYTES || min_samples > total {
            budget::reserve(bytes + bytes / 4)?;
            break;
        }
        min_samples = 2 * min_samples.max(1);
        is_coarser = true;
    }
    let mut lines = vec![];
    for_each_line(profile, &stacks, min_samples, |path, samples| {
        let mut line = String::new();
        folded::push_stack(&mut line, &texts, path);
        lines.push(format!("{line} {samples}"));
    })?;

    let mut options = Options::default();
    let (subject, unit) = (profile.subject(), profile.count_name());
    let title = subject.replace("CPU time", "CPU");
    options.title =
        format!("{title} flame graph {}", profile.selection.filters()).trim_end().into();
    options.count_name = unit.into();
    let seconds = profile.weight.nanos as f64 / 1e9;
    let amount = match profile.selection.sample_type {
        None => format!("{seconds:.2} s of {}", subject.replace("Thread", "thread")),
        Some(_) if profile.is_estimate => format!("an estimated {total} {unit}"),
        Some(_) => format!("{total} {unit}"),
    };
    let mut subtitle = format!("{}, {amount}", profile.watched);
    if is_coarser {
        subtitle += &format!("; frames with fewer than {min_samples} {unit} are left out");
    }
    options.subtitle = Some(subtitle);
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    Ok(from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}

/// The memory that inferno needs if no frame with fewer than `min_samples` is drawn.
fn input_bytes(
    profile: &Profile,
    stacks: &SortedStacks<'_>,
    texts: &[String],
    min_samples: u64,
) -> Result<usize> {
    let mut bytes = 0;
    let mut previous = vec![];
    for_each_line(profile, stacks, min_samples, |path, _| {
        let shared = path.iter().zip(&previous).take_while(|(one, other)| one == other).count();
        bytes += BYTES_PER_FRAME * (1 + path.len() - shared);
        bytes += path.iter().map(|&label| texts[label as usize].len() + 1).sum::<usize>();
        path.clone_into(&mut previous);
    })?;
    Ok(bytes)
}

/// Calls `visit` with each folded stack and its samples. A frame with fewer than `min_samples` is
/// left out, and its samples go to its parent.
fn for_each_line(
    profile: &Profile,
    stacks: &SortedStacks<'_>,
    min_samples: u64,
    mut visit: impl FnMut(&[u32], u64),
) -> Result<()> {
    // For each depth, the samples of the frames already visited there that are drawn.
    let mut drawn: Vec<u64> = vec![];
    stacks.for_each_node(|node| {
        let depth = node.path.len() - 1;
        let total = profile.count(node.total_weights[0]);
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
