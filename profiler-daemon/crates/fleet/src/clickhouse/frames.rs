//! The frames that keys stand for, with their locations and sources. They are cached.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use model::{Build, Frame, FrameKind, Line, Reason, Source, Window, stack_hash};

use super::{
    client::Client,
    schema,
    schema::{FRAMES, LOCATIONS, SOURCES},
};

/// Reads the tables of names for one window.
#[derive(Clone, Copy)]
pub struct NameTables<'a> {
    pub client: &'a Client,
    pub window: Window,
    /// Whether the server has the tables for locations and sources.
    pub has_locations: bool,
}

impl NameTables<'_> {
    /// A statement for the rows whose key is in the external table `wanted`.
    pub fn select(&self, columns: &str, table: &str) -> String {
        let days = schema::days(table, self.window);
        let table_name = self.client.table(table);
        let identity = if table == SOURCES { "key, digest" } else { "key" };
        format!(
            "SELECT key, {columns} FROM {table_name} WHERE {days} AND key IN wanted LIMIT 1 BY {identity}"
        )
    }
}

#[derive(Default)]
pub struct Frames {
    pub by_key: HashMap<u64, Frame>,
    builds: HashMap<u64, Arc<Build>>,
}

impl Frames {
    /// Asks the server for the frames that are not yet known.
    pub fn fetch(&mut self, tables: NameTables<'_>, keys: &[u64]) -> Result<()> {
        let wanted =
            Vec::from_iter(keys.iter().copied().filter(|key| !self.by_key.contains_key(key)));
        if wanted.is_empty() {
            return Ok(());
        }
        let mut new = HashMap::default();
        let statement = tables.select("kind, flaw, name, module", FRAMES);
        tables.client.select(
            &statement,
            &[("wanted", &wanted)],
            |row, [key, kind, flaw, name, module]| {
                let kind =
                    FrameKind::try_from(kind.number(row) as i32).unwrap_or(FrameKind::Native);
                let flaw = Reason::from_code(flaw.number(row) as u32);
                new.insert(
                    key.number(row),
                    Frame::new(kind, name.text(row), module.text(row), flaw),
                );
                Ok(())
            },
        )?;
        if tables.has_locations {
            self.add_locations(tables, &mut new)?;
        }
        self.by_key.extend(new);
        Ok(())
    }

    fn add_locations(
        &mut self,
        tables: NameTables<'_>,
        frames: &mut HashMap<u64, Frame>,
    ) -> Result<()> {
        let native = frames.iter().filter(|(_, frame)| frame.kind == FrameKind::Native);
        let wanted = Vec::from_iter(native.map(|(key, _)| *key));
        if wanted.is_empty() {
            return Ok(());
        }
        let columns =
            "offset_code, function_start, build_id, code_start, code_end, code_offset, has_sources";
        let statement = tables.select(columns, LOCATIONS);
        tables.client.select(
            &statement,
            &[("wanted", &wanted)],
            |row, [key, offset_code, function_start, id, start, end, offset, has_sources]| {
                let Some(frame) = frames.get_mut(&key.number(row)) else { return Ok(()) };
                let id = Build::id_from_hex(id.text(row));
                let numbers = [start, end, offset, has_sources].map(|column| column.number(row));
                let build_key = stack_hash(id.iter().copied().map(u64::from).chain(numbers));
                let [start, end, code_offset, has_sources] = numbers;
                let build = self.builds.entry(build_key).or_insert_with(|| {
                    Arc::new(Build {
                        key: build_key,
                        id,
                        code: start..end,
                        code_offset,
                        has_sources: has_sources != 0,
                    })
                });
                let function = frame.clone().in_build(build.clone(), function_start.number(row));
                *frame = function.at_offset_code(offset_code.number(row) as u32);
                Ok(())
            },
        )
    }

    /// The key of another place in the function of the frame with this key. It is known from now on.
    pub fn moved(&mut self, key: u64, offset_code: u32) -> Option<u64> {
        let frame = self.by_key.get(&key)?;
        let own_code = frame.location.as_ref()?.offset_code();
        let moved = key.wrapping_sub(own_code.into()).wrapping_add(offset_code.into());
        let frame = frame.at_offset_code(offset_code);
        self.by_key.entry(moved).or_insert(frame);
        Some(moved)
    }

    /// Asks for the sources that these frames lack. One may come long after its frame.
    pub fn fetch_sources(&self, tables: NameTables<'_>, keys: &[u64]) -> Result<()> {
        let location = |key: &u64| self.by_key.get(key)?.location.as_deref();
        let wanted = keys.iter().filter(|key| location(key).is_some_and(|it| it.awaits_source()));
        let wanted = Vec::from_iter(wanted.copied());
        if wanted.is_empty() {
            return Ok(());
        }
        let mut sources = HashMap::<u64, Vec<Source>>::default();
        let statement = tables.select("digest, functions, files, lines, start_lines", SOURCES);
        tables.client.select(
            &statement,
            &[("wanted", &wanted)],
            |row, [key, _, functions, files, lines, start_lines]| {
                let texts = functions.texts(row).iter().zip(files.texts(row));
                let numbers = lines.numbers(row).iter().zip(start_lines.numbers(row));
                let source =
                    texts.zip(numbers).map(|((function, file), (&line, &start_line))| Line {
                        function: function.as_str().into(),
                        file: file.as_str().into(),
                        line: line as u32,
                        start_line: start_line as u32,
                    });
                sources.entry(key.number(row)).or_default().push(source.collect());
                Ok(())
            },
        )?;
        for (key, mut found) in sources {
            // An empty one is from a host that could not read the debug information.
            found.retain(|source| !source.is_empty());
            // Any binary can claim to be another, so where sources disagree, none is believed.
            let agreed = found.first().filter(|first| found.iter().all(|other| other == *first));
            location(&key).map(|location| location.source.set(agreed.cloned().unwrap_or_default()));
        }
        Ok(())
    }
}
