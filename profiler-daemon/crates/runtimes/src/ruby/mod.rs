//! Ruby. The sampler notes each frame's instruction sequence and method, which are read later.
//! Code from YJIT keeps the same frames as the interpreter.

mod code;
mod objects;
mod program;
mod symbols;

use std::sync::OnceLock;

use binaries::{
    Exports,
    arch::ByProcessor,
    unwind::{RegisterRules, Rule, Saved},
};
use model::{Frame, FrameKind};

use self::symbols::Symbols;
use crate::{
    fixed_rule::FixedRule,
    interface::Runtime,
    interpreter::{
        Code, CodeKey, Driver, Language, Layout, Role, StartInterpreter, ThreadLocal, Walk,
    },
    kind::{Module, RuntimeKind},
    memory::Memory,
    target::Target,
};

const LAYOUTS: &str = include_str!("layouts.txt");

/// On x86-64 YJIT pushes three registers as it is entered, and nothing more.
const YJIT_FRAME: RegisterRules = ByProcessor {
    x86_64: RegisterRules::with_frame(24, Saved::Unchanged),
    aarch64: RegisterRules::FRAME_POINTER,
}
.get();

/// These carry out an instruction, or pass a call on.
const DISPATCH: [&str; 8] = [
    "vm_",
    "rb_vm_",
    "invoke_",
    "rb_yield",
    "rb_funcall",
    "call_cfunc",
    "ractor_safe_call_cfunc",
    "jit_exec",
];

pub struct RubyKind;

impl RuntimeKind for RubyKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.holds::<Ruby>()
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(FixedRule(Rule::Derived(YJIT_FRAME))))
    }

    fn interpreter(&self) -> Option<StartInterpreter> {
        Some(|target| Driver::<Ruby>::start(target, "use Ruby 3.1 to 3.4, or 4.0"))
    }

    fn reads_memory(&self) -> bool {
        true
    }
}

struct Ruby {
    layout: Layout,
    /// The binary's initialised variables, among which is the table of symbols.
    data: Vec<std::ops::Range<u64>>,
    symbols: OnceLock<Option<Symbols>>,
}

impl Language for Ruby {
    const NAME: &str = "Ruby";
    const BINARIES: &[&str] = &["ruby", "libruby"];
    const EXPORT: &str = "ruby_run_node";
    const HIDES_LOOP: bool = true;
    /// A fiber has a stack of its own, and a thread can have a megabyte of data above its frames.
    const HAS_OWN_ROOTS: bool = true;

    fn open(exports: &Exports, memory: &Memory<'_>) -> Result<Option<Self>, String> {
        let version =
            exports.address("ruby_api_version").and_then(|it| memory.u64(it)).unwrap_or(0);
        let (major, minor) = (version & 0xffff, version >> 32 & 0xffff);
        let layout = Layout::find(LAYOUTS, 100 * major + minor, false)
            .ok_or(format!("this profiler does not know the memory of Ruby {major}.{minor}"))?;
        Ok(Some(Self {
            layout,
            data: exports.initialised_data().collect(),
            symbols: OnceLock::new(),
        }))
    }

    fn describe(&self) -> String {
        format!("Ruby {}.{}", self.layout["release"] / 100, self.layout["release"] % 100)
    }

    /// A thread and its execution context point to each other, and the frame lies in the stack.
    fn locate(&self, memory: &Memory<'_>, thread_pointer: u64) -> Option<Walk> {
        let layout = &self.layout;
        let is_context = |variable: &ThreadLocal| {
            let context = variable.read(memory, thread_pointer)?;
            let member = |name| memory.pointer(context + layout[name]);
            let depth = member("context_frame")?.checked_sub(member("context_stack")?)?;
            let owned = memory.pointer(member("context_thread")? + layout["thread_context"])?;
            Some(owned == context && depth < member("context_words")?.checked_mul(8)?)
        };
        let variable = ThreadLocal::statics().find(|it| is_context(it) == Some(true))?;
        let symbols = Symbols::find(layout, memory, &self.data);
        // That table is made after the first frame, and before any other.
        let context = variable.read(memory, thread_pointer)?;
        let member = |name| memory.u64(context + layout[name]);
        let end = member("context_stack")?.wrapping_add(member("context_words")?.wrapping_mul(8));
        if symbols.is_none() && end.wrapping_sub(member("context_frame")?) <= layout["frame_bytes"]
        {
            return None;
        }
        self.symbols.get_or_init(|| symbols);
        Some(variable.walk(program::assemble(layout)))
    }

    fn role(frame: &Frame) -> Role {
        let name = frame.name.split('.').next().unwrap_or_default();
        if name == "rb_vm_exec" {
            Role::Loop
        } else if frame.kind == FrameKind::Managed || DISPATCH.iter().any(|it| name.starts_with(it))
        {
            Role::Dispatch
        } else {
            Role::Other
        }
    }

    fn read(&self, memory: &Memory<'_>, key: CodeKey) -> Option<Option<Code>> {
        match (key.address, self.symbols.get()?) {
            (0, Some(symbols)) => code::read_c_method(&self.layout, memory, symbols, key).map(Some),
            // Its native frame still shows.
            (0, None) => Some(None),
            _ => code::read(&self.layout, memory, key).map(Some),
        }
    }
}

/// A target for `cargo xtask fuzz`.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    crate::interpreter::fuzz::walk(bytes, LAYOUTS, program::assemble, |layout, memory, key| {
        code::read(layout, memory, key);
        if let Some(symbols) = Symbols::find(layout, memory, &[0..256]) {
            code::read_c_method(layout, memory, &symbols, key);
        }
    });
}

#[test]
fn each_release_has_a_program_that_survives_garbage() {
    for layout in Layout::all(LAYOUTS) {
        crate::interpreter::garbage::assert_survives(program::assemble(&layout), |memory, key| {
            drop(code::read(&layout, memory, key))
        });
    }
}
