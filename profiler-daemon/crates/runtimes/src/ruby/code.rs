//! From an instruction sequence and its method to a name, a file and lines.

use binaries::arch::is_pointer;

use super::{
    objects::{self, CLASS, MODULE},
    program::{self, HEADER_MASK, SERIAL_FACTOR},
    symbols::Symbols,
};
use crate::{
    interpreter::{Code, CodeKey, Layout, frame},
    memory::{Function, Memory},
};

const MAX_INSTRUCTIONS: u64 = 1 << 17;

fn is_internal(memory: &Memory<'_>, object: u64, header: u64) -> bool {
    is_pointer(object) && memory.u64(object).is_some_and(|flags| flags & HEADER_MASK == header)
}

fn definition(layout: &Layout, memory: &Memory<'_>, method: u64) -> Option<u64> {
    let method = Some(method).filter(|&it| is_internal(memory, it, layout["header_method"]))?;
    memory.pointer(method + layout["method_definition"])
}

pub fn read(layout: &Layout, memory: &Memory<'_>, key: CodeKey) -> Option<Code> {
    let code = Some(key.address).filter(|&it| is_internal(memory, it, layout["header_code"]))?;
    let body = memory.pointer(code + layout["code_body"])?;
    let serial = match key.method {
        0 => 0,
        method => memory.u64(definition(layout, memory, method)? + layout["definition_serial"])?,
    };
    let witness = program::witness(layout).read(memory, body)?;
    if witness.wrapping_add(serial.wrapping_mul(SERIAL_FACTOR as u64)) != key.witness {
        return None;
    }
    let member = |name| memory.u64(body + layout[name]);
    let text = |string| objects::text(layout, memory, string);
    let (label, base) = (text(member("body_label")?)?, text(member("body_base_label")?)?);
    // A path comes alone, or with its real path.
    let path = member("body_path")?;
    let file = text(objects::element(memory, path, 0).unwrap_or(path))?;
    let file = if file.starts_with("(eval at ") { "(eval)".into() } else { file };

    let owner = owner(layout, memory, key.method, "definition_code", member("body_method_code")?);
    let name = match label.strip_suffix(&base).zip(owner) {
        Some((blocks, owner)) => format!("{blocks}{owner}{base}"),
        None => label,
    };
    // Ruby 3.1 keeps the line as one of its own integers.
    let first_line = member("body_first_line")? as u32 >> u32::from(layout["release"] == 301);
    let function = Function::new(frame(&name, &file, "ruby"), &file, first_line);
    Some(Code { function, lines: lines(layout, memory, body).unwrap_or_default().into() })
}

/// Its witness is the ID of its name.
pub fn read_c_method(
    layout: &Layout,
    memory: &Memory<'_>,
    symbols: &Symbols,
    key: CodeKey,
) -> Option<Code> {
    let owner = owner(layout, memory, key.method, "definition_id", key.witness).unwrap_or_default();
    let name = owner + &symbols.text(layout, memory, key.witness)?;
    Some(Code { function: Function::new(frame(&name, "", "ruby"), "", 0), lines: [].into() })
}

/// `Cart#` or `Cart.`, if `method` is still one whose definition has `value` as this `member`. Before
/// 3.3, a class has its name in a table that we do not read.
fn owner(
    layout: &Layout,
    memory: &Memory<'_>,
    method: u64,
    member: &str,
    value: u64,
) -> Option<String> {
    let name_member = layout.get("class_name")?;
    memory
        .u64(definition(layout, memory, method)? + layout[member])
        .filter(|&found| found == value)?;
    let mut class = memory.pointer(method + layout["method_owner"])?;
    let is_singleton =
        objects::flags(memory, class, CLASS).is_some_and(|it| it & layout["flag_singleton"] != 0);
    if is_singleton {
        class = memory.pointer(class + layout["class_attached"])?;
    }
    objects::flags(memory, class, CLASS).or_else(|| objects::flags(memory, class, MODULE))?;
    let name = objects::text(layout, memory, memory.u64(class + name_member)?)?;
    // A class with no name of its own has its address for one.
    (!name.starts_with("#<")).then(|| name + if is_singleton { "." } else { "#" })
}

/// The lines are a list, and an index marks each instruction at which the next entry begins. That has
/// counts for the first instructions, and then blocks with a bit for each.
fn lines(layout: &Layout, memory: &Memory<'_>, body: u64) -> Option<Vec<(u32, u32)>> {
    const COUNTED: u64 = 54;
    const COUNTS_BYTES: u64 = 48;
    const BLOCK_BITS: u64 = 512;
    const BLOCK_BYTES: u64 = 80;
    const BLOCK_HEADER_BYTES: u64 = 16;
    let length = memory.u32(body + layout["body_length"])?.min(MAX_INSTRUCTIONS);
    let count = memory.u32(body + layout["body_line_count"])?.min(length);
    let entries = memory.bytes(
        memory.pointer(body + layout["body_lines"])?,
        (count * layout["line_bytes"]) as usize,
    )?;
    let lines = entries.chunks(layout["line_bytes"] as usize).filter_map(|it| it.first_chunk());

    let index_bytes = match length.checked_sub(COUNTED) {
        Some(rest) => COUNTS_BYTES + rest.div_ceil(BLOCK_BITS) * BLOCK_BYTES,
        None => length.div_ceil(9) * 8,
    };
    let index = memory.pointer(body + layout["body_line_index"]).filter(|_| count > 1);
    let index = index.map_or(Some(vec![]), |index| memory.bytes(index, index_bytes as usize))?;
    let word = |at: u64| {
        index
            .get(at as usize..)
            .and_then(|it| it.first_chunk())
            .map_or(0, |it| u64::from_le_bytes(*it))
    };
    let rank = |position: u64| word(position / 9 * 8) >> (7 * (position % 9)) & 0x7f;
    let begins_entry = |&position: &u64| match position.checked_sub(COUNTED) {
        _ if position == 0 => true,
        None => rank(position) > rank(position - 1),
        Some(bit) => {
            let block = COUNTS_BYTES + bit / BLOCK_BITS * BLOCK_BYTES + BLOCK_HEADER_BYTES;
            word(block + bit % BLOCK_BITS / 64 * 8) >> (bit % 64) & 1 == 1
        }
    };
    let starts = (0..length).filter(begins_entry).map(|position| 8 * position as u32);
    let mut lines = Vec::from_iter(starts.zip(lines.map(|line| u32::from_le_bytes(*line))));
    lines.dedup_by_key(|(_, line)| *line);
    lines.push((8 * length as u32, 0));
    Some(lines)
}
