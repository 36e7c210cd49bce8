//! What a runtime is asked about a frame, and what it answers.

use std::sync::Arc;

use binaries::{
    AddressInfo,
    arch::Registers,
    unwind::{Next, Position, RegisterRules, Rule},
};
use model::{Counts, Frame};
use sys::{MemoryCopy, Pending};

use crate::{code_map::Code, frames::Frames, perf_map::PerfMapState, target::Target};

/// What kind of memory a frame's code is in.
#[derive(Clone, Copy)]
pub enum CodeKind<'a> {
    /// An ELF file, with the name and the unwind rule that the file's own tables give.
    Native(&'a AddressInfo),
    /// A file that only a runtime understands.
    Precompiled,
    /// No file, as for the output of a JIT compiler.
    Anonymous,
}

/// What only the frame that was running has.
#[derive(Clone, Copy)]
pub struct Leaf<'a> {
    pub registers: &'a Registers,
    /// The instructions from the program counter on.
    pub code: &'a [u8],
}

/// One frame of one sample.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// The frame's address, stack pointer and frame pointer.
    pub position: Position,
    /// When the sample was taken. Code comes and goes, so a name must have held at this time.
    pub time: u64,
    pub code: CodeKind<'a>,
    /// The line of the process's perf map that covers the address.
    pub listed: Option<&'a Code>,
    /// The frame that this one called, if it is not the leaf.
    pub callee: Option<&'a Arc<Frame>>,
    pub leaf: Option<Leaf<'a>>,
    /// The sample's copy of the stack.
    pub stack: MemoryCopy<'a>,
}

/// A frame of generated code that no runtime could name when its sample was unwound.
#[derive(Clone)]
pub struct UnnamedCode {
    pub address: u64,
    pub time: u64,
    /// If not, it is precompiled.
    pub is_anonymous: bool,
    pub callee: Option<Arc<Frame>>,
    /// Whether it is known to be inside a call.
    pub is_caller: bool,
}

impl UnnamedCode {
    /// The frame as it is offered again later, when the stack and the registers are gone.
    pub(crate) fn site(&self) -> Site<'_> {
        Site {
            position: Position {
                address: self.address,
                is_caller: self.is_caller,
                ..Position::default()
            },
            time: self.time,
            code: if self.is_anonymous { CodeKind::Anonymous } else { CodeKind::Precompiled },
            listed: None,
            callee: self.callee.as_ref(),
            leaf: None,
            stack: MemoryCopy::default(),
        }
    }
}

/// How sure a runtime is that a frame is its own. Among equals, the first in the registry wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    Possible,
    Certain,
}

impl Interest {
    /// For a JIT compiler: any generated code may be its own, and `is_certain` says if this is.
    pub fn in_generated_code(site: &Site<'_>, is_certain: bool) -> Self {
        match site.code {
            CodeKind::Native(_) => Self::None,
            _ if is_certain => Self::Certain,
            _ => Self::Possible,
        }
    }
}

/// A runtime's answer for a frame that it has claimed.
#[derive(Clone, Copy)]
pub struct Resolved {
    /// Whether the frames that it pushed, which may be none, stand for this one. If not, native code
    /// keeps its own name, and generated code is offered again later.
    pub is_named: bool,
    pub next: Next,
}

/// Blocking work that a worker does just before it reads the perf map.
pub type BlockingTask = Box<dyn FnOnce(&Target) + Send>;

/// One runtime in one process. No method may block, apart from `diagnose`.
pub trait Runtime {
    fn interest(&self, site: &Site<'_>) -> Interest {
        Interest::in_generated_code(site, false)
    }

    /// Pushes the frames that `site` stands for, innermost first. With `Err`, the whole sample waits
    /// for that job, and is then unwound again.
    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending>;

    /// Asks for a name, and says whether one may yet come. With `is_ending`, it must come soon.
    fn request_name(&mut self, _code: &UnnamedCode, _is_ending: bool) -> bool {
        false
    }

    /// What the code is, if the runtime can tell without a name.
    fn describe(&self, _code: &UnnamedCode) -> Option<Frame> {
        None
    }

    /// Whether it takes names from the process's perf map, which is otherwise not read.
    fn uses_perf_map(&self) -> bool {
        true
    }

    fn before_perf_map_read(&mut self) -> Option<BlockingTask> {
        None
    }

    /// Losses since the last call.
    fn take_counts(&mut self) -> Counts {
        Counts::default()
    }

    /// What the user can do to get names or whole stacks, if anything is amiss: `PROBLEM: FIX`.
    fn advice(&self, perf_map: PerfMapState) -> Option<String>;

    /// For `doctor`. It looks at the process without contacting it, and says how names would come,
    /// unless that is through the perf map.
    fn diagnose(&mut self, target: &Target) -> Option<String> {
        if let Some(task) = self.before_perf_map_read() {
            task(target);
        }
        None
    }
}

/// The rule for generated code that keeps a frame pointer, which at its first instruction it has
/// not set up yet.
pub fn by_frame_pointer(code: Option<&Code>, address: u64) -> Next {
    let is_at_entry = code.is_some_and(|code| code.start == address);
    Next::Rule(if is_at_entry { Rule::Table(RegisterRules::FRAMELESS) } else { Rule::FramePointer })
}
