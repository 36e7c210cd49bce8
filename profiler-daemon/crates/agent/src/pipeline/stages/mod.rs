//! Takes each sample through the stages, and sets it aside where one has to wait for a worker.

mod upkeep;

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
};

use model::Counts;
use sys::{Clock, Pending, SECOND, Workers, lock};

use super::{
    frequent::{self, FrequentPrograms, Need},
    listened::Listened,
    options::{Environment, Options},
    output::Output,
    pending::{PendingSample, PendingSamples, SampleContext},
    selector::{Selector, Verdict},
    shared::Shared,
    subject::Subject,
    throttling::{CgroupSamples, Throttling},
    walk::Walker,
    young::YoungProcesses,
};
use crate::{
    input::{Change, Event, OwnedSample, Sample},
    kernel_symbols::KernelSymbols,
    process::{Files, Inspections, Process, Table},
    thread_time::{Copied, Frames, Sleeper, Sleepers, WaitStack},
};

/// How long the stacks of sleeping threads are left unread while other samples wait for a file.
const SLEEPER_DELAY: u64 = SECOND;

pub struct Stages {
    table: Table,
    inspections: Inspections,
    selector: Selector,
    kernel: KernelSymbols,
    walker: Walker,
    pub output: Output,
    listened: Listened,
    throttling: Arc<Mutex<Throttling>>,
    cgroup_samples: CgroupSamples,
    frequent: Arc<Mutex<FrequentPrograms>>,
    pending: PendingSamples,
    /// False once the pipeline has run out of time to stop.
    pub may_wait: bool,
    sleepers: Sleepers,
    /// Their bytes count once a drain has shown that they did not run meanwhile.
    read_sleepers: Vec<Sleeper>,
    young: YoungProcesses,
    /// The time of the latest sample of a process with a runtime or generated code.
    runtime_sampled_at: u64,
    /// Losses that belong to no one sample.
    counts: Counts,
    workers: Workers,
    clock: Clock,
}

impl Stages {
    pub fn new(shared: Shared) -> Self {
        let Shared { options, environment, host, loader, inspector, .. } = shared;
        let Environment { clock, proc_fs, workers, registry, kernel_modules, .. } = environment;
        let Options { capture, filter, attach, only_commands, .. } = options;
        Self {
            throttling: shared.throttling,
            cgroup_samples: CgroupSamples::default(),
            frequent: shared.frequent,
            table: Table::new(proc_fs.clone(), registry),
            inspections: Inspections::new(inspector, workers.clone(), clock, registry),
            listened: Listened::new(filter.clone()),
            selector: Selector::new(filter, only_commands, shared.control, clock, registry),
            kernel: KernelSymbols::new(workers.clone(), proc_fs.clone(), kernel_modules, clock),
            walker: Walker::new(Files::new(loader, &host, registry), host, registry, attach),
            output: Output::new(shared.sink, capture.period_ns(), clock.unix_offset()),
            pending: PendingSamples::new(environment.max_pending_bytes / environment.shards),
            may_wait: true,
            sleepers: Sleepers::new(workers.clone(), proc_fs, clock),
            read_sleepers: vec![],
            young: YoungProcesses::default(),
            runtime_sampled_at: 0,
            counts: Counts::default(),
            workers,
            clock,
        }
    }

    pub fn before_drain(&mut self) {
        self.read_sleepers = self.sleepers.take_read(self.may_wait);
    }

    pub fn handle(&mut self, event: Event<'_>) {
        let accounts = &mut self.output.waits.accounts;
        match event {
            Event::Sample(sample) => self.take(sample, Copied::By(0)),
            Event::Sleeper(sample) => self.take(sample.get(), Copied::NotYet),
            Event::WaitEnd(end, coverage) => {
                accounts.end(end, coverage, |stack| stack.outlasted_copy(end.until))
            }
            Event::WaitTotals(totals, time) => accounts.read(&totals, time),
            Event::ThreadExit(totals) => accounts.exit(&totals),
            Event::FullSweep(time) => accounts.forget_threads_missing_at(time),
            Event::Sideband(record) => match record.change {
                Change::KernelCode { start, len, name } => {
                    self.kernel.set_program(start, len, name.as_deref(), record.time)
                }
                change => self.table.apply(record.time, change),
            },
        }
    }

