//! An interactive flame graph.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::{Options, Palette, color::MultiPalette, from_lines};
use model::FrameKind;

use super::folded;
use crate::query::{Label, Profile};

/// A frame narrower than one part in this many is left out, which keeps the file quick to open.
const NARROWEST: u64 = 10_000;

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    // inferno colours by these suffixes, and does not show them.
    let text = |label: Label<'_>| match label {
        Label::Frame(frame) if frame.kind == FrameKind::Managed => folded::text(label) + "_[j]",
        _ => folded::text(label),
    };
    let mut lines = std::collections::BTreeMap::<String, u64>::new();
    folded::each_line(profile, text, profile.weight.samples / NARROWEST, |stack, samples| {
        *lines.entry(stack.into()).or_default() += samples;
        Ok(())
    })?;
    let lines: Vec<_> =
        lines.into_iter().map(|(stack, samples)| format!("{stack} {samples}")).collect();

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
