//! How much memory the daemon's cgroups have left. Whatever can grow quickly asks here first, since
//! past a limit the kernel kills the daemon, or a program that shares its cgroup.

use std::{
    fs::read_to_string,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{lock::lock, priority::Urgent};

/// Limits can be changed while we run.
const LIMITS_LIFE: Duration = Duration::from_secs(10);
/// So long after a refusal, as large a claim is refused without asking the kernel.
const REFUSAL_LIFE: Duration = Duration::from_millis(200);
/// Version 1 spells "no limit" as a huge number.
const UNLIMITED: u64 = 1 << 60;

/// Caches leave a margin below the limit, and queries may use half of it.
#[derive(Clone, Copy)]
enum Use {
    Cache,
    Query,
}

struct Group {
    folder: PathBuf,
    is_version_1: bool,
    limit: u64,
}

struct Accounts {
    /// Those with a limit, among ours and its ancestors.
    groups: Vec<Group>,
    found_at: Option<Instant>,
    /// Promised, and perhaps not yet charged by the kernel.
    claimed: u64,
    refusal: Option<(Instant, u64)>,
    /// What the kernel holds for the sampler.
    kernel_bytes: u64,
}

static ACCOUNTS: Mutex<Accounts> = Mutex::new(Accounts {
    groups: vec![],
    found_at: None,
    claimed: 0,
    refusal: None,
    kernel_bytes: 0,
});

/// The tightest one.
pub fn limit() -> Option<u64> {
    lock(&ACCOUNTS).groups().iter().map(|group| group.limit).min()
}

/// Version 1 does not say which of the kernel's own memory can be dropped. So of that, only what
/// `start` adds is counted.
pub fn count_kernel_memory_of<T>(start: impl FnOnce() -> T) -> T {
    let charged =
        || number(&lock(&ACCOUNTS).groups().first()?.folder, "memory.kmem.usage_in_bytes");
    let before = charged();
    let outcome = start();
    let after = charged();
    lock(&ACCOUNTS).kernel_bytes = after.unwrap_or(0).saturating_sub(before.unwrap_or(0));
    outcome
}

/// Room to grow. Hold it until the memory has been written to.
pub struct Claim(u64);

pub fn claim(bytes: u64) -> Option<Claim> {
    let mut accounts = lock(&ACCOUNTS);
    if accounts.refusal.is_some_and(|(at, refused)| bytes >= refused && at.elapsed() < REFUSAL_LIFE)
    {
        return None;
    }
    if !accounts.has_room(bytes) {
        accounts.refusal = Some((Instant::now(), bytes));
        return None;
    }
    accounts.claimed += bytes;
    Some(Claim(bytes))
}

/// Succeeds if `kept_free` bytes would still be left.
pub(crate) fn claim_for_query(bytes: u64, kept_free: u64) -> Option<Claim> {
    // The sampling threads need the same lock, so it must not be held at a query's priority.
    let _urgent = Urgent::begin();
    let mut accounts = lock(&ACCOUNTS);
    let needed = bytes.saturating_add(kept_free);
    if accounts.room(Use::Query, needed).is_some_and(|room| room < needed) {
        return None;
    }
    accounts.claimed += bytes;
    Some(Claim(bytes))
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&ACCOUNTS).claimed -= self.0;
    }
}

/// Unlike a refused `claim`, a no from this does not count as a shortage.
pub fn has_room(bytes: u64) -> bool {
    lock(&ACCOUNTS).has_room(bytes)
}

/// For what grows in small steps. It asks the kernel once for each MiB.
pub fn may_grow(from: usize, by: usize) -> bool {
    from >> 20 == (from + by) >> 20 || claim(1 << 20).is_some()
}

/// Whether the margin has been reached, or a claim was refused since the last call.
pub fn is_short() -> bool {
    let mut accounts = lock(&ACCOUNTS);
    accounts.refusal.take().is_some() || !accounts.has_room(1)
}

