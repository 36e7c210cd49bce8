use std::{fs, path::PathBuf};

use super::checks::eventually;

/// A cgroup with a limit. Make it before its processes, so that it outlives them.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_memory(bytes: u64) -> Self {
        Self::new("memory", ("memory.limit_in_bytes", "memory.max"), bytes)
    }

    /// Of one CPU, in the default period of 100 ms.
    pub fn with_cpu_percent(percent: u64) -> Self {
        Self::new("cpu", ("cpu.cfs_quota_us", "cpu.max"), 1000 * percent)
    }

    /// `files` has the limit's name in version 1 and in version 2.
    fn new(controller: &str, files: (&str, &str), value: u64) -> Self {
        let (top, limit) = match format!("/sys/fs/cgroup/{controller}") {
            top if fs::exists(&top).unwrap() => (top, files.0),
            _ => ("/sys/fs/cgroup".into(), files.1),
        };
        let group = Self(format!("{top}/profiler-test-{}", fastrand::u64(..)).into());
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(limit), value.to_string()).unwrap();
        group
    }

    /// The kernel adds up the time of all CPUs, so this is no more than the periods that were cut short.
    pub fn throttled_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.0.join("cpu.stat")).unwrap();
        let number = |key| stat.lines().find_map(|it| it.strip_prefix(key)?.parse::<f64>().ok());
        let nanos = number("throttled_time ").or(number("throttled_usec ").map(|it| 1e3 * it));
        (nanos.unwrap() / 1e9).min(0.1 * number("nr_throttled ").unwrap())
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
