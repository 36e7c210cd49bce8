//! Learns from `/proc` what neither a sample nor a side-band record says. The process may be gone
//! by then, and its relatives and neighbours stand in for it as far as that is certain to be right.

use std::{
    ops::Range,
    sync::{Arc, Mutex, Weak},
};

use foldhash::HashMap;
use model::{label, name_of};
use profiler_common::Task;
use runtimes::Registry;
use sys::{Clock, ProcDir, ProcFs, Region, Root, RootId, SECOND, lock};

use super::labels::{Finder, Found, LabelSources};

/// How long labels are remembered for processes that end before they are inspected.
const LABEL_LIFE: u64 = 30 * SECOND;
const MAX_REMEMBERED: usize = 20_000;
const MAX_GENERATIONS: usize = 256;

pub struct Request {
    pub task: Task,
    /// Nearest first, in the daemon's PID namespace.
    pub ancestors: [u32; 3],
    pub wants_mappings: bool,
    /// Whether the process descends from the daemon.
    pub wants_descent: bool,
}

/// Whose `/proc/PID/maps` was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapsOf {
    Itself,
    Parent,
    EarlierAncestor,
}

pub struct MapsRead {
    /// Sorted by their start.
    pub regions: Vec<Region>,
    pub during: Range<u64>,
    pub of: MapsOf,
}

#[derive(Default)]
pub struct ProcInfo {
    pub labels: Option<Found>,
    pub root: Option<Arc<Root>>,
    /// Empty if the process was gone. Its root is then a neighbour's, good only for files whose
    /// identity can be checked.
    pub owners: Vec<u32>,
    pub maps: Option<MapsRead>,
    pub descends_from_us: bool,
    pub main_thread_has_ended: bool,
}

#[derive(Default)]
struct Cache {
    roots: HashMap<RootId, Weak<Root>>,
    roots_by_namespace: HashMap<u32, Weak<Root>>,
    /// By `Task::program_key`, each with its expiry. Others in the same mounts may have another root.
    roots_by_program: HashMap<u64, (Weak<Root>, u64)>,
    /// By `Task::cgroups` and mount namespace. Each is kept with its expiry.
    labels: HashMap<(u64, u32), (Found, u64)>,
}

#[derive(Clone)]
pub struct Inspector {
    cache: Arc<Mutex<Cache>>,
    finder: Arc<Finder>,
    proc_fs: ProcFs,
    clock: Clock,
    registry: Registry,
}

impl Inspector {
    pub(crate) fn new(
        sources: LabelSources,
        proc_fs: ProcFs,
        clock: Clock,
        registry: Registry,
    ) -> Self {
        let finder = Finder::new(sources, proc_fs.clone(), clock).into();
        Self { cache: Arc::default(), finder, proc_fs, clock, registry }
    }

    /// For the real `/proc`.
    pub fn system(sources: LabelSources) -> Self {
        Self::new(sources, ProcFs::system(), Clock::system(), Registry::BUILT_IN)
    }

    pub(super) fn inspect(&self, request: &Request) -> ProcInfo {
        let task = &request.task;
        let mut info = ProcInfo::default();
        if let Some((folder, stat)) =
            self.proc_fs.same_process(task.ids.pid, self.clock.ticks(task.start_time))
        {
            // The main thread's folder is hollow once that thread has ended.
            let thread =
                || self.proc_fs.process(task.ids.tid).ok().filter(|it| runs_same_program(it, task));
            let folder = if stat.startstack == 0 { thread().unwrap_or(folder) } else { folder };
            self.read_process(&folder, request, &mut info);
            info.main_thread_has_ended = stat.state == 'Z';
            info.descends_from_us = request.wants_descent && self.descends_from_us(stat.ppid);
        }
        if info.root.is_none()
            || info.labels.is_none()
            || request.wants_mappings && info.maps.is_none()
        {
            self.read_relatives(request, &mut info);
        }
        info
    }

    /// The root of the latest process of the same program, and the labels of the latest in the same
    /// cgroups and mounts. This reads nothing.
    pub(super) fn recall(&self, task: &Task) -> Option<ProcInfo> {
        let cache = lock(&self.cache);
        let (labels, _) = cache.labels.get(&(task.cgroups, task.mount_namespace))?;
        let root = cache.roots_by_program.get(&task.program_key())?.0.upgrade()?;
        Some(ProcInfo { labels: Some(labels.clone()), root: Some(root), ..ProcInfo::default() })
    }

    fn read_process(&self, folder: &ProcDir, request: &Request, info: &mut ProcInfo) {
        let task = &request.task;
        // Labels first: a process that still has its root has not left its cgroups.
        let cgroups = folder.text("cgroup");
        let owners = folder.status_numbers("Uid");
        // It may have entered a container since the sample, and then says nothing of its old neighbours.
        let mounts = folder.mount_namespace().unwrap_or(0);
        info.root = self.root_of(folder, mounts);
        if let Some(root) = &info.root {
            info.owners = owners;
            let remembered = &mut lock(&self.cache).roots_by_program;
            if mounts == task.mount_namespace && remembered.len() < MAX_REMEMBERED {
                let until = self.clock.now() + LABEL_LIFE;
                remembered.insert(task.program_key(), (Arc::downgrade(root), until));
            }
        }
        let is_exiting =
            || folder.stat().map_or(true, |stat| stat.flags & libc::PF_EXITING as u32 != 0);
        if let Some(cgroups) = cgroups.ok().filter(|_| info.root.is_some() || !is_exiting()) {
            let found = self.finder.find(folder, &cgroups);
            let remembered = &mut lock(&self.cache).labels;
            if mounts == task.mount_namespace && remembered.len() < MAX_REMEMBERED {
                let until = self.clock.now() + LABEL_LIFE;
                remembered.insert((task.cgroups, mounts), (found.clone(), until));
            }
            info.labels = Some(found);
        }
        if request.wants_mappings {
            info.maps = self.read_maps(folder, task, MapsOf::Itself);
        }
        if let Some(Found { labels, .. }) = &mut info.labels
            && let Some(app) = self.app_of(folder, &name_of(&task.process_name))
            && runs_same_program(folder, task)
        {
            labels.insert(label::APP.into(), app);
        }
    }

