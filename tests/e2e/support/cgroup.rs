use std::{fs, path::PathBuf};

use super::checks::eventually;

/// A cgroup with a memory limit. Make it before its processes, so that it outlives them.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_memory(bytes: u64) -> Self {
        let (top, limit) = match fs::exists("/sys/fs/cgroup/memory").unwrap() {
            true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            false => ("/sys/fs/cgroup", "memory.max"),
        };
        let group = Self(format!("{top}/profiler-test-{}", fastrand::u64(..)).into());
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(limit), bytes.to_string()).unwrap();
        group
    }

    /// Put this before a command.
    pub fn wrapper(&self) -> String {
        format!("sh -c 'echo $$ >{}/cgroup.procs; exec \"$@\"' -", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        eventually("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}
