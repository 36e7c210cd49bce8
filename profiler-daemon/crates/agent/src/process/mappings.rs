//! The executable parts of one address space, and for which times each is known to have held.
//!
//! Code can appear at an address only through `mmap` or `mprotect`, and both give a side-band
//! record. So a mapping that was seen at one time, in a record or in `/proc`, holds from its record
//! until the next one for that address, unless records were lost in between.

use std::{ops::Range, rc::Rc};

use runtimes::{KindSet, Module, Registry};
use sys::Region;

use super::{
    mapped_file::MappedFile,
    record_log::{LoggedMap, RecordLog},
    shared_map::SharedMap,
};

/// Unmappings are not reported, so a process could pile up entries. At this many they are
/// dropped, and read again from `/proc`.
const MAX_MAPPINGS: usize = 100_000;
/// The `since` of a mapping that may have been replaced, and so holds for no time.
const IN_DOUBT: u64 = u64::MAX;

#[derive(Clone)]
pub enum Backing {
    Anonymous,
    /// Anonymous memory where a file's code was. Only `/proc` can tell if the rest of the file is still there.
    InPlaceOfFile,
    /// Anonymous memory just before this mapping. Programs copy their code to such a place to get
    /// huge pages for it.
    BeforeFile(Rc<Mapping>),
    Vdso,
    File(Rc<MappedFile>),
}

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Add this to an address to get its offset in the file.
    pub to_offset: u64,
    /// The time of its record. Zero if it is known only from `/proc`.
    since: u64,
    pub backing: Backing,
}

/// It is cheap to clone, so a fork or a waiting sample can keep the mappings as they are.
#[derive(Clone, Default)]
pub struct Mappings {
    by_start: SharedMap<Mapping>,
    /// The runtimes that have shown by the paths of their files.
    pub runtimes: KindSet,
    /// Whether any mapping so far was of memory, or of a file that only a runtime understands.
    pub has_generated_code: bool,
    /// When `/proc` was last read, if what it showed can be trusted.
    read: Option<Range<u64>>,
    /// Records from before this time were dropped, so `/proc` says nothing of earlier samples.
    tracked_since: u64,
}

