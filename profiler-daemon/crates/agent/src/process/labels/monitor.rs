//! Finds a container's monitor: the conmon or containerd shim that is the parent of its processes.
//!
//! Any user can start a program of such a name. So its paths are opened only within its own root,
//! and what it says labels only its own descendants.

use std::path::{Path, PathBuf};

use sys::{ProcDir, ProcFs, Root};

use super::cgroup::is_hex;

const MAX_GENERATIONS: usize = 64;

pub struct Monitor {
    /// Its PID and the time of its start.
    pub identity: (u32, u64),
    pub container_id: String,
    folder: ProcDir,
    /// The folder with the container's `config.json`.
    pub bundle: PathBuf,
}

impl Monitor {
    /// `id` is that of the process's container, if its cgroup tells.
    pub fn of(process: &ProcDir, id: Option<&str>, proc_fs: &ProcFs) -> Option<Self> {
        let mounts = process.mount_namespace()?;
        let mut pid = process.stat().ok()?.ppid as u32;
        for _ in 0..MAX_GENERATIONS {
            let folder = proc_fs.process(pid).ok()?;
            let stat = folder.stat().ok()?;
            let container = match stat.comm.as_str() {
                "conmon" => of_conmon(&folder),
                // The kernel cuts the name of each kind of shim to this.
                "containerd-shim" => of_shim(&folder, id),
                _ => None,
            };
            if let Some((container_id, bundle)) = container {
                // A monitor's own helpers are its children too, but they share its mounts.
                let is_ours = id.is_none_or(|id| id == container_id)
                    && is_hex(&container_id, 64)
                    && folder.mount_namespace() != Some(mounts);
                let identity = (pid, stat.starttime);
                return is_ours.then_some(Self { identity, container_id, folder, bundle });
            }
            pid = stat.ppid as u32;
        }
        None
    }

    pub fn root(&self) -> Option<Root> {
        self.folder.root().ok()
    }
}

fn option(arguments: &[String], name: &str) -> Option<String> {
    arguments.iter().skip_while(|it| *it != name).nth(1).cloned()
}

fn of_conmon(folder: &ProcDir) -> Option<(String, PathBuf)> {
    let arguments = folder.list("cmdline");
    let bundle = option(&arguments, "-b")?;
    // For `podman exec`, it is a folder within the container's bundle.
    let bundle = Path::new(&bundle).ancestors().find(|it| it.ends_with("userdata"))?;
    Some((option(&arguments, "-c")?, bundle.into()))
}

/// One shim serves all containers of a pod, and runs in the bundle of the first.
fn of_shim(folder: &ProcDir, id: Option<&str>) -> Option<(String, PathBuf)> {
    let id = id.map(String::from).or_else(|| option(&folder.list("cmdline"), "-id"))?;
    let bundle = folder.link("cwd").ok()?.parent()?.join(&id);
    Some((id, bundle))
}
