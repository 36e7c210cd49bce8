//! What is kept of a process once it has shown up in a sample.

use std::rc::Rc;

use model::{label, name_of};
use profiler_common::Task;
use sys::{Job, SECOND, Ticket};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Access, Process, Services,
    inspect::{Facts, Question},
};
use crate::runtime::Jit;

/// A young process may yet drop its privileges or get its container's name, so it is looked at
/// again at these ages.
const SECOND_LOOKS: [u64; 3] = [SECOND / 2, 4 * SECOND, 30 * SECOND];

pub struct Sampled {
    /// As of the latest sample.
    pub task: Task,
    /// Replaced whenever it changes.
    pub about: Rc<model::Process>,
    pub access: Access,
    /// Empty unless `access.root` is known to be this process's own.
    pub owners: Vec<u32>,
    pub jit: Option<Box<Jit>>,
    pub is_go: bool,
    pub first_seen: u64,
    pub last_seen: u64,
    /// A time at which it still had a thread waiting.
    pub waiting_at: u64,
    pub advised_at: u64,
    inspection: Option<Inspection>,
    /// When, and for which `start_stack`, the mappings were last asked for.
    asked_for_mappings: (u64, u64),
    inspected_cgroups: Option<u64>,
    second_looks: usize,
}

struct Inspection {
    job: Job<Facts>,
    asked: u64,
    samples_must_wait: bool,
}

impl Sampled {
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
            about: Rc::new(about),
            access: Access { pid: task.ids.pid, tid: task.ids.tid, root: None },
            owners: vec![],
            jit: None,
            is_go: false,
            first_seen: time,
            last_seen: time,
            waiting_at: 0,
            advised_at: 0,
            inspection: None,
            asked_for_mappings: (0, 0),
            inspected_cgroups: None,
            second_looks: 0,
        }
    }

    pub fn see(&mut self, task: &Task, time: u64, is_in_exec: bool) {
        // A new name there is the next program's.
        let process_name = if is_in_exec { self.task.process_name } else { task.process_name };
        if process_name != self.task.process_name {
            Rc::make_mut(&mut self.about).name = name_of(&process_name).into();
        }
        self.task = Task { process_name, ..*task };
        (self.last_seen, self.access.tid) = (time, task.ids.tid);
    }

    pub fn update_advice(&mut self, now: u64) {
        let Some(advice) = self.jit.as_ref().and_then(|jit| jit.advice()) else { return };
        self.advised_at = now;
        if self.about.advice != advice {
            Rc::make_mut(&mut self.about).advice = advice;
        }
    }

    /// Mappings that turn out to be incomplete are read again, but not too often.
    pub fn may_reread_mappings(&self, now: u64) -> bool {
        let has_sideband = self.task.ids.local_pid != 0;
        now > self.asked_for_mappings.0 + if has_sideband { 10 * SECOND } else { SECOND / 4 }
    }

    pub(super) fn forget_asking(&mut self) {
        self.asked_for_mappings = (0, 0);
    }
}

impl Process {
    /// Brings labels and mappings up to date for a sample of `task`, or gives a ticket to wait on.
    pub fn inspect(
        &mut self,
        task: &Task,
        wants_descent: bool,
        services: &mut Services,
    ) -> Result<(), Ticket> {
        let Some(sampled) = &mut self.sampled else { return Ok(()) };
        if let Some(inspection) = &sampled.inspection {
            let facts = match inspection.job.poll() {
                Err(ticket) if inspection.samples_must_wait || !self.knows_mappings => {
                    return Err(ticket);
                }
                Err(_) => return Ok(()),
                Ok(facts) => facts.unwrap_or_default(),
            };
            let asked = inspection.asked;
            sampled.inspection = None;
            self.learn(facts, asked, services);
            return self.inspect(task, wants_descent, services);
        }

        let (asked_at, asked_for) = sampled.asked_for_mappings;
        let wants_mappings = !self.knows_mappings
            && task.start_stack != 0
            && (asked_for != task.start_stack || sampled.last_seen > asked_at + SECOND);
        let samples_must_wait =
            wants_mappings || sampled.inspected_cgroups != Some(sampled.task.cgroups);
        let age = sampled.last_seen.max(sampled.waiting_at).saturating_sub(sampled.first_seen);
        let looks_due = SECOND_LOOKS.iter().filter(|&&at| at <= age).count();
        if !samples_must_wait && looks_due <= sampled.second_looks {
            return Ok(());
        }
        let asked = services.clock.now();
        if wants_mappings {
            sampled.asked_for_mappings = (asked, task.start_stack);
        }
        (sampled.second_looks, sampled.inspected_cgroups) = (looks_due, Some(sampled.task.cgroups));
        let wants_descent = wants_descent && !self.knows_descent;
        let task = Task { cgroups: sampled.task.cgroups, ..*task };
        let question = Question { task, ancestors: self.ancestors, wants_mappings, wants_descent };
        let inspector = services.inspector.clone();
        let job = services.workers.run(move || inspector.inspect(&question));
        sampled.inspection = Some(Inspection { job, asked, samples_must_wait });
        self.inspect(&task, wants_descent, services)
    }

    fn learn(&mut self, facts: Facts, asked: u64, services: &Services) {
        let Some(sampled) = &mut self.sampled else { return };
        if let Some(regions) = facts.regions {
            Rc::make_mut(&mut self.mappings).replace(regions, asked, services.clock.now());
            self.knows_mappings = true;
        }
        self.is_followed |= facts.descends_from_us;
        self.needs_checking |= facts.main_thread_has_ended;
        let is_alive = !facts.owners.is_empty();
        if is_alive || sampled.access.root.is_none() {
            (sampled.access.root, sampled.owners) = (facts.root, facts.owners);
        }
        if let Some(jit) = sampled.jit.as_mut().filter(|_| is_alive) {
            jit.set_owners(&sampled.owners);
        }
        // What a dead process's neighbours say is no better than what it said itself.
        if let Some(mut labels) =
            facts.labels.filter(|_| is_alive || sampled.about.labels.is_empty())
        {
            if let Some(app) = sampled.about.label(label::APP) {
                labels.entry(label::APP.into()).or_insert_with(|| app.into());
            }
            if labels != sampled.about.labels {
                Rc::make_mut(&mut sampled.about).labels = labels;
            }
        }
    }
}
