//! Decides when a process is read from `/proc`, and applies what was read.

use std::{
    hash::BuildHasher,
    rc::{Rc, Weak},
};

use foldhash::{HashMap, fast::RandomState};
use profiler_common::Task;
use runtimes::Registry;
use sys::{Clock, Pending, SECOND, Workers};

use super::{
    entry::Process,
    inspector::{Inspector, MapsOf, MapsRead, ProcInfo, Request},
    mappings::Mappings,
    record_log::RecordLog,
    sampled::{Inspection, Sampled},
};

/// A young process may yet drop its privileges or get its container's name, so it is read again at
/// these ages.
const REREAD_AGES: [u64; 3] = [SECOND / 2, 4 * SECOND, 30 * SECOND];
/// While a source of labels has not answered, a process is read again this often.
const PENDING_LABELS_PAUSE: u64 = 2 * SECOND;
/// Fewer mappings than this are not worth sharing with a sibling.
const MANY_MAPPINGS: usize = 64;

pub struct Inspections {
    inspector: Inspector,
    workers: Workers,
    clock: Clock,
    registry: Registry,
    /// By `fork_group`, the mappings that one member had. The members keep them alive.
    group_mappings: HashMap<u64, Weak<Mappings>>,
    hasher: RandomState,
}

impl Inspections {
    pub fn new(inspector: Inspector, workers: Workers, clock: Clock, registry: Registry) -> Self {
        Self {
            inspector,
            workers,
            clock,
            registry,
            group_mappings: HashMap::default(),
            hasher: RandomState::default(),
        }
    }

    /// Brings labels and mappings up to date for a sample of `task` from `time`.
    ///
    /// `wants_descent` says whether it matters if the process descends from the daemon.
    pub fn update(
        &mut self,
        process: &mut Process,
        task: &Task,
        time: u64,
        wants_descent: bool,
        log: &RecordLog,
    ) -> Result<(), Pending> {
        loop {
            // While records keep being lost there is always a newer read, which is no better.
            let is_served = process.mappings.was_read_after(time);
            let Some(sampled) = &mut process.sampled else { return Ok(()) };
            let Some(inspection) = &mut sampled.inspection else {
                if is_served || !self.start_if_due(process, task, wants_descent) {
                    return Ok(());
                }
                continue;
            };
            let must_wait = !is_served && (inspection.samples_must_wait || !process.knows_mappings);
            match inspection.poll(log.applied_until) {
                Ok(info) => {
                    sampled.inspection = None;
                    self.apply(process, info, log);
                }
                Err(pending) if must_wait => return Err(pending),
                Err(_) => return Ok(()),
            }
        }
    }

    /// Spares a new process its first read of `/proc`, if earlier processes and its records say
    /// enough. It is read if it lasts, or turns out to have a runtime.
    pub fn skip_first(&self, process: &mut Process, wants_descent: bool) {
        if process.is_known_from_records(wants_descent)
            && let Some(sampled) = &mut process.sampled
            && sampled.inspected_cgroups.is_none()
            && let Some(info) = self.inspector.recall(&sampled.task)
        {
            sampled.inspected_cgroups = Some(sampled.task.cgroups);
            sampled.was_skipped = true;
            sampled.apply(info);
        }
    }

    pub fn sweep(&mut self) {
        self.inspector.sweep();
        self.group_mappings.retain(|_, mappings| mappings.strong_count() > 0);
    }