impl Mappings {
    /// The latest mapping that is known at `address`. `holds_at` says if it was there for a sample.
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.by_start.at_or_before(address).filter(|mapping| address < mapping.end)
    }

    pub fn holds_at(&self, mapping: &Mapping, time: u64, log: &RecordLog) -> bool {
        if mapping.since > time {
            return false;
        }
        // Names of generated code carry times of their own, and the vDSO is the same everywhere.
        if !matches!(&mapping.backing, Backing::File(file) if !file.is_precompiled) {
            return true;
        }
        let by_record = mapping.since > 0 && !log.has_gap(mapping.since, time);
        let by_read = |read: &Range<u64>| {
            mapping.since < read.start
                && self.tracked_since <= time
                && !log.has_gap(read.start.min(time), read.end.max(time))
        };
        by_record || self.read.as_ref().is_some_and(by_read)
    }

    pub fn was_read_after(&self, time: u64) -> bool {
        self.read.as_ref().is_some_and(|read| read.start > time)
    }

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn bytes_of_clone(&self) -> usize {
        self.by_start.bytes_of_clone()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.by_start.values()
    }

    pub fn files(&self) -> impl DoubleEndedIterator<Item = (&Mapping, &Rc<MappedFile>)> {
        self.iter().filter_map(|mapping| Some((mapping, mapping.file()?)))
    }

    /// Applies a side-band record. If that makes too many, it drops them all and gives `false`.
    #[must_use]
    pub fn add(&mut self, region: &Region, time: u64, registry: Registry) -> bool {
        let mut mapping = self.new_mapping(region, time, registry);
        mapping.since = time;
        // A JIT compiler's memory is announced again whenever it grows or changes its protection.
        let overlapped = || self.overlapping(region.start..region.end);
        let is_plain = |old: &Mapping| matches!(old.backing, Backing::Anonymous);
        if mapping.is_anonymous() && !overlapped().all(is_plain) {
            mapping.backing = Backing::InPlaceOfFile;
        } else if mapping.is_anonymous() {
            if overlapped().any(|old| old.start <= mapping.start && mapping.end <= old.end) {
                return true;
            }
            mapping.since = overlapped().map(|old| old.since).min().unwrap_or(time);
        }
        self.insert(mapping);
        let has_room = self.len() <= MAX_MAPPINGS;
        if !has_room {
            *self = Self { tracked_since: time, ..Self::default() };
        }
        has_room
    }

    /// Takes the sorted `regions` that `/proc` listed at some moment within `read`. Every record up
    /// to the end of `read` must have been applied.
    ///
    /// `sibling` is a process with much the same mappings, with which memory is then shared.
    pub fn replace(
        &mut self,
        regions: &[Region],
        read: Range<u64>,
        sibling: Option<&Self>,
        registry: Registry,
    ) {
        let old = self.clone();
        let base = sibling.filter(|_| 2 * old.len() < regions.len()).unwrap_or(&old);
        self.by_start = base.by_start.clone();
        self.runtimes.add(base.runtimes);
        self.has_generated_code |= base.has_generated_code;
        for mapping in base.iter() {
            let listed = regions.binary_search_by_key(&mapping.start, |region| region.start);
            if !listed.is_ok_and(|index| mapping.is_exactly(&regions[index])) {
                self.by_start.remove(mapping.start);
            }
        }
        for region in regions {
            let known = old.find(region.start).filter(|known| known.has_file_of(region));
            // A sample from before it was mapped must not get its names.
            let since =
                known.map(|known| known.since).filter(|&since| since != IN_DOUBT).unwrap_or(0);
            if self.find(region.start).is_some_and(|kept| kept.since == since) {
                continue;
            }
            let mut mapping = self.new_mapping(region, read.end, registry);
            mapping.since = since;
            // The file may be out of reach by now, so keep what was loaded from it.
            if let Some(file) = known.and_then(Mapping::file).filter(|file| file.is_loaded()) {
                mapping.backing = Backing::File(file.clone());
            }
            self.insert(mapping);
        }
        for newer in old.iter().filter(|old| (read.start..IN_DOUBT).contains(&old.since)) {
            self.insert(newer.clone());
        }
        self.read = Some(read);
    }

    /// Says that `/proc` does not vouch for samples before `time`.
    pub fn distrust_before(&mut self, time: u64) {
        self.tracked_since = self.tracked_since.max(time);
    }

    /// Takes account of a record that may or may not be of this process.
    pub fn apply_possible(&mut self, map: &LoggedMap) {
        let is_older_than_read = self.was_read_after(map.time);
        self.postpone(map, |mapping| {
            let is_same_file = mapping.file().is_some_and(|file| file.inode == map.inode);
            if is_older_than_read || is_same_file { map.time } else { IN_DOUBT }
        });
    }

    /// Says that what is known of the addresses of `map` may be wrong.
    pub fn doubt(&mut self, map: &LoggedMap) {
        self.postpone(map, |_| IN_DOUBT);
    }

    /// Lets the mappings that `map` overlaps hold only from a later time.
    fn postpone(&mut self, map: &LoggedMap, since: impl Fn(&Mapping) -> u64) {
        let overlapped = self.overlapping(map.addresses.clone());
        let changed: Vec<_> = overlapped
            .filter(|mapping| mapping.file().is_some() && since(mapping) > mapping.since)
            .map(|mapping| Mapping { since: since(mapping), ..mapping.clone() })
            .collect();
        for mapping in changed {
            self.by_start.insert(mapping.start, mapping);
        }
    }

    /// From the highest down.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let below = |limit: u64| self.by_start.at_or_before(limit.checked_sub(1)?);
        std::iter::successors(below(range.end), move |mapping| below(mapping.start))
            .take_while(move |mapping| mapping.end > range.start)
    }

    fn insert(&mut self, new: Mapping) {
        let overlapped: Vec<_> = self.overlapping(new.start..new.end).cloned().collect();
        for old in overlapped {
            self.by_start.remove(old.start);
            if old.end > new.end {
                self.by_start.insert(new.end, Mapping { start: new.end, ..old.clone() });
            }
            if old.start < new.start {
                self.by_start.insert(old.start, Mapping { end: new.start, ..old });
            }
        }
        self.by_start.insert(new.start, new);
    }

    /// Also notes the runtimes and the generated code that the region shows.
    fn new_mapping(&mut self, region: &Region, seen_at: u64, registry: Registry) -> Mapping {
        let &Region { start, end, offset, ref path, .. } = region;
        self.runtimes.add(registry.found_in(&Module { path, contents: None }));
        let is_for_runtime = |path| registry.is_code_memory(path) || registry.is_precompiled(path);
        let (backing, offset) = if &**path == b"[vdso]" {
            (Backing::Vdso, 0)
        } else if let Some(next) = region.file_after.as_ref().filter(|it| !is_for_runtime(&it.path))
        {
            // It may be a mere data file, which says nothing of the process's runtimes.
            let next = Self::default().new_mapping(next, seen_at, registry);
            (Backing::BeforeFile(Rc::new(next)), 0)
        } else if region.is_memory() || registry.is_code_memory(path) {
            (Backing::Anonymous, 0)
        } else {
            (Backing::File(Rc::new(MappedFile::new(region, seen_at, registry))), offset)
        };
        // `[vsyscall]` lies in the kernel's half.
        self.has_generated_code |= match &backing {
            Backing::File(file) => file.is_precompiled,
            Backing::Vdso => false,
            _ => start < 1 << 63,
        };
        Mapping { start, end, to_offset: offset.wrapping_sub(start), since: 0, backing }
    }
}

