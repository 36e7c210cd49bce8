//! Has workers load the files that processes map.

use std::{os::unix::ffi::OsStrExt, rc::Rc};

use binaries::{Binaries, Binary, Loader};
use model::Reason;
use runtimes::{Host, Module, Registry};
use sys::{Clock, Job, Pending, ProcFs, SECOND, Workers};

use super::{
    code_reads::CodeReads,
    debug_files::{DebugFileWatch, DebugFiles},
    file_locator::FileAccess,
    held_file::HeldFile,
    mapped_file::{Loaded, LoadedBinary, Loading, MappedFile, series_of},
    mappings::{Mapping, Mappings},
    shared_loads::SharedLoads,
    source_lookups::SourceLookups,
    startup_files::{self, StartupFiles},
};

/// So many times, a file that failed is tried again at once for another process.
const EAGER_ATTEMPTS: u8 = 4;
const RETRY_AFTER: u64 = 10 * SECOND;
/// Some file systems round a file's times down to this.
const COARSEST_FILE_TIME: u64 = 2 * SECOND;
/// A file that has not changed for this long is unlikely to be deleted as soon as it has run.
const INSTALLED_AGE: u64 = 60 * SECOND;

/// `Ok(None)` stands for a file that is not ELF.
pub type Outcome = Result<Option<Rc<Binary>>, Reason>;

pub struct Files {
    pub binaries: Binaries,
    pub code: CodeReads,
    pub sources: SourceLookups,
    debug_files: DebugFiles,
    shared_loads: SharedLoads,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
    registry: Registry,
}

impl Files {
    pub fn new(loader: Loader, host: &Host, registry: Registry) -> Self {
        let Host { workers, proc_fs, clock, .. } = host.clone();
        Self {
            binaries: Binaries::new(loader.clone()),
            code: CodeReads::new(workers.clone(), proc_fs.clone(), clock),
            sources: SourceLookups::new(loader, workers.clone(), proc_fs.clone(), clock),
            debug_files: DebugFiles::default(),
            shared_loads: SharedLoads::default(),
            workers,
            proc_fs,
            clock,
            registry,
        }
    }

    /// Starts to load the mapping's `file`, if that has not been done. `time` is that of the sample.
    pub fn binary(
        &mut self,
        mapping: &Mapping,
        file: &Rc<MappedFile>,
        access: &FileAccess,
        time: u64,
    ) -> Result<Outcome, Pending> {
        let mut loading = file.loading.borrow_mut();
        loop {
            *loading = match &*loading {
                Loading::Done { binary: Some(binary), watch: Some(watch) }
                    if watch.take_change() =>
                {
                    Loading::Reloading {
                        binary: binary.clone(),
                        job: self.load(mapping, file, access),
                    }
                }
                Loading::Done { binary, watch } => {
                    if let (Some(watch), Some(root)) = (watch, &access.root) {
                        self.debug_files.note_use(watch, root, time);
                    }
                    return Ok(Ok(binary.clone()));
                }
                Loading::Reloading { binary, job } => match job.poll() {
                    Err(_) => return Ok(Ok(Some(binary.clone()))),
                    Ok(Some(Ok(loaded))) => self.finish_loading(file, loaded),
                    Ok(_) => Loading::Done { binary: Some(binary.clone()), watch: None },
                },
                &Loading::Failed { why, pid, at }
                    if (pid == access.pid || file.attempts.get() >= EAGER_ATTEMPTS)
                        && self.clock.now() < at + RETRY_AFTER =>
                {
                    return Ok(Err(why));
                }
                Loading::NotStarted => {
                    let now = self.clock.now();
                    let join = |root| self.shared_loads.join(file, root, now);
                    match access.root.as_ref().and_then(join) {
                        Some(leader) => Loading::Following(leader),
                        None => Loading::Running(self.load(mapping, file, access)),
                    }
                }
                Loading::Following(leader) => match self.follow(leader, file, access)? {
                    Some(done) => done,
                    None => Loading::Running(self.load(mapping, file, access)),
                },
                Loading::Failed { .. } => Loading::Running(self.load(mapping, file, access)),
                Loading::Running(job) => self.poll(job, file, access)?,
            };
        }
    }

    /// Whether it is a binary that was old when it was mapped, and has been found by its path.
    pub fn is_installed(&self, file: &MappedFile) -> bool {
        file.is_later_by(INSTALLED_AGE, file.changed_at.get(), self.clock)
    }

    fn poll(
        &mut self,
        job: &Job<Loaded>,
        file: &MappedFile,
        access: &FileAccess,
    ) -> Result<Loading, Pending> {
        Ok(match job.poll()?.unwrap_or(Err(Reason::FileUnreadable)) {
            Ok(loaded) => self.finish_loading(file, loaded),
            Err(why) => Loading::Failed { why, pid: access.pid, at: self.clock.now() },
        })
    }

    /// Gives `None` unless what `leader` has loaded is sure to be `file`.
    fn follow(
        &mut self,
        leader: &MappedFile,
        file: &MappedFile,
        access: &FileAccess,
    ) -> Result<Option<Loading>, Pending> {
        let mut loading = leader.loading.borrow_mut();
        if let Loading::Running(job) = &*loading {
            *loading = self.poll(job, leader, access)?;
        }
        let Loading::Done { binary, watch } = &*loading else { return Ok(None) };
        if !file.is_later_by(COARSEST_FILE_TIME, leader.changed_at.get(), self.clock) {
            return Ok(None);
        }
        file.changed_at.set(leader.changed_at.get());
        file.runtimes.set(leader.runtimes.get());
        let watch = watch.as_ref().map(|watch| watch.copy(self.clock.now()));
        Ok(Some(Loading::Done { binary: binary.clone(), watch }))
    }

    fn finish_loading(&mut self, file: &MappedFile, loaded: Option<LoadedBinary>) -> Loading {
        let path = file.path.as_os_str().as_bytes();
        let contents = loaded.as_ref().map(|loaded| &*loaded.file.contents);
        file.runtimes.set(self.registry.found_in(&Module { path, contents }));
        let Some(LoadedBinary { file: loaded, source_file, is_at_path }) = loaded else {
            return Loading::Done { binary: None, watch: None };
        };
        file.changed_at.set(is_at_path.then(|| loaded.id.changed_at()));
        let binary = self.binaries.adopt(&loaded);
        if let Some(source_file) = source_file {
            self.sources.offer_file(&binary, source_file);
        }
        Loading::Done {
            binary: Some(binary),
            watch: loaded
                .debug_file_check
                .map(|check| DebugFileWatch::new(check, self.clock.now())),
        }
    }

    /// Call this about once a second. Says whether any binary was dropped.
    pub fn maintain(&mut self) -> bool {
        self.debug_files.start_checks(&self.workers);
        self.shared_loads.clear();
        self.code.deliver();
        self.binaries.sweep()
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
        let workers = self.workers.clone();
        self.workers.run_in_series(Some(series_of(&file.path, file.inode)), move || {
            let file = locator.open(&proc_fs, &access).ok_or(Reason::FileUnreadable)?;
            let is_at_path = locator.is_at_path(&file, &access);
            let loaded = loader.load(file, &locator.path, access.root.as_deref())?;
            Ok(loaded.map(|mut loaded| {
                let source_file = loaded
                    .source_file
                    .take()
                    .filter(|_| loaded.is_new)
                    .map(|file| HeldFile::new(file, workers));
                LoadedBinary { file: loaded, source_file, is_at_path }
            }))
        })
    }
}
