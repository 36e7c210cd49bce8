//! The walk over the control frames of a thread or a fiber, which lie in one array.

use std::sync::Arc;

use profiler_common::walk::Program;

use crate::interpreter::{Assembler, Layout, Witness, ZERO};

/// An object's type, and the kind of an internal one.
pub const HEADER_MASK: u64 = 0xf01f;
/// An environment has these below its flags.
const OUTER_ENVIRONMENT: u64 = 8_u64.wrapping_neg();
const METHOD: u64 = 16_u64.wrapping_neg();

/// The witness of code in a method has that method's serial number added to it, times this.
pub const SERIAL_FACTOR: i32 = 0x3c6e_f373;

/// For the body of an instruction sequence.
pub fn witness(layout: &Layout) -> Witness {
    let member = |name, bytes| (vec![layout[name]], bytes);
    Witness(vec![
        member("body_base_label", 8),
        member("body_label", 8),
        member("body_path", 8),
        member("body_first_line", 4),
    ])
}

pub fn assemble(layout: &Layout) -> Arc<Program> {
    let mut asm = Assembler::default();
    let [frame, last, environment, flags, method, code, body, witness, offset, scratch] =
        asm.registers();
    let [each_frame, each_environment, candidate, outer, no_method, has_method] = asm.labels();
    let [is_own, has_witness, not_ruby, entry, next, end] = asm.labels();
    let frame_bytes = layout["frame_bytes"];

    asm.thread_static(scratch);
    asm.jump_if_equal(scratch, ZERO, end);
    asm.load(frame, scratch + layout["context_frame"]);
    asm.jump_if_equal(frame, ZERO, end);
    asm.load(last, scratch + layout["context_stack"]);
    asm.load(scratch, scratch + layout["context_words"]);
    asm.add_product(last, scratch, 8);
    // The oldest frame is a dummy.
    asm.set(last, last + (2 * frame_bytes).wrapping_neg());

    asm.place(each_frame);
    asm.jump_if_below(last, frame, end);
    asm.load(environment, frame + layout["frame_environment"]);
    asm.load(flags, environment);

    // A block has the method of the environment around it.
    asm.place(each_environment);
    asm.load(method, environment + METHOD);
    asm.place(candidate);
    asm.jump_if_equal(method, ZERO, outer);
    asm.load(scratch, method);
    asm.mask(scratch, scratch, HEADER_MASK);
    asm.jump_if_equal(scratch, layout["header_method"], has_method);
    asm.jump_if_other(scratch, layout["header_variables"], outer);
    asm.load(method, method + layout["variables_method"]);
    asm.jump(candidate);
    asm.place(outer);
    asm.load(scratch, environment);
    asm.mask(scratch, scratch, layout["flag_local"]);
    asm.jump_if_other(scratch, ZERO, no_method);
    asm.load(environment, environment + OUTER_ENVIRONMENT);
    asm.mask(environment, environment, !3);
    asm.jump(each_environment);
    asm.place(no_method);
    asm.set(method, ZERO);

    asm.place(has_method);
    asm.mask(scratch, flags, layout["flag_not_ruby"]);
    asm.jump_if_other(scratch, ZERO, not_ruby);
    asm.mask(scratch, flags, layout["magic_mask"]);
    asm.jump_if_equal(scratch, layout["magic_dummy"], next);
    asm.load(code, frame + layout["frame_code"]);
    asm.jump_if_equal(code, ZERO, next);
    asm.load(body, code + layout["code_body"]);
    asm.witness(witness, body, &self::witness(layout), scratch);
    asm.jump_if_equal(method, ZERO, has_witness);
    asm.load(scratch, method + layout["method_definition"]);
    // A block that `define_method` has made a method of is not that method's own code.
    asm.load(environment, scratch + layout["definition_code"]);
    asm.load(offset, body + layout["body_method_code"]);
    asm.jump_if_equal(environment, offset, is_own);
    asm.set(method, ZERO);
    asm.jump(has_witness);
    asm.place(is_own);
    asm.load(scratch, scratch + layout["definition_serial"]);
    asm.add_product(witness, scratch, SERIAL_FACTOR);
    asm.place(has_witness);
    asm.load(offset, frame + layout["frame_instruction"]);
    asm.load(scratch, body + layout["body_instructions"]);
    asm.add_product(offset, scratch, -1);
    // The frame has the instruction after the one that runs.
    asm.set(offset, offset + 8_u64.wrapping_neg());
    asm.note_code(code, witness, method, offset);
    asm.jump(entry);

    asm.place(not_ruby);
    asm.mask(scratch, flags, layout["magic_mask"]);
    asm.jump_if_other(scratch, layout["magic_c_method"], next);
    asm.load(witness, method + layout["method_definition"]);
    asm.load(witness, witness + layout["definition_id"]);
    asm.note_code(ZERO, witness, method, ZERO);
    asm.jump(next);

    asm.place(entry);
    asm.mask(scratch, flags, layout["flag_entry"]);
    asm.jump_if_equal(scratch, ZERO, next);
    asm.note_entry(ZERO);
    asm.place(next);
    asm.set(frame, frame + frame_bytes);
    asm.jump(each_frame);
    asm.place(end);
    asm.finish()
}
