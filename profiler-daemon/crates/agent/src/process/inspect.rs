//! Learns from `/proc` what neither a sample nor a side-band record says. The process may be gone
//! by then, and its relatives and neighbours stand in for it as far as that is certain to be right.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use model::{Labels, label, name_of};
use profiler_common::Task;
use sys::{Clock, PidView, ProcDir, Region, Root, RootId, lock};

use super::{app, cgroup, container_names};

/// How long labels are remembered for processes that end before they are inspected.
const LABEL_LIFE: Duration = Duration::from_secs(30);
/// A runtime may write a container's names after it has started it.
const MISSING_NAMES_LIFE: Duration = Duration::from_millis(500);
const MAX_REMEMBERED: usize = 20_000;

pub struct Question {
    pub task: Task,
    /// Nearest first, in the daemon's PID namespace.
    pub ancestors: [u32; 3],
    pub wants_mappings: bool,
    /// Whether the process descends from the daemon.
    pub wants_descent: bool,
}

#[derive(Default)]
pub struct Facts {
    pub labels: Option<Labels>,
    pub root: Option<Arc<Root>>,
    /// Empty if the process was gone. Its root is then a neighbour's, good only for files whose
    /// identity can be checked.
    pub owners: Vec<u32>,
    pub regions: Option<Vec<Region>>,
    pub descends_from_us: bool,
    pub main_thread_has_ended: bool,
}

#[derive(Default)]
struct Memory {
    roots: HashMap<RootId, Weak<Root>>,
    roots_by_namespace: HashMap<u32, Weak<Root>>,
    /// By `Task::cgroups` and mount namespace.
    labels: HashMap<(u64, u32), (Labels, Instant)>,
    container_names: HashMap<String, (Labels, Instant)>,
}

#[derive(Clone)]
pub struct Inspector {
    memory: Arc<Mutex<Memory>>,
    pids: PidView,
    clock: Clock,
}

impl Inspector {
    pub fn new(pids: PidView, clock: Clock) -> Self {
        Self { memory: Arc::default(), pids, clock }
    }

    pub fn inspect(&self, question: &Question) -> Facts {
        let task = &question.task;
        let mut facts = Facts::default();
        if let Some((folder, stat)) =
            ProcDir::open_same(task.ids.pid, self.clock.ticks(task.start_time))
        {
            // The main thread's folder is hollow once that thread has ended.
            let thread =
                || ProcDir::open(task.ids.tid).ok().filter(|it| runs_same_program(it, task));
            let folder = if stat.startstack == 0 { thread().unwrap_or(folder) } else { folder };
            self.ask_itself(&folder, question, &mut facts);
            facts.main_thread_has_ended = stat.state == 'Z';
            facts.descends_from_us = question.wants_descent && descends_from_us(stat.ppid);
        }
        if facts.root.is_none()
            || facts.labels.is_none()
            || question.wants_mappings && facts.regions.is_none()
        {
            self.ask_others(question, &mut facts);
        }
        facts
    }

    fn ask_itself(&self, folder: &ProcDir, question: &Question, facts: &mut Facts) {
        let task = &question.task;
        // Labels first: a process that still has its root has not left its cgroups.
        let (cgroups, owners) = (folder.text("cgroup"), folder.status_numbers("Uid"));
        // It may have entered a container since the sample, and then says nothing of its old neighbours.
        let mounts = folder.mount_namespace().unwrap_or(0);
        facts.root = self.root_of(folder, mounts);
        if facts.root.is_some() {
            facts.owners = owners;
        }
        let is_exiting =
            || folder.stat().map_or(true, |stat| stat.flags & libc::PF_EXITING as u32 != 0);
        if let Some(cgroups) = cgroups.ok().filter(|_| facts.root.is_some() || !is_exiting()) {
            let labels = self.labels(&cgroups);
            if mounts == task.mount_namespace {
                remember(
                    &mut lock(&self.memory).labels,
                    (task.cgroups, mounts),
                    &labels,
                    LABEL_LIFE,
                );
            }
            facts.labels = Some(labels);
        }
        if question.wants_mappings {
            facts.regions = folder.regions().ok().filter(|_| runs_same_program(folder, task));
        }
        let program = name_of(&task.process_name);
        if app::is_host(&program) {
            let arguments = Some(folder.list("cmdline"))
                .filter(|_| runs_same_program(folder, task))
                .unwrap_or_default();
            if let (Some(labels), Some(app)) = (&mut facts.labels, app::find(&program, &arguments))
            {
                labels.insert(label::APP.into(), app);
            }
        }
    }

