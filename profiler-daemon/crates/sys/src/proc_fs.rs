//! The `/proc` file system, or a folder that a test has laid out like it.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
    sync::Arc,
};

use procfs::process::Stat;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{pid_view::PidView, proc_dir::ProcDir};

#[derive(Clone)]
pub struct ProcFs {
    folder: Arc<Path>,
    /// Whether its PIDs are those of the daemon's own namespace, which side-band records use.
    has_local_pids: bool,
    own_local_pid: u32,
}

impl ProcFs {
    pub fn system() -> Self {
        Self {
            folder: Path::new("/proc").into(),
            has_local_pids: PidView::detect()
                .is_ok_and(|view| view.proc_namespace == view.local_namespace),
            own_local_pid: std::process::id(),
        }
    }

    /// For tests. `own_pid` is the PID that the daemon is to take for its own.
    pub fn at(folder: &Path, own_pid: u32) -> Self {
        Self { folder: folder.into(), has_local_pids: true, own_local_pid: own_pid }
    }

    /// `id` may be that of any thread.
    pub fn process(&self, id: u32) -> io::Result<ProcDir> {
        ProcDir::open(&self.folder.join(id.to_string()))
    }

    /// Opens the process only if it is still the one that started at `start_ticks`.
    pub fn same_process(&self, pid: u32, start_ticks: u64) -> Option<(ProcDir, Stat)> {
        let folder = self.process(pid).ok()?;
        let stat = folder.stat().ok().filter(|stat| stat.starttime == start_ticks)?;
        Some((folder, stat))
    }

    /// Opens the process that side-band records call `local_pid`.
    pub fn local_process(&self, local_pid: u32) -> Option<ProcDir> {
        self.process(self.pid_of_local(local_pid)?).ok()
    }

    /// The daemon's PID as side-band records give it.
    pub fn own_local_pid(&self) -> u32 {
        self.own_local_pid
    }

    /// The daemon's PID as this `/proc` shows it.
    pub fn own_pid(&self) -> Option<u32> {
        self.pid_of_local(self.own_local_pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> + use<> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Opens a file that belongs to no process, such as `kallsyms`.
    pub fn open(&self, name: &str) -> io::Result<File> {
        File::open(self.folder.join(name))
    }

    fn pid_of_local(&self, local_pid: u32) -> Option<u32> {
        if self.has_local_pids {
            return Some(local_pid);
        }
        let handle = pidfd_open(Pid::from_raw(local_pid as i32)?, PidfdFlags::empty()).ok()?;
        let info = self.open(&format!("self/fdinfo/{}", handle.as_raw_fd())).ok()?;
        let info = io::read_to_string(info).ok()?;
        info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
    }
}
