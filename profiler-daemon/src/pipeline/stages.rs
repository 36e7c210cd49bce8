//! Takes each sample through the stages, and sets it aside where one has to wait for a worker.

use profiler_common::{HINT_THRESHOLD, bound, policy};

use super::{
    Options,
    late::{Late, LateSample},
    walk::{Subject, Walk},
};
use crate::{
    capture::{Control, Event, OwnedSample, Sample, sideband::Change},
    process::{Process, Sampled, Services, Shared, Table},
    profile::{Counts, Reason},
    store::{Recorder, SampleHead},
    symbolize::Kernel,
    workers::Ticket,
};

/// Past this, a sample goes on without what it would wait for.
const MAX_PARKED_BYTES: usize = 64 << 20;
/// A process's labels have settled by this age, and the sampler is told if they do not match.
const IGNORE_AFTER_NS: u64 = 5_000_000_000;
const ADVICE_INTERVAL_NS: u64 = 1_000_000_000;

struct Parked {
    process: Shared,
    sample: OwnedSample,
    ticket: Ticket,
}

pub struct Stages {
    options: Options,
    control: Control,
    table: Table,
    services: Services,
    kernel: Kernel,
    walk: Walk,
    parked: Vec<Parked>,
    parked_bytes: usize,
    /// Whether samples may wait for anything.
    pub is_patient: bool,
    late: Late,
    pub recorder: Recorder,
    unix_offset: i64,
}

impl Stages {
    pub fn new(options: Options, control: Control, services: Services, recorder: Recorder) -> Self {
        Self {
            options,
            control,
            table: Table::new(),
            unix_offset: services.clock.unix_offset(),
            services,
            kernel: Kernel::new(),
            walk: Walk::default(),
            parked: vec![],
            parked_bytes: 0,
            is_patient: true,
            late: Late::default(),
            recorder,
        }
    }

