//! speedscope's JSON: one sampled profile, with each stack once, under the name of its process.

use std::io::Write;

use anyhow::Result;
use model::printable;
use serde_json::json;

use crate::query::{Compared, FlameView, Label, Profile};

/// speedscope knows its own files by this text, and does not fetch it.
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let view = FlameView::top_down(Compared { profile, base: None }, usize::MAX);
    let clock = if profile.selection.thread_time { "Thread" } else { "CPU" };
    let name =
        json!(format!("{clock} time, {} {}", profile.watched, profile.selection.filter).trim_end());
    let exporter = concat!("profiler@", env!("CARGO_PKG_VERSION"));
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"{exporter}","name":{name},"#)?;

    write!(out, r#""shared":{{"frames":["#)?;
    for (index, label) in view.labels.iter().enumerate() {
        let frame = match label {
            Label::Process(name) => json!({"name": printable(name)}),
            Label::Frame(it) => json!({"name": printable(&it.name), "file": printable(&it.module)}),
        };
        write!(out, "{}{frame}", if index > 0 { "," } else { "" })?;
    }
    write!(out, r#"]}},"profiles":[{{"type":"sampled","name":{name},"unit":"nanoseconds","#)?;

    write!(out, r#""startValue":0,"endValue":{},"samples":["#, profile.weight.nanos)?;
    let (mut stack, mut weights) = (vec![], vec![]);
    for node in &view.nodes {
        stack.truncate(node.depth as usize);
        stack.push(node.label);
        if node.own.weight.nanos > 0 {
            out.write_all(if weights.is_empty() { b"" } else { b",\n" })?;
            serde_json::to_writer(&mut *out, &stack)?;
            weights.push(node.own.weight.nanos);
        }
    }
    write!(out, r#"],"weights":"#)?;
    serde_json::to_writer(&mut *out, &weights)?;
    Ok(writeln!(out, "}}]}}")?)
}
