//! Loads each binary once, however many processes and containers run it.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io::Write,
    os::unix::fs::MetadataExt,
    path::Path,
    rc::Rc,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use model::Reason;
use procfs::process::MMapPath;
use sys::{Root, lock, memory};

use super::{Binary, Contents, contents::VDSO, module_name};

/// Limits on binaries in use. Further ones go unnamed.
const MAX_BYTES: usize = 1 << 30;
const MAX_BINARIES: usize = 8192;
/// Only so many large files are read at once, which bounds the memory that reading takes.
const MAX_LARGE_READS: usize = 4;
const LARGE_FILE_BYTES: u64 = 16 << 20;
/// A longer read may hang, and is no longer waited for.
const LARGE_READ_PATIENCE: Duration = Duration::from_secs(3);
/// Binaries that nothing maps are kept up to this size in all, in case they run again.
const MAX_UNUSED_BYTES: usize = 64 << 20;
const UNUSED_LIFE: Duration = Duration::from_secs(5);
const UNUSED_LIFE_IF_RUN_OFTEN: Duration = Duration::from_secs(120);
/// Addresses whose rule and frame are remembered, over all binaries.
const MAX_STEPS: usize = 500_000;

/// `None` stands for a file that is not ELF, such as a precompiled .NET assembly.
pub type Loaded = Result<Option<Arc<Contents>>, Reason>;

/// Changes whenever a file's bytes may have: device, inode, size, change time and name.
type Stamp = (u64, u64, u64, i64, i64, Box<str>);

#[derive(Default)]
struct Shelves {
    /// The inner lock is held while the file is read, so that it is read once.
    by_stamp: HashMap<Stamp, Arc<Mutex<Weak<Contents>>>>,
    by_digest: HashMap<u128, (Weak<Contents>, usize)>,
    bytes: usize,
    /// When each began, and on which device.
    large_reads: Vec<Weak<(Instant, u64)>>,
}

/// The half of the cache that workers use.
#[derive(Clone)]
pub struct Loader {
    shelves: Arc<Mutex<Shelves>>,
    seed: u64,
}

impl Loader {
    pub fn new() -> Self {
        Self { shelves: Arc::default(), seed: RandomState::new().hash_one(0) }
    }

    /// `path` is where the file is, or was, under `root`.
    pub fn load(&self, file: File, path: &Path, root: Option<&Root>) -> Loaded {
        let about = file.metadata().map_err(|_| Reason::FileUnreadable)?;
        let stamp = (
            about.dev(),
            about.ino(),
            about.len(),
            about.ctime(),
            about.ctime_nsec(),
            module_name(path),
        );
        let place = lock(&self.shelves).by_stamp.entry(stamp).or_default().clone();
        let mut place = lock(&place);
        if let Some(known) = place.upgrade() {
            return Ok(Some(known));
        }
        let _turn = (about.len() > LARGE_FILE_BYTES).then(|| self.wait_for_turn(about.dev()));
        // Large sections make claims of their own.
        let _room = memory::claim(about.len().min(256 << 10)).ok_or(Reason::FileTooLarge)?;
        let Some(contents) = Contents::read(file, path, root, self.seed)? else { return Ok(None) };
        let contents = self.shelve(contents)?;
        *place = Arc::downgrade(&contents);
        Ok(Some(contents))
    }

    /// One file system gets half of the turns, since all of its files may hang.
    fn wait_for_turn(&self, device: u64) -> Arc<(Instant, u64)> {
        loop {
            let mut shelves = lock(&self.shelves);
            let reads = &mut shelves.large_reads;
            reads.retain(|it| it.upgrade().is_some_and(|it| it.0.elapsed() < LARGE_READ_PATIENCE));
            let nearby = reads.iter().filter_map(Weak::upgrade).filter(|it| it.1 == device).count();
            if reads.len() < MAX_LARGE_READS && nearby < MAX_LARGE_READS / 2 {
                let turn = Arc::new((Instant::now(), device));
                reads.push(Arc::downgrade(&turn));
                return turn;
            }
            drop(shelves);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn shelve(&self, contents: Contents) -> Result<Arc<Contents>, Reason> {
        let mut shelves = lock(&self.shelves);
        if let Some(twin) =
            shelves.by_digest.get(&contents.digest).and_then(|(twin, _)| twin.upgrade())
        {
            return Ok(twin);
        }
        let bytes = contents.bytes();
        if shelves.bytes + bytes > MAX_BYTES || shelves.by_digest.len() >= MAX_BINARIES {
            return Err(Reason::FileTooLarge);
        }
        let contents = Arc::new(contents);
        shelves.bytes += bytes;
        shelves.by_digest.insert(contents.digest, (Arc::downgrade(&contents), bytes));
        Ok(contents)
    }

    fn sweep(&self) {
        let mut shelves = lock(&self.shelves);
        shelves.by_digest.retain(|_, (contents, _)| contents.strong_count() > 0);
        shelves
            .by_stamp
            .retain(|_, place| Arc::strong_count(place) > 1 || lock(place).strong_count() > 0);
        shelves.bytes = shelves.by_digest.values().map(|(_, bytes)| bytes).sum();
    }
}

struct Entry {
    binary: Rc<Binary>,
    last_used: Instant,
    processes: u32,
}

/// The half of the cache that the pipeline uses.
pub struct Binaries {
    pub loader: Loader,
    /// Every 64-bit process has the same one as we do.
    pub vdso: Option<Rc<Binary>>,
    entries: HashMap<u128, Entry>,
}

impl Binaries {
    pub fn new() -> Self {
        let loader = Loader::new();
        let vdso = own_vdso().and_then(|file| loader.load(file, VDSO.as_ref(), None).ok()?);
        Self { loader, vdso: vdso.map(Binary::new).map(Rc::new), entries: HashMap::default() }
    }

    pub fn adopt(&mut self, contents: Arc<Contents>) -> Rc<Binary> {
        let entry = self.entries.entry(contents.digest).or_insert_with(|| Entry {
            binary: Rc::new(Binary::new(contents)),
            last_used: Instant::now(),
            processes: 0,
        });
        entry.processes = entry.processes.saturating_add(1);
        entry.binary.clone()
    }

    /// Drops what is no longer worth its memory, and says whether there was any.
    pub fn sweep(&mut self) -> bool {
        let (now, before) = (Instant::now(), self.entries.len());
        let mut unused_bytes = 0;
        self.entries.retain(|_, entry| {
            if Rc::strong_count(&entry.binary) > 1 {
                entry.last_used = now;
                return true;
            }
            let life = if entry.processes > 2 { UNUSED_LIFE_IF_RUN_OFTEN } else { UNUSED_LIFE };
            let bytes = entry.binary.contents.bytes();
            let keep = now - entry.last_used < life && unused_bytes + bytes <= MAX_UNUSED_BYTES;
            unused_bytes += if keep { bytes } else { 0 };
            keep
        });
        self.loader.sweep();
        if self.entries.values().map(|entry| entry.binary.remembered()).sum::<usize>() > MAX_STEPS {
            self.entries.values().for_each(|entry| entry.binary.forget());
        }
        self.entries.len() < before
    }

    /// Keeps only the tables of binaries in use.
    pub fn shed(&mut self) {
        self.entries.retain(|_, entry| Rc::strong_count(&entry.binary) > 1);
        self.entries.values().for_each(|entry| entry.binary.forget());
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
