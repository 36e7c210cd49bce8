//! speedscope's JSON: one sampled profile, with each stack once, under the name of its process.

use std::io::Write;

use anyhow::Result;
use model::{SampleType, printable};
use serde_json::json;

use crate::query::{Label, Profile, SortedStacks};

/// speedscope recognises its format by this URL, and does not fetch it.
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let stacks = SortedStacks::new(&[profile], Label::key)?;
    let subject = profile.subject();
    let unit = match profile.selection.sample_type {
        Some(SampleType::Allocation) => "bytes",
        Some(SampleType::Exception) => "none",
        _ => "nanoseconds",
    };
    let name =
        json!(format!("{subject}, {} {}", profile.watched, profile.selection.filters()).trim_end());
    let exporter = concat!("profiler@", env!("CARGO_PKG_VERSION"));
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"{exporter}","name":{name},"#)?;

    write!(out, r#""shared":{{"frames":["#)?;
    for (index, label) in stacks.labels.iter().enumerate() {
        let frame = match label {
            Label::Process(name) => json!({"name": printable(name)}),
            Label::Frame(frame) => {
                json!({"name": printable(&frame.name), "file": printable(&frame.module)})
            }
        };
        write!(out, "{}{frame}", if index > 0 { "," } else { "" })?;
    }
    write!(out, r#"]}},"profiles":[{{"type":"sampled","name":{name},"unit":"{unit}","#)?;

    write!(out, r#""startValue":0,"endValue":{},"samples":["#, profile.weight.nanos)?;
    let mut weights = vec![];
    stacks.for_each_stack(|path, weight| {
        if weight.nanos > 0 {
            if !weights.is_empty() {
                out.write_all(b",\n")?;
            }
            serde_json::to_writer(&mut *out, path)?;
            weights.push(weight.nanos);
        }
        Ok(())
    })?;
    write!(out, r#"],"weights":"#)?;
    serde_json::to_writer(&mut *out, &weights)?;
    Ok(writeln!(out, "}}]}}")?)
}