    fn ask_others(&self, question: &Question, facts: &mut Facts) {
        let task = &question.task;
        let memory = lock(&self.memory);
        // A task that is exiting has left its mount namespace.
        let fits = |&(cgroups, mounts): &(u64, u32)| {
            cgroups == task.cgroups && [0, mounts].contains(&task.mount_namespace)
        };
        let latest = || {
            memory
                .labels
                .iter()
                .filter(|(key, _)| fits(key))
                .map(|(_, it)| it)
                .max_by_key(|it| it.1)
        };
        facts.labels = facts.labels.take().or_else(|| latest().map(|(labels, _)| labels.clone()));
        let neighbour_root =
            memory.roots_by_namespace.get(&task.mount_namespace).and_then(Weak::upgrade);
        drop(memory);

        let ancestors = question
            .ancestors
            .iter()
            .filter_map(|&pid| ProcDir::open(self.pids.proc_pid(pid)?).ok());
        for ancestor in ancestors.filter(|it| it.mount_namespace() == Some(task.mount_namespace)) {
            facts.root =
                facts.root.take().or_else(|| self.root_of(&ancestor, task.mount_namespace));
            // A child in the same mounts is in the same container, but may be a unit of its own.
            facts.labels = facts.labels.take().or_else(|| {
                let mut labels = self.labels(&ancestor.text("cgroup").ok()?);
                labels.remove(label::UNIT);
                Some(labels)
            });
            // A child that has not called exec has its parent's mappings.
            if question.wants_mappings
                && facts.regions.is_none()
                && runs_same_program(&ancestor, task)
            {
                facts.regions =
                    ancestor.regions().ok().filter(|_| runs_same_program(&ancestor, task));
            }
        }
        facts.root = facts.root.take().or(neighbour_root);
    }

    /// Processes with the same root share one descriptor.
    fn root_of(&self, folder: &ProcDir, mount_namespace: u32) -> Option<Arc<Root>> {
        let root = folder.root().ok()?;
        let id = root.id().ok()?;
        let mut memory = lock(&self.memory);
        let shared =
            memory.roots.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(root));
        memory.roots.insert(id, Arc::downgrade(&shared));
        memory.roots_by_namespace.insert(mount_namespace, Arc::downgrade(&shared));
        Some(shared)
    }

    fn labels(&self, cgroups: &str) -> Labels {
        let mut labels = cgroup::labels(cgroups);
        let Some(id) = labels.get(label::CONTAINER_ID).cloned() else { return labels };
        let known = lock(&self.memory).container_names.get(&id).cloned();
        let mut names = known
            .filter(|(_, until)| Instant::now() < *until)
            .map(|(names, _)| names)
            .unwrap_or_else(|| {
                let names = container_names::find(&id);
                let life = if names.is_empty() { MISSING_NAMES_LIFE } else { LABEL_LIFE };
                remember(&mut lock(&self.memory).container_names, id, &names, life);
                names
            });
        names.append(&mut labels);
        names
    }

    pub fn sweep(&self) {
        let (mut memory, now) = (lock(&self.memory), Instant::now());
        memory.roots.retain(|_, root| root.strong_count() > 0);
        memory.roots_by_namespace.retain(|_, root| root.strong_count() > 0);
        memory.labels.retain(|_, (_, until)| now < *until);
        memory.container_names.retain(|_, (_, until)| now < *until);
    }

    /// Every process that runs now, as a filter would see it.
    pub fn running(&self) -> Vec<model::Process> {
        let describe = |pid: u32| {
            let folder = ProcDir::open(pid).ok()?;
            let (name, mut labels) =
                (folder.stat().ok()?.comm, self.labels(&folder.text("cgroup").ok()?));
            let app =
                app::is_host(&name).then(|| app::find(&name, &folder.list("cmdline"))).flatten();
            labels.extend(app.map(|app| (label::APP.into(), app)));
            let ns_pid = folder.status_numbers("NSpid").pop().unwrap_or(pid);
            Some(model::Process { pid, ns_pid, name, labels, ..Default::default() })
        };
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        all.filter_map(|process| describe(process.pid as u32)).collect()
    }
}

fn remember<K: std::hash::Hash + Eq>(
    map: &mut HashMap<K, (Labels, Instant)>,
    key: K,
    labels: &Labels,
    life: Duration,
) {
    if map.len() < MAX_REMEMBERED {
        map.insert(key, (labels.clone(), Instant::now() + life));
    }
}

/// The start of the stack is random for each exec, and a fork keeps it.
fn runs_same_program(folder: &ProcDir, task: &Task) -> bool {
    task.start_stack != 0 && folder.stat().is_ok_and(|stat| stat.startstack == task.start_stack)
}

fn descends_from_us(parent: i32) -> bool {
    let parent_of = |&pid: &i32| Some(ProcDir::open(pid as u32).ok()?.stat().ok()?.ppid);
    let us = procfs::process::Process::myself().map(|us| us.pid).ok();
    std::iter::successors(Some(parent), parent_of).take(256).any(|pid| Some(pid) == us)
}
