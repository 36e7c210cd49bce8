//! PHP. A request's code is freed when it ends, so the sampler copies the names themselves.

use std::sync::Arc;

use binaries::{Exports, arch::is_pointer, unwind::Rule};
use model::{Frame, FrameKind};
use profiler_common::walk::Program;

use crate::{
    fixed_rule::FixedRule,
    interface::Runtime,
    interpreter::{
        ADDRESS, Assembler, Driver, HINT, Language, Layout, Role, Spelling, StartInterpreter, Walk,
        ZERO, frame,
    },
    kind::{Module, RuntimeKind},
    memory::Memory,
    target::Target,
};

const LAYOUTS: &str = include_str!("layouts.txt");

pub struct PhpKind;

impl RuntimeKind for PhpKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.holds::<Php>()
    }

    /// The JIT compiler's code runs in the native frame of the loop, whose size is not known here.
    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        Some(Box::new(FixedRule(Rule::OPAQUE)))
    }

    fn interpreter(&self) -> Option<StartInterpreter> {
        Some(|target| {
            Driver::<Php>::start(
                target,
                "use PHP 8.0 to 8.2, 8.4 or 8.5, built without thread safety",
            )
        })
    }
}

struct Php {
    layout: Layout,
    globals: u64,
}

impl Language for Php {
    const NAME: &str = "PHP";
    const BINARIES: &[&str] = &["php", "libphp"];
    const EXPORT: &str = "zend_call_function";

    fn open(exports: &Exports, memory: &Memory<'_>) -> Result<Option<Self>, String> {
        /// From a hash table to its first value, and from a module to the number of its interface.
        const BUCKETS: u64 = 16;
        const COUNT: u64 = 28;
        const INTERFACE: u64 = 4;
        let globals = exports.address("executor_globals").ok_or("this PHP is thread-safe")?;
        let modules = exports
            .address("module_registry")
            .filter(|&it| is_pointer(it))
            .ok_or("this PHP lists no modules")?;
        if memory.u32(modules + COUNT).unwrap_or(0) == 0 {
            return Ok(None);
        }
        let first = memory.pointer(modules + BUCKETS).and_then(|it| memory.pointer(it));
        let Some(release) = first.and_then(|module| memory.u32(module + INTERFACE)) else {
            return Ok(None);
        };
        let layout = Layout::find(LAYOUTS, release, false).ok_or(format!(
            "this profiler does not know the memory of the PHP with interface {release}"
        ))?;
        Ok(Some(Self { layout, globals }))
    }

    fn describe(&self) -> String {
        format!("PHP 8.{}", self.layout["minor"])
    }

    fn locate(&self, _: &Memory<'_>, _: u64) -> Option<Walk> {
        Some(Walk { program: assemble(&self.layout), address: self.globals, offset: 0 })
    }

    fn role(frame: &Frame) -> Role {
        match &*frame.name {
            name if name.starts_with("execute_ex") => Role::Loop,
            name if name.starts_with("ZEND_") || frame.kind == FrameKind::Managed => Role::Dispatch,
            _ => Role::Other,
        }
    }

    fn spell(&Spelling { scope, name, file }: &Spelling<'_>) -> Frame {
        let script = file.rsplit('/').next().unwrap_or_default();
        match (scope, name) {
            (_, "") => frame(&format!("{{main {script}}}"), file, "php"),
            ("", _) => frame(name, file, "php"),
            _ => frame(&format!("{scope}::{name}"), file, "php"),
        }
    }
}

fn assemble(layout: &Layout) -> Arc<Program> {
    let mut asm = Assembler::default();
    let [frame, function, file, name, line, first, scratch] = asm.registers();
    let [last_file, last_class, last_name] = asm.registers();
    let [each_frame, internal, saved, known, spell, no_class, next, end] = asm.labels();

    asm.load(frame, ADDRESS + layout["globals_frame"]);
    asm.place(each_frame);
    asm.jump_if_equal(frame, ZERO, end);
    // Generators and fibers leave frames that have no function, or one with no name.
    asm.load(function, frame + layout["frame_function"]);
    asm.jump_if_equal(function, ZERO, next);
    asm.load(name, function + layout["function_name"]);
    asm.set(line, ZERO);
    asm.load_bytes(scratch, function + layout["function_type"], 1);
    asm.jump_if_equal(scratch, layout["type_internal"], internal);

    // The frame that runs has its instruction in a register, and saves that only before a call.
    asm.load(file, function + layout["function_file"]);
    asm.load(first, function + layout["function_instructions"]);
    asm.load_bytes(line, function + layout["function_length"], 4);
    asm.set(scratch, first);
    asm.add_product(scratch, line, layout["instruction_bytes"] as i32);
    asm.set(line, ZERO);
    asm.jump_if_below(HINT, first, saved);
    asm.jump_if_below(HINT, scratch, known);
    asm.place(saved);
    asm.load(HINT, frame + layout["frame_instruction"]);
    asm.jump_if_below(HINT, first, spell);
    asm.jump_if_below(HINT, scratch, known);
    asm.jump(spell);
    asm.place(known);
    asm.load_bytes(line, HINT + layout["instruction_line"], 4);
    asm.jump(spell);

    asm.place(internal);
    asm.jump_if_equal(name, ZERO, next);
    asm.set(file, ZERO);

    asm.place(spell);
    asm.set(HINT, ZERO);
    asm.note_spelled(line);
    asm.note_text(file, layout["string_data"], last_file);
    asm.load(scratch, function + layout["function_class"]);
    asm.jump_if_equal(scratch, ZERO, no_class);
    asm.load(scratch, scratch + layout["class_name"]);
    asm.place(no_class);
    asm.note_text(scratch, layout["string_data"], last_class);
    asm.note_text(name, layout["string_data"], last_name);

    // A function that is written in C needs no loop.
    asm.jump_if_equal(file, ZERO, next);
    asm.load_bytes(scratch, frame + layout["frame_flags"], 4);
    asm.mask(scratch, scratch, layout["flag_entry"]);
    asm.jump_if_equal(scratch, ZERO, next);
    asm.note_entry(ZERO);
    asm.place(next);
    asm.load(frame, frame + layout["frame_previous"]);
    asm.jump(each_frame);
    asm.place(end);
    asm.finish()
}

/// A target for `cargo xtask fuzz`.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    crate::interpreter::fuzz::walk(bytes, LAYOUTS, assemble, |_, _, _| {});
}

#[test]
fn each_release_has_a_program_that_survives_garbage() {
    for layout in Layout::all(LAYOUTS) {
        crate::interpreter::garbage::assert_survives(assemble(&layout), |_, _| {});
    }
}
