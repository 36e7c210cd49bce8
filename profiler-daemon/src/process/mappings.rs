//! The executable parts of one address space.

use std::{collections::BTreeMap, rc::Rc};

use super::MappedFile;
use crate::capture::sideband::Region;

/// Unmappings are not reported, so a process could pile up entries. At this many they are
/// dropped, and read again from `/proc`.
const MAX_MAPPINGS: usize = 100_000;

#[derive(Clone)]
pub enum Backing {
    Anonymous,
    Vdso,
    File(Rc<MappedFile>),
}

#[derive(Clone)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Add this to an address to get its offset in the file.
    pub to_offset: u64,
    /// When it was made. Zero if it was read from `/proc`.
    since: u64,
    pub backing: Backing,
}

#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end && mapping.since <= time).then_some(mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Mapping, &Rc<MappedFile>)> {
        self.0.values().filter_map(|mapping| match &mapping.backing {
            Backing::File(file) => Some((mapping, file)),
            _ => None,
        })
    }

    pub fn is_overfull(&self) -> bool {
        self.0.len() > MAX_MAPPINGS
    }

    /// From a side-band record.
    pub fn add(&mut self, region: Region, time: u64) {
        let mut mapping = Mapping::new(region, time, time);
        if let Some(old) = self.find(mapping.start, time) {
            match (&old.backing, &mapping.backing) {
                // A JIT compiler announces its code again with each change of protection.
                (Backing::Anonymous, Backing::Anonymous) if mapping.end <= old.end => return,
                (Backing::Anonymous, Backing::Anonymous) => mapping.since = old.since,
                _ => {}
            }
        }
        self.insert(mapping);
    }

    /// From `/proc`, as it was at some moment between `asked` and `now`.
    pub fn replace(&mut self, regions: Vec<Region>, asked: u64, now: u64) {
        let old = std::mem::take(self);
        for region in regions {
            let mut mapping = Mapping::new(region, 0, now);
            // The file may be out of reach by now, so keep what was loaded from it.
            if let (Some(Backing::File(known)), Backing::File(file)) =
                (old.find(mapping.start, now).map(|it| &it.backing), &mut mapping.backing)
                && known.is_loaded_copy_of(file)
            {
                *file = known.clone();
            }
            self.insert(mapping);
        }
        old.0.into_values().filter(|mapping| mapping.since >= asked).for_each(|it| self.insert(it));
    }

    fn insert(&mut self, new: Mapping) {
        while let Some((&key, _)) =
            self.0.range(..new.end).next_back().filter(|(_, it)| it.end > new.start)
            && let Some(old) = self.0.remove(&key)
        {
            if old.end > new.end {
                self.0.insert(new.end, Mapping { start: new.end, ..old.clone() });
            }
            if old.start < new.start {
                self.0.insert(old.start, Mapping { end: new.start, ..old });
            }
        }
        self.0.insert(new.start, new);
    }
}

impl Mapping {
    fn new(region: Region, since: u64, seen_at: u64) -> Self {
        let Region { start, end, offset, inode, path } = region;
        // .NET maps its generated code twice, through this file.
        let is_memory = [&b"/memfd:doublemapper"[..], b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
        let backing = match &*path {
            b"[vdso]" => Backing::Vdso,
            path if inode == 0 || is_memory.iter().any(|it| path.starts_with(it)) => {
                Backing::Anonymous
            }
            path => Backing::File(Rc::new(MappedFile::new(path, inode, seen_at))),
        };
        let offset = if matches!(backing, Backing::File(_)) { offset } else { 0 };
        Self { start, end, to_offset: offset.wrapping_sub(start), since, backing }
    }
}

#[test]
fn a_new_mapping_splits_the_old_and_is_unknown_to_earlier_samples() {
    let region =
        |start, end, offset| Region { start, end, offset, inode: 1, path: b"/a"[..].into() };
    let mut mappings = Mappings::default();
    mappings.add(region(0x1000, 0x5000, 0), 10);
    mappings.add(region(0x2000, 0x3000, 0x9000), 20);
    let offset = |address: u64, time| {
        mappings.find(address, time).map(|it| address.wrapping_add(it.to_offset))
    };
    assert_eq!(
        [0x1fff, 0x2000, 0x3000, 0x5000].map(|it| offset(it, 20)),
        [Some(0xfff), Some(0x9000), Some(0x2000), None]
    );
    assert_eq!(offset(0x2000, 15), None);
}
