//! Generated code. Each runtime is one module behind `Runtime`.

mod dotnet;
mod jit;
mod jvm;
mod node;
mod python;
mod socket;

use std::sync::{Arc, Mutex};

use binaries::unwind::{Recipe, Rule};
pub use jit::Jit;
use model::{Counts, Frame, FrameKind};
use sys::{Clock, ProcDir, Root, lock};

use crate::{
    process::Mappings,
    symbolize::{Code, CodeMap, PerfMap, PerfMapState},
};

/// The runtimes that the daemon may talk to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attach {
    pub dotnet: bool,
    pub jvm: bool,
}

/// The process that a runtime module works on.
#[derive(Clone)]
pub struct Target {
    pub pid: u32,
    pub ns_pid: u32,
    /// In our own PID namespace, or zero.
    pub local_pid: u32,
    /// On the clock of samples.
    pub start_time: u64,
    pub root: Arc<Root>,
    /// Its user ids: real, effective, saved and that for files.
    pub owners: Vec<u32>,
    pub clock: Clock,
    pub names: Arc<Mutex<CodeMap>>,
}

impl Target {
    /// `None` once the process has ended.
    fn folder(&self) -> Option<ProcDir> {
        ProcDir::open_same(self.pid, self.clock.ticks(self.start_time)).map(|(folder, _)| folder)
    }

    /// A runtime that is still starting can crash when it is contacted.
    fn is_old_enough_at(&self) -> u64 {
        self.start_time + 3_000_000_000
    }

    fn perf_map(&self) -> PerfMap {
        PerfMap::new(self.ns_pid, self.start_time as i64 + self.clock.unix_offset())
    }
}

/// Blocking work for a worker, just before it reads the perf map.
pub type Chore = Box<dyn FnOnce(&Target) + Send>;

/// An address of generated code that has no name.
#[derive(Clone, Copy)]
pub struct Miss {
    pub address: u64,
    pub time: u64,
    /// In anonymous memory, and not in a precompiled file.
    pub is_anonymous: bool,
    /// Its callee is native code, and not the runtime's own.
    pub calls_library: bool,
}

pub trait Runtime {
    /// The frame for a name from a perf map or from the runtime itself.
    fn frame(&self, name: &str) -> Frame {
        Frame::new(FrameKind::Managed, name, "jit", None)
    }

    /// How to unwind generated code. `code` is the entry around `address`, if there is one.
    fn rule(&mut self, code: Option<&Code>, address: u64) -> Rule {
        by_frame_pointer(code, address)
    }

    /// What the code is, if the runtime can tell without a name.
    fn label(&self, _: Miss) -> Option<Frame> {
        None
    }

    /// Says whether the runtime may yet give a name. With `is_ending`, only if it will do so soon.
    fn ask(&mut self, _: Miss, _is_ending: bool) -> bool {
        false
    }

    fn chore(&mut self) -> Option<Chore> {
        None
    }

    /// Whether names come from the runtime itself, so that a perf map is of no use.
    fn gives_names(&self) -> bool {
        false
    }

    /// Faults since the last call.
    fn take_counts(&mut self) -> Counts {
        Counts::default()
    }

    /// What the user can do to get names or whole stacks, if anything is amiss: `PROBLEM: FIX`.
    fn advice(&self, perf_map: PerfMapState) -> Option<String>;

    /// For `doctor`: looks, without contact, at what would happen. May say how names would come.
    fn foresee(&mut self, target: &Target) -> Option<String> {
        self.chore().into_iter().for_each(|chore| chore(target));
        None
    }
}

fn by_frame_pointer(code: Option<&Code>, address: u64) -> Rule {
    if code.is_some_and(|code| code.start == address) {
        Rule::Table(Recipe::FRAMELESS)
    } else {
        Rule::FramePointer
    }
}

/// Held by each thread that talks to a runtime, so that they can be counted and waited for.
#[derive(Clone, Default)]
pub struct Contacts(Arc<()>);

impl Contacts {
    pub fn others(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// Any method may call into these, for an allocation or a cast.
pub fn is_runtime_module(module: &str) -> bool {
    module == "libcoreclr.so"
}

fn detect(
    target: &Target,
    mappings: &Mappings,
    attach: Attach,
    contacts: &Contacts,
) -> Box<dyn Runtime> {
    let modules: Vec<_> = mappings.files().map(|(_, file)| file.module()).collect();
    let has = |prefixes: &[&str]| {
        modules.iter().any(|module| prefixes.iter().any(|it| module.starts_with(it)))
    };
    // A single-file app has the runtime linked in.
    if has(&["libcoreclr.so"]) || mappings.has_dotnet_code {
        Box::new(dotnet::Dotnet::new(target, attach.dotnet, contacts))
    } else if has(&["libjvm.so"]) {
        Box::new(jvm::Jvm::new(target, attach.jvm))
    } else if has(&["python", "libpython"]) {
        Box::new(python::Python::default())
    } else if has(&["node", "libnode.so"]) {
        Box::new(node::Node)
    } else {
        Box::new(Unknown)
    }
}

/// Any other JIT compiler.
struct Unknown;

impl Runtime for Unknown {
    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map_advice(perf_map, "make its runtime write /tmp/perf-PID.map")
    }
}

fn perf_map_problem(state: PerfMapState) -> Option<&'static str> {
    Some(match state {
        PerfMapState::Read => return None,
        PerfMapState::Missing => "it has no perf map",
        PerfMapState::NotAFile => "its perf map is not a regular file",
        PerfMapState::OtherOwner => "its perf map belongs to another user",
        PerfMapState::Stale => "its perf map was left by an earlier process",
        PerfMapState::Garbage => "its perf map is not in the form `START SIZE NAME`",
    })
}

fn perf_map_advice(state: PerfMapState, fix: &str) -> Option<String> {
    perf_map_problem(state)
        .map(|problem| format!("generated code has no names, because {problem}: {fix}"))
}

/// How a running process's generated code would be named, or else what to do about it.
pub fn diagnose(target: &Target, mappings: &Mappings) -> Result<String, String> {
    let mut runtime =
        detect(target, mappings, Attach { dotnet: false, jvm: false }, &Contacts::default());
    if let Some(way) = runtime.foresee(target) {
        return Ok(way);
    }
    let state = target.perf_map().refresh(
        &target.root,
        &target.owners,
        &target.names,
        &mut Counts::default(),
    );
    runtime.advice(state).map_or_else(
        || Ok(format!("its perf map names {} functions", lock(&target.names).len())),
        Err,
    )
}
