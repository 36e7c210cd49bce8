//! Every way in which a sample can be dropped, cut short or left unnamed.

use std::collections::BTreeMap;

/// What a `Reason` does to a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The sample is in no profile.
    Lost,
    Truncated,
    Unnamed,
    Other,
}

macro_rules! reasons {
    ($($variant:ident = $code:literal, $name:literal, $effect:ident, $text:literal;)*) => {
        /// The numbers are stored and the names are public: add to them, and change neither.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Reason {
            $($variant = $code,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_code(code: u32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn effect(self) -> Effect {
                match self { $(Self::$variant => Effect::$effect,)* }
            }

            pub fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

reasons! {
    RingFull = 1, "ring_full", Lost,
        "the daemon fell behind the sampler; give it more CPU or lower --frequency";
    UnreadableTask = 2, "unreadable_task", Lost, "the sampler could not read the running task";
    StoreBehind = 3, "store_behind", Lost, "the disk was too slow to take the samples";
    StoreFailed = 4, "store_failed", Lost, "writing to the data folder failed; see the daemon's log";
    NotShipped = 5, "not_shipped", Lost,
        "a host deleted the samples, or could not read them, before they reached the fleet's store";

    CopyCap = 20, "stack_copy_cap", Truncated, "the stack is deeper than --stack-copy";
    StaleHint = 21, "stale_stack_hint", Truncated,
        "the stack was copied only up to where it ended before";
    NoUnwindInfo = 22, "no_unwind_info", Truncated,
        "the code has no unwind tables, and its caller could not be worked out with certainty";
    UnsupportedRule = 23, "unsupported_unwind_rule", Truncated,
        "an unwind table uses a rule that the profiler cannot follow";
    BadFrame = 24, "bad_frame", Truncated,
        "the stack was unreadable, or held a return address outside all code";
    StackSwitch = 25, "stack_switch", Truncated,
        "the callers are on another stack, of which too little was copied";
    Compat32 = 26, "32_bit_process", Truncated, "32-bit programs are not unwound";
    WaitNotSampled = 27, "wait_not_sampled", Truncated,
        "the time is exact, but no wait like these had its stack taken";
    TooMuchWork = 28, "unwind_budget", Truncated,
        "the stack had more new or costly frames than one sample may take the time for";
    InterpreterDepth = 29, "interpreter_depth", Truncated,
        "the interpreter had more frames than the sampler reads, which is at least 512";
    EventStack = 30, "event_stack", Truncated,
        "the runtime reports at most 100 frames with an event, and none for a wait that began unheard";

    NoSymbol = 40, "no_symbol", Unnamed,
        "the binary is stripped; install its debug file where the process can see it, or give --symbols";
    FileUnreadable = 41, "file_unreadable", Unnamed,
        "the binary was gone, changed, damaged or closed to the profiler when it was needed";
    FileSlow = 42, "file_slow", Unnamed, "reading the binary or the process took too long";
    FileTooLarge = 43, "file_too_large", Unnamed,
        "the binary's tables exceed the memory set aside, or what a memory limit leaves";
    NoMapping = 44, "no_mapping", Unnamed,
        "the process ended before its mappings were read, or is closed to the profiler";
    NoJitName = 45, "no_jit_name", Unnamed,
        "generated code that no perf map or runtime names; see `profiler doctor --pid`";
    KernelHidden = 46, "kernel_symbols_hidden", Unnamed,
        "/proc/kallsyms shows no addresses; see `profiler doctor`";
    NoKernelSymbol = 47, "no_kernel_symbol", Unnamed, "kernel code that /proc/kallsyms does not list";
    StackMissing = 48, "stack_missing", Unnamed, "the fleet's store has the sample, but has lost its frames";
    MappingUncertain = 49, "mapping_uncertain", Unnamed,
        "the process may have had another library at this address then: records of its mappings are missing for that time";
    CodeGone = 50, "code_gone", Unnamed,
        "the runtime may have moved or freed the code, or the process had ended, when its memory was read";
    InterpreterUnread = 51, "interpreter_unread", Unnamed,
        "an interpreter's functions are missing, since the sampler had yet to learn where they are, or cannot read them";

    OutsideNamespace = 60, "outside_pid_namespace", Other,
        "samples of processes outside the profiler's PID namespace, which it leaves out";
    SidebandLost = 61, "sideband_resyncs", Other,
        "times that records of exec and mmap were lost, and /proc was read instead";
    PerfMapBadLine = 62, "perf_map_bad_lines", Other, "lines of perf maps that were skipped";
    JitNamesFull = 63, "jit_names_dropped", Other,
        "names of generated code that exceeded the memory set aside";
    RuntimeEventsLost = 64, "runtime_events_lost", Other,
        "times that a runtime dropped events, and was asked for all its methods again";
    WaitsOfUnknownThreads = 65, "threads_without_waits", Other,
        "threads of this host lack blocked time: they ended before any wait of theirs was sampled, or while the daemon was behind";
    TooManyThreads = 66, "waits_not_timed", Other,
        "waits were not timed, since the host has far more threads than when the profiler started; restart it";
    SweepFailed = 67, "sweeps_failed", Other,
        "searches for waiting threads failed, so blocked time may be late or missing";
    MemoryShed = 68, "memory_sheds", Other,
        "times that memory ran short and caches were dropped; raise the limit of the daemon's cgroup";
    Suspended = 69, "seconds_suspended", Other, "seconds in which the host was suspended";
    CpuUnwatched = 70, "cpu_unwatched", Lost,
        "a CPU ran unsampled just after it came online or woke; it missed at most this many";
    DebugInfoUnread = 71, "debug_info_unread", Other,
        "addresses lack inlined functions and lines, since their debug information was gone, damaged or too large; see the daemon's log";
    EventsLost = 72, "events_lost", Other,
        "events of .NET processes were dropped, since they came faster than they were read; totals of --type and `profiler gc` may be too low";
    CpuLimitUnseen = 73, "cpu_limit_unseen", Other,
        "times that the CPU limit of a busy cgroup could not be read, so that its throttling is not recorded; see docs/explain.md";
}

impl Reason {
    /// Whether it is counted for the whole host, and not for each stack, and so belongs in every
    /// result. Some matter only to a result that `has_waits`.
    pub fn concerns_host(self, has_waits: bool) -> bool {
        match self {
            Self::WaitsOfUnknownThreads | Self::TooManyThreads | Self::SweepFailed => has_waits,
            Self::CpuLimitUnseen => false,
            _ => matches!(self.effect(), Effect::Lost | Effect::Other),
        }
    }
}

/// How often each `Reason` has applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<Reason, u64>);

impl Counts {
    pub fn add(&mut self, reason: Reason, count: u64) {
        if count > 0 {
            let total = self.0.entry(reason).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (reason, count) in other.iter() {
            self.add(reason, count);
        }
    }

    pub fn get(&self, reason: Reason) -> u64 {
        self.0.get(&reason).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> {
        self.0.iter().map(|(&reason, &count)| (reason, count))
    }

    pub fn total(&self, effect: Effect) -> u64 {
        self.iter().filter(|(reason, _)| reason.effect() == effect).map(|(_, count)| count).sum()
    }

    /// Counts a stack once for being cut, and once for the first of its frames that has no name.
    pub fn add_flaws(&mut self, flaws: impl Iterator<Item = Reason>, samples: u64) {
        let mut unnamed = None;
        for flaw in flaws {
            match flaw.effect() {
                Effect::Unnamed => unnamed = unnamed.or(Some(flaw)),
                _ => self.add(flaw, samples),
            }
        }
        if let Some(flaw) = unnamed {
            self.add(flaw, samples);
        }
    }
}
