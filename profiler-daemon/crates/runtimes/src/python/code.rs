//! From a code object to its name, its file and its lines.

use binaries::arch::is_pointer;

use super::{lines, program, trampolines::PREFIX};
use crate::{
    interpreter::{Code, CodeKey, Layout, frame},
    memory::{Function, Memory},
};

const MAX_CHARACTERS: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 128 << 10;

pub fn read(layout: &Layout, memory: &Memory<'_>, key: CodeKey) -> Option<Option<Code>> {
    let object = Some(key.address).filter(|&address| is_pointer(address))?;
    let member = |name| memory.pointer(object + layout[name]);
    let is_code =
        memory.u64(member("object_type")? + layout["type_bytes"])? == layout["code_bytes"];
    // The allocator keeps a pointer or null where a freed object had its count of references.
    let count = memory.u64(object)?;
    let is_alive = layout["variant"] == 1 || count != 0 && count >> 32 & 0xffff == 0;
    if !is_code || !is_alive || program::witness(layout).read(memory, object)? != key.witness {
        return None;
    }
    let [name, qualified, file] = ["code_name", "code_qualified_name", "code_file"]
        .map(|name| text(layout, memory, member(name)?));
    let (name, qualified, file) = (name?, qualified?, file?);
    // From 3.13 the interpreter runs a function of its own after each `__init__`.
    if name == "__init__" && file == name {
        return Some(None);
    }
    // A decorator can give the code a name that its qualified one lacks.
    let name = if qualified.ends_with(&name) { qualified } else { name };

    let first_line = memory.u32(object + layout["code_first_line"])? as u32;
    let table = member("code_lines").and_then(|bytes| {
        let len = memory.u64(bytes + layout["bytes_length"])?.min(MAX_LINE_TABLE_BYTES);
        memory.bytes(bytes + layout["bytes_data"], len as usize)
    });
    let lines = lines::decode(layout["release"], &table.unwrap_or_default(), first_line);
    let frame = frame(&format!("{PREFIX}{name}"), &file, "python");
    Some(Some(Code { function: Function::new(frame, &file, first_line), lines: lines.into() }))
}

/// A string has one, two or four bytes for each character.
fn text(layout: &Layout, memory: &Memory<'_>, string: u64) -> Option<String> {
    const COMPACT: u64 = 1 << 3;
    const ASCII: u64 = 1 << 4;
    let state = memory.u32(string + layout["string_state"])? >> layout["string_kind_bit"];
    let width =
        Some(state & 7).filter(|width| [1, 2, 4].contains(width) && state & COMPACT != 0)?;
    let data = string + layout[if state & ASCII != 0 { "ascii_data" } else { "unicode_data" }];
    let len = memory.u64(string + layout["string_length"])?.min(MAX_CHARACTERS);
    let bytes = memory.bytes(data, (len * width) as usize)?;
    let character = |unit: &[u8]| {
        let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks(width as usize).map(character).collect())
}
