//! Gets from a mapping to the very file that was mapped, and not to whatever has its path now.

use std::{
    cell::{Cell, RefCell},
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use binaries::{Binary, Loaded, module_name};
use model::Reason;
use sys::{Job, Located, ProcDir, Root, Ticket};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Mapping, Services};

/// `Ok(None)` stands for a file that is not ELF.
pub type Outcome = Result<Option<Rc<Binary>>, Reason>;

enum State {
    Unopened,
    Loading(Job<Loaded>),
    Done(Outcome),
    /// Another process that shares the mapping, or this one later, may have more luck.
    Failed {
        why: Reason,
        pid: u32,
        at: u64,
    },
}

pub struct MappedFile {
    pub path: PathBuf,
    inode: u64,
    /// A time at which `path` led to this file.
    seen_at: u64,
    state: RefCell<State>,
    attempts: Cell<u8>,
}

/// The ways in to a process's files.
#[derive(Clone)]
pub struct Access {
    pub pid: u32,
    /// Its folder in `/proc` still works when the main thread has ended.
    pub tid: u32,
    pub root: Option<Arc<Root>>,
}

/// So many times, a file that failed is tried again at once for another process.
const EAGER_ATTEMPTS: u8 = 4;
const RETRY_AFTER_NS: u64 = 10_000_000_000;

impl MappedFile {
    pub fn new(path: &[u8], inode: u64, seen_at: u64) -> Self {
        let path = OsStr::from_bytes(without_deleted(path)).into();
        Self { path, inode, seen_at, state: RefCell::new(State::Unopened), attempts: Cell::new(0) }
    }

    pub fn module(&self) -> Box<str> {
        module_name(&self.path)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.inode, &self.path) == (other.inode, &other.path)
    }

    pub fn is_loaded(&self) -> bool {
        matches!(*self.state.borrow(), State::Done(_))
    }

    /// Starts to load the file if that has not been done, and gives a ticket until it is.
    pub fn binary(
        &self,
        mapping: &Mapping,
        access: &Access,
        services: &mut Services,
    ) -> Result<Outcome, Ticket> {
        let mut state = self.state.borrow_mut();
        loop {
            *state = match &*state {
                State::Done(outcome) => return Ok(outcome.clone()),
                &State::Failed { why, pid, at }
                    if (pid == access.pid || self.attempts.get() >= EAGER_ATTEMPTS)
                        && services.clock.now() < at + RETRY_AFTER_NS =>
                {
                    return Ok(Err(why));
                }
                State::Unopened | State::Failed { .. } => {
                    State::Loading(self.load(mapping, access, services))
                }
                State::Loading(job) => match job.poll()?.unwrap_or(Err(Reason::FileUnreadable)) {
                    Ok(contents) => State::Done(Ok(contents.map(|it| services.binaries.adopt(it)))),
                    Err(why) => State::Failed { why, pid: access.pid, at: services.clock.now() },
                },
            };
        }
    }

    /// `seen_at` is in Unix nanoseconds.
    pub fn wanted(&self, mapping: &Mapping, seen_at: i64) -> Wanted {
        Wanted {
            path: self.path.clone(),
            inode: self.inode,
            seen_at,
            start: mapping.start,
            end: mapping.end,
        }
    }

    fn load(&self, mapping: &Mapping, access: &Access, services: &Services) -> Job<Loaded> {
        self.attempts.set(self.attempts.get().saturating_add(1));
        let wanted = self.wanted(mapping, self.seen_at as i64 + services.clock.unix_offset());
        let (access, loader) = (access.clone(), services.binaries.loader.clone());
        // One at a time, or a file that hangs would take a worker each time that it is run.
        let lane = xxh3_64_with_seed(self.path.as_os_str().as_bytes(), self.inode);
        services.workers.run_in_lane(Some(lane), move || {
            let file = wanted.open(&access).ok_or(Reason::FileUnreadable)?;
            loader.load(file, &wanted.path, access.root.as_deref())
        })
    }
}

pub struct Wanted {
    path: PathBuf,
    inode: u64,
    seen_at: i64,
    start: u64,
    end: u64,
}

impl Wanted {
    pub fn open(&self, access: &Access) -> Option<File> {
        let through_proc = |id| {
            let folder = ProcDir::open(id).ok()?;
            // `map_files` needs a capability that the daemon may lack.
            let mapped = folder.follow(&format!("map_files/{:x}-{:x}", self.start, self.end)).ok();
            mapped.filter(|file| self.is_still_mapped(file)).or_else(|| {
                folder.follow("exe").ok().filter(|file| self.has_inode(file) && self.has_name(file))
            })
        };
        let by_path = || {
            let file = access.root.as_ref()?.locate(&self.path).ok()?;
            // A new file often gets the inode number of one just deleted.
            let about = file.stat().ok()?;
            (self.has_inode(&file) && self.is_before(about.st_ctime, about.st_ctime_nsec))
                .then_some(file)
        };
        let file =
            through_proc(access.pid).or_else(|| through_proc(access.tid)).or_else(by_path)?;
        file.open_file().ok()
    }

    /// overlayfs may put the number of the layer in the high bits.
    fn has_inode(&self, file: &Located) -> bool {
        file.stat().is_ok_and(|about| about.st_ino as u32 == self.inode as u32)
    }

    fn has_name(&self, file: &Located) -> bool {
        std::fs::read_link(file.path()).is_ok_and(|link| {
            Path::new(OsStr::from_bytes(without_deleted(link.as_os_str().as_bytes()))).file_name()
                == self.path.file_name()
        })
    }

    /// A file that overlayfs copied up has one inode number in a side-band record and another in `stat`.
    fn is_still_mapped(&self, file: &Located) -> bool {
        let is_unchanged =
            || file.stat().is_ok_and(|it| self.is_before(it.st_mtime, it.st_mtime_nsec));
        self.has_inode(file) || self.has_name(file) && is_unchanged()
    }

    fn is_before(&self, seconds: i64, nanos: u64) -> bool {
        seconds.saturating_mul(1_000_000_000).saturating_add_unsigned(nanos) <= self.seen_at
    }
}

pub fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}
