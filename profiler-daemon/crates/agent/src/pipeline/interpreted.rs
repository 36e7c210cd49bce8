//! The part of a walk that concerns a process's interpreter.

use binaries::unwind::Outcome;
use profiler_common::SampleHeader;
use runtimes::{NativeStack, Walk};
use sys::Pending;

use super::{subject::Subject, walk::Walker};
use crate::process::{Mappings, Sampled};

impl Walker {
    /// The user frames start at `first`.
    pub(super) fn merge_interpreted(
        &mut self,
        subject: &mut Subject<'_>,
        first: usize,
        outcome: &mut Outcome,
    ) -> Result<(), Pending> {
        let Some(interpreter) = subject.process.interpreter() else { return Ok(()) };
        let frames = &self.stack.frames[first..];
        self.stack_pointers.truncate(frames.len() - usize::from(outcome.end.is_err()));
        let stack = NativeStack {
            frames,
            stack_pointers: &self.stack_pointers,
            is_whole: outcome.end.is_ok(),
            notes: subject.sample.notes,
            time: subject.sample.header.time,
            may_wait: subject.may_wait,
        };
        let Some(pieces) = interpreter.merge(&stack)? else { return Ok(()) };
        self.stack.replace(first, pieces);
        // The interpreter may know that nothing of interest lies beyond the last frame.
        if outcome.end.is_err()
            && !self.stack.is_truncated()
            && let Some(&sp) = self.stack_pointers.last()
        {
            outcome.end = Ok(sp);
        }
        Ok(())
    }

    /// What the sampler is to run for the process's interpreter, once that is known.
    pub fn interpreter_walk(
        &mut self,
        process: &mut Sampled,
        mappings: &Mappings,
        header: &SampleHeader,
    ) -> Result<Option<Walk>, Pending> {
        process.kinds.add(mappings.runtimes);
        let kinds = process.kinds;
        if kinds.is_empty() || !self.registry.has_interpreter(kinds) {
            return Ok(None);
        }
        let Some(runtimes) = process.runtimes_or_new(&self.host) else { return Ok(None) };
        runtimes.start(kinds, self.registry, &self.attach);
        let Some(interpreter) = &mut runtimes.interpreter else { return Ok(None) };
        Ok(interpreter.walk(header.task.thread_pointer, header.time)?.cloned())
    }
}