    /// Goes on with the samples whose wait is over. Every record up to `drained_until` has come.
    pub fn after_drain(&mut self, drained_until: u64) {
        self.table.log.applied_until = drained_until;
        for sample in self.pending.take_ready(self.may_wait) {
            self.retry(sample);
        }
        for sleeper in std::mem::take(&mut self.read_sleepers) {
            self.retry_sleeper(sleeper);
        }
        let is_overdue = |found: u64| found + SLEEPER_DELAY < self.clock.now();
        // Otherwise the bytes would only pile up behind the same file.
        if self.pending.is_nearly_empty() || self.sleepers.oldest().is_some_and(is_overdue) {
            self.sleepers.start_reading();
        }
    }

    /// Goes on with the samples whose wait is over, and gives their number. It gives `None` if there
    /// is more to do, which takes a drain.
    pub fn retry_without_drain(&mut self) -> Option<usize> {
        let ready = self.pending.take_ready(self.may_wait);
        let count = ready.len();
        ready.into_iter().for_each(|sample| self.retry(sample));
        (!self.pending.has_ready() && self.sleepers.oldest().is_none()).then_some(count)
    }

    /// The time of the oldest sample that has not reached the output.
    pub fn oldest_pending(&self) -> Option<u64> {
        self.pending.oldest().into_iter().chain(self.sleepers.oldest()).min()
    }

    fn take(&mut self, sample: Sample<'_>, copied: Copied) {
        let header = sample.header;
        let process = self.table.sampled(header);
        let wait = (header.wait.thread != 0).then(|| {
            // A kernel thread has no bytes to read.
            let copied = if header.stack_len == 0 { Copied::By(0) } else { copied };
            let stack = WaitStack::new(process.clone(), &header.task, copied);
            self.output.waits.accounts.begin(header.wait, stack.clone());
            stack
        });
        let mut context = SampleContext::new(process, wait);
        if let Err(job) = self.advance(sample, &context) {
            // By the time that it goes on, other code may be at its addresses.
            context.mappings = Some(context.process.borrow().mappings.clone());
            self.pending.add(PendingSample { sample: OwnedSample::new(sample), context }, job);
        }
    }

    fn retry(&mut self, pending: PendingSample) {
        if let Err(job) = self.advance(pending.sample.get(), &pending.context) {
            self.pending.add(pending, job);
        }
    }

    fn retry_sleeper(&mut self, (sample, stack): Sleeper) {
        let context = SampleContext::new(stack.process.clone(), Some(stack));
        self.retry(PendingSample { sample, context });
    }

    /// With no room to be set aside, a sample goes on without what it would wait for.
    fn advance(&mut self, sample: Sample<'_>, context: &SampleContext) -> Result<(), Pending> {
        match self.attempt(sample, context, self.may_wait) {
            Err(job) if !self.pending.has_room_for(&job) => self.attempt(sample, context, false),
            outcome => outcome,
        }
    }

