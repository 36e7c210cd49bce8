//! Perl. Its subs have no serial numbers and can be freed, so the sampler copies the names themselves.

mod program;

use binaries::Exports;
use model::Frame;

use crate::{
    interface::Runtime,
    interpreter::{
        Driver, Language, Layout, Role, Spelling, StartInterpreter, ThreadLocal, Walk, frame,
    },
    kind::{Module, RuntimeKind},
    memory::Memory,
    target::Target,
};

const LAYOUTS: &str = include_str!("layouts.txt");

pub struct PerlKind;

impl RuntimeKind for PerlKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.holds::<Perl>()
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        None
    }

    fn interpreter(&self) -> Option<StartInterpreter> {
        Some(|target| Driver::<Perl>::start(target, "use Perl 5.32, 5.36, or 5.40 to 5.44"))
    }
}

struct Perl {
    layout: Layout,
    /// In a build without threads: the variables for the stack of contexts and for the statement.
    variables: Option<(u64, u64)>,
}

impl Language for Perl {
    const NAME: &str = "Perl";
    const BINARIES: &[&str] = &["perl", "libperl"];
    const EXPORT: &str = "Perl_runops_standard";

    fn open(exports: &Exports, memory: &Memory<'_>) -> Result<Option<Self>, String> {
        let minor = exports.address("PL_version").and_then(|it| memory.u8(it)).unwrap_or(0);
        let variables = exports.address("PL_curstackinfo").zip(exports.address("PL_curcop"));
        let layout = Layout::find(LAYOUTS, minor.into(), variables.is_none())
            .ok_or(format!("this profiler does not know the memory of Perl 5.{minor}"))?;
        // A build can also have several interpreters and no threads.
        let has_threads = exports.address("PL_thr_key").is_some();
        if variables.is_none() && !has_threads {
            return Err(format!("this build of Perl 5.{minor} has a layout of its own"));
        }
        Ok(Some(Self { layout, variables }))
    }

    fn describe(&self) -> String {
        format!("Perl 5.{}", self.layout["release"])
    }

    /// A stack of contexts and the interpreter both point to the current stack of values.
    fn locate(&self, memory: &Memory<'_>, thread_pointer: u64) -> Option<Walk> {
        let layout = &self.layout;
        let program = program::assemble(layout);
        if let Some((address, statement)) = self.variables {
            memory.pointer(memory.pointer(address)? + layout["stack_contexts"])?;
            return Some(Walk {
                program,
                address,
                offset: (statement.wrapping_sub(address) as i64).try_into().ok()?,
            });
        }
        let is_interpreter = |key: &ThreadLocal| {
            let interpreter = key.read(memory, thread_pointer)?;
            let stack = memory.pointer(interpreter + layout["interpreter_stack"])?;
            let values = memory.pointer(interpreter + layout["interpreter_values"])?;
            Some(memory.pointer(stack + layout["stack_values"])? == values)
        };
        let mut keys = ThreadLocal::keys(memory, thread_pointer);
        Some(keys.find(|key| is_interpreter(key) == Some(true))?.walk(program))
    }

    fn role(frame: &Frame) -> Role {
        match &*frame.name {
            name if name.starts_with("Perl_runops") => Role::Loop,
            name if name.starts_with("Perl_pp_") || name == "Perl_call_sv" => Role::Dispatch,
            _ => Role::Other,
        }
    }

    fn spell(&Spelling { scope, name, file }: &Spelling<'_>) -> Frame {
        // Each string that is evaluated has a number of its own.
        let file = if file.starts_with("(eval ") { "(eval)" } else { file };
        let script = file.rsplit('/').next().unwrap_or_default();
        match (scope, name) {
            (_, "") => frame(&format!("(main {script})"), file, "perl"),
            ("", _) => frame(name, file, "perl"),
            _ => frame(&format!("{scope}::{name}"), file, "perl"),
        }
    }
}

/// A target for `cargo xtask fuzz`.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    crate::interpreter::fuzz::walk(bytes, LAYOUTS, program::assemble, |_, _, _| {});
}

#[test]
fn each_release_has_a_program_that_survives_garbage() {
    for layout in Layout::all(LAYOUTS) {
        crate::interpreter::garbage::assert_survives(program::assemble(&layout), |_, _| {});
    }
}