    /// Says whether it started one.
    fn start_if_due(&self, process: &mut Process, task: &Task, wants_descent: bool) -> bool {
        let Some(sampled) = &mut process.sampled else { return false };
        let (asked_at, asked_for) = sampled.asked_for_mappings;
        let wants_mappings = !process.knows_mappings
            && task.start_stack != 0
            && (asked_for != task.start_stack || sampled.last_seen > asked_at + SECOND);
        let cgroups = sampled.task.cgroups;
        let mappings = &process.mappings;
        let needs_own_root =
            sampled.was_skipped && (mappings.has_generated_code || !mappings.runtimes.is_empty());
        let samples_must_wait =
            wants_mappings || needs_own_root || sampled.inspected_cgroups != Some(cgroups);
        let age = sampled.last_seen.max(sampled.waiting_at).saturating_sub(sampled.first_seen);
        let rereads_due = REREAD_AGES.iter().filter(|&&at| at <= age).count();
        let are_labels_due =
            sampled.labels_are_pending && age >= sampled.inspected_at_age + PENDING_LABELS_PAUSE;
        if !samples_must_wait && !are_labels_due && rereads_due <= sampled.rereads {
            return false;
        }
        if wants_mappings {
            sampled.asked_for_mappings = (self.clock.now(), task.start_stack);
        }
        sampled.was_skipped = false;
        sampled.rereads = rereads_due;
        sampled.inspected_at_age = age;
        sampled.inspected_cgroups = Some(cgroups);
        let request = Request {
            task: Task { cgroups, ..*task },
            ancestors: process.ancestors,
            wants_mappings,
            wants_descent: wants_descent && !process.knows_descent,
        };
        // Forks of one large process are read one at a time, so that few copies of the list exist.
        let series = wants_mappings.then(|| self.fork_group(sampled));
        let inspector = self.inspector.clone();
        let job = self.workers.run_in_series(series, move || inspector.inspect(&request));
        sampled.inspection = Some(Inspection::new(job, samples_must_wait));
        true
    }

    /// Equal for processes that come from one exec by forks, since the start of the stack is random.
    fn fork_group(&self, sampled: &Sampled) -> u64 {
        let Task { start_stack, exec_id, mount_namespace, cgroups, .. } = sampled.task;
        self.hasher.hash_one((start_stack, exec_id, mount_namespace, cgroups))
    }

    fn apply(&mut self, process: &mut Process, mut info: ProcInfo, log: &RecordLog) {
        process.is_followed |= info.descends_from_us;
        process.needs_checking |= info.main_thread_has_ended;
        let maps = info.maps.take();
        if let Some(sampled) = &mut process.sampled {
            sampled.apply(info);
        }
        if let Some(maps) = maps {
            self.apply_maps(process, maps, log);
        }
    }

    fn apply_maps(&mut self, process: &mut Process, maps: MapsRead, log: &RecordLog) {
        let Some(sampled) = &mut process.sampled else { return };
        let MapsRead { regions, mut during, of } = maps;
        let mappings = &mut process.mappings;
        if of != MapsOf::Itself {
            // An ancestor's list stands for the moment of the fork, and our own records come after it.
            during.start = process.born;
        }
        process.knows_mappings = of != MapsOf::Itself || !log.has_gap(during.start, u64::MAX);

        // The root decides which debug files a binary gets, so only those who share it share files.
        let root = sampled.access.root.as_ref().map(std::sync::Arc::as_ptr);
        let group = self.hasher.hash_one((self.fork_group(sampled), root));
        let sibling = self.group_mappings.get(&group).and_then(Weak::upgrade);
        mappings.replace(&regions, during, sibling.as_deref(), self.registry);
        sampled.startup_files.forget_if_incomplete();
        sampled.group_mappings = sibling.or_else(|| {
            let first = (mappings.len() >= MANY_MAPPINGS).then(|| Rc::new(mappings.clone()))?;
            self.group_mappings.insert(group, Rc::downgrade(&first));
            Some(first)
        });

        match of {
            MapsOf::Itself if sampled.task.ids.local_pid != 0 => {}
            MapsOf::Itself => {
                mappings.distrust_before(log.maps_complete_since());
                log.maps_after(0, 0).for_each(|map| mappings.apply_possible(map));
                process.checked_maps_until = log.last_map_time();
            }
            MapsOf::Parent if log.maps_complete_since() <= process.born => {
                log.maps_after(process.ancestors[0], process.born)
                    .for_each(|map| mappings.doubt(map));
            }
            MapsOf::Parent | MapsOf::EarlierAncestor => mappings.distrust_before(u64::MAX),
        }
    }
}
