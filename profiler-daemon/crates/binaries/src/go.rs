//! Names and unwind rules from Go's `.gopclntab`, which stripping leaves in place. Go 1.18 and later.

use model::Reason;

use super::elf::{ENDIAN, Elf, string_at};
use crate::{
    symbol_table::TableBuilder,
    unwind::{RegisterRules, Rule, Saved},
};

/// The longest table of stack depths that is kept for one function.
const MAX_DEPTH_BYTES: usize = 4096;

#[derive(Clone, Copy, Hash)]
enum Role {
    Plain,
    Root,
    SwitchesStack,
    /// The runtime fakes a call to it, from wherever the goroutine was.
    Injected,
}

#[derive(Hash)]
struct Function {
    start: u64,
    /// Where its table starts in `GoTable::depths`.
    depths: u32,
    role: Role,
}

#[derive(Hash)]
pub struct GoTable {
    functions: Vec<Function>,
    end: u64,
    /// Go's `pcsp` tables: pairs of varints, a change of stack depth and a length of code.
    depths: Vec<u8>,
}

fn word(data: &[u8], at: usize) -> Option<u32> {
    data.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn long(data: &[u8], at: usize) -> Option<u64> {
    data.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

impl GoTable {
    /// Also adds the names of the functions to `names`.
    pub fn read(elf: &Elf, names: &mut TableBuilder) -> Result<Option<Self>, Reason> {
        let section = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        let data = section.map(|section| elf.data(section)).transpose()?;
        // Without its table the binary would be walked by guesses, so a lack of room must be told.
        let mut room = Ok(());
        let add = |start, size, name: &[u8]| {
            room = names.add(start, size, name, false);
            room.ok()
        };
        let table = data.and_then(|data| Self::parse(elf, &data, add));
        room.map(|()| table)
    }

    fn parse(
        elf: &Elf,
        data: &[u8],
        mut add_name: impl FnMut(u64, u64, &[u8]) -> Option<()>,
    ) -> Option<Self> {
        let flags_offset = match word(data, 0)? {
            0xffff_fff0 => 37,
            0xffff_fff1 => 41,
            _ => return None,
        };
        let table = |header_offset| data.get(long(data, header_offset)? as usize..);
        let name_table = table(32)?;
        let depth_tables = table(56)?;
        let records = table(64)?;
        // The index has one more entry than there are functions, for the end of the last.
        let index = records.as_chunks::<8>().0.get(..=long(data, 8)? as usize)?;
        let text = text_start(elf, data, index)?;
        let start_of = |entry: &[u8; 8]| text.checked_add(word(entry, 0)?.into());

        let mut go = Self { functions: vec![], end: start_of(index.last()?)?, depths: vec![] };
        for pair in index.windows(2) {
            let start = start_of(&pair[0])?;
            let end = start_of(&pair[1])?;
            let record = records.get(word(&pair[0], 4)? as usize..)?;
            let name = string_at(name_table, word(record, 4)?);
            add_name(start, end.checked_sub(start)?, name)?;
            let (top_frame, writes_sp) =
                record.get(flags_offset).map(|it| (it & 1 != 0, it & 2 != 0))?;
            let role = match name {
                // These start afresh at the base of the system stack.
                b"runtime.mcall" | b"runtime.morestack" => Role::Root,
                b"runtime.asyncPreempt" => Role::Injected,
                _ if top_frame => Role::Root,
                _ if writes_sp => Role::SwitchesStack,
                _ => Role::Plain,
            };
            go.functions.push(Function { start, depths: go.depths.len() as u32, role });
            // Offset zero stands for no table, as in C code that was linked in.
            if let Some(offset) = word(record, 16).filter(|&offset| offset != 0) {
                let mut stretches = Depths::new(depth_tables.get(offset as usize..)?);
                let whole = stretches.rest;
                stretches.by_ref().count();
                go.depths.extend(&whole[..whole.len() - stretches.rest.len()]);
            }
            if go.bytes() > 256 << 20 {
                return None;
            }
        }
        Some(go)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..]) + self.depths.len()
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let next = self.functions.partition_point(|function| function.start <= address);
        let function = self.functions.get(next.checked_sub(1)?).filter(|_| address < self.end)?;
        let until = self.functions.get(next).map_or(self.depths.len(), |next| next.depths as usize);
        let mut stretches = Depths::new(self.depths.get(function.depths as usize..until)?);
        let depth =
            stretches.find(|&(end, _)| address - function.start < end).map(|(_, depth)| depth);
        let rules = depth.map(|depth| {
            RegisterRules::with_frame(
                depth,
                if depth > 0 { Saved::AtCfa(-16) } else { Saved::Unchanged },
            )
        });
        Some(match function.role {
            Role::Root => Rule::Root,
            Role::Plain => Rule::Table(rules?),
            Role::Injected => Rule::Interrupt(rules?),
            Role::SwitchesStack => Rule::StackSwitch { has_frame: depth? > 0 },
        })
    }
}

/// The address that function offsets count from. Since Go 1.26 only the module data has it.
fn text_start(elf: &Elf, data: &[u8], index: &[[u8; 8]]) -> Option<u64> {
    let from_module = || long(&elf.data(elf.section(".go.module")?).ok()?, 176);
    // Right only when Go's own linker was used, and then the entry point is a Go function.
    let from_section = || {
        let text = elf.section(".text")?.sh_addr.get(ENDIAN);
        let entry = u32::try_from(elf.entry_point.checked_sub(text)?).ok()?;
        (entry > 0 && index.iter().any(|function| word(function, 0) == Some(entry))).then_some(text)
    };
    let is_set = |address: &u64| *address != 0;
    long(data, 24).filter(is_set).or_else(|| from_module().filter(is_set)).or_else(from_section)
}

/// Yields where each stretch of a function ends, and the depth of the stack within it.
struct Depths<'a> {
    rest: &'a [u8],
    end: u64,
    depth: i32,
}

impl<'a> Depths<'a> {
    fn new(table: &'a [u8]) -> Self {
        Self { rest: &table[..table.len().min(MAX_DEPTH_BYTES)], end: 0, depth: -1 }
    }
}

impl Iterator for Depths<'_> {
    type Item = (u64, i32);

    fn next(&mut self) -> Option<Self::Item> {
        let mut varint = || prost::encoding::decode_varint(&mut self.rest).ok();
        let change = varint().filter(|&change| change != 0 || self.end == 0)? as u32;
        self.end = self.end.saturating_add(varint()?);
        self.depth = self.depth.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        Some((self.end, self.depth))
    }
}
