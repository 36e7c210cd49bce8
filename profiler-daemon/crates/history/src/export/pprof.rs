//! pprof's `perftools.profiles.Profile`, under gzip.
//!
//! Protocol Buffers reads concatenated messages as one, so each sample is written as a message of
//! its own, and the whole is never held in memory.

use std::io::{BufWriter, Write};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use foldhash::HashMap;
use model::{Node, printable};
use prost::Message;

use crate::query::{ProcessTotals, Profile};

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut strings = Strings::default();
    // The format requires string 0 to be empty.
    strings.index("");
    let mut head = head(profile, &mut strings);
    let labels: Vec<_> = profile.processes.iter().map(|it| labels(it, &mut strings)).collect();
    head.string_table = strings.table;
    out.write_all(&head.encode_to_vec())?;
    for entry in &profile.entries {
        let sample = Sample {
            location_id: Node::path(&profile.nodes, entry.node)
                .map(|frame| u64::from(frame) + 1)
                .collect(),
            value: vec![entry.weight.samples as i64, entry.weight.nanos as i64],
            label: labels[entry.process as usize].clone(),
        };
        out.write_all(&Pprof { sample: vec![sample], ..Pprof::default() }.encode_to_vec())?;
    }
    out.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(())
}

/// Everything but the samples and the strings.
fn head(profile: &Profile, strings: &mut Strings) -> Pprof {
    let mut value_type =
        |kind, unit| ValueType { r#type: strings.index(kind), unit: strings.index(unit) };
    let clock = if profile.selection.thread_time { "wall" } else { "cpu" };
    let count = value_type("samples", "count");
    let time = value_type(clock, "nanoseconds");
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

    let mut mappings = HashMap::default();
    let mut mapping = |filename| {
        *mappings.entry(filename).or_insert_with(|| {
            let id = head.mapping.len() as u64 + 1;
            head.mapping.push(Mapping { id, filename, has_functions: true });
            id
        })
    };
    // pprof shows the first mapping as the profile's main program.
    let busiest = profile.processes.iter().max_by_key(|it| it.weight.nanos);
    mapping(strings.index(busiest.map_or("", |it| &it.process.name)));
    for (id, frame) in (1..).zip(&profile.frames) {
        let mapping_id = mapping(strings.index(&frame.module));
        head.location.push(Location { id, mapping_id, line: vec![Line { function_id: id }] });
        head.function.push(Function { id, name: strings.index(&frame.name) });
    }
    head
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

/// These messages have only the fields that we write. Text is an index into `string_table`.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    r#type: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    str: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}
