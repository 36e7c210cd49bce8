//! Turns pprof's locations into frames, as a query of the store would show them.

use std::ops::Range;

use anyhow::{Context, Result};
use foldhash::HashMap;
use model::{Frame, FrameKind, Reason};

use super::{
    limits,
    tables::{Mapping, Tables},
    wire::{DAMAGED, for_each_field, numbers},
};
use crate::query::{Matches, Selection};

/// The module of the marker that has a thread's name.
const THREAD_MODULE: &str = "thread";

pub struct Frames<'a> {
    tables: &'a Tables<'a>,
    selection: &'a Selection,
    pub all: Vec<Frame>,
    /// For each frame, what it matches of the stack filter.
    pub matches: Vec<Matches>,
    numbers_by_hash: HashMap<u64, u32>,
    /// For each location that has been read, its part of `of_locations`.
    ranges: HashMap<u64, Range<usize>>,
    of_locations: Vec<u32>,
    threads: HashMap<u64, u32>,
    /// Counts each frame that is made, even if it equals an earlier one, and so bounds the work too.
    name_bytes: usize,
}

impl<'a> Frames<'a> {
    pub fn new(tables: &'a Tables<'a>, selection: &'a Selection) -> Self {
        Self {
            tables,
            selection,
            all: vec![],
            matches: vec![],
            numbers_by_hash: HashMap::default(),
            ranges: HashMap::default(),
            of_locations: vec![],
            threads: HashMap::default(),
            name_bytes: 0,
        }
    }

    /// The numbers of a location's frames, innermost first.
    pub fn of_location(&mut self, id: u64) -> Result<&[u32]> {
        let range = match self.ranges.get(&id) {
            Some(range) => range.clone(),
            None => {
                let start = self.of_locations.len();
                self.read_location(self.tables.locations.get(&id).context(DAMAGED)?)?;
                self.ranges.insert(id, start..self.of_locations.len());
                start..self.of_locations.len()
            }
        };
        Ok(&self.of_locations[range])
    }

    /// The marker for the thread whose name is the string `name`.
    pub fn of_thread(&mut self, name: u64) -> Result<u32> {
        if let Some(&number) = self.threads.get(&name) {
            return Ok(number);
        }
        let text = self.tables.text(name)?;
        let text = if text.is_empty() { "[unnamed]" } else { &text };
        let number = self.add(Frame::new(FrameKind::Marker, text, THREAD_MODULE, None))?;
        self.threads.insert(name, number);
        Ok(number)
    }

    fn read_location(&mut self, location: &[u8]) -> Result<()> {
        let [mapping, address] = numbers(location, [2, 3])?;
        let mapping = self.tables.mappings.get(&mapping).copied().unwrap_or_default();
        let module = self.tables.file_name(mapping.path)?;
        // A thread's name comes from a sample's label, and only if it is asked for.
        if mapping.end == 0 && module == THREAD_MODULE {
            return Ok(());
        }
        // Each is a function's id and a line. All but the last are inlined.
        let mut lines = vec![];
        for_each_field(location, |tag, value| {
            if tag == 4 {
                lines.push(numbers(value.bytes()?, [1, 2])?);
            }
            limits::STACK_DEPTH.check(lines.len())
        })?;
        if lines.is_empty() {
            let offset = address.wrapping_sub(mapping.start).wrapping_add(mapping.file_offset);
            let frame = Frame::at_offset(FrameKind::Native, &module, offset, Reason::NoSymbol);
            let number = self.add(frame)?;
            self.of_locations.push(number);
            return Ok(());
        }
        if self.selection.view.no_inline {
            lines.drain(..lines.len() - 1);
        }
        for (index, &[function, line]) in lines.iter().enumerate() {
            let frame = self.frame(mapping, &module, function, line)?;
            let number = self.add(Frame { is_inlined: index + 1 < lines.len(), ..frame })?;
            self.of_locations.push(number);
        }
        Ok(())
    }

    /// pprof has no kinds of frame, so those are told from how we and `perf` write them.
    fn frame(&self, mapping: Mapping, module: &str, function: u64, line: u64) -> Result<Frame> {
        let function = self.tables.functions.get(&function).context(DAMAGED)?;
        let name = self.tables.text(function.name)?;
        let is_offset = name.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x"));
        let is_unnamed = is_offset || name.is_empty() || name == "[unknown]";
        let has_binary = mapping.end != 0;
        let kind = match module {
            _ if module.starts_with("[kernel") => FrameKind::Kernel,
            _ if has_binary => FrameKind::Native,
            "kernel" => FrameKind::Kernel,
            "state" | "type" => FrameKind::Marker,
            "" if name == "[truncated]" => FrameKind::Marker,
            _ if is_unnamed => FrameKind::Native,
            _ => FrameKind::Managed,
        };
        let name = match &*name {
            "" => "[unknown]".into(),
            _ if self.selection.view.lines && line != 0 => {
                format!("{name} {}:{line}", self.tables.file_name(function.file)?).into()
            }
            _ => name,
        };
        Ok(Frame::new(kind, &name, module, is_unnamed.then_some(Reason::NoSymbol)))
    }

    fn add(&mut self, frame: Frame) -> Result<u32> {
        limits::NAME_BYTES.add(&mut self.name_bytes, frame.bytes())?;
        let number = *self.numbers_by_hash.entry(frame.hash).or_insert(self.all.len() as u32);
        match self.all.get_mut(number as usize) {
            Some(known) => known.is_inlined &= frame.is_inlined,
            None => {
                self.matches.push(self.selection.stack_filter.matches(&frame));
                self.all.push(frame);
            }
        }
        Ok(number)
    }
}
