//! All of a pprof file but its samples. The tags are those of pprof's `profile.proto`.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use model::Frame;

use super::{
    limits,
    wire::{DAMAGED, for_each_field, numbers},
};

const MAX_COMMENTS: usize = 32;

/// Each text is an index for [`Tables::text`].
#[derive(Default)]
pub struct Tables<'a> {
    strings: Vec<&'a [u8]>,
    /// The name and the unit of each value of a sample.
    pub sample_types: Vec<[u64; 2]>,
    pub period_type: [u64; 2],
    pub period: u64,
    pub start_nanos: u64,
    pub duration_nanos: u64,
    pub comments: Vec<u64>,
    pub mappings: HashMap<u64, Mapping>,
    /// The path of the first mapping, which is that of the program.
    pub program: Option<u64>,
    pub functions: HashMap<u64, Function>,
    /// These are still encoded, since each has any number of lines.
    pub locations: HashMap<u64, &'a [u8]>,
}

#[derive(Clone, Copy, Default)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub path: u64,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub name: u64,
    pub file: u64,
}

impl<'a> Tables<'a> {
    pub fn read(message: &'a [u8]) -> Result<Self> {
        let mut tables = Self::default();
        for_each_field(message, |tag, value| {
            match tag {
                1 => tables.sample_types.push(numbers(value.bytes()?, [1, 2])?),
                3 => {
                    let [id, start, end, file_offset, path] =
                        numbers(value.bytes()?, [1, 2, 3, 4, 5])?;
                    tables.program.get_or_insert(path);
                    tables.mappings.insert(id, Mapping { start, end, file_offset, path });
                }
                4 => {
                    let [id] = numbers(value.bytes()?, [1])?;
                    tables.locations.insert(id, value.bytes()?);
                }
                5 => {
                    let [id, name, file] = numbers(value.bytes()?, [1, 2, 4])?;
                    tables.functions.insert(id, Function { name, file });
                }
                6 => tables.strings.push(value.bytes()?),
                9 => tables.start_nanos = value.number()?,
                10 => tables.duration_nanos = value.number()?,
                11 => tables.period_type = numbers(value.bytes()?, [1, 2])?,
                12 => tables.period = value.number()?,
                13 => value.for_each_number(|text| {
                    if tables.comments.len() < MAX_COMMENTS {
                        tables.comments.push(text);
                    }
                    Ok(())
                })?,
                _ => {}
            }
            tables.check_size()
        })?;
        let starts_empty = tables.strings.first().is_some_and(|first| first.is_empty());
        ensure!(starts_empty && !tables.sample_types.is_empty(), DAMAGED);
        Ok(tables)
    }

    fn check_size(&self) -> Result<()> {
        limits::SAMPLE_TYPES.check(self.sample_types.len())?;
        let Self { strings, mappings, functions, locations, .. } = self;
        let lens = [strings.len(), mappings.len(), functions.len(), locations.len()];
        lens.into_iter().try_for_each(|len| limits::TABLE_ROWS.check(len))
    }

    pub fn bytes(&self, index: u64) -> Result<&'a [u8]> {
        self.strings.get(index as usize).copied().context(DAMAGED)
    }

    /// It is cut to the length of the longest name.
    pub fn text(&self, index: u64) -> Result<Cow<'a, str>> {
        let bytes = self.bytes(index)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(Frame::MAX_NAME_BYTES)]))
    }

    /// The last part of a path.
    pub fn file_name(&self, path: u64) -> Result<String> {
        Ok(self.text(path)?.rsplit('/').next().unwrap_or_default().into())
    }
}
