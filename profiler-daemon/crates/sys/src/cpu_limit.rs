//! The limits on a process's CPU time that its cgroups set, and how long those have held it up.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Component, Path},
};

use crate::{proc_dir::ProcDir, root::Root};

const MOUNTS: &str = "/sys/fs/cgroup";
/// A pod and its container have two.
const MAX_LIMITS: usize = 4;
const MICROSECOND: u64 = 1000;

pub struct CpuLimit {
    /// The CPU time that the cgroup may use in each period.
    pub quota_ns: u64,
    period_ns: u64,
    /// It is known to be the kernel's own `cpu.stat`, so a read never hangs.
    stat: File,
    total: Throttled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Throttled {
    pub nanos: u64,
    /// Those in which the quota ran out.
    pub periods: u64,
}

impl CpuLimit {
    /// Those of the process's cgroup and of the cgroups above it. `None` if they cannot be seen.
    pub fn find(process: &ProcDir) -> io::Result<Option<Vec<Self>>> {
        let cgroups = process.text("cgroup")?;
        let path_of = |controller| {
            cgroups.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers.split(',').any(|it| it == controller).then_some(Path::new(path))
            })
        };
        let (top, path) = match (path_of("cpu"), path_of("")) {
            (Some(path), _) => (Path::new(MOUNTS).join("cpu"), path),
            (None, Some(path)) => (MOUNTS.into(), path),
            (None, None) => return Ok(Some(vec![])),
        };
        let is_below = path.components().all(|part| matches!(part, Component::Normal(_)));
        if is_below && top.join(path).exists() {
            let own = Root::at("/")?;
            let limits = path.ancestors().filter_map(|it| Self::open(&own, &top.join(it)));
            return Ok(Some(limits.take(MAX_LIMITS).collect()));
        }
        // A daemon in a container sees only its own cgroup, but so does the other container. The top of
        // a whole hierarchy has no `cpu.max`, and only it has a `release_agent`.
        let root = process.root()?;
        let has = |name| root.locate(&top.join(name)).is_ok();
        let is_own_cgroup = has("cpu.max") || has("cpu.cfs_quota_us") && !has("release_agent");
        Ok(is_own_cgroup.then(|| Vec::from_iter(Self::open(&root, &top))))
    }

    /// `None` if the cgroup has no limit.
    fn open(root: &Root, folder: &Path) -> Option<Self> {
        let open = |name| root.open_file(&folder.join(name)).ok().filter(is_of_cgroups);
        let text = |name| read(&open(name)?);
        let limit = text("cpu.max")
            .or_else(|| Some(text("cpu.cfs_quota_us")? + &text("cpu.cfs_period_us")?))?;
        let mut micros = limit.split_whitespace().map(|word| word.parse::<u64>().ok());
        let mut nanos = || micros.next()??.checked_mul(MICROSECOND);
        let (quota_ns, period_ns, stat) = (nanos()?, nanos()?, open("cpu.stat")?);
        Some(Self { quota_ns, period_ns, total: parse(&read(&stat)?)?, stat })
    }

    /// Since the last call. `None` once the cgroup is gone.
    pub fn take_throttled(&mut self) -> Option<Throttled> {
        let total = parse(&read(&self.stat)?)?;
        let before = std::mem::replace(&mut self.total, total);
        let periods = total.periods.saturating_sub(before.periods);
        // The kernel adds up the time of all CPUs, which can be more than has passed.
        let longest = periods.saturating_mul(self.period_ns);
        Some(Throttled { nanos: total.nanos.saturating_sub(before.nanos).min(longest), periods })
    }
}

fn is_of_cgroups(file: &File) -> bool {
    let kinds = [libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC].map(i128::from);
    rustix::fs::fstatfs(file).is_ok_and(|about| kinds.contains(&about.f_type.into()))
}

fn read(file: &File) -> Option<String> {
    let mut bytes = [0; 1024];
    let len = file.read_at(&mut bytes, 0).ok()?;
    Some(String::from_utf8_lossy(&bytes[..len]).into())
}

fn parse(stat: &str) -> Option<Throttled> {
    let number = |key| {
        stat.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    let in_version_2 = || number("throttled_usec")?.checked_mul(MICROSECOND);
    let nanos = number("throttled_time").or_else(in_version_2)?;
    Some(Throttled { nanos, periods: number("nr_throttled")? })
}

#[test]
fn both_versions_of_cpu_stat_are_read() {
    let expected = Some(Throttled { nanos: 7000, periods: 3 });
    assert_eq!(parse("nr_periods 9\nnr_throttled 3\nthrottled_time 7000\n"), expected);
    assert_eq!(parse("usage_usec 5\nnr_periods 9\nnr_throttled 3\nthrottled_usec 7\n"), expected);
    assert_eq!(parse("usage_usec 5\n"), None);
}

#[test]
fn files_that_only_look_like_a_cgroup_are_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cpu.max"), "5000 100000\n").unwrap();
    std::fs::write(folder.path().join("cpu.stat"), "nr_throttled 3\nthrottled_usec 7\n").unwrap();
    assert!(CpuLimit::open(&Root::at(folder.path()).unwrap(), Path::new("/")).is_none());
}
