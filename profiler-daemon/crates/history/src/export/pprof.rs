//! pprof's `perftools.profiles.Profile`, under gzip.
//!
//! Protocol Buffers reads concatenated messages as one, so each sample is written as a message of
//! its own, and the whole is never held in memory.

use std::{
    hash::Hash,
    io::{BufWriter, Write},
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use foldhash::HashMap;
use model::{Frame, Node, SampleType, printable};
use prost::Message;

use super::pprof_messages::{Function, Label, Line, Location, Mapping, Pprof, Sample, ValueType};
use crate::query::{Entry, ProcessTotals, Profile};

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut strings = Strings::default();
    // The format requires string 0 to be empty.
    strings.index("");
    let mut head = head(profile, &mut strings);
    add_locations(&mut head, profile, &mut strings);
    let labels: Vec<_> = profile.processes.iter().map(|it| labels(it, &mut strings)).collect();
    let thread_label =
        |name: &String| Label { key: strings.index("thread"), str: strings.index(name) };
    let threads: Vec<_> = profile.thread_names.iter().map(thread_label).collect();
    head.string_table = strings.table;
    out.write_all(&head.encode_to_vec())?;
    for entry in &profile.entries {
        let mut label = labels[entry.process as usize].clone();
        // pprof takes a label with an empty text for a number.
        label.extend(Some(threads[entry.thread as usize].clone()).filter(|it| it.str != 0));
        let sample = Sample {
            location_id: Node::path(&profile.nodes, entry.node)
                .map(|frame| u64::from(frame) + 1)
                .collect(),
            value: vec![entry.weight.samples as i64, entry.weight.nanos as i64],
            label,
        };
        out.write_all(&Pprof { sample: vec![sample], ..Pprof::default() }.encode_to_vec())?;
    }
    out.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(())
}

/// Everything but the samples, the locations and the strings.
fn head(profile: &Profile, strings: &mut Strings) -> Pprof {
    let mut value_type =
        |kind, unit| ValueType { r#type: strings.index(kind), unit: strings.index(unit) };
    let clock = if profile.selection.thread_time { "wall" } else { "cpu" };
    let count = value_type("samples", "count");
    let (kind, unit) =
        profile.selection.sample_type.map_or((clock, "nanoseconds"), SampleType::value_type);
    let time = value_type(kind, unit);
    let mut head = Pprof {
        sample_type: vec![count, time.clone()],
        time_nanos: profile.watched.from.saturating_mul(1_000_000),
        duration_nanos: profile.watched.millis().saturating_mul(1_000_000),
        period_type: Some(time),
        period: (profile.weight.nanos / profile.weight.samples.max(1)) as i64,
        comment: profile.warnings.iter().map(|it| strings.index(it)).collect(),
        ..Pprof::default()
    };
    for (reason, count) in profile.counts.iter() {
        let comment = format!("{count} {}: {}", reason.name(), reason.explanation());
        head.comment.push(strings.index(&comment));
    }
    head
}

/// Frames of one module and one build share a mapping.
fn mapping_key(frame: &Frame) -> impl Eq + Hash {
    let build = frame.location.as_ref().map(|location| &location.build);
    (&frame.module, build.map(|build| (&build.id, &build.code)))
}

/// pprof takes the first mapping for the program, and names it with a binary from its command line.
fn main_program(profile: &Profile) -> Option<&Frame> {
    let mut busiest: Vec<_> = profile.entries.iter().collect();
    busiest.sort_by_key(|entry| {
        std::cmp::Reverse(profile.processes[entry.process as usize].weight.nanos)
    });
    let frames = |entry: &Entry| {
        Node::path(&profile.nodes, entry.node).map(|it| &profile.frames[it as usize])
    };
    let is_library = |frame: &Frame| frame.module.contains(".so") || frame.module.starts_with('[');
    busiest.into_iter().find_map(|entry| {
        frames(entry).filter(|it| it.location.is_some() && !is_library(it)).last()
    })
}

/// An address is as in its binary's own tables, so each mapping starts where the binary's code does.
fn add_locations(head: &mut Pprof, profile: &Profile, strings: &mut Strings) {
    let mut mappings = HashMap::default();
    let main_program = main_program(profile);
    if main_program.is_none() {
        let busiest = profile.processes.iter().max_by_key(|it| it.weight.nanos);
        let filename = strings.index(busiest.map_or("", |it| &it.process.name));
        head.mapping.push(Mapping { id: 1, filename, has_functions: true, ..Mapping::default() });
    }
    for frame in main_program.into_iter().chain(&profile.frames) {
        let index = *mappings.entry(mapping_key(frame)).or_insert_with(|| {
            head.mapping.push(Mapping::new(head.mapping.len() as u64 + 1, frame, strings));
            head.mapping.len() - 1
        });
        let mapping = &mut head.mapping[index];
        // pprof then looks for the binary, and keeps our frames if it finds none.
        mapping.has_functions &= !(frame.is_unnamed() && frame.location.is_some());
        let has_lines =
            mapping.has_functions && (mapping.has_line_numbers || frame.source().is_some());
        mapping.has_filenames = has_lines;
        mapping.has_line_numbers = has_lines;
        mapping.has_inline_frames = has_lines;
    }

    let mut functions = HashMap::default();
    for (id, frame) in (1..).zip(&profile.frames) {
        let line = |line: model::Line| {
            let name = strings.index(&line.function);
            let filename = strings.index(&line.file);
            let start_line = line.start_line.into();
            let function_id = *functions.entry((name, filename, start_line)).or_insert_with(|| {
                let id = head.function.len() as u64 + 1;
                head.function.push(Function { id, name, filename, start_line });
                id
            });
            Line { function_id, line: line.line.into() }
        };
        let lines = profile.selection.view.lines_of(frame).into_iter().map(line).collect();
        let address = frame.mapped_address().unwrap_or(0);
        let mapping_id = mappings[&mapping_key(frame)] as u64 + 1;
        head.location.push(Location { id, mapping_id, address, line: lines });
    }
}

fn labels(totals: &ProcessTotals, strings: &mut Strings) -> Vec<Label> {
    let process = &totals.process;
    let pid = process.pid.to_string();
    let stored = process.labels.iter().map(|(key, value)| (key.as_str(), value));
    [("process", &process.name), ("pid", &pid)]
        .into_iter()
        .chain(stored)
        .map(|(key, value)| Label { key: strings.index(key), str: strings.index(value) })
        .collect()
}

#[derive(Default)]
struct Strings {
    table: Vec<String>,
    indices: HashMap<String, i64>,
}

impl Strings {
    /// Control characters are replaced, because pprof would print them to the terminal.
    fn index(&mut self, text: &str) -> i64 {
        *self.indices.entry(printable(text)).or_insert_with_key(|text| {
            self.table.push(text.clone());
            self.table.len() as i64 - 1
        })
    }
}

impl Mapping {
    fn new(id: u64, frame: &Frame, strings: &mut Strings) -> Self {
        let mut mapping = Self {
            id,
            filename: strings.index(&frame.module),
            has_functions: true,
            ..Self::default()
        };
        if let Some(location) = &frame.location {
            let (addresses, file_offset) = location.build.mapping();
            mapping.memory_start = addresses.start;
            mapping.memory_limit = addresses.end;
            mapping.file_offset = file_offset;
            mapping.build_id = strings.index(&location.build.hex_id());
        }
        mapping
    }
}
