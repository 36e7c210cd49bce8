//! One line for each stack: `process;outermost;...;leaf SAMPLES`.

use std::io::Write;

use anyhow::Result;
use model::{FrameKind, printable};

use crate::query::{FlameGraph, Label, Profile};

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    each_line(profile, text, 0, |stack, samples| Ok(writeln!(out, "{stack} {samples}")?))
}

/// Parts of the tree with fewer than `smallest` samples are added to their parent's line.
pub fn each_line(
    profile: &Profile,
    text: impl Fn(Label<'_>) -> String,
    smallest: u64,
    mut visit: impl FnMut(&str, u64) -> Result<()>,
) -> Result<()> {
    let graph = FlameGraph::new(profile, &text);
    let texts: Vec<_> = graph.labels.iter().map(|&label| text(label)).collect();
    let (mut line, mut ends) = (String::new(), vec![]);
    for node in &graph.nodes {
        let depth = node.depth as usize;
        if depth > ends.len() {
            continue;
        }
        ends.truncate(depth);
        line.truncate(ends.last().copied().unwrap_or(0));
        if depth > 0 && node.total.samples < smallest {
            visit(&line, node.total.samples)?;
            continue;
        }
        line += if depth > 0 { ";" } else { "" };
        line += &texts[node.label as usize];
        ends.push(line.len());
        if node.own.samples > 0 {
            visit(&line, node.own.samples)?;
        }
    }
    Ok(())
}

pub fn text(label: Label<'_>) -> String {
    let (name, suffix) = match label {
        Label::Process(name) => (name, ""),
        Label::Frame(frame) => {
            (&*frame.name, if frame.kind == FrameKind::Kernel { "_[k]" } else { "" })
        }
    };
    let mut text = printable(name.trim()).replace(';', ":");
    // Readers take a last word that is a number for a second count, and a leading "# " for a comment.
    if let Some((start, number)) = text.rsplit_once(' ')
        && number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        text = format!("{start}_{number}");
    }
    if let Some(rest) = text.strip_prefix("# ") {
        text = format!("#_{rest}");
    }
    if text.is_empty() { "[unnamed]".into() } else { text + suffix }
}
