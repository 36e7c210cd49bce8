//! For `doctor`: how well one process could be unwound and named. It is only read, never contacted.

use std::{collections::BTreeMap, io, os::unix::ffi::OsStrExt, sync::Arc};

use binaries::{Contents, Loader};
use model::Reason;
use runtimes::{Attach, Host, Module, ProcessRuntimes, Registry, Target};
use sys::{Clock, ProcDir, ProcFs, Waker, Workers};

use super::{file_locator::FileAccess, mappings::Mappings};

type LoadedContents = Result<Arc<Contents>, Reason>;

pub struct Examination {
    /// Its PID in its own namespace.
    pub ns_pid: u32,
    /// The module name of each mapped binary, and what could be loaded of it.
    pub binaries: Vec<(Box<str>, LoadedContents)>,
    /// If it has generated code or a runtime that can make some: how that is named, or else the
    /// problem and its fix.
    pub generated_code: Option<Result<String, String>>,
}

/// Fails if the process's mappings or root are closed to us.
pub fn examine(proc_fs: &ProcFs, pid: u32, folder: &ProcDir) -> io::Result<Examination> {
    let clock = Clock::system();
    let registry = Registry::BUILT_IN;
    let regions = folder.regions()?;
    let root = Arc::new(folder.root()?);
    let ns_pid = folder.status_numbers("NSpid").pop().unwrap_or(pid);
    let mut mappings = Mappings::default();
    mappings.replace(&regions, clock.now()..clock.now(), None, registry);

    let loader = Loader::default();
    let access = FileAccess { pid, tid: pid, root: Some(root.clone()) };
    let files: BTreeMap<_, _> =
        mappings.files().map(|(mapping, file)| (&file.path, (mapping, file))).collect();
    let mut has_generated_code = mappings.has_generated_code;
    let mut kinds = mappings.runtimes;
    let mut binaries = vec![];
    for (path, (mapping, file)) in files {
        let opened = file.locator(mapping.start..mapping.end, clock).open(proc_fs, &access);
        let loaded = opened
            .ok_or(Reason::FileUnreadable)
            .and_then(|opened| loader.load(opened, path, Some(&root)));
        match loaded.transpose() {
            Some(outcome) => {
                let contents = outcome.map(|it| it.contents);
                let path = path.as_os_str().as_bytes();
                kinds.add(registry.found_in(&Module { path, contents: contents.as_deref().ok() }));
                binaries.push((file.module(), contents));
            }
            None => has_generated_code = true,
        }
    }

    let stat = folder.stat()?;
    if !has_generated_code
        && !registry.has_interpreter(kinds)
        && registry.launcher(&stat.comm).is_none()
    {
        return Ok(Examination { ns_pid, binaries, generated_code: None });
    }
    let workers = Workers::new(Waker::new()?, clock, 1);
    let target = Target {
        host: Host { clock, proc_fs: proc_fs.clone(), workers, sessions: Arc::default() },
        pid,
        ns_pid,
        local_pid: 0,
        start_time: clock.since_boot(stat.starttime),
        root,
        owners: folder.status_numbers("Uid"),
    };
    let mut runtimes = ProcessRuntimes::new(target, clock.now());
    runtimes.start(kinds, registry, &Attach::default());
    Ok(Examination { ns_pid, binaries, generated_code: Some(runtimes.diagnose()) })
}
