//! Reads each binary once, however many processes and containers run it. It runs on workers.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use model::Reason;
use sys::{Root, lock, memory};

use crate::{
    contents::{Contents, module_name},
    debug_file::{DebugFileCheck, DebugLink},
    elf::Elf,
    file_id::FileId,
};

/// Limits on binaries in use. Further ones go unnamed.
const MAX_BYTES: usize = 1 << 30;
const MAX_BINARIES: usize = 8192;
/// Only so many large files are read at once, which bounds the memory that reading takes.
const MAX_LARGE_READS: usize = 4;
const LARGE_FILE_BYTES: u64 = 16 << 20;
/// A longer read may hang, and is no longer waited for.
const LARGE_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// `None` stands for a file that is not ELF, such as a precompiled assembly.
pub type Loaded = Result<Option<LoadedFile>, Reason>;

pub struct LoadedFile {
    pub contents: Arc<Contents>,
    pub id: FileId,
    /// Equal for the same file with the same debug file, in whichever container it is.
    pub key: u64,
    pub source_file: Option<SourceFile>,
    /// Whether the file had to be read, since nothing held its contents.
    pub is_new: bool,
    /// For a binary that a debug file could say more about.
    pub debug_file_check: Option<DebugFileCheck>,
}

/// The binary or its debug file, whichever has its source lines.
pub struct SourceFile {
    pub file: File,
    pub id: FileId,
}

/// What was read with one set of candidates for the debug file.
struct Version {
    contents: Weak<Contents>,
    /// Which of the candidates was used.
    chosen: Option<usize>,
}

/// What has been read from one file.
#[derive(Default)]
struct KnownFile {
    /// `None` until the file has been read.
    link: Option<Option<Arc<DebugLink>>>,
    /// Each root has its own debug files, so there is a version for each set of candidates.
    versions: HashMap<Vec<FileId>, Version>,
}

struct LargeRead {
    began: Instant,
    device: u64,
}

#[derive(Default)]
struct Index {
    /// By id and module name. The inner lock is held while the file is read, so that it is read once.
    by_file: HashMap<(FileId, Box<str>), Arc<Mutex<KnownFile>>>,
    /// Each with its size.
    by_digest: HashMap<u64, (Weak<Contents>, usize)>,
    bytes: usize,
    large_reads: Vec<Weak<LargeRead>>,
}

#[derive(Clone, Default)]
pub struct Loader {
    index: Arc<Mutex<Index>>,
    /// Its key is secret, so that no process can make its tables pass for another's.
    hasher: RandomState,
}

impl Loader {
    /// `path` is where the file is, or was, under `root`.
    pub fn load(&self, file: File, path: &Path, root: Option<&Root>) -> Loaded {
        let id = FileId::of(&file).map_err(|_| Reason::FileUnreadable)?;
        let module = module_name(path);
        let known = lock(&self.index).by_file.entry((id, module.clone())).or_default().clone();
        let parse = || Elf::parse(file.try_clone().map_err(|_| Reason::FileUnreadable)?);

        let link = lock(&known).link.clone();
        let link = match link {
            Some(link) => link,
            None => {
                let Some(elf) = parse()? else { return Ok(None) };
                lock(&known).link.insert(DebugLink::of(&elf).map(Arc::new)).clone()
            }
        };
        let candidates = link.as_ref().zip(root).map(|(link, root)| link.candidates(path, root));
        let candidates = candidates.unwrap_or_default();
        let found: Vec<_> = candidates.iter().map(|candidate| candidate.id).collect();

        let mut known = lock(&known);
        let version = known.versions.get(&found);
        let is_new = version.is_none_or(|it| it.contents.strong_count() == 0);
        let (contents, chosen) = match version
            .and_then(|it| Some((it.contents.upgrade()?, it.chosen)))
        {
            Some(known) => known,
            None => {
                let _turn = (id.len > LARGE_FILE_BYTES).then(|| self.wait_for_turn(id.device));
                // Large sections make claims of their own.
                let _room = memory::claim(id.len.min(256 << 10)).ok_or(Reason::FileTooLarge)?;
                let elf = parse()?.ok_or(Reason::FileUnreadable)?;
                let (chosen, debug) =
                    link.as_ref().and_then(|link| link.choose(&candidates)).unzip();
                let digest = self.hasher.build_hasher();
                let contents = self.share(Contents::read(&elf, debug.as_ref(), module, digest)?)?;
                let version = Version { contents: Arc::downgrade(&contents), chosen };
                known.versions.insert(found.clone(), version);
                (contents, chosen)
            }
        };
        let debug = chosen.and_then(|index| candidates.into_iter().nth(index));
        let debug_id = debug.as_ref().map(|debug| debug.id);
        let key = self.hasher.hash_one((contents.digest, id.across_mounts(), debug_id));
        let debug =
            debug.filter(|_| !contents.is_go()).map(|it| SourceFile { file: it.file, id: it.id });
        let source_file = contents.has_sources.then(|| debug.unwrap_or(SourceFile { file, id }));
        let debug_file_check = link.map(|link| DebugFileCheck { link, path: path.into(), found });
        Ok(Some(LoadedFile { contents, id, key, source_file, is_new, debug_file_check }))
    }

    /// One file system gets half of the turns, since all of its files may hang.
    fn wait_for_turn(&self, device: u64) -> Arc<LargeRead> {
        loop {
            let mut index = lock(&self.index);
            let reads = &mut index.large_reads;
            let is_recent = |read: Arc<LargeRead>| read.began.elapsed() < LARGE_READ_TIMEOUT;
            reads.retain(|read| read.upgrade().is_some_and(is_recent));
            let on_device = reads.iter().filter_map(Weak::upgrade).filter(|it| it.device == device);
            if reads.len() < MAX_LARGE_READS && on_device.count() < MAX_LARGE_READS / 2 {
                let turn = Arc::new(LargeRead { began: Instant::now(), device });
                reads.push(Arc::downgrade(&turn));
                return turn;
            }
            drop(index);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Gives the equal contents of another file, if there are any.
    fn share(&self, contents: Contents) -> Result<Arc<Contents>, Reason> {
        let mut index = lock(&self.index);
        if let Some(equal) = index.by_digest.get(&contents.digest).and_then(|it| it.0.upgrade()) {
            return Ok(equal);
        }
        let bytes = contents.bytes();
        if index.bytes + bytes > MAX_BYTES || index.by_digest.len() >= MAX_BINARIES {
            return Err(Reason::FileTooLarge);
        }
        let contents = Arc::new(contents);
        index.bytes += bytes;
        index.by_digest.insert(contents.digest, (Arc::downgrade(&contents), bytes));
        Ok(contents)
    }

    /// Forgets the files whose contents have been dropped.
    pub(crate) fn sweep(&self) {
        let mut index = lock(&self.index);
        index.by_digest.retain(|_, (contents, _)| contents.strong_count() > 0);
        index.by_file.retain(|_, known| {
            // A worker that holds it may hang.
            let Some(known) = Arc::get_mut(known) else { return true };
            let versions = &mut lock(known).versions;
            versions.retain(|_, version| version.contents.strong_count() > 0);
            !versions.is_empty()
        });
        index.bytes = index.by_digest.values().map(|(_, bytes)| bytes).sum();
    }
}