impl Accounts {
    fn groups(&mut self) -> &[Group] {
        if self.found_at.is_none_or(|at| at.elapsed() > LIMITS_LIFE) {
            let own = read_to_string("/proc/self/cgroup").unwrap_or_default();
            self.groups = limited_groups(Path::new("/sys/fs/cgroup"), &own);
            self.found_at = Some(Instant::now());
        }
        &self.groups
    }

    fn has_room(&mut self, bytes: u64) -> bool {
        self.room(Use::Cache, bytes).is_none_or(|room| room >= bytes)
    }

    /// It may be too low if it is at least `enough`.
    fn room(&mut self, purpose: Use, enough: u64) -> Option<u64> {
        let claimed = self.claimed + self.kernel_bytes;
        let room = |group: &Group| group.room(purpose, enough.saturating_add(claimed));
        Some(self.groups().iter().filter_map(room).min()?.saturating_sub(claimed))
    }
}

/// In a container, the folders below its own may be missing.
fn limited_groups(mounts: &Path, own: &str) -> Vec<Group> {
    let path_of = |controller| {
        own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|it| it == controller).then_some(Path::new(path))
        })
    };
    let (top, path, limits) = match path_of("memory") {
        Some(path) => (mounts.join("memory"), Some(path), &["memory.limit_in_bytes"][..]),
        None => (mounts.into(), path_of(""), &["memory.max", "memory.high"][..]),
    };
    let group = |path| {
        let folder = top.join(path);
        let limit = limits.iter().filter_map(|name| number(&folder, name)).min()?;
        (limit < UNLIMITED).then_some(Group { folder, is_version_1: top != mounts, limit })
    };
    path.into_iter().flat_map(Path::ancestors).filter_map(group).collect()
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    read_to_string(folder.join(name)).ok()?.trim().parse().ok()
}

impl Group {
    fn room(&self, purpose: Use, enough: u64) -> Option<u64> {
        let margin = (self.limit / 16).clamp(16 << 20, 128 << 20);
        let usable = self.limit.saturating_sub(match purpose {
            Use::Cache => margin,
            Use::Query => margin / 2,
        });
        let usage = if self.is_version_1 { "memory.usage_in_bytes" } else { "memory.current" };
        let charged = number(&self.folder, usage)?;
        if usable.saturating_sub(charged) >= enough {
            return Some(usable.saturating_sub(charged));
        }
        // Cached files fill any limit in time, and the kernel drops them before it kills.
        let stat = read_to_string(self.folder.join("memory.stat")).ok()?;
        let sum = |keys: &[&str]| -> u64 {
            let lines = stat.lines().filter_map(|line| line.split_once(' '));
            lines.filter(|it| keys.contains(&it.0)).filter_map(|it| it.1.parse::<u64>().ok()).sum()
        };
        let pinned = match self.is_version_1 {
            true => sum(&["total_active_anon", "total_inactive_anon", "total_unevictable"]),
            false => {
                charged.saturating_sub(sum(&["active_file", "inactive_file", "slab_reclaimable"]))
            }
        };
        Some(usable.saturating_sub(pinned))
    }
}

#[test]
fn an_ancestor_s_limit_counts_and_cached_files_do_not() {
    let mounts = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(mounts.path().join("slice/unit")).unwrap();
    let mib = |count: u64| (count << 20).to_string();
    for (name, text) in [
        ("slice/unit/memory.max", "max\n".into()),
        ("slice/memory.max", mib(300)),
        ("slice/memory.high", mib(200)),
        ("slice/memory.current", mib(199)),
        ("slice/memory.stat", format!("anon {}\ninactive_file {}\n", mib(90), mib(99))),
    ] {
        std::fs::write(mounts.path().join(name), text).unwrap();
    }
    let groups = limited_groups(mounts.path(), "1:name=systemd:/\n0::/slice/unit/missing\n");
    let rooms = |it: &Group| [Use::Cache, Use::Query].map(|purpose| it.room(purpose, 1));
    assert_eq!(Vec::from_iter(groups.iter().map(rooms)), [[Some(84 << 20), Some(92 << 20)]]);
}
