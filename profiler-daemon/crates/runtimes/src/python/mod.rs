//! CPython. The sampler notes each frame's code object, whose names and lines are read later.
//!
//! Up to 3.10, each frame has its own call of the interpreter's loop. Later releases run many frames
//! in one, and keep a record on the native stack that shows which call that is.

mod code;
mod lines;
mod program;
mod trampolines;

use binaries::Exports;
use model::{Frame, FrameKind};

use self::trampolines::Trampolines;
use crate::{
    app::Launcher,
    interface::Runtime,
    interpreter::{
        Code, CodeKey, Driver, Language, Layout, Role, StartInterpreter, ThreadLocal, Walk,
    },
    kind::{Module, RuntimeKind},
    memory::Memory,
    target::Target,
};

const LAYOUTS: &str = include_str!("layouts.txt");

/// These only pass a call on to the next Python function.
const CALLS: [&str; 13] = [
    "_PyEval_Eval",
    "_PyEval_Vector",
    "_PyFunction_Vectorcall",
    "_PyObject_Vectorcall",
    "_PyVectorcall_Call",
    "_PyObject_Call",
    "_TAIL_CALL_",
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_Call",
    "call_function",
    "function_code_fastcall",
    "method_vectorcall",
];

pub struct PythonKind;

impl RuntimeKind for PythonKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.holds::<Python>()
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(Trampolines::default()))
    }

    fn interpreter(&self) -> Option<StartInterpreter> {
        Some(|target| {
            Driver::<Python>::start(
                target,
                "use CPython 3.9 to 3.14, or start a later one with -X perf",
            )
        })
    }

    fn reads_memory(&self) -> bool {
        true
    }

    fn launcher(&self, program: &str) -> Option<Launcher> {
        program.starts_with("python").then_some(Launcher {
            options_with_value: &["-X", "-W"],
            // Short options can be joined, as in `-uc CODE` and `-cCODE`.
            introduces_code: |option| {
                let is_short = option.starts_with('-') && !option.starts_with("--");
                is_short && (option.ends_with('c') || option.starts_with("-c"))
            },
        })
    }
}

struct Python(Layout);

impl Language for Python {
    const NAME: &str = "Python";
    const BINARIES: &[&str] = &["python", "libpython"];
    const EXPORT: &str = "_PyEval_EvalFrameDefault";

    fn open(exports: &Exports, memory: &Memory<'_>) -> Result<Option<Self>, String> {
        let has = |name| exports.address(name).is_some();
        let minor = match exports.address("Py_Version").and_then(|it| memory.u32(it)) {
            Some(version) => version >> 16 & 0xff,
            // These two releases say which they are only by the functions that came with them.
            None if has("Py_NewRef") => 10,
            None if has("PyCMethod_New") => 9,
            None => {
                return Err("this profiler does not know the memory of Python 3.8 and older".into());
            }
        };
        let layout = Layout::find(LAYOUTS, minor, has("_Py_DecRefShared"))
            .ok_or(format!("this profiler does not know the memory of Python 3.{minor}"))?;
        let code_type = exports.address("PyCode_Type");
        match code_type.and_then(|it| memory.u64(it.wrapping_add(layout["type_bytes"]))) {
            Some(bytes) if bytes == layout["code_bytes"] => Ok(Some(Self(layout))),
            _ => Err(format!("this build of Python 3.{minor} has a layout of its own")),
        }
    }

    fn describe(&self) -> String {
        format!("CPython 3.{}{}", self.0["release"], if self.0["variant"] == 1 { "t" } else { "" })
    }

    /// Its thread-local variable is empty while a thread is without the GIL, and this key is not.
    fn locate(&self, memory: &Memory<'_>, thread_pointer: u64) -> Option<Walk> {
        let is_state = |state: u64| {
            let id = memory.u64(state + self.0["thread_id"]);
            id.is_some_and(|id| ThreadLocal::is_own_id(id, thread_pointer))
                && memory.pointer(state + self.0["thread_interpreter"]).is_some()
        };
        let key = ThreadLocal::keys(memory, thread_pointer)
            .find(|key| key.read(memory, thread_pointer).is_some_and(is_state))?;
        Some(key.walk(program::assemble(&self.0)))
    }

    fn role(frame: &Frame) -> Role {
        let is_trampoline =
            frame.kind == FrameKind::Managed && frame.name.starts_with(trampolines::PREFIX);
        if frame.name.starts_with(Self::EXPORT) {
            Role::Loop
        } else if is_trampoline
            || CALLS.iter().any(|it| frame.name.starts_with(it))
                && !frame.name.starts_with("method_vectorcall_")
        {
            Role::Dispatch
        } else {
            Role::Other
        }
    }

    fn read(&self, memory: &Memory<'_>, key: CodeKey) -> Option<Option<Code>> {
        code::read(&self.0, memory, key)
    }
}

/// A target for `cargo xtask fuzz`.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    crate::interpreter::fuzz::walk(bytes, LAYOUTS, program::assemble, |layout, memory, key| {
        code::read(layout, memory, key);
    });
    (9..=11).for_each(|minor| drop(lines::decode(minor, bytes, 1)));
}

#[test]
fn each_release_has_a_program_that_survives_garbage() {
    for layout in Layout::all(LAYOUTS) {
        crate::interpreter::garbage::assert_survives(program::assemble(&layout), |memory, key| {
            drop(code::read(&layout, memory, key))
        });
    }
}
