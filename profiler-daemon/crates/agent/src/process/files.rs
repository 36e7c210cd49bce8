//! Has workers load the files that processes map.

use std::{os::unix::ffi::OsStrExt, path::Path, rc::Rc};

use binaries::{Binaries, Binary, Loaded};
use model::Reason;
use runtimes::{Module, Registry};
use sys::{Clock, Job, Pending, ProcFs, SECOND, Workers};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    file_locator::FileAccess,
    mapped_file::{Loading, MappedFile},
    mappings::{Mapping, Mappings},
    startup_files::{self, StartupFiles},
};

/// So many times, a file that failed is tried again at once for another process.
const EAGER_ATTEMPTS: u8 = 4;
const RETRY_AFTER: u64 = 10 * SECOND;

/// `Ok(None)` stands for a file that is not ELF.
pub type Outcome = Result<Option<Rc<Binary>>, Reason>;

pub struct Files {
    pub binaries: Binaries,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
    registry: Registry,
}

impl Files {
    pub fn new(workers: Workers, proc_fs: ProcFs, clock: Clock, registry: Registry) -> Self {
        Self { binaries: Binaries::new(), workers, proc_fs, clock, registry }
    }

    /// Starts to load the mapping's `file`, if that has not been done.
    pub fn binary(
        &mut self,
        mapping: &Mapping,
        file: &MappedFile,
        access: &FileAccess,
    ) -> Result<Outcome, Pending> {
        let mut loading = file.loading.borrow_mut();
        loop {
            *loading = match &*loading {
                Loading::Done(binary) => return Ok(Ok(binary.clone())),
                &Loading::Failed { why, pid, at }
                    if (pid == access.pid || file.attempts.get() >= EAGER_ATTEMPTS)
                        && self.clock.now() < at + RETRY_AFTER =>
                {
                    return Ok(Err(why));
                }
                Loading::NotStarted | Loading::Failed { .. } => {
                    Loading::Running(self.load(mapping, file, access))
                }
                Loading::Running(job) => match job.poll()?.unwrap_or(Err(Reason::FileUnreadable)) {
                    Ok(contents) => {
                        let path = file.path.as_os_str().as_bytes();
                        let module = Module { path, contents: contents.as_deref() };
                        file.runtimes.set(self.registry.found_in(&module));
                        Loading::Done(contents.map(|contents| self.binaries.adopt(contents)))
                    }
                    Err(why) => Loading::Failed { why, pid: access.pid, at: self.clock.now() },
                },
            };
        }
    }

    /// Whether `mapping`, one of `mappings`, has been there since the program started.
    pub fn is_from_startup(
        &self,
        mapping: &Mapping,
        mappings: &Mappings,
        known: &mut StartupFiles,
        access: &FileAccess,
    ) -> Result<bool, Pending> {
        known.contains(mapping, || {
            let candidates = startup_files::candidates(mappings, self.clock);
            let proc_fs = self.proc_fs.clone();
            let access = access.clone();
            self.workers.run(move || startup_files::find(&candidates, &proc_fs, &access))
        })
    }

    fn load(&self, mapping: &Mapping, file: &MappedFile, access: &FileAccess) -> Job<Loaded> {
        file.attempts.set(file.attempts.get().saturating_add(1));
        let locator = file.locator(mapping.start..mapping.end, self.clock);
        let access = access.clone();
        let loader = self.binaries.loader.clone();
        let proc_fs = self.proc_fs.clone();
        self.workers.run_in_series(Some(series_of(&file.path, file.inode)), move || {
            let file = locator.open(&proc_fs, &access).ok_or(Reason::FileUnreadable)?;
            loader.load(file, &locator.path, access.root.as_deref())
        })
    }
}

/// A file is loaded by one worker at a time, or one that hangs would take a worker each time it ran.
pub fn series_of(path: &Path, inode: u64) -> u64 {
    xxh3_64_with_seed(path.as_os_str().as_bytes(), inode)
}
