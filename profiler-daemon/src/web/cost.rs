//! The daemon's own use of CPU, memory and files, as the kernel reports it.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

pub struct Cost {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
    /// `None` in a process with no BPF maps, such as `profiler serve`.
    pub bpf_map_bytes: Option<u64>,
    /// `None` unless `kernel.bpf_stats_enabled` has made the kernel time our programs.
    pub bpf_seconds: Option<f64>,
}

impl Cost {
    pub fn read() -> Result<Self> {
        // These are keyed by the kernel's id, since several descriptors may refer to one object.
        let mut maps = BTreeMap::new();
        let mut programs = BTreeMap::new();
        let mut open_files = 0;
        for entry in fs::read_dir("/proc/self/fd")?.flatten() {
            open_files += 1;
            let target = fs::read_link(entry.path()).unwrap_or_default();
            let (totals, id, amount) = match target.to_str() {
                Some("anon_inode:bpf-map") => (&mut maps, "map_id:", "memlock:"),
                Some("anon_inode:bpf-prog") => (&mut programs, "prog_id:", "run_time_ns:"),
                _ => continue,
            };
            let path = format!("/proc/self/fdinfo/{}", entry.file_name().display());
            let fdinfo = fs::read_to_string(path).unwrap_or_default();
            let field = |name| -> Option<u64> {
                fdinfo.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
            };
            if let (Some(id), Some(amount)) = (field(id), field(amount)) {
                totals.insert(id, amount);
            }
        }
        let total = |amounts: BTreeMap<_, u64>| Some(amounts.values().sum()).filter(|&sum| sum > 0);
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        Ok(Self {
            cpu_seconds: cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9,
            resident_bytes: Process::myself()?.statm()?.resident * procfs::page_size(),
            open_files,
            bpf_map_bytes: total(maps),
            bpf_seconds: total(programs).map(|nanos: u64| nanos as f64 / 1e9),
        })
    }
}
