//! The tables in which HotSpot describes its own structures, for its serviceability agent.

use binaries::arch::is_pointer;
use foldhash::HashMap;

use crate::memory::Memory;

/// A JVM has about 900 fields and 800 types.
const MAX_ENTRIES: u64 = 8192;
const MAX_OFFSET: u64 = 1 << 16;

/// A member of a structure.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    is_short: bool,
}

impl Field {
    /// For a number, whose width differs between releases.
    pub fn int(self, memory: &Memory<'_>, structure: u64) -> Option<i64> {
        let address = structure + self.offset;
        Some(match self.is_short {
            true => i16::from_le_bytes(memory.array(address)?).into(),
            false => i32::from_le_bytes(memory.array(address)?).into(),
        })
    }

    /// For a number that is an offset from `base`.
    pub fn added_to(self, memory: &Memory<'_>, structure: u64, base: u64) -> Option<u64> {
        base.checked_add_signed(self.int(memory, structure)?).filter(|&sum| is_pointer(sum))
    }

    pub fn u16(self, memory: &Memory<'_>, structure: u64) -> Option<u64> {
        memory.u16(structure + self.offset)
    }

    pub fn pointer(self, memory: &Memory<'_>, structure: u64) -> Option<u64> {
        memory.pointer(structure + self.offset)
    }
}

/// Members are by `Type::_name`.
#[derive(Default)]
pub struct Tables {
    fields: HashMap<String, Field>,
    statics: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
}

impl Tables {
    /// `address_of` finds a variable that the JVM exports.
    pub fn read(address_of: impl Fn(&str) -> Option<u64>, memory: &Memory<'_>) -> Option<Self> {
        let variable = |name: &str| memory.u64(address_of(&format!("gHotSpotVM{name}"))?);
        let small = |name: String| variable(&name).filter(|&value| value < MAX_OFFSET);
        let column = |table: &str, name: &str| small(format!("{table}Entry{name}Offset"));
        let text = |address| memory.text(memory.pointer(address)?);
        // Each entry with the name of its type. One with no name ends the table.
        let entries = |table: &str| {
            let first = variable(&format!("{table}s")).filter(|&first| is_pointer(first))?;
            let stride = small(format!("{table}EntryArrayStride"))?;
            let name = column(table, "TypeName")?;
            let addresses = (0..MAX_ENTRIES).map(move |index| first + index * stride);
            Some(addresses.map_while(move |entry| Some((entry, text(entry + name)?))))
        };

        let mut tables = Self::default();
        let [name, kind, is_static, offset, address] =
            ["FieldName", "TypeString", "IsStatic", "Offset", "Address"]
                .map(|name| column("Struct", name));
        for (entry, owner) in entries("Struct")? {
            let key = format!("{owner}::{}", text(entry + name?)?);
            if memory.u32(entry + is_static?)? != 0 {
                tables.statics.extend(memory.pointer(entry + address?).map(|it| (key, it)));
            } else {
                let is_short = matches!(text(entry + kind?).as_deref(), Some("int16_t" | "u2"));
                let offset = memory.u64(entry + offset?)?.min(MAX_OFFSET);
                tables.fields.insert(key, Field { offset, is_short });
            }
        }
        let size = column("Type", "Size")?;
        for (entry, name) in entries("Type")? {
            tables.sizes.insert(name, memory.u64(entry + size)?.min(MAX_OFFSET));
        }
        Some(tables)
    }

    /// Has each name as a member, a variable and a type.
    #[cfg(any(test, fuzzing))]
    pub fn made_up<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut tables = Self::default();
        for name in names {
            let offset = 8 * (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) % 64);
            tables.fields.insert(name.into(), Field { offset, is_short: false });
            tables.statics.insert(name.into(), offset);
            tables.sizes.insert(name.into(), offset);
        }
        tables
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields.get(name).copied()
    }

    /// For a member that releases have renamed or moved.
    pub fn any_field(&self, names: &[&str]) -> Option<Field> {
        names.iter().find_map(|name| self.field(name))
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.statics.get(name).copied()
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }
}
