//! Inserts the stacks, frames, locations and sources that the server lacks.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use history::store::Tree;
use model::{Frame, Line, Location, Source};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    client::Client,
    keys::Keys,
    native::Encoder,
    schema::{FRAMES, LOCATIONS, SOURCES, STACKS},
};

/// About 4 MiB of known keys. Past it they are forgotten, and the server is asked again.
const MAX_KNOWN: usize = 450_000;
const STACKS_PER_INSERT: usize = 10_000;

pub struct NameInserter {
    pub keys: Keys,
    client: Client,
    /// Whether the server has the tables for locations and sources.
    has_locations: bool,
    /// What the server is known to hold, by `dated_key`.
    known: HashSet<u64>,
}

impl NameInserter {
    pub fn new(client: Client, has_locations: bool) -> Result<Self> {
        Ok(Self {
            keys: Keys::from_server(&client)?,
            client,
            has_locations,
            known: HashSet::default(),
        })
    }

    /// Notes that the server holds this, or is about to, and says whether that is news.
    fn is_new(&mut self, day: u16, key: u64) -> bool {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(dated_key(day, key))
    }

    /// The `items` that `table` lacks. The caller must insert them: all count as known from now on.
    fn missing<T>(
        &mut self,
        table: &str,
        day: u16,
        items: impl Iterator<Item = (u64, T)>,
    ) -> Result<Vec<(u64, T)>> {
        let mut new: HashMap<_, _> = items.filter(|it| self.is_new(day, it.0)).collect();
        if new.is_empty() {
            return Ok(vec![]);
        }
        let statement = format!(
            "SELECT id FROM wanted WHERE id NOT IN (SELECT key FROM {} WHERE day = toDate({day}) AND key IN wanted)",
            self.client.table(table)
        );
        let lacking =
            self.client.numbers(&statement, &[("wanted", &Vec::from_iter(new.keys().copied()))])?;
        Ok(lacking.iter().filter_map(|key| new.remove_entry(key)).collect())
    }

    pub fn insert_stacks(
        &mut self,
        tree: &Tree,
        day: u16,
        stacks: impl Iterator<Item = u32>,
    ) -> Result<()> {
        let keyed = Vec::from_iter(stacks.map(|stack| (self.keys.stack(tree, stack), stack)));
        for chunk in self.missing(STACKS, day, keyed.into_iter())?.chunks(STACKS_PER_INSERT) {
            let mut frames_by_key = HashMap::default();
            let mut stacks = vec![];
            for &(stack_key, stack) in chunk {
                let mut path = vec![];
                for frame in tree.stack(stack) {
                    let frame_key = self.keys.frame(tree, frame);
                    frames_by_key.insert(frame_key, &tree.frames[frame as usize]);
                    path.push(frame_key);
                }
                path.reverse();
                stacks.push((path, stack_key));
            }
            // Similar stacks compress far better side by side.
            stacks.sort_unstable();

            let missing = self.missing(FRAMES, day, frames_by_key.into_iter())?;
            if !missing.is_empty() {
                self.insert_locations(day, &missing)?;
                let each = || missing.iter().map(|(_, frame)| frame);
                let block = dictionary(missing.iter().map(|&(key, _)| (day, key)))
                    .numbers("kind", "UInt8", each().map(|it| it.kind as u64))
                    .numbers("flaw", "UInt32", each().map(|it| it.flaw.map_or(0, |it| it as u64)))
                    .texts("name", each().map(|it| &*it.name))
                    .texts("module", each().map(|it| &*it.module));
                self.client.insert(FRAMES, block)?;
            }
            let block = dictionary(stacks.iter().map(|it| (day, it.1)));
            self.client
                .insert(STACKS, block.number_lists("frames", stacks.iter().map(|it| &*it.0)))?;
        }
        Ok(())
    }

    fn insert_locations(&self, day: u16, frames: &[(u64, &Frame)]) -> Result<()> {
        let located =
            frames.iter().filter_map(|(key, frame)| Some((*key, frame.location.as_deref()?)));
        let located = Vec::from_iter(located);
        if located.is_empty() || !self.has_locations {
            return Ok(());
        }
        let column = |field: fn(&Location) -> u64| located.iter().map(move |(_, it)| field(it));
        let build_ids = Vec::from_iter(located.iter().map(|(_, it)| it.build.hex_id()));
        let block = dictionary(located.iter().map(|&(key, _)| (day, key)))
            .numbers("offset_code", "UInt32", column(|it| it.offset_code().into()))
            .numbers("function_start", "UInt64", column(|it| it.function_start))
            .texts("build_id", build_ids.iter().map(String::as_str))
            .numbers("code_start", "UInt64", column(|it| it.build.code.start))
            .numbers("code_end", "UInt64", column(|it| it.build.code.end))
            .numbers("code_offset", "UInt64", column(|it| it.build.code_offset))
            .numbers("has_sources", "UInt8", column(|it| it.build.has_sources.into()));
        self.client.insert(LOCATIONS, block)
    }

    /// A frame may get several sources, from binaries that only claim to be the same.
    pub fn insert_sources<'a>(
        &mut self,
        day: u16,
        frames: impl Iterator<Item = &'a Frame>,
    ) -> Result<()> {
        if !self.has_locations {
            return Ok(());
        }
        let mut new = HashMap::<u64, (u64, &Source)>::default();
        for (frame, source) in frames.filter_map(|frame| Some((frame, frame.source()?))) {
            let key = self.keys.of_frame(frame);
            let digest = self.keys.digest(key, source);
            if self.is_new(day, digest) {
                new.insert(digest, (key, source));
            }
        }
        if !new.is_empty() {
            let table = self.client.table(SOURCES);
            let statement =
                format!("SELECT digest FROM {table} WHERE day = toDate({day}) AND key IN wanted");
            let keys = Vec::from_iter(new.values().map(|(key, _)| *key));
            for digest in self.client.numbers(&statement, &[("wanted", &keys)])? {
                new.remove(&digest);
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let sources = || new.values().map(|(_, source)| source.iter());
        let numbers = |field: fn(&Line) -> u32| {
            Vec::from_iter(
                sources().map(|lines| Vec::from_iter(lines.map(|it| u64::from(field(it))))),
            )
        };
        let block = dictionary(new.values().map(|&(key, _)| (day, key)))
            .numbers("digest", "UInt64", new.keys().copied())
            .text_lists("functions", sources().map(|lines| lines.map(|it| &it.function)))
            .text_lists("files", sources().map(|lines| lines.map(|it| &it.file)))
            .number_lists("lines", numbers(|it| it.line).iter().map(Vec::as_slice))
            .number_lists("start_lines", numbers(|it| it.start_line).iter().map(Vec::as_slice));
        self.client.insert(SOURCES, block)
    }
}

/// One number for a key and the day under which it is stored.
pub fn dated_key(day: u16, key: u64) -> u64 {
    xxh3_64_with_seed(&key.to_le_bytes(), day.into())
}

/// The columns that every dictionary starts with.
pub fn dictionary(entries: impl ExactSizeIterator<Item = (u16, u64)> + Clone) -> Encoder {
    Encoder::new(entries.len())
        .numbers("day", "Date", entries.clone().map(|it| it.0.into()))
        .numbers("key", "UInt64", entries.map(|it| it.1))
}
