//! The walk over a thread's frames.

use std::sync::Arc;

use profiler_common::walk::Program;

use crate::interpreter::{Assembler, Layout, Witness, ZERO};

/// From 3.12 a code object has a serial number. Before that, its name, file and line must do.
pub fn witness(layout: &Layout) -> Witness {
    if let Some(version) = layout.get("code_version") {
        return Witness(vec![(vec![version], 4)]);
    }
    let mut members = vec![
        (vec![layout["code_name"], layout["string_hash"]], 8),
        (vec![layout["code_first_line"]], 4),
        (vec![layout["code_file"]], 8),
    ];
    if layout["code_qualified_name"] != layout["code_name"] {
        // The hash of this name may be worked out at any time, so its start stands for it.
        members.push((vec![layout["code_qualified_name"], layout["ascii_data"]], 2));
    }
    Witness(members)
}

pub fn assemble(layout: &Layout) -> Arc<Program> {
    let mut asm = Assembler::default();
    let [frame, cframe, code, witness, offset, scratch] = asm.registers();
    let [each_frame, function, next, end] = asm.labels();

    asm.thread_local(frame);
    asm.jump_if_equal(frame, ZERO, end);
    asm.load(frame, frame + layout["thread_frame"]);
    if let Some(member) = layout.get("cframe_frame") {
        asm.set(cframe, frame);
        asm.load(frame, cframe + member);
    }

    asm.place(each_frame);
    asm.jump_if_equal(frame, ZERO, end);
    // From 3.12, each call of the loop puts a frame of its own on the native stack.
    if let Some(entry) = layout.get("owner_entry") {
        asm.load_bytes(scratch, frame + layout["frame_owner"], 1);
        asm.jump_if_below(scratch, entry, function);
        asm.note_entry(frame);
        asm.jump(next);
    }
    asm.place(function);
    asm.load(code, frame + layout["frame_code"]);
    if layout["release"] >= 14 {
        asm.mask(code, code, !3);
    }
    asm.witness(witness, code, &self::witness(layout), scratch);
    if layout["release"] <= 10 {
        asm.load_bytes(offset, frame + layout["frame_instruction"], 4);
    } else {
        if let Some(copies) = layout.get("code_copies") {
            // Without the GIL, each thread has its own copy of the instructions.
            asm.load(scratch, code + copies);
            asm.load_bytes(offset, frame + layout["frame_copy"], 4);
            asm.add_product(scratch, offset, 8);
            asm.load(scratch, scratch + layout["copies_first"]);
        } else {
            asm.set(scratch, code + layout["code_bytes"]);
        }
        asm.load(offset, frame + layout["frame_instruction"]);
        asm.add_product(offset, scratch, -1);
    }
    asm.note_code(code, witness, ZERO, offset);
    if layout["release"] <= 10 {
        asm.note_entry(ZERO);
    } else if let Some(is_entry) = layout.get("frame_is_entry") {
        asm.load_bytes(scratch, frame + is_entry, 1);
        asm.jump_if_equal(scratch, ZERO, next);
        asm.note_entry(cframe);
        asm.load(cframe, cframe + layout["cframe_previous"]);
    }
    asm.place(next);
    asm.load(frame, frame + layout["frame_previous"]);
    asm.jump(each_frame);
    asm.place(end);
    asm.finish()
}
