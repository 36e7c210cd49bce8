//! Takes each sample through the stages, and sets it aside where one has to wait for a worker.

use std::rc::Rc;

use model::{Counts, Reason};
use sys::{SECOND, Ticket};

use super::{
    newcomers::Newcomers,
    output::Output,
    parked::{Parked, Waiting},
    sleepers::{Sleeper, Sleepers},
    steering::{Steering, Verdict},
    wait_stack::{Copied, Frames, WaitStack},
    walk::{Subject, Walk},
};
use crate::{
    capture::{Event, OwnedSample, Sample, sideband::Change},
    process::{Process, Services, Shared, Table},
    symbolize::Kernel,
};

const SLEEPER_PATIENCE: u64 = SECOND;

pub struct Stages {
    steering: Steering,
    table: Table,
    services: Services,
    kernel: Kernel,
    walk: Walk,
    parked: Parked,
    /// Whether samples may wait for anything.
    pub is_patient: bool,
    sleepers: Sleepers,
    /// Their bytes count once a drain has shown that they did not run meanwhile.
    read_sleepers: Vec<Sleeper>,
    newcomers: Newcomers,
    pub output: Output,
}

impl Stages {
    pub fn new(steering: Steering, services: Services, parked: Parked, output: Output) -> Self {
        Self {
            steering,
            table: Table::new(),
            services,
            kernel: Kernel::new(),
            walk: Walk::default(),
            parked,
            is_patient: true,
            sleepers: Sleepers::default(),
            read_sleepers: vec![],
            newcomers: Newcomers::default(),
            output,
        }
    }

