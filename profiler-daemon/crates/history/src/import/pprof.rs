//! Adds up the samples of a pprof file.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use foldhash::HashMap;
use model::{Process, ThreadState, TreeBuilder, Window, printable};

use super::{
    frames::Frames,
    limits,
    measure::Measure,
    tables::Tables,
    wire::{for_each_field, numbers},
};
use crate::query::{Entry, Matches, ProcessTotals, Profile, Selection, Weight, rebuild};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Sums of two profiles, and their differences, then fit in an `i64`.
const MAX_TOTAL: u64 = 1 << 61;
const MAX_PROCESS_NAME_CHARS: usize = 255;

/// Of `selection`, this uses the view, the stack filter and the type of sample. With no type, the
/// file decides.
pub fn read_pprof(file: impl Read, selection: &Selection) -> Result<Profile> {
    let mut bytes = read_all(file)?;
    ensure!(!bytes.is_empty(), "it is empty");
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read_all(MultiGzDecoder::new(&bytes[..])).context("it does not unpack")?;
    }
    let tables = Tables::read(&bytes)?;
    let mut sums = Sums::new(&tables, selection)?;
    for_each_field(&bytes, |tag, value| if tag == 2 { sums.add(value.bytes()?) } else { Ok(()) })?;
    sums.finish()
}

fn read_all(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    source.take(limits::FILE_BYTES.most as u64 + 1).read_to_end(&mut bytes)?;
    limits::FILE_BYTES.check(bytes.len())?;
    Ok(bytes)
}

#[derive(Default)]
struct Sample {
    /// Innermost first.
    frames: Vec<u32>,
    values: Vec<u64>,
    /// These two are the strings in the labels `process` and `thread`.
    process: Option<u64>,
    thread: u64,
}

struct Sums<'a> {
    tables: &'a Tables<'a>,
    selection: &'a Selection,
    measure: Measure,
    frames: Frames<'a>,
    tree: TreeBuilder,
    profile: Profile,
    process_numbers: HashMap<Option<u64>, u32>,
    /// By process and node.
    entry_numbers: HashMap<(u32, u32), usize>,
    /// These two include the stacks that the filter leaves out.
    unfiltered: Weight,
    seen_matches: Matches,
    frames_read: usize,
    long_stack_bytes: usize,
}

impl<'a> Sums<'a> {
    fn new(tables: &'a Tables<'a>, selection: &'a Selection) -> Result<Self> {
        Ok(Self {
            tables,
            selection,
            measure: Measure::choose(tables, selection.sample_type)?,
            frames: Frames::new(tables, selection),
            tree: TreeBuilder::default(),
            profile: Profile::default(),
            process_numbers: HashMap::default(),
            entry_numbers: HashMap::default(),
            unfiltered: Weight::default(),
            seen_matches: 0,
            frames_read: 0,
            long_stack_bytes: 0,
        })
    }

    fn read(&mut self, message: &[u8]) -> Result<Sample> {
        let mut sample = Sample::default();
        for_each_field(message, |tag, value| match tag {
            1 => value.for_each_number(|location| {
                sample.frames.extend(self.frames.of_location(location)?);
                limits::STACK_DEPTH.check(sample.frames.len())
            }),
            2 => value.for_each_number(|number| {
                sample.values.push(number);
                limits::SAMPLE_TYPES.check(sample.values.len())
            }),
            3 => {
                let [key, text] = numbers(value.bytes()?, [1, 2])?;
                match self.tables.bytes(key)? {
                    b"process" => sample.process = Some(text),
                    b"thread" | b"thread name" | b"thread_name" => sample.thread = text,
                    _ => {}
                }
                Ok(())
            }
            _ => Ok(()),
        })?;
        limits::ALL_FRAMES.add(&mut self.frames_read, sample.frames.len())?;
        Ok(sample)
    }

