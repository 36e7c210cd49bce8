//! What is kept of a process once it has shown up in a sample.

use std::{rc::Rc, sync::Arc};

use foldhash::HashMap;
use model::{label, name_of};
use profiler_common::Task;
use runtimes::{EventSource, Host, Interpreter, KindSet, ProcessRuntimes, Target};
use sys::{Job, Pending, Root, SECOND};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    file_locator::FileAccess, inspector::ProcInfo, labels::Found, mappings::Mappings,
    startup_files::StartupFiles,
};

pub struct Sampled {
    /// As of the latest sample.
    pub task: Task,
    /// What the sink is told of it. Replaced whenever it changes.
    pub about: Arc<model::Process>,
    pub access: FileAccess,
    /// Its user ids. Empty unless `access.root` is known to be this process's own.
    owners: Vec<u32>,
    /// The runtimes that have been found in it.
    pub kinds: KindSet,
    /// `None` until a frame has been offered to them.
    pub runtimes: Option<Box<ProcessRuntimes>>,
    /// Whether the pipeline takes the events of its runtimes.
    pub is_listened: bool,
    pub startup_files: StartupFiles,
    /// By address.
    pub(super) return_points: HashMap<u64, ReturnPoint>,
    pub first_seen: u64,
    pub last_seen: u64,
    /// A time at which it still had a thread waiting.
    pub waiting_at: u64,
    pub advised_at: u64,
    /// Whether a source of its labels has yet to answer.
    pub labels_are_pending: bool,
    /// Whether they will hold for the next process in the same cgroups and mounts too.
    labels_are_settled: bool,
    /// It has another process's root and labels, and has yet to be read.
    pub(super) was_skipped: bool,
    pub(super) inspection: Option<Inspection>,
    /// Its age when the last inspection began.
    pub(super) inspected_at_age: u64,
    /// When, and for which `start_stack`, the mappings were last asked for.
    pub(super) asked_for_mappings: (u64, u64),
    pub(super) inspected_cgroups: Option<u64>,
    /// How often it has been read again because of its age.
    pub(super) rereads: usize,
    /// Kept alive for the next sibling that is read from `/proc`.
    pub(super) group_mappings: Option<Rc<Mappings>>,
}

/// Whether a function can return to an address in generated code.
pub enum ReturnPoint {
    Reading(Job<Option<bool>>),
    Known(bool),
}

/// A read of `/proc` that has been asked for and not yet applied.
pub struct Inspection {
    job: Job<ProcInfo>,
    result: Option<ProcInfo>,
    pub samples_must_wait: bool,
}

impl Inspection {
    pub fn new(job: Job<ProcInfo>, samples_must_wait: bool) -> Self {
        Self { job, result: None, samples_must_wait }
    }

    /// Mappings are held back until the records up to their reading have been applied, which is
    /// after the next drain. Only those records tell which of them are newer than a sample.
    pub fn poll(&mut self, records_applied_until: u64) -> Result<ProcInfo, Pending> {
        if self.result.is_none() {
            self.result = Some(self.job.poll()?.unwrap_or_default());
        }
        let is_usable = |info: &mut ProcInfo| {
            info.maps.as_ref().is_none_or(|maps| maps.during.end <= records_applied_until)
        };
        self.result.take_if(is_usable).ok_or_else(|| self.job.pending())
    }
}

impl Sampled {
    /// The process's id is a hash of its identity with `seed`.
    pub fn new(task: &Task, time: u64, seed: u64) -> Self {
        let identity = [task.ids.pid.into(), task.start_time, task.exec_id].map(u64::to_le_bytes);
        let about = model::Process {
            id: xxh3_64_with_seed(identity.as_flattened(), seed),
            pid: task.ids.pid,
            ns_pid: task.ids.ns_pid,
            name: name_of(&task.process_name).into(),
            ..Default::default()
        };
        Self {
            task: *task,
            about: Arc::new(about),
            access: FileAccess { pid: task.ids.pid, tid: task.ids.tid, root: None },
            owners: vec![],
            kinds: KindSet::default(),
            runtimes: None,
            is_listened: false,
            startup_files: StartupFiles::default(),
            return_points: HashMap::default(),
            first_seen: time,
            last_seen: time,
            waiting_at: 0,
            advised_at: 0,
            labels_are_pending: false,
            labels_are_settled: false,
            was_skipped: false,
            inspection: None,
            inspected_at_age: 0,
            asked_for_mappings: (0, 0),
            inspected_cgroups: None,
            rereads: 0,
            group_mappings: None,
        }
    }

