//! The sources of a partition's sites. They stay in their columns until a frame needs one, because
//! most queries only ask which functions are inlined at a site.

use std::{num::NonZeroU32, ops::Range, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;
use model::Source;
use prost::bytes::Bytes;
use zstd::bulk::Decompressor;

use super::{
    chunk_list::Chunk,
    names::{Site, SourceColumns},
};
use crate::prefetch::PrefetchMap;

/// Where the source of a site is. It is looked up for each sample, and so kept small.
#[derive(Clone, Copy)]
struct Place {
    /// Counted from one, through all the chunks that have been read.
    number: NonZeroU32,
    /// One more than an index into `SourceIndex::first_codes`, or zero if nothing is inlined.
    class: u32,
}

#[derive(Default)]
pub struct SourceIndex {
    /// The items of each are the functions that it may have sources for.
    unread: Vec<Chunk<SourceColumns>>,
    /// Each with the number of its first source.
    read: Vec<(u32, SourceColumns)>,
    count: u32,
    places: PrefetchMap<Place>,
    /// The sites of one function whose sources name the same functions are a class.
    classes: HashMap<(u32, Vec<Arc<str>>), u32>,
    /// The lowest offset code in each class, which other partitions are likely to choose too.
    first_codes: Vec<u32>,
    decompressor: Decompressor<'static>,
}

#[inline]
fn key(site: Site) -> u64 {
    u64::from(site.function) << 32 | u64::from(site.offset_code)
}

impl SourceIndex {
    pub fn add(&mut self, functions: Range<u32>, packed: Bytes) {
        self.unread.push(Chunk::packed(functions, packed));
    }

    pub fn unpacked_len(&self) -> usize {
        self.unread.iter().map(Chunk::unpacked_len).sum()
    }

    /// Unpacks the chunks that may be of this function, or all. Calls `found` for each of their sites.
    pub fn read(&mut self, function: Option<u32>, mut found: impl FnMut(Site)) -> Result<()> {
        let is_wanted = |chunk: &mut Chunk<_>| function.is_none_or(|it| chunk.items.contains(&it));
        for chunk in self.unread.extract_if(.., is_wanted) {
            let columns = chunk.take(&mut self.decompressor, SourceColumns::new)?;
            let first = self.count;
            self.places.prefetch(columns.sites().map(key));
            for (index, site) in (0..).zip(columns.sites()) {
                let names = columns.function_names(index);
                let mut class = 0;
                if names.len() > 1 || names.clone().any(|name| !name.is_empty()) {
                    let functions = (site.function, names.cloned().collect());
                    class = *self.classes.entry(functions).or_insert_with(|| {
                        self.first_codes.push(u32::MAX);
                        self.first_codes.len() as u32
                    });
                    let first_code = &mut self.first_codes[class as usize - 1];
                    *first_code = site.offset_code.min(*first_code);
                }
                let number = NonZeroU32::MIN.saturating_add(self.count);
                self.places.insert(key(site), Place { number, class });
                self.count += 1;
                found(site);
            }
            self.read.push((first, columns));
        }
        Ok(())
    }

    pub fn prefetch(&self, sites: impl Iterator<Item = Site>) {
        self.places.prefetch(sites.map(key));
    }

    #[inline]
    fn find(&mut self, site: Site) -> Result<Option<Place>> {
        match self.places.get(key(site)) {
            Some(place) => Ok(Some(place)),
            None => self.find_in_unread(site),
        }
    }

    #[cold]
    fn find_in_unread(&mut self, site: Site) -> Result<Option<Place>> {
        self.read(Some(site.function), |_| {})?;
        Ok(self.places.get(key(site)))
    }

    pub fn source(&mut self, site: Site) -> Result<Option<Source>> {
        Ok(self.find(site)?.map(|Place { number, .. }| {
            let number = number.get() - 1;
            let after = self.read.partition_point(|(first, _)| *first <= number);
            let (first, columns) = &self.read[after - 1];
            columns.source(number - first)
        }))
    }

    /// One place that stands for all those in the function whose sources name the same functions.
    /// Where they name none but the function itself, that is zero. `None` if the source is not known.
    #[inline]
    pub fn coarse_code(&mut self, site: Site) -> Result<Option<u32>> {
        Ok(self.find(site)?.map(|place| match place.class {
            0 => 0,
            class => self.first_codes[class as usize - 1],
        }))
    }
}
