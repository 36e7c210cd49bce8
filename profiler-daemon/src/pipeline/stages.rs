//! Takes each sample through the stages, and sets it aside where one has to wait for a worker.

use std::rc::Rc;

use profiler_common::{HINT_THRESHOLD, bound, policy};

use super::{
    Options,
    late::{Late, LateSample, Purpose},
    newcomers::Newcomers,
    sleepers::{Sleeper, Sleepers},
    wait_stack::{Copied, Frames, WaitStack},
    waits::{Waits, unix_millis},
    walk::{Subject, Walk},
};
use crate::{
    capture::{Control, Event, OwnedSample, Sample, sideband::Change},
    process::{Process, Sampled, Services, Shared, Table},
    profile::{Counts, Reason, State},
    store::{Recorder, SampleHead},
    symbolize::Kernel,
    workers::Ticket,
};

/// Past this, a sample goes on without what it would wait for.
const MAX_PARKED_BYTES: usize = 64 << 20;
/// A process's labels have settled by this age, and the sampler is told if they do not match.
const IGNORE_AFTER_NS: u64 = 5_000_000_000;
const SLEEPER_PATIENCE_NS: u64 = 1_000_000_000;
const ADVICE_INTERVAL_NS: u64 = 1_000_000_000;

struct Parked {
    process: Shared,
    sample: OwnedSample,
    /// If it is not a sample of CPU time.
    wait: Option<Rc<WaitStack>>,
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
    sleepers: Sleepers,
    /// Their bytes count once a drain has shown that they did not run meanwhile.
    read_sleepers: Vec<Sleeper>,
    waits: Waits,
    newcomers: Newcomers,
    pub recorder: Recorder,
    /// From the clock of samples to Unix time, as the store last heard of it.
    pub unix_offset: i64,
    started: u64,
}