    /// Gives `None` unless the process runs the program of `task`.
    fn read_maps(&self, folder: &ProcDir, task: &Task, of: MapsOf) -> Option<MapsRead> {
        let began = self.clock.now();
        let mut regions = folder.regions().ok()?;
        let during = began..self.clock.now();
        // The kernel lists them page by page, while the process may be changing them.
        regions.sort_by_key(|region| region.start);
        runs_same_program(folder, task).then_some(MapsRead { regions, during, of })
    }

    fn app_of(&self, folder: &ProcDir, program: &str) -> Option<String> {
        self.registry.launcher(program)?.find_app(&folder.list("cmdline"))
    }

    fn descends_from_us(&self, parent: i32) -> bool {
        let parent_of = |&pid: &u32| Some(self.proc_fs.process(pid).ok()?.stat().ok()?.ppid as u32);
        let own_pid = self.proc_fs.own_pid();
        let ancestors = std::iter::successors(Some(parent as u32), parent_of);
        ancestors.take(MAX_GENERATIONS).any(|pid| Some(pid) == own_pid)
    }

    fn read_relatives(&self, request: &Request, info: &mut ProcInfo) {
        let task = &request.task;
        let cache = lock(&self.cache);
        // A task that is exiting has left its mount namespace.
        let fits = |&(cgroups, mounts): &(u64, u32), found: &Found| {
            let may_have_left = task.mount_namespace == 0 && !found.shares_cgroups;
            cgroups == task.cgroups && (mounts == task.mount_namespace || may_have_left)
        };
        let latest = || {
            let fitting = cache.labels.iter().filter(|(key, (found, _))| fits(key, found));
            fitting.map(|(_, it)| it).max_by_key(|it| it.1)
        };
        info.labels = info.labels.take().or_else(|| latest().map(|(labels, _)| labels.clone()));
        let same_program = cache.roots_by_program.get(&task.program_key()).map(|(root, _)| root);
        let neighbours = [same_program, cache.roots_by_namespace.get(&task.mount_namespace)];
        let neighbour_root = neighbours.into_iter().flatten().find_map(Weak::upgrade);
        drop(cache);

        for (generation, &pid) in request.ancestors.iter().enumerate() {
            let is_in_same_mounts =
                |folder: &ProcDir| folder.mount_namespace() == Some(task.mount_namespace);
            let Some(ancestor) = self.proc_fs.local_process(pid).filter(is_in_same_mounts) else {
                continue;
            };
            info.root = info.root.take().or_else(|| self.root_of(&ancestor, task.mount_namespace));
            // A child in the same mounts is in the same container, but may be a unit of its own.
            info.labels = info.labels.take().or_else(|| {
                let mut found = self.finder.find(&ancestor, &ancestor.text("cgroup").ok()?);
                found.labels.remove(label::UNIT);
                Some(found)
            });
            // A child that has not called exec has its parent's mappings.
            if request.wants_mappings && info.maps.is_none() && runs_same_program(&ancestor, task) {
                let of = if generation == 0 { MapsOf::Parent } else { MapsOf::EarlierAncestor };
                info.maps = self.read_maps(&ancestor, task, of);
            }
        }
        info.root = info.root.take().or(neighbour_root);
    }

    /// Processes with the same root share one descriptor.
    fn root_of(&self, folder: &ProcDir, mount_namespace: u32) -> Option<Arc<Root>> {
        let root = folder.root().ok()?;
        let id = root.id().ok()?;
        let mut cache = lock(&self.cache);
        let shared = cache.roots.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(root));
        cache.roots.insert(id, Arc::downgrade(&shared));
        cache.roots_by_namespace.insert(mount_namespace, Arc::downgrade(&shared));
        Some(shared)
    }

    pub(super) fn sweep(&self) {
        let mut cache = lock(&self.cache);
        let now = self.clock.now();
        cache.roots.retain(|_, root| root.strong_count() > 0);
        cache.roots_by_namespace.retain(|_, root| root.strong_count() > 0);
        cache.roots_by_program.retain(|_, (_, until)| now < *until);
        cache.labels.retain(|_, (_, until)| now < *until);
        self.finder.sweep();
    }

    /// Every process that runs now, as a filter would see it.
    pub fn running(&self) -> Vec<model::Process> {
        let describe = |pid: u32| {
            let folder = self.proc_fs.process(pid).ok()?;
            let name = folder.stat().ok()?.comm;
            let mut labels = self.finder.find(&folder, &folder.text("cgroup").ok()?).labels;
            labels.extend(self.app_of(&folder, &name).map(|app| (label::APP.into(), app)));
            let ns_pid = folder.status_numbers("NSpid").pop().unwrap_or(pid);
            Some(model::Process { pid, ns_pid, name, labels, ..Default::default() })
        };
        self.proc_fs.pids().filter_map(describe).collect()
    }
}

/// The start of the stack is random for each exec, and a fork keeps it.
fn runs_same_program(folder: &ProcDir, task: &Task) -> bool {
    task.start_stack != 0 && folder.stat().is_ok_and(|stat| stat.startstack == task.start_stack)
}