    pub fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Sample(sample) => {
                let process = self.table.sampled(sample.header);
                if let Err(ticket) = self.attempt(&process, sample) {
                    let sample = OwnedSample::new(sample);
                    self.parked_bytes += sample.bytes();
                    self.parked.push(Parked { process, sample, ticket });
                }
            }
            Event::Sideband(record) => match record.change {
                Change::KernelCode { start, len, name } => {
                    self.kernel.set_program(start, len, name.as_deref())
                }
                change => {
                    self.services
                        .counts
                        .add(Reason::SidebandLost, matches!(change, Change::Lost { .. }).into());
                    self.table.apply(record.time, change);
                }
            },
        }
    }

    /// Goes on with the samples whose wait is over.
    pub fn resume(&mut self) {
        self.unix_offset = self.services.clock.unix_offset();
        let mut parked = std::mem::take(&mut self.parked);
        parked.retain_mut(|it| {
            if self.is_patient && it.ticket.is_worth_waiting() {
                return true;
            }
            self.parked_bytes -= it.sample.bytes();
            let Err(ticket) = self.attempt(&it.process, it.sample.get()) else { return false };
            self.parked_bytes += it.sample.bytes();
            it.ticket = ticket;
            true
        });
        parked.shrink_to(2 * parked.len());
        self.parked = parked;
    }

    /// The time of the oldest sample that has not reached the recorder.
    pub fn oldest_parked(&self) -> Option<u64> {
        self.parked.iter().map(|parked| parked.sample.get().header.time).min()
    }

    fn attempt(&mut self, shared: &Shared, sample: Sample<'_>) -> Result<(), Ticket> {
        let may_wait = self.is_patient && self.parked_bytes < MAX_PARKED_BYTES;
        let wait = |outcome: Result<(), Ticket>| match outcome {
            Err(ticket) if may_wait && ticket.is_worth_waiting() => Err(ticket),
            _ => Ok(()),
        };
        let (header, task) = (sample.header, &sample.header.task);
        let process = &mut *shared.borrow_mut();
        wait(process.inspect(task, self.options.only_commands, &mut self.services))?;
        let Process { sampled: Some(sampled), mappings, is_followed, .. } = process else {
            return Ok(());
        };
        let is_wanted = (*is_followed || !self.options.only_commands)
            && self.options.filter.matches_process(&sampled.about);
        if !is_wanted || !self.options.filter.matches_thread(task.ids.tid, task.ids.ns_tid) {
            if !is_wanted && header.time > sampled.first_seen + IGNORE_AFTER_NS {
                self.control.set_policy(task, policy::IGNORE);
            }
            return Ok(());
        }

        self.walk.clear();
        let mut kernel = Ok(());
        if !sample.kernel_chain.is_empty() {
            kernel = wait(self.kernel.prepare(&self.services.workers));
            self.kernel.name(sample.kernel_chain, &mut self.walk.frames);
        }
        let mut subject =
            Subject { mappings, process: sampled, services: &mut self.services, may_wait };
        let end = self.walk.user_stack(sample, &mut subject)?;
        // Only now, since the files of the user side may not be there for long.
        kernel?;
        if self.walk.missed_mapping
            && process.knows_mappings
            && sampled.may_reread_mappings(header.time)
        {
            process.knows_mappings = false;
            wait(process.inspect(task, false, &mut self.services))?;
        }
        if let Some(sampled) = &mut process.sampled {
            self.advise_sampler(sample, end, sampled);
            self.record(sample, shared, sampled);
        }
        Ok(())
    }

    /// Tells the sampler how to copy less of this thread's stack. `end` is where it ended.
    fn advise_sampler(&mut self, sample: Sample<'_>, end: Option<u64>, process: &Sampled) {
        /// Room for the last frame's own reads.
        const MARGIN: u64 = 64;
        let (header, task) = (sample.header, &sample.header.task);
        let copied = u64::from(header.stack_len);
        let is_wasteful = |end: u64| {
            copied > HINT_THRESHOLD && end.saturating_add(4096) < header.stack_start + copied
        };
        match end {
            _ if process.is_go && task.slot.policy != policy::GO => {
                self.control.set_policy(task, policy::GO)
            }
            _ if process.is_go => {}
            Some(end) if header.bound != bound::HINT && is_wasteful(end) => {
                self.control.set_stack_end(task, Some(end + MARGIN));
            }
            None if self
                .walk
                .frames
                .last()
                .is_some_and(|frame| frame.flaw == Some(Reason::StaleHint)) =>
            {
                self.control.set_stack_end(task, None);
            }
            _ => {}
        }
    }

    fn record(&mut self, sample: Sample<'_>, shared: &Shared, process: &mut Sampled) {
        let (time, task) = (sample.header.time, &sample.header.task);
        let head = SampleHead {
            time: (time as i64 + self.unix_offset) / 1_000_000,
            tid: task.ids.tid,
            ns_tid: task.ids.ns_tid,
            thread_name: task.thread_name,
            weight_ns: self.options.capture.period_ns(),
        };
        let Walk { frames, nameless, .. } = &self.walk;
        // Advice changes seldom, and takes a while to spell.
        if time > process.advised_at + ADVICE_INTERVAL_NS {
            process.update_advice(time);
        }
        if nameless.is_empty() || !self.late.has_room() {
            return self.recorder.add(&process.about, &head, frames);
        }
        let (process, frames, nameless) = (shared.clone(), frames.clone(), nameless.clone());
        self.late.add(LateSample { process, time, head, frames, nameless });
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(&mut self, ending: Option<u64>) -> bool {
        self.late.settle(ending, !self.is_patient, &mut self.services, &mut self.recorder);
        !self.late.is_empty()
    }

    /// Records all that is known, ready for a commit.
    pub fn gather(&mut self, mut losses: Counts) {
        losses.add_all(&std::mem::take(&mut self.services.counts));
        self.recorder.count(&losses);
        self.late.record_provisionally(&mut self.recorder);
    }

    /// Lets go of every process.
    pub fn into_recorder(self) -> Recorder {
        self.recorder
    }

    /// Lets go of dead processes and unused binaries, and says whether there were any.
    pub fn sweep(&mut self) -> bool {
        self.walk.clear();
        let freed = self.table.sweep(self.services.clock) | self.services.binaries.sweep();
        self.services.inspector.sweep();
        self.services.loads.retain(|_, ticket| !ticket.is_done());
        freed
    }
}
