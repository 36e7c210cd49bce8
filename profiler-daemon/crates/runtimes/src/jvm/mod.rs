//! HotSpot, through its perf map.
//!
//! The JVM writes that map only when asked, as a snapshot of its code cache. With `--attach jvm` we
//! ask, which JDK 17 and later understand. Compiled code keeps a frame pointer only with
//! `-XX:+PreserveFramePointer`, so without that flag a stack ends at its first Java frame.

mod attach;
mod flags;

use std::{
    io,
    sync::{Arc, Mutex},
};

use binaries::unwind::{Next, Rule};
use model::{Frame, FrameKind};
use sys::{Clock, Pending, SECOND, lock};

use self::flags::Flags;
use crate::{
    app::Launcher,
    frames::Frames,
    interface::{BlockingTask, Resolved, Runtime, Site, UnnamedCode, by_frame_pointer},
    kind::{Module, RuntimeKind},
    perf_map::PerfMapState,
    target::Target,
};

/// Writing the map holds up the JVM's compilers. So on a miss it is asked for only this often, or
/// after 100 times as long as it took.
const SHORTEST_INTERVAL: u64 = 3 * SECOND;
/// The map is a snapshot and the code cache is reused, so even without a miss it is renewed.
const LONGEST_INTERVAL: u64 = 60 * SECOND;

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

/// What the workers have found out.
#[derive(Default)]
struct Findings {
    /// `None` until the flags have been read.
    keeps_frame_pointer: Option<bool>,
    /// When the last map was asked for, and how long that took.
    dumped: (u64, u64),
    /// Why the JVM is not asked again.
    refusal: Option<String>,
}

struct Jvm {
    state: Arc<Mutex<Findings>>,
    may_attach: bool,
    has_missed: bool,
    earliest: u64,
    clock: Clock,
}

impl Jvm {
    fn new(target: &Target, may_attach: bool) -> Self {
        Self {
            state: Arc::default(),
            may_attach,
            has_missed: true,
            earliest: target.is_old_enough_at(),
            clock: target.host.clock,
        }
    }

    fn next_dump(&self, state: &Findings) -> Option<u64> {
        let (at, took) = state.dumped;
        let interval =
            (100 * took).max(if self.has_missed { SHORTEST_INTERVAL } else { LONGEST_INTERVAL });
        (self.may_attach && state.refusal.is_none()).then(|| self.earliest.max(at + interval))
    }
}

impl Runtime for Jvm {
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        // By default the register is used for other things, and following it gives wrong callers.
        let next = if lock(&self.state).keeps_frame_pointer == Some(true) {
            by_frame_pointer(site.listed, site.position.address)
        } else {
            Next::Rule(Rule::Opaque)
        };
        Ok(Resolved { is_named: frames.push_code(site.listed, spell), next })
    }

    fn request_name(&mut self, code: &UnnamedCode, is_ending: bool) -> bool {
        let state = lock(&self.state);
        let is_new = state.dumped.0 <= code.time;
        self.has_missed |= is_new;
        is_new
            && self
                .next_dump(&state)
                .is_some_and(|at| !is_ending || at < self.clock.now() + SHORTEST_INTERVAL)
    }

    fn before_perf_map_read(&mut self) -> Option<BlockingTask> {
        let (shared, known) = (self.state.clone(), lock(&self.state));
        let dumps = self.next_dump(&known).is_some_and(|at| at <= self.clock.now());
        if !dumps && known.keeps_frame_pointer.is_some() {
            return None;
        }
        self.has_missed &= !dumps;
        Some(Box::new(move |target| {
            let Some(folder) = target.folder() else {
                return lock(&shared).refusal = Some("it has ended".into());
            };
            let flags = Flags::read(target, &folder);
            lock(&shared).keeps_frame_pointer = Some(flags.is_on("PreserveFramePointer"));
            if dumps {
                let began = target.now();
                let outcome = attach::request_perf_map(target, &folder, &flags);
                let mut state = lock(&shared);
                (state.dumped, state.refusal) = (
                    (began, (target.now() - began).min(SECOND)),
                    outcome
                        .err()
                        .filter(|it| it.kind() != io::ErrorKind::WouldBlock)
                        .map(|it| it.to_string()),
                );
            }
        }))
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        let state = lock(&self.state);
        let names = perf_map.problem().map(|problem| match &state.refusal {
            Some(why) => (format!("Java methods have no names, because {problem} and {why}"), "run Java 17 or later with a writable /tmp, and without -XX:+DisableAttachMechanism or -XX:-UsePerfData"),
            None => (format!("Java methods have no names, because {problem}"), "profile with --attach jvm, or run `jcmd PID Compiler.perfmap`"),
        });
        let stacks = (state.keeps_frame_pointer == Some(false)).then(|| {
            (
                "stacks end at their first Java frame".into(),
                "start the JVM with -XX:+PreserveFramePointer",
            )
        });
        let (problems, fixes): (Vec<String>, Vec<_>) = names.into_iter().chain(stacks).unzip();
        (!problems.is_empty()).then(|| format!("{}: {}", problems.join(", and "), fixes.join("; ")))
    }
}

/// From `long shop.Cart.add(int)`.
fn spell(name: &str) -> Frame {
    let method = name.split_once(' ').filter(|(result, method)| {
        !result.contains('(') && method.ends_with(')') && method.contains('.')
    });
    Frame::new(FrameKind::Managed, method.map_or(name, |(_, method)| method), "java", None)
}
