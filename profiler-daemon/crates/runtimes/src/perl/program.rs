//! The walk over Perl's stacks of contexts. A sub's context has the statement that called it, so each
//! frame takes its place from the context after its own.

use std::sync::Arc;

use profiler_common::walk::Program;

use crate::interpreter::{ADDRESS, Assembler, Layout, Register, ZERO};

/// A value starts with a pointer to its body.
const BODY: u64 = 0;
/// Without threads, a file is a glob whose name starts with `_<`.
const FILE_PREFIX_BYTES: u64 = 2;

pub fn assemble(layout: &Layout) -> Arc<Program> {
    let mut asm = Assembler::default();
    let [stack, first, context, statement, name, package, scratch, has_entered] = asm.registers();
    let [last_file, last_package, last_name] = asm.registers();
    let [each_stack, each_context, sub, spell, next_stack, oldest, root, end] = asm.labels();
    let has_threads = layout["variant"] == 1;

    if has_threads {
        asm.thread_local(scratch);
        asm.jump_if_equal(scratch, ZERO, end);
        asm.load(stack, scratch + layout["interpreter_stack"]);
        asm.load(statement, scratch + layout["interpreter_statement"]);
    } else {
        asm.load(stack, ADDRESS);
        asm.second_variable(statement);
    }
    asm.jump_if_equal(stack, ZERO, end);

    asm.place(each_stack);
    asm.load(first, stack + layout["stack_contexts"]);
    asm.load_bytes(scratch, stack + layout["stack_top"], 4);
    // An empty stack has -1 here.
    asm.set(scratch, scratch + 1);
    asm.mask(scratch, scratch, i32::MAX as u64);
    asm.set(context, first);
    asm.add_product(context, scratch, layout["context_bytes"] as i32);

    asm.place(each_context);
    asm.jump_if_equal(context, first, next_stack);
    asm.set(context, context + layout["context_bytes"].wrapping_neg());
    asm.load_bytes(name, context + layout["context_type"], 1);
    asm.mask(scratch, name, layout["type_mask"]);
    asm.jump_if_equal(scratch, layout["type_sub"], sub);
    // A file that is required, or a string that is evaluated, is a frame with no name.
    asm.mask(scratch, name, layout["type_mask"] | layout["flags_block_eval"]);
    asm.jump_if_other(scratch, layout["type_eval"], each_context);
    asm.jump(root);

    asm.place(sub);
    asm.load(name, context + layout["context_sub"]);
    asm.load(name, name + BODY);
    // A context that is being filled in still has the sub that was last called there.
    asm.load_bytes(scratch, name + layout["sub_depth"], 4);
    asm.jump_if_equal(scratch, ZERO, each_context);
    names_of_sub(&mut asm, layout, [name, package, scratch]);
    asm.jump(spell);

    // Native code starts a new stack when it calls back, as for a block of `sort`.
    asm.place(next_stack);
    asm.load(stack, stack + layout["stack_previous"]);
    asm.jump_if_equal(stack, ZERO, oldest);
    asm.jump_if_other(has_entered, ZERO, each_stack);
    asm.note_entry(ZERO);
    asm.jump(each_stack);
    // The main program is not under a sub that native code has called, as in another thread.
    asm.place(oldest);
    asm.jump_if_other(has_entered, ZERO, end);

    asm.place(root);
    asm.set(name, ZERO);
    asm.set(package, ZERO);
    asm.place(spell);
    asm.load_bytes(scratch, statement + layout["statement_line"], 4);
    asm.note_spelled(scratch);
    asm.load(scratch, statement + layout["statement_file"]);
    if has_threads {
        asm.note_text(scratch, 0, last_file);
    } else {
        asm.load(scratch, scratch + BODY);
        asm.load(scratch, scratch + layout["glob_name"]);
        asm.note_text(scratch, layout["key_text"] + FILE_PREFIX_BYTES, last_file);
    }
    asm.note_text(package, layout["key_text"], last_package);
    asm.note_text(name, layout["key_text"], last_name);
    asm.jump_if_equal(stack, ZERO, end);

    asm.load(statement, context + layout["context_statement"]);
    asm.set(has_entered, ZERO);
    asm.load(scratch, context + layout["context_return"]);
    asm.jump_if_other(scratch, ZERO, each_context);
    asm.note_entry(ZERO);
    asm.set(has_entered, 1);
    asm.jump(each_context);
    asm.place(end);
    asm.finish()
}

/// From the body of a sub in `name`, to the keys that hold its name and that of its package.
fn names_of_sub(asm: &mut Assembler, layout: &Layout, [name, package, scratch]: [Register; 3]) {
    let [has_glob, has_package, done] = asm.labels();
    asm.load_bytes(scratch, name + layout["sub_flags"], 4);
    asm.mask(scratch, scratch, layout["flag_named"]);
    asm.jump_if_equal(scratch, ZERO, has_glob);
    asm.load(package, name + layout["sub_package"]);
    asm.load(name, name + layout["sub_glob"]);
    asm.jump(has_package);
    asm.place(has_glob);
    asm.load(name, name + layout["sub_glob"]);
    asm.load(name, name + BODY);
    asm.load(package, name + layout["glob_package"]);
    asm.load(name, name + layout["glob_name"]);

    asm.place(has_package);
    asm.jump_if_equal(package, ZERO, done);
    asm.load(scratch, package + BODY);
    if let Some(extension) = layout.get("hash_extension") {
        asm.set(package, scratch + extension);
    } else {
        // Before 5.36, the extension of a hash follows its buckets.
        asm.load(scratch, scratch + layout["hash_last_bucket"]);
        asm.load(package, package + layout["hash_buckets"]);
        asm.add_product(package, scratch, 8);
        asm.set(package, package + 8);
    }
    asm.load_bytes(scratch, package + layout["extension_name_count"], 4);
    asm.load(package, package + layout["extension_name"]);
    asm.jump_if_equal(scratch, ZERO, done);
    asm.load(package, package);
    asm.place(done);
}
