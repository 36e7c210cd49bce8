//! HotSpot, from its memory or else through its perf map.
//!
//! The JVM writes that map only when asked, as a snapshot of its code cache. With `--attach jvm` we
//! ask, which JDK 17 and later understand. While it writes, the JVM holds a lock that a garbage
//! collection needs, and all its Java threads can stand still. So we ask only when its memory cannot
//! be read and a name is missing.
//!
//! Compiled code keeps a frame pointer only with `-XX:+PreserveFramePointer`, so without that flag a
//! stack that is named by the map ends at its first Java frame.

mod attach;
mod flags;
mod hotspot;
mod names;
mod schedule;

#[cfg(fuzzing)]
pub use hotspot::fuzz;

use std::{
    io,
    sync::{Arc, Mutex},
};

use binaries::unwind::{Next, Rule};
use sys::{Clock, MILLISECOND, Pending, lock};

use self::{flags::Flags, hotspot::Hotspot, schedule::DumpSchedule};
use crate::{
    app::Launcher,
    frames::Frames,
    interface::{BlockingTask, Resolved, Runtime, Site, UnnamedCode, by_frame_pointer},
    kind::{Module, RuntimeKind},
    memory::{Walker, unknown_frame},
    perf_map::PerfMapState,
    target::Target,
};

pub struct JvmKind;

impl RuntimeKind for JvmKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.name_starts_with(&["libjvm.so"])
    }

    fn start(&self, target: &Target, may_attach: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Jvm::new(target, may_attach)))
    }

    fn attach_names(&self) -> &'static [&'static str] {
        &["jvm", "java"]
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        (program == "java").then_some(Launcher {
            options_with_value: &[
                "-cp",
                "-classpath",
                "--class-path",
                "-p",
                "--module-path",
                "--add-modules",
                "--add-opens",
                "--add-exports",
            ],
            introduces_code: |_| false,
        })
    }
}

/// What the pipeline and the workers share.
struct Findings {
    /// `None` until the flags have been read.
    keeps_frame_pointer: Option<bool>,
    /// `None` if the JVM may not be asked.
    schedule: Option<DumpSchedule>,
    /// Why the JVM is not asked again.
    refusal: Option<String>,
}

struct Jvm {
    walker: Walker<Hotspot>,
    state: Arc<Mutex<Findings>>,
    clock: Clock,
}

impl Jvm {
    fn new(target: &Target, may_attach: bool) -> Self {
        let schedule = may_attach.then(|| DumpSchedule::new(target.is_old_enough_at()));
        let findings = Findings { keeps_frame_pointer: None, schedule, refusal: None };
        Self {
            walker: Walker::new(target),
            state: Arc::new(Mutex::new(findings)),
            clock: target.host.clock,
        }
    }
}

/// Reads the flags and, if `dumps`, has the JVM write its map. This blocks.
fn inspect(target: &Target, state: &Mutex<Findings>, dumps: bool) {
    let refuse = |why: String| {
        let mut state = lock(state);
        state.schedule = None;
        state.refusal = Some(why);
    };
    let Some(folder) = target.folder() else { return refuse("it has ended".into()) };
    let flags = Flags::read(target, &folder);
    lock(state).keeps_frame_pointer = Some(flags.is_on("PreserveFramePointer"));
    if !dumps {
        return;
    }
    let began = target.now();
    let outcome = attach::request_perf_map(target, &folder, &flags);
    let during = began..target.now();
    match outcome {
        Ok(()) => tracing::info!(
            "the JVM with PID {} wrote its perf map, which can have paused it for up to {} ms",
            target.pid,
            (during.end - during.start).div_ceil(MILLISECOND)
        ),
        // A JVM that does not answer in time may only be paused.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
        Err(error) => refuse(error.to_string()),
    }
    if let Some(schedule) = &mut lock(state).schedule {
        schedule.note_dump(during);
    }
}

impl Runtime for Jvm {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        if site.position.sp.is_some()
            && let Some(step) = self.walker.step(site)?
        {
            frames.push_shared(step.frames.as_deref().unwrap_or(&[unknown_frame()]));
            return Ok(Resolved { is_named: true, next: step.next });
        }
        // By default the register is used for other things, and following it gives wrong callers.
        let next = if lock(&self.state).keeps_frame_pointer == Some(true) {
            by_frame_pointer(site.listed, site.position.address)
        } else {
            Next::Rule(Rule::OPAQUE)
        };
        Ok(Resolved { is_named: frames.push_code(site.listed, names::from_perf_map), next })
    }

    fn request_name(&mut self, code: &UnnamedCode, is_ending: bool) -> bool {
        if self.walker.refusal().is_none() {
            return false;
        }
        let deadline =
            if is_ending { self.clock.now() + schedule::SHORTEST_INTERVAL } else { u64::MAX };
        let mut state = lock(&self.state);
        state.schedule.as_mut().and_then(|it| it.note_miss(code)).is_some_and(|at| at < deadline)
    }

    fn before_perf_map_read(&mut self) -> Option<BlockingTask> {
        let known = lock(&self.state);
        let dumps = known.schedule.as_ref().is_some_and(|it| it.is_due(self.clock.now()));
        if !dumps && known.keeps_frame_pointer.is_some() {
            return None;
        }
        let state = self.state.clone();
        Some(Box::new(move |target| inspect(target, &state, dumps)))
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let unread = self.walker.refusal()?;
        let state = lock(&self.state);
        let mut problems = vec![];
        let mut fixes = vec![];
        if let Some(problem) = perf_map.problem() {
            let refusal = state.refusal.as_ref().map(|why| format!(" and {why}"));
            fixes.push(match refusal {
                Some(_) => {
                    "run Java 17 or later with a writable /tmp, and without \
                     -XX:+DisableAttachMechanism or -XX:-UsePerfData"
                }
                None => "profile with --attach jvm, or run `jcmd PID Compiler.perfmap`",
            });
            let refusal = refusal.unwrap_or_default();
            problems
                .push(format!("Java methods have no names, because {unread}, {problem}{refusal}"));
        }
        if state.keeps_frame_pointer == Some(false) {
            problems.push("stacks end at their first Java frame".into());
            fixes.push("start the JVM with -XX:+PreserveFramePointer");
        }
        (!problems.is_empty()).then(|| format!("{}: {}", problems.join(", and "), fixes.join("; ")))
    }

    fn diagnose(&mut self, target: &Target) -> Option<String> {
        self.walker.diagnose().or_else(|| {
            inspect(target, &self.state, false);
            None
        })
    }
}