impl Stages {
    pub fn new(options: Options, control: Control, services: Services, recorder: Recorder) -> Self {
        Self {
            waits: Waits::new(options.capture.period_ns()),
            sleepers: Sleepers::default(),
            read_sleepers: vec![],
            newcomers: Newcomers::default(),
            options,
            control,
            table: Table::new(),
            unix_offset: services.clock.unix_offset(),
            started: services.clock.now(),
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
            Event::Sample(sample) => self.take(sample, Copied::By(0)),
            Event::Sleeper(sample) => self.take(sample.get(), Copied::NotYet),
            Event::WaitEnd(end, reach) => {
                self.waits.ledgers.end(end, reach, |stack| stack.outlasted_copy(end.until))
            }
            Event::Ledger(ledger, time) => self.waits.ledgers.read(&ledger, time),
            Event::ThreadExit(ledger) => self.waits.ledgers.exit(&ledger),
            Event::Census(time) => self.waits.ledgers.take_census(time),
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

    fn take(&mut self, sample: Sample<'_>, copied: Copied) {
        let (header, process) = (sample.header, self.table.sampled(sample.header));
        let wait = (header.wait.thread != 0).then(|| {
            // A kernel thread has no bytes to read.
            let copied = if header.stack_len == 0 { Copied::By(0) } else { copied };
            let stack = WaitStack::new(process.clone(), &header.task, copied);
            self.waits.ledgers.begin(header.wait, stack.clone());
            stack
        });
        self.attempt_or_park(process, sample, wait);
    }

    fn attempt_or_park(
        &mut self,
        process: Shared,
        sample: Sample<'_>,
        wait: Option<Rc<WaitStack>>,
    ) {
        if let Err(ticket) = self.attempt(&process, sample, wait.as_ref()) {
            let sample = OwnedSample::new(sample);
            self.parked_bytes += sample.bytes();
            self.parked.push(Parked { process, sample, wait, ticket });
        }
    }

    /// Goes on with what had to wait for the end of a drain.
    pub fn drained(&mut self) {
        for (sample, stack) in std::mem::take(&mut self.read_sleepers) {
            self.attempt_or_park(stack.process.clone(), sample.get(), Some(stack));
        }
        // Otherwise the bytes would only pile up behind the same file.
        if self.parked_bytes < MAX_PARKED_BYTES / 16
            || self
                .sleepers
                .oldest()
                .is_some_and(|it| it + SLEEPER_PATIENCE_NS < self.services.clock.now())
        {
            self.sleepers.start_reading(&self.services);
        }
    }

    /// Goes on with the samples whose wait is over.
    pub fn resume(&mut self) {
        let mut parked = std::mem::take(&mut self.parked);
        parked.retain_mut(|it| {
            if self.is_patient && it.ticket.is_worth_waiting() {
                return true;
            }
            self.parked_bytes -= it.sample.bytes();
            let Err(ticket) = self.attempt(&it.process, it.sample.get(), it.wait.as_ref()) else {
                return false;
            };
            self.parked_bytes += it.sample.bytes();
            it.ticket = ticket;
            true
        });
        parked.shrink_to(2 * parked.len());
        self.parked = parked;
        self.read_sleepers = self.sleepers.take_read(self.is_patient);
    }

    /// The time of the oldest sample that has not reached the recorder.
    pub fn oldest_parked(&self) -> Option<u64> {
        self.parked
            .iter()
            .map(|parked| parked.sample.get().header.time)
            .chain(self.sleepers.oldest())
            .min()
    }

    fn attempt(
        &mut self,
        shared: &Shared,
        sample: Sample<'_>,
        stack: Option<&Rc<WaitStack>>,
    ) -> Result<(), Ticket> {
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
        let is_young = stack.is_some()
            && self.newcomers.add(sampled.about.id, shared, task.start_time, header.time);
        if !is_wanted || !self.options.filter.matches_thread(task.ids.tid, task.ids.ns_tid) {
            let is_certain = self.options.filter.rules_out_by_name_or_pid(&sampled.about)
                || self.options.only_commands && task.start_time < self.started
                || self.services.clock.now() > sampled.first_seen + IGNORE_AFTER_NS;
            // A sample that waited may be from before the process changed its name.
            if !is_wanted && is_certain && task.process_name == sampled.task.process_name {
                self.control.set_policy(task, policy::IGNORE);
            }
            if let Some(stack) = stack {
                stack.frames.replace(Frames::Unwanted);
                if !is_wanted && !is_certain && is_young && self.options.filter.uses_labels() {
                    self.newcomers.doubt((OwnedSample::new(sample), stack.clone()));
                }
            }
            return Ok(());
        }
        match stack.map(|stack| (stack, stack.copied.get())) {
            Some((stack, Copied::NotYet)) => {
                self.sleepers.add((OwnedSample::new(sample), stack.clone()));
                return Ok(());
            }
            // It is still good for telling whose a ledger is.
            Some((stack, Copied::TooLate)) => {
                stack.frames.replace(Frames::Final([].into()));
                return Ok(());
            }
            _ => {}
        }

        self.walk.clear();
        let mut kernel = Ok(());
        if !sample.kernel_chain.is_empty() {
            kernel = wait(self.kernel.prepare(&self.services.workers));
            self.kernel.name(sample.kernel_chain, &mut self.walk.frames);
            if stack.is_some() {
                self.walk.drop_own_frames();
            }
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
            self.record(sample, stack, shared, sampled);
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

    fn record(
        &mut self,
        sample: Sample<'_>,
        stack: Option<&Rc<WaitStack>>,
        shared: &Shared,
        process: &mut Sampled,
    ) {
        let (time, task) = (sample.header.time, &sample.header.task);
        let purpose = stack.cloned().map_or(
            Purpose::Cpu(SampleHead {
                time: unix_millis(time, self.unix_offset),
                tid: task.ids.tid,
                ns_tid: task.ids.ns_tid,
                thread_name: task.thread_name,
                state: State::Running,
                weight_ns: self.options.capture.period_ns(),
                duration_ns: 0,
            }),
            Purpose::Wait,
        );
        let Walk { frames, nameless, .. } = &self.walk;
        // Advice changes seldom, and takes a while to spell.
        if time > process.advised_at + ADVICE_INTERVAL_NS {
            process.update_advice(time);
        }
        if nameless.is_empty() || !self.late.has_room() {
            return purpose.fulfil(process, frames, &mut self.recorder);
        }
        let (process, frames, nameless) = (shared.clone(), frames.clone(), nameless.clone());
        self.late.add(LateSample { process, time, purpose, frames, nameless });
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(&mut self, ending: Option<u64>) -> bool {
        self.late.settle(ending, !self.is_patient, &mut self.services, &mut self.recorder);
        !self.late.is_empty()
    }

    /// Shares out the time of waits that had no stack. Unless `is_pressing`, some may be kept back.
    pub fn settle_waits(&mut self, is_pressing: bool) {
        for (sample, stack) in self.newcomers.look_again(&mut self.services) {
            stack.frames.replace(Frames::Pending);
            self.attempt_or_park(stack.process.clone(), sample.get(), Some(stack));
        }
        self.waits.ledgers.settle((!is_pressing).then(|| self.services.clock.now()));
    }

    pub fn step_clock(&mut self, millis: i64) {
        self.late.shift(millis);
        self.recorder.step_clock(millis);
    }

    pub fn end_waits(&mut self, time: u64) {
        self.waits.ledgers.close(time);
    }

    /// Whether a thread that a sweep found has yet to be read.
    pub fn has_unread_sleepers(&self) -> bool {
        let is_unread = |stack: &Rc<WaitStack>| stack.copied.get() == Copied::NotYet;
        self.sleepers.oldest().is_some()
            || self.parked.iter().filter_map(|it| it.wait.as_ref()).any(is_unread)
    }

    /// Whether a commit should come early, since the recorder would soon turn samples away.
    pub fn is_brimming(&self) -> bool {
        self.recorder.is_brimming(self.waits.new_stretches())
    }

    /// Records all that is known, ready for a commit.
    pub fn gather(&mut self, mut losses: Counts, drained_at: u64) {
        losses.add_all(&std::mem::take(&mut self.services.counts));
        self.recorder.count(&losses);
        self.waits.record(&mut self.recorder, self.unix_offset);
        self.late.record_provisionally(&mut self.recorder);
        self.waits.record_unfinished(&mut self.recorder, drained_at, self.unix_offset);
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
