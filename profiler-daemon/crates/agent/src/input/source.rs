//! The pipeline's whole view of the sampler. Times are on the clock of samples.

use anyhow::Result;
use model::Counts;
use profiler_common::Task;
use runtimes::Walk;

use super::event::Event;

/// Whether a drain starts with a sweep, which is a pass over all threads to find those that wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SweepWhen {
    Never,
    /// If the schedule says so.
    Due,
    /// If there is anything to find, since a query is waiting.
    Now,
    /// In any case, since this is the start or the end of the recording.
    Always,
}

pub trait Source {
    /// Delivers all that happened before the call, in time order, and gives the time up to which
    /// every side-band record has been delivered.
    fn drain(&mut self, sweep: SweepWhen, deliver: impl FnMut(Event<'_>)) -> u64;

    /// Ends early when a buffer is filling, a sample is urgent, a job has ended or a request has come.
    fn sleep_until(&mut self, time: u64) -> Result<()>;

    /// Says whether so little was sampled since the last call that sleeps may be long until the next.
    /// A few samples then end one.
    fn prepare_long_sleeps(&mut self, _is_allowed: bool) -> bool {
        false
    }

    /// Whether the last sleep was ended only by a job or a request.
    fn was_only_nudged(&self) -> bool {
        false
    }

    /// Later drains deliver only what had been sampled by now.
    fn stop_sampling(&mut self);

    /// When a sweep is next due, unless no thread has waited lately.
    fn next_sweep(&self) -> Option<u64> {
        None
    }

    /// How long the host has been suspended since the last call, if it has.
    fn take_suspension(&mut self) -> Option<u64> {
        None
    }

    /// Starts to sample CPUs that have come online, and counts what they missed.
    fn follow_cpus(&mut self) {}

    /// What has been dropped since the last call.
    fn take_losses(&mut self) -> Counts {
        Counts::default()
    }
}

/// What the pipeline tells the sampler. A failure is ignored, since the next sample shows it.
pub trait SamplerControl: Send {
    /// `policy` is a value of `profiler_common::policy`, for the whole process.
    fn set_policy(&mut self, task: &Task, policy: u8);

    /// Has the sampler note the frames of the process's interpreter.
    fn set_walk(&mut self, task: &Task, walk: &Walk);

    /// Says where this thread's stack ends, so that no more of it is copied.
    fn set_stack_end(&mut self, task: &Task, end: Option<u64>);

    /// Says where a signal frame on this thread's stack for signals keeps the interrupted stack
    /// pointer, so that the stack there is copied too.
    fn set_signal_frame(&mut self, task: &Task, saved_at: u64);

    /// Says whether the new processes with this `Task::program_key` can wait for the next drain.
    fn set_frequent(&mut self, program_key: u64, is_frequent: bool);
}

/// For input that is played back.
pub struct NoSampler;

impl SamplerControl for NoSampler {
    fn set_policy(&mut self, _: &Task, _: u8) {}
    fn set_walk(&mut self, _: &Task, _: &Walk) {}
    fn set_stack_end(&mut self, _: &Task, _: Option<u64>) {}
    fn set_signal_frame(&mut self, _: &Task, _: u64) {}
    fn set_frequent(&mut self, _: u64, _: bool) {}
}
