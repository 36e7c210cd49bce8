//! The two PID namespaces that matter: the daemon's own, and the one that its `/proc` shows.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy)]
pub struct PidView {
    pub proc_namespace: u32,
    pub local_namespace: u32,
}

impl PidView {
    pub fn detect() -> Result<Self> {
        let Ok(own) = procfs::process::Process::myself().and_then(|own| own.status()) else {
            let mounted = rustix::fs::statfs("/proc")
                .is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC);
            bail!(if mounted {
                "/proc belongs to a PID namespace that the profiler is not in"
            } else {
                "/proc is not mounted"
            });
        };
        let namespace = |process: &str| {
            let path = format!("/proc/{process}/ns/pid");
            fs::metadata(&path)
                .map(|it| it.ino() as u32)
                .with_context(|| format!("cannot read {path}"))
        };
        let local_namespace = namespace("self")?;
        // `NSpid` lists our id in each namespace from that of `/proc` down to our own.
        if own.nspid.is_none_or(|ids| ids.len() == 1) {
            return Ok(Self { proc_namespace: local_namespace, local_namespace });
        }
        // Any process with a single id is in the namespace of `/proc`. PID 1 may be closed to us.
        let proc_namespace = procfs::process::all_processes()?
            .flatten()
            .filter(|it| {
                it.status().is_ok_and(|status| status.nspid.is_some_and(|ids| ids.len() == 1))
            })
            .find_map(|it| namespace(&it.pid.to_string()).ok())
            .context("/proc belongs to an outer PID namespace whose processes are closed to us")?;
        Ok(Self { proc_namespace, local_namespace })
    }
}