    pub fn handle(&mut self, event: Event<'_>) {
        let ledgers = &mut self.output.waits.ledgers;
        match event {
            Event::Sample(sample) => self.take(sample, Copied::By(0)),
            Event::Sleeper(sample) => self.take(sample.get(), Copied::NotYet),
            Event::WaitEnd(end, reach) => {
                ledgers.end(end, reach, |stack| stack.outlasted_copy(end.until))
            }
            Event::Ledger(ledger, time) => ledgers.read(&ledger, time),
            Event::ThreadExit(ledger) => ledgers.exit(&ledger),
            Event::Census(time) => ledgers.take_census(time),
            Event::Sideband(record) => match record.change {
                Change::KernelCode { start, len, name } => {
                    self.kernel.set_program(start, len, name.as_deref())
                }
                change => {
                    let is_loss = matches!(change, Change::Lost { .. });
                    self.services.counts.add(Reason::SidebandLost, is_loss.into());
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
            self.output.waits.ledgers.begin(header.wait, stack.clone());
            stack
        });
        if let Err(ticket) = self.advance(&process, sample, wait.as_ref()) {
            self.parked.add(Waiting { process, sample: OwnedSample::new(sample), wait }, ticket);
        }
    }

    fn retry(&mut self, it: Waiting) {
        if let Err(ticket) = self.advance(&it.process, it.sample.get(), it.wait.as_ref()) {
            self.parked.add(it, ticket);
        }
    }

    fn retry_wait(&mut self, (sample, stack): Sleeper) {
        self.retry(Waiting { process: stack.process.clone(), sample, wait: Some(stack) });
    }

    /// Goes on with what had to wait for the end of a drain.
    pub fn drained(&mut self) {
        std::mem::take(&mut self.read_sleepers).into_iter().for_each(|it| self.retry_wait(it));
        let is_overdue = |found: u64| found + SLEEPER_PATIENCE < self.services.clock.now();
        // Otherwise the bytes would only pile up behind the same file.
        if self.parked.is_nearly_empty() || self.sleepers.oldest().is_some_and(is_overdue) {
            self.sleepers.start_reading(&self.services);
        }
    }

    /// Goes on with the samples whose wait is over.
    pub fn resume(&mut self) {
        self.parked.take_ready(self.is_patient).into_iter().for_each(|it| self.retry(it));
        self.read_sleepers = self.sleepers.take_read(self.is_patient);
    }

    /// The time of the oldest sample that has not reached the output.
    pub fn oldest_pending(&self) -> Option<u64> {
        self.parked.oldest().into_iter().chain(self.sleepers.oldest()).min()
    }

    /// With no room to be parked, a sample goes on without what it would wait for.
    fn advance(
        &mut self,
        shared: &Shared,
        sample: Sample<'_>,
        stack: Option<&Rc<WaitStack>>,
    ) -> Result<(), Ticket> {
        match self.attempt(shared, sample, stack, self.is_patient) {
            Err(ticket) if !self.parked.has_room_for(&ticket) => {
                self.attempt(shared, sample, stack, false)
            }
            outcome => outcome,
        }
    }

    fn attempt(
        &mut self,
        shared: &Shared,
        sample: Sample<'_>,
        stack: Option<&Rc<WaitStack>>,
        may_wait: bool,
    ) -> Result<(), Ticket> {
        let wait = |outcome: Result<(), Ticket>| match outcome {
            Err(ticket) if may_wait && ticket.is_worth_waiting() => Err(ticket),
            _ => Ok(()),
        };
        let (header, task) = (sample.header, &sample.header.task);
        let process = &mut *shared.borrow_mut();
        wait(process.inspect(task, self.steering.only_commands, &mut self.services))?;
        let Process { sampled: Some(sampled), mappings, is_followed, .. } = process else {
            return Ok(());
        };
        let verdict = self.steering.judge(task, sampled, *is_followed);
        let is_due = match stack {
            Some(stack) => self.sort_wait(sample, stack, sampled.about.id, verdict),
            None => verdict == Verdict::Wanted,
        };
        if !is_due {
            return Ok(());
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
            self.steering.bound_copy(header, sampled, end, self.walk.frames.last().map(|it| &**it));
            self.output.add(header, stack, &self.walk, shared, sampled);
        }
        Ok(())
    }

    /// Says whether the stack of a wait is to be walked now.
    fn sort_wait(
        &mut self,
        sample: Sample<'_>,
        stack: &Rc<WaitStack>,
        process_id: u64,
        verdict: Verdict,
    ) -> bool {
        let (started, time) = (sample.header.task.start_time, sample.header.time);
        let is_young = self.newcomers.add(process_id, &stack.process, started, time);
        let kept = || (OwnedSample::new(sample), stack.clone());
        match (verdict, stack.copied.get()) {
            (Verdict::Wanted, Copied::By(_)) => return true,
            (Verdict::Wanted, Copied::NotYet) => self.sleepers.add(kept()),
            // It is still good for telling whose a ledger is.
            (Verdict::Wanted, Copied::TooLate) => {
                stack.frames.replace(Frames::Final([].into()));
            }
            (verdict, _) => {
                stack.frames.replace(Frames::Unwanted);
                if is_young && verdict == Verdict::UnwantedSoFar {
                    self.newcomers.doubt(kept());
                }
            }
        }
        false
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(&mut self, ending: Option<u64>) -> bool {
        self.output.settle_names(ending, !self.is_patient, &mut self.services)
    }

    /// Shares out the time of waits that had no stack. Unless `is_pressing`, some may be kept back.
    pub fn settle_waits(&mut self, is_pressing: bool) {
        for (sample, stack) in self.newcomers.look_again(&mut self.services) {
            stack.frames.replace(Frames::Pending);
            self.retry_wait((sample, stack));
        }
        self.output.waits.ledgers.settle((!is_pressing).then(|| self.services.clock.now()));
    }

    /// Whether a thread that a sweep found has yet to be read.
    pub fn has_unread_sleepers(&self) -> bool {
        self.sleepers.oldest().is_some() || self.parked.has_unread_sleepers()
    }

    /// The faults since the last call that belong to no one sample.
    pub fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.services.counts)
    }

    /// Lets go of every process.
    pub fn into_output(self) -> Output {
        self.output
    }

    /// Lets go of dead processes and unused binaries, and says whether there were any.
    pub fn sweep(&mut self) -> bool {
        self.walk.clear();
        self.table.sweep(self.services.clock.now()) | self.services.sweep()
    }

    /// Lets go of all that can be worked out again.
    pub fn shed(&mut self) {
        self.services.counts.add(Reason::MemoryShed, 1);
        self.table.shed(self.services.clock.now());
        self.services.binaries.shed();
        self.kernel.shed();
        self.output.shed();
    }
}
