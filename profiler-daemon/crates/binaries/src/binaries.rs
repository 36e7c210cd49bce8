//! The binaries that the pipeline's thread has, and when they are dropped.

use std::{
    fs::File,
    io::Write,
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use procfs::process::MMapPath;

use crate::{
    binary::Binary,
    contents::VDSO,
    loader::{LoadedFile, Loader},
    symbol_table::Table,
};

/// Binaries that nothing maps are kept up to this size in all, in case they run again.
const MAX_UNUSED_BYTES: usize = 64 << 20;
const UNUSED_LIFE: Duration = Duration::from_secs(5);
const UNUSED_LIFE_IF_RUN_OFTEN: Duration = Duration::from_secs(120);
/// For the rules and frames of addresses, over all binaries. That is about 150,000 addresses.
const MAX_CACHED_BYTES: usize = 64 << 20;
/// Samples keep finding rare addresses, so without this the cache would grow until it was full.
const UNUSED_ADDRESS_LIFE: Duration = Duration::from_secs(300);

struct Entry {
    binary: Rc<Binary>,
    last_used: Instant,
    processes: u32,
}

pub struct Binaries {
    pub loader: Loader,
    /// Every 64-bit process has the same one as we do.
    pub vdso: Option<Rc<Binary>>,
    /// A copy in memory. arm64's vDSO has no tables, so its code is needed.
    vdso_file: Option<File>,
    /// By key.
    entries: HashMap<u64, Entry>,
    /// By the digest of their contents.
    symbol_tables: HashMap<u64, Weak<Table>>,
    addresses_checked_at: Instant,
}

impl Default for Binaries {
    fn default() -> Self {
        Self::new(Loader::default())
    }
}

impl Binaries {
    /// Threads that share a `loader` share the tables of their binaries, and give each the same key.
    pub fn new(loader: Loader) -> Self {
        let vdso_file = own_vdso();
        let load = |file: &File| loader.load(file.try_clone().ok()?, VDSO.as_ref(), None).ok()?;
        let vdso = vdso_file.as_ref().and_then(load);
        let mut binaries = Self {
            loader,
            vdso: None,
            vdso_file,
            entries: HashMap::default(),
            symbol_tables: HashMap::default(),
            addresses_checked_at: Instant::now(),
        };
        binaries.vdso = vdso.map(|file| binaries.adopt(&file));
        binaries
    }

    /// The file of a binary that no process has one for. Reading it cannot block.
    pub fn file_in_memory(&self, binary: &Rc<Binary>) -> Option<&File> {
        self.vdso_file
            .as_ref()
            .filter(|_| self.vdso.as_ref().is_some_and(|it| Rc::ptr_eq(it, binary)))
    }

    /// Gives the binary for a file that a worker has loaded.
    pub fn adopt(&mut self, loaded: &LoadedFile) -> Rc<Binary> {
        let LoadedFile { contents, id, key, .. } = loaded;
        let mut create = || {
            let shared = self.symbol_tables.get(&contents.digest).and_then(Weak::upgrade);
            let symbols = shared.unwrap_or_else(|| Rc::new(Table::open(&contents.symbols)));
            self.symbol_tables.insert(contents.digest, Rc::downgrade(&symbols));
            Binary::new(contents.clone(), *id, *key, symbols)
        };
        let entry = self.entries.entry(*key).or_insert_with(|| Entry {
            binary: Rc::new(create()),
            last_used: Instant::now(),
            processes: 0,
        });
        entry.processes = entry.processes.saturating_add(1);
        entry.binary.clone()
    }

    /// Drops what is no longer worth its memory, and says whether there was any.
    pub fn sweep(&mut self) -> bool {
        let now = Instant::now();
        let before = self.entries.len();
        let mut unused_bytes = 0;
        self.entries.retain(|_, entry| {
            if Rc::strong_count(&entry.binary) > 1 {
                entry.last_used = now;
                return true;
            }
            let life = if entry.processes > 2 { UNUSED_LIFE_IF_RUN_OFTEN } else { UNUSED_LIFE };
            // Each takes a descriptor and a mapping, however small it is.
            let bytes = entry.binary.contents.bytes().max(64 << 10);
            let keep = now - entry.last_used < life && unused_bytes + bytes <= MAX_UNUSED_BYTES;
            unused_bytes += if keep { bytes } else { 0 };
            keep
        });
        self.symbol_tables.retain(|_, table| table.strong_count() > 0);
        self.loader.sweep();
        let checks_addresses = now - self.addresses_checked_at > UNUSED_ADDRESS_LIFE;
        if checks_addresses {
            self.addresses_checked_at = now;
            self.entries.values().for_each(|entry| entry.binary.forget_unused_addresses());
        }
        let cached_bytes: usize = self.entries.values().map(|it| it.binary.trim_caches()).sum();
        if cached_bytes > MAX_CACHED_BYTES {
            self.entries.values().for_each(|entry| entry.binary.clear_caches());
        }
        checks_addresses || self.entries.len() < before
    }

    /// Keeps only the tables of binaries in use.
    pub fn shed(&mut self) {
        self.entries.retain(|_, entry| Rc::strong_count(&entry.binary) > 1);
        self.entries.values().for_each(|entry| entry.binary.clear_caches());
        self.loader.sweep();
    }
}

fn own_vdso() -> Option<File> {
    let maps = procfs::process::Process::myself().ok()?.maps().ok()?;
    let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    // SAFETY: the kernel maps the vDSO readable and unchanging for the life of the process.
    let image = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    let mut copy =
        File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(image).ok()?;
    Some(copy)
}
