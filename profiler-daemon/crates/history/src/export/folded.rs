//! One line for each stack: `process;outermost;...;leaf COUNT`.

use std::io::Write;

use anyhow::Result;
use model::{FrameKind, printable};

use crate::query::{Label, Profile, SortedStacks};

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let stacks = SortedStacks::new(&[profile], text)?;
    let texts: Vec<_> = stacks.labels.iter().map(|&label| text(label)).collect();
    let mut line = String::new();
    stacks.for_each_stack(|path, weight| {
        if let count @ 1.. = profile.count(weight) {
            line.clear();
            push_stack(&mut line, &texts, path);
            writeln!(out, "{line} {count}")?;
        }
        Ok(())
    })
}

/// `path` holds indices into `texts`.
pub fn push_stack(line: &mut String, texts: &[String], path: &[u32]) {
    for (depth, &label) in path.iter().enumerate() {
        if depth > 0 {
            line.push(';');
        }
        line.push_str(&texts[label as usize]);
    }
}

/// The label as one frame of a folded stack.
pub fn text(label: Label<'_>) -> String {
    let (name, suffix) = match label {
        Label::Process(name) => (name, ""),
        Label::Frame(frame) => {
            (&*frame.name, if frame.kind == FrameKind::Kernel { "_[k]" } else { "" })
        }
    };
    let mut text = printable(name.trim()).replace(';', ":");
    // Other tools would read a trailing number as a second count, and a leading "# " as a comment.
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