    fn add(&mut self, message: &[u8]) -> Result<()> {
        let Sample { mut frames, values, process, thread } = self.read(message)?;
        let weight = self.measure.weigh(&values)?;
        self.unfiltered += weight;
        let largest = self.unfiltered.nanos.max(self.unfiltered.samples);
        ensure!(largest <= MAX_TOTAL, "its values add up to more than 2^61");

        let matches = frames.iter().fold(0, |all, &it| all | self.frames.matches[it as usize]);
        self.seen_matches |= matches;
        if weight.nanos == 0 || !self.selection.stack_filter.keeps(matches) {
            return Ok(());
        }
        if self.selection.view.threads {
            frames.push(self.frames.of_thread(thread)?);
        }
        let process = self.process_number(process)?;
        let entry = self.entry_number(process, &frames)?;

        let Profile { entries, processes, .. } = &mut self.profile;
        let state = entries[entry].state as usize;
        entries[entry].weight += weight;
        processes[process as usize].weight += weight;
        processes[process as usize].states[state] += weight.nanos;
        self.profile.weight += weight;
        self.profile.states[state] += weight.nanos;
        Ok(())
    }

    /// A sample with no label belongs to the program.
    fn process_number(&mut self, label: Option<u64>) -> Result<u32> {
        let processes = &mut self.profile.processes;
        let number = *self.process_numbers.entry(label).or_insert(processes.len() as u32);
        if number as usize == processes.len() {
            let name = match label {
                Some(name) => self.tables.text(name)?.into_owned(),
                None => self.tables.file_name(self.tables.program.unwrap_or(0))?,
            };
            let name = name.chars().take(MAX_PROCESS_NAME_CHARS).collect();
            processes.push(ProcessTotals {
                process: Process { name, ..Process::default() },
                weight: Weight::default(),
                states: Default::default(),
                flaws: Default::default(),
                unnamed_nanos: 0,
            });
            limits::PROCESSES.check(processes.len())?;
        }
        Ok(number)
    }

    fn entry_number(&mut self, process: u32, frames: &[u32]) -> Result<usize> {
        let node = frames.iter().rev().fold(0, |parent, &frame| self.tree.child(parent, frame));
        limits::TREE_NODES.check(self.tree.nodes.len())?;
        let entries = &mut self.profile.entries;
        let number = *self.entry_numbers.entry((process, node)).or_insert(entries.len());
        if number == entries.len() {
            let stack = || frames.iter().map(|&frame| &self.frames.all[frame as usize]);
            entries.push(Entry {
                process,
                thread: 0,
                node,
                state: stack().next().map_or(ThreadState::Running, ThreadState::of_leaf),
                flaws: Default::default(),
                unnamed: None,
                weight: Weight::default(),
            });
            limits::STACKS.check(entries.len())?;
            let bytes: usize = stack().map(|frame| frame.name.len() + 1).sum();
            let excess = bytes.saturating_sub(limits::SHORT_STACK_BYTES);
            limits::LONG_STACK_BYTES.add(&mut self.long_stack_bytes, excess)?;
        }
        Ok(number)
    }

    fn finish(self) -> Result<Profile> {
        let Self { tables, selection, measure, mut profile, unfiltered, .. } = self;
        ensure!(unfiltered.nanos > 0, "it holds no samples");
        let millis = |nanos: u64| (nanos / 1_000_000) as i64;
        let from = millis(tables.start_nanos);
        let window = Window { from, to: from + millis(tables.duration_nanos) };
        // Our own comments say which samples were lost.
        for &comment in &tables.comments {
            profile.warnings.push(printable(&tables.text(comment)?));
        }
        let kept = profile.weight.nanos;
        profile.warnings.extend(selection.stack_filter.notes(
            self.seen_matches,
            kept,
            unfiltered.nanos,
        ));
        let mut profile = Profile {
            selection: Selection {
                window,
                sample_type: measure.sample_type,
                thread_time: measure.is_thread_time,
                ..selection.clone()
            },
            watched: window,
            watched_millis: window.millis() as u64,
            has_waits: measure.is_thread_time,
            has_events: measure.sample_type.is_some(),
            thread_names: vec![String::new()],
            frames: self.frames.all,
            nodes: self.tree.nodes,
            ..profile
        };
        // This drops the frames of the stacks that were left out.
        rebuild(&mut profile, false)?;
        Ok(profile)
    }
}