    /// Takes note of a further sample.
    pub fn see(&mut self, task: &Task, time: u64, is_in_exec: bool) {
        // Within an exec, a new name is the next program's.
        let process_name = if is_in_exec { self.task.process_name } else { task.process_name };
        if process_name != self.task.process_name {
            Arc::make_mut(&mut self.about).name = name_of(&process_name).into();
        }
        self.task = Task { process_name, ..*task };
        self.last_seen = time;
        self.access.tid = task.ids.tid;
    }

    /// `None` if the process ended before we had its own root.
    pub fn runtimes_or_new(&mut self, host: &Host) -> Option<&mut ProcessRuntimes> {
        if self.runtimes.is_none() {
            let root = self.access.root.clone().filter(|_| !self.owners.is_empty())?;
            let target = Target {
                host: host.clone(),
                pid: self.task.ids.pid,
                ns_pid: self.about.ns_pid,
                local_pid: self.task.ids.local_pid,
                start_time: self.task.start_time,
                root,
                owners: self.owners.clone(),
            };
            self.runtimes = Some(Box::new(ProcessRuntimes::new(target, self.last_seen)));
        }
        self.runtimes.as_deref_mut()
    }

    /// Whether it was read from `/proc` while it ran.
    pub fn was_found_alive(&self) -> bool {
        !self.owners.is_empty()
    }

    /// Its root, if it was read while it ran and gave all that later processes would need.
    pub fn root_to_lend(&self) -> Option<&Arc<Root>> {
        self.access.root.as_ref().filter(|_| self.was_found_alive() && self.labels_are_settled)
    }

    pub fn interpreter(&mut self) -> Option<&mut Box<dyn Interpreter>> {
        self.runtimes.as_mut()?.interpreter.as_mut()
    }

    pub fn events(&self) -> Option<&dyn EventSource> {
        self.runtimes.as_ref()?.events.as_deref()
    }

    pub fn events_mut(&mut self) -> Option<&mut Box<dyn EventSource>> {
        self.runtimes.as_mut()?.events.as_mut()
    }

    pub fn update_advice(&mut self, now: u64) {
        let Some(advice) = self.runtimes.as_ref().and_then(|runtimes| runtimes.advice()) else {
            return;
        };
        self.advised_at = now;
        if self.about.advice != advice {
            Arc::make_mut(&mut self.about).advice = advice;
        }
    }

    /// Mappings that turn out to be incomplete are read again, but not too often.
    pub fn may_reread_mappings(&self, now: u64) -> bool {
        let has_sideband = self.task.ids.local_pid != 0;
        now > self.asked_for_mappings.0 + if has_sideband { 10 * SECOND } else { SECOND / 4 }
    }

    /// Applies all of `info` but the mappings.
    pub(super) fn apply(&mut self, info: ProcInfo) {
        let is_alive = !info.owners.is_empty();
        if is_alive || self.access.root.is_none() {
            self.access.root = info.root;
            self.owners = info.owners;
        }
        if is_alive && let Some(runtimes) = &mut self.runtimes {
            runtimes.set_owners(&self.owners);
        }
        // What a dead process's neighbours say is no better than what it said itself.
        let found = info.labels.filter(|_| is_alive || self.about.labels.is_empty());
        let Some(Found { mut labels, is_pending, shares_cgroups }) = found else { return };
        self.labels_are_pending = is_pending;
        let lacks_name =
            labels.contains_key(label::CONTAINER_ID) && !labels.contains_key(label::CONTAINER_NAME);
        self.labels_are_settled = !is_pending && !lacks_name && !shares_cgroups;
        if let Some(app) = self.about.label(label::APP) {
            labels.entry(label::APP.into()).or_insert_with(|| app.into());
        }
        if labels != self.about.labels {
            Arc::make_mut(&mut self.about).labels = labels;
        }
    }
}