impl Mapping {
    pub fn file(&self) -> Option<&Rc<MappedFile>> {
        match &self.backing {
            Backing::File(file) => Some(file),
            _ => None,
        }
    }

    pub fn is_anonymous(&self) -> bool {
        !matches!(self.backing, Backing::File(_) | Backing::Vdso)
    }

    fn has_file_of(&self, region: &Region) -> bool {
        self.file().is_some_and(|file| file.is_at(&region.path, region.inode))
    }

    fn is_exactly(&self, region: &Region) -> bool {
        let has_same_content = if region.inode == 0 {
            match (&self.backing, &region.file_after) {
                (Backing::Anonymous, None) => &*region.path != b"[vdso]",
                (Backing::BeforeFile(known), Some(next)) => known.is_exactly(next),
                _ => false,
            }
        } else {
            self.has_file_of(region) && self.to_offset == region.offset.wrapping_sub(region.start)
        };
        (self.start, self.end) == (region.start, region.end) && has_same_content
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTRY: Registry = Registry::BUILT_IN;

    fn region(start: u64, end: u64, offset: u64) -> Region {
        let path = b"/a"[..].into();
        Region { start, end, offset, device: (0, 1), inode: 1, path, file_after: None }
    }

    fn offset_at(mappings: &Mappings, address: u64, time: u64) -> Option<u64> {
        let holds = |found: &&Mapping| mappings.holds_at(found, time, &RecordLog::default());
        mappings.find(address).filter(holds).map(|found| address.wrapping_add(found.to_offset))
    }

    #[test]
    fn a_new_mapping_splits_the_old_and_is_unknown_to_earlier_samples() {
        let mut mappings = Mappings::default();
        assert!(mappings.add(&region(0x1000, 0x5000, 0), 10, REGISTRY));
        assert!(mappings.add(&region(0x2000, 0x3000, 0x9000), 20, REGISTRY));
        assert_eq!(
            [0x1fff, 0x2000, 0x3000, 0x5000].map(|address| offset_at(&mappings, address, 20)),
            [Some(0xfff), Some(0x9000), Some(0x2000), None]
        );
        assert_eq!(offset_at(&mappings, 0x2000, 15), None);
        mappings.replace(&[region(0x2000, 0x3000, 0x9000)], 30..30, None, REGISTRY);
        assert_eq!([15, 25].map(|time| offset_at(&mappings, 0x2000, time)), [None, Some(0x9000)]);

        let memory = |start, end| Region { inode: 0, ..region(start, end, 0) };
        assert!(mappings.add(&memory(0x8000, 0x9000), 40, REGISTRY));
        assert!(mappings.add(&memory(0x7000, 0x9000), 50, REGISTRY));
        assert!(offset_at(&mappings, 0x8000, 45).is_some());
    }

    #[test]
    fn a_sibling_lends_only_what_both_have() {
        let mut regions =
            Vec::from_iter((1..100).map(|page| region(page << 12, (page + 1) << 12, 0)));
        let mut sibling = Mappings::default();
        sibling.replace(&regions, 5..5, None, REGISTRY);
        regions.remove(0);
        regions[0].offset = 0x7000;
        let mut own = Mappings::default();
        own.replace(&regions, 9..9, Some(&sibling), REGISTRY);
        assert_eq!(
            [0x1000, 0x2000, 0x3000].map(|address| offset_at(&own, address, 7)),
            [None, Some(0x7000), Some(0)]
        );
        let [theirs, ours] = [&sibling, &own].map(|it| it.find(0x3000).unwrap().file().unwrap());
        assert!(Rc::ptr_eq(theirs, ours));
    }
}