    fn attempt(
        &mut self,
        sample: Sample<'_>,
        context: &SampleContext,
        may_wait: bool,
    ) -> Result<(), Pending> {
        let wait_for =
            |outcome: Result<(), Pending>| wait_for_some(outcome.map(Some), may_wait).map(drop);
        let header = sample.header;
        let task = &header.task;
        let process = &mut *context.process.borrow_mut();
        let wants_descent = self.selector.only_commands;
        let is_new = frequent::is_new(task);
        if is_new && lock(&self.frequent).contains(task) {
            self.inspections.skip_first(process, wants_descent);
        }
        wait_for(self.inspections.update(
            process,
            task,
            header.time,
            wants_descent,
            &self.table.log,
        ))?;
        let Process { sampled: Some(sampled), mappings, is_followed, .. } = process else {
            return Ok(());
        };
        let verdict = self.selector.judge(task, sampled, *is_followed);
        let mut lacks_walk = false;
        if verdict == Verdict::Wanted && task.start_stack != 0 {
            let walk = self.walker.interpreter_walk(sampled, mappings, header);
            if let Some(walk) = wait_for_some(walk, may_wait)? {
                lacks_walk = !self.selector.require_walk(task, &walk);
                if let Some(stack) = &context.wait {
                    stack.require_walk(walk, sample.notes);
                }
            }
        }
        let is_to_be_walked = match &context.wait {
            Some(stack) => self.route_wait(sample, stack, sampled.about.id, verdict),
            None => verdict == Verdict::Wanted,
        };
        if !is_to_be_walked {
            return Ok(());
        }

        let stack = &mut self.walker.stack;
        stack.clear();
        let mut kernel = Ok(());
        if !sample.kernel_chain.is_empty() {
            kernel = wait_for(self.kernel.prepare(sample.kernel_chain, header.time));
            self.kernel.name(sample.kernel_chain, header.time, &mut stack.frames);
            if context.wait.is_some() {
                stack.drop_scheduler_frames();
            }
        }
        let outcome = self.walker.user_stack(&mut Subject {
            sample,
            process: sampled,
            mappings,
            earlier_mappings: context.mappings.as_ref(),
            log: &self.table.log,
            work_budget: &context.work_budget,
            counts: &mut self.counts,
            may_wait,
        })?;
        // Only now, since the files of the user side may not be there for long.
        kernel?;

        let stack = &self.walker.stack;
        if stack.missed_mapping
            && process.knows_mappings
            && sampled.may_reread_mappings(header.time)
        {
            process.knows_mappings = false;
            wait_for(self.inspections.update(process, task, header.time, false, &self.table.log))?;
        }
        let is_known_from_records = process.is_known_from_records(wants_descent);
        if let Some(sampled) = &mut process.sampled {
            let needs_code = !sampled.kinds.is_empty()
                || sampled.runtimes.is_some()
                || process.mappings.has_generated_code;
            // A policy is written with the rest of the sample's slot, and would undo the walk.
            if let Some(outcome) = outcome.as_ref().filter(|_| !lacks_walk) {
                self.selector.bound_copy(header, sampled, outcome, needs_code);
            }
            if is_new {
                let need = Need::of(sampled, stack, is_known_from_records && !needs_code);
                lock(&self.frequent).note(task, header.time, need);
            }
            if needs_code {
                self.runtime_sampled_at = header.time;
            }
            for _ in 0..=header.missed_ticks {
                self.output.add(header, context.wait.as_ref(), stack, &context.process, sampled);
            }
            self.listened.note(&context.process, sampled);
            if context.wait.is_none() {
                self.cgroup_samples.add(sampled);
            }
        }
        Ok(())
    }

    /// Says whether the stack of a wait is to be walked now, and otherwise puts it where it belongs.
    fn route_wait(
        &mut self,
        sample: Sample<'_>,
        stack: &Rc<WaitStack>,
        process_id: u64,
        verdict: Verdict,
    ) -> bool {
        let header = sample.header;
        let is_young =
            self.young.add(process_id, &stack.process, header.task.start_time, header.time);
        let copy = || (OwnedSample::new(sample), stack.clone());
        match (verdict, stack.copied.get()) {
            (Verdict::Wanted, Copied::By(_)) => return true,
            (Verdict::Wanted, Copied::NotYet) => self.sleepers.add(copy()),
            // It still tells which process the thread's totals belong to.
            (Verdict::Wanted, Copied::TooLate) => stack.set(Frames::Final([].into())),
            (verdict, _) => {
                stack.set(Frames::Unwanted);
                if is_young && verdict == Verdict::UnwantedSoFar {
                    self.young.keep_undecided(copy());
                }
            }
        }
        false
    }
}

/// Passes on a job that is worth waiting for. Otherwise the sample must go on without its result.
fn wait_for_some<T>(
    outcome: Result<Option<T>, Pending>,
    may_wait: bool,
) -> Result<Option<T>, Pending> {
    outcome.or_else(|job| if may_wait && job.is_worth_waiting() { Err(job) } else { Ok(None) })
}
