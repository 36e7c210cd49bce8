//! The executable parts of one address space.

use std::{collections::BTreeMap, rc::Rc};

use sys::Region;

use super::MappedFile;

/// Unmappings are not reported, so a process could pile up entries. At this many they are
/// dropped, and read again from `/proc`.
const MAX_MAPPINGS: usize = 100_000;
/// .NET maps its generated code twice, through this file.
const DOTNET_CODE: &[u8] = b"/memfd:doublemapper";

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
pub struct Mappings {
    by_start: BTreeMap<u64, Mapping>,
    pub has_dotnet_code: bool,
}

impl Mappings {
    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        (address < mapping.end && mapping.since <= time).then_some(mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.by_start.values()
    }

    pub fn files(&self) -> impl Iterator<Item = (&Mapping, &Rc<MappedFile>)> {
        self.by_start.values().filter_map(|mapping| match &mapping.backing {
            Backing::File(file) => Some((mapping, file)),
            _ => None,
        })
    }

    pub fn is_overfull(&self) -> bool {
        self.by_start.len() > MAX_MAPPINGS
    }

    /// From a side-band record.
    pub fn add(&mut self, region: Region, time: u64) {
        self.has_dotnet_code |= region.path.starts_with(DOTNET_CODE);
        let mut mapping = Mapping::new(region, time, time);
        // A JIT compiler's memory is announced again whenever it grows or changes its protection.
        let is_anonymous = |it: &Mapping| matches!(it.backing, Backing::Anonymous);
        let overlapped = self
            .by_start
            .range(..mapping.end)
            .rev()
            .map(|(_, it)| it)
            .take_while(|it| it.end > mapping.start);
        if is_anonymous(&mapping) && overlapped.clone().all(is_anonymous) {
            if overlapped.clone().any(|it| it.start <= mapping.start && mapping.end <= it.end) {
                return;
            }
            mapping.since = overlapped.map(|it| it.since).min().unwrap_or(time);
        }
        self.insert(mapping);
    }

    /// From `/proc`, as it was at some moment between `asked` and `now`.
    pub fn replace(&mut self, regions: Vec<Region>, asked: u64, now: u64) {
        let old = std::mem::take(self);
        for region in regions {
            self.has_dotnet_code |= region.path.starts_with(DOTNET_CODE);
            let mut mapping = Mapping::new(region, 0, now);
            if let Some(known) = old.find(mapping.start, now)
                && let (Backing::File(known_file), Backing::File(file)) =
                    (&known.backing, &mut mapping.backing)
                && known_file.is_same(file)
            {
                // A sample from before it was mapped must not get its names.
                mapping.since = known.since;
                // The file may be out of reach by now, so keep what was loaded from it.
                if known_file.is_loaded() {
                    *file = known_file.clone();
                }
            }
            self.insert(mapping);
        }
        old.by_start
            .into_values()
            .filter(|mapping| mapping.since >= asked)
            .for_each(|it| self.insert(it));
    }

    fn insert(&mut self, new: Mapping) {
        while let Some((&key, _)) =
            self.by_start.range(..new.end).next_back().filter(|(_, it)| it.end > new.start)
            && let Some(old) = self.by_start.remove(&key)
        {
            if old.end > new.end {
                self.by_start.insert(new.end, Mapping { start: new.end, ..old.clone() });
            }
            if old.start < new.start {
                self.by_start.insert(old.start, Mapping { end: new.start, ..old });
            }
        }
        self.by_start.insert(new.start, new);
    }
}

impl Mapping {
    fn new(region: Region, since: u64, seen_at: u64) -> Self {
        let Region { start, end, offset, inode, path } = region;
        let is_memory = [DOTNET_CODE, b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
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
    mappings.replace(vec![region(0x2000, 0x3000, 0x9000)], 30, 30);
    assert!(mappings.find(0x2000, 15).is_none());

    let memory = |start, end| Region { inode: 0, ..region(start, end, 0) };
    mappings.add(memory(0x8000, 0x9000), 40);
    mappings.add(memory(0x7000, 0x9000), 50);
    assert!(mappings.find(0x8000, 45).is_some());
}
