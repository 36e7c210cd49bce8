//! Spells a method's parameters as the runtime's own events do, but for the words `class` and
//! `value class`.

use model::Frame;

use super::metadata::{Metadata, TYPE_DEF, TYPE_REF, TYPE_SPEC, take_compressed};
use crate::memory::Memory;

const IS_GENERIC: u32 = 0x10;
const MAX_DEPTH: usize = 32;

struct Speller<'a> {
    memory: &'a Memory<'a>,
    metadata: Option<&'a Metadata>,
    out: String,
    depth: usize,
}

/// Such as `(int32,System.String)`. A dynamic method's signature needs no metadata.
pub fn parameters(
    memory: &Memory<'_>,
    metadata: Option<&Metadata>,
    mut signature: &[u8],
) -> Option<String> {
    let mut speller = Speller { memory, metadata, out: String::new(), depth: 0 };
    let count = speller.result(&mut signature)?;
    speller.out.clear();
    speller.list(&mut signature, count, ['(', ')'])?;
    Some(speller.out)
}

fn simple_type(code: u8) -> Option<&'static str> {
    Some(match code {
        0x01 => "void",
        0x02 => "bool",
        0x03 => "wchar",
        0x04 => "int8",
        0x05 => "unsigned int8",
        0x06 => "int16",
        0x07 => "unsigned int16",
        0x08 => "int32",
        0x09 => "unsigned int32",
        0x0a => "int64",
        0x0b => "unsigned int64",
        0x0c => "float32",
        0x0d => "float64",
        0x0e => "System.String",
        0x16 => "refany",
        0x18 => "int",
        0x19 => "unsigned int",
        0x1c => "System.Object",
        _ => return None,
    })
}

impl Speller<'_> {
    /// Takes a signature up to its parameters, and gives their number.
    fn result(&mut self, bytes: &mut &[u8]) -> Option<u32> {
        if take_compressed(bytes)? & IS_GENERIC != 0 {
            take_compressed(bytes)?;
        }
        let count = take_compressed(bytes)?;
        self.any_type(bytes).map(|()| count)
    }

    fn list(&mut self, bytes: &mut &[u8], count: u32, [open, close]: [char; 2]) -> Option<()> {
        self.out.push(open);
        for index in 0..count {
            if self.out.len() > Frame::MAX_NAME_BYTES {
                break;
            }
            self.out += if index == 0 { "" } else { "," };
            self.any_type(bytes)?;
        }
        self.out.push(close);
        Some(())
    }

    fn any_type(&mut self, bytes: &mut &[u8]) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        match *bytes.split_off_first()? {
            0x0f => self.followed_by(bytes, "*")?,
            0x10 => self.followed_by(bytes, "&")?,
            0x1d => self.followed_by(bytes, "[]")?,
            0x11 | 0x12 => self.named(bytes)?,
            0x13 => self.out += &format!("!{}", take_compressed(bytes)?),
            0x1e => self.out += &format!("!!{}", take_compressed(bytes)?),
            0x14 => self.array(bytes)?,
            0x15 => {
                self.any_type(bytes)?;
                let count = take_compressed(bytes)?;
                self.list(bytes, count, ['<', '>'])?;
            }
            0x1b => {
                self.out += "fnptr ";
                let count = self.result(bytes)?;
                self.list(bytes, count, ['(', ')'])?;
            }
            code @ (0x1f | 0x20) => {
                self.out += if code == 0x1f { "required_modifier " } else { "optional_modifier " };
                self.named(bytes)?;
                self.out += " ";
                self.any_type(bytes)?;
            }
            // The address of a type, which differs in each process.
            0x21 => {
                bytes.split_off(..8)?;
                self.out += "?";
            }
            code => self.out += simple_type(code)?,
        }
        self.depth -= 1;
        Some(())
    }

    fn followed_by(&mut self, bytes: &mut &[u8], suffix: &str) -> Option<()> {
        self.any_type(bytes).map(|()| self.out += suffix)
    }

    fn named(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let (metadata, coded) = (self.metadata?, take_compressed(bytes)?);
        match *[TYPE_DEF, TYPE_REF, TYPE_SPEC].get(coded as usize & 3)? {
            TYPE_SPEC => {
                self.any_type(&mut &metadata.blob(self.memory, TYPE_SPEC, coded >> 2, 0)?[..])
            }
            table => {
                metadata.type_name(self.memory, table, coded >> 2).map(|name| self.out += &name)
            }
        }
    }

    fn array(&mut self, bytes: &mut &[u8]) -> Option<()> {
        self.any_type(bytes)?;
        let rank = take_compressed(bytes).filter(|&rank| rank <= 32)?;
        // Its sizes, and then its lower bounds.
        for _ in 0..2 {
            for _ in 0..take_compressed(bytes)? {
                take_compressed(bytes)?;
            }
        }
        self.out += &format!("[{}]", ",".repeat((rank as usize).saturating_sub(1)));
        Some(())
    }
}

#[test]
fn parameters_are_spelled_and_garbage_is_refused() {
    let nothing = sys::MemoryCopy::default();
    let spell = |signature: &[u8]| {
        parameters(&Memory::new(&nothing, sys::Clock::system(), 1), None, signature)
    };
    let signature =
        [0x30, 1, 4, 0x01, 0x08, 0x1d, 0x0e, 0x10, 0x1e, 0, 0x21, 1, 2, 3, 4, 5, 6, 7, 8];
    assert_eq!(spell(&signature).unwrap(), "(int32,System.String[],!!0&,?)");
    assert_eq!(spell(&signature[..12]), None);
    assert_eq!(spell(&[[0, 1, 1].as_slice(), &[0x0f; 100_000], &[8]].concat()), None);
}
