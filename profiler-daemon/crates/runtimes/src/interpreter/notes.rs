//! The form of the notes. After their status, each starts with a word for its kind.

use profiler_common::walk::status;

use super::language::CodeKey;

/// Then an address, a witness, a method and an offset among the instructions.
pub const CODE: u64 = 1;
/// Then a line, and three texts: a file, a scope and a name.
pub const SPELLED: u64 = 2;
/// The frame before was called from native code. Then an address in the native frame of its loop, or zero.
pub const ENTRY: u64 = 3;

/// In place of a text's length: it is the one that was last noted in this place, or there is none.
pub const SAME_TEXT: u64 = 1 << 10;
pub const NO_TEXT: u64 = 1 << 11;

pub enum Note<'a> {
    Code {
        key: CodeKey,
        offset: u64,
    },
    /// The texts are `None` if one could not be read.
    Spelled {
        line: u32,
        texts: Option<[&'a [u8]; 3]>,
    },
    Entry {
        anchor: u64,
    },
}

/// It ends at a note that is cut short.
pub struct Notes<'a> {
    pub status: u64,
    rest: &'a [u8],
    last_texts: [Option<&'a [u8]>; 3],
}

impl<'a> Notes<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut notes = Self { status: 0, rest: bytes, last_texts: [None; 3] };
        notes.status = notes.word().unwrap_or(status::UNREADABLE);
        notes
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.rest.split_off(..8)?.try_into().ok()?))
    }

    fn text(&mut self, place: usize) -> Option<Option<&'a [u8]>> {
        self.last_texts[place] = match self.word()? {
            0 => None,
            SAME_TEXT => self.last_texts[place],
            NO_TEXT => return Some(Some(&[])),
            len => {
                let padded = self.rest.split_off(..len.checked_next_multiple_of(8)? as usize)?;
                Some(&padded[..len as usize - 1])
            }
        };
        Some(self.last_texts[place])
    }
}

impl<'a> Iterator for Notes<'a> {
    type Item = Note<'a>;

    fn next(&mut self) -> Option<Note<'a>> {
        Some(match self.word()? {
            CODE => {
                let key =
                    CodeKey { address: self.word()?, witness: self.word()?, method: self.word()? };
                Note::Code { key, offset: self.word()? }
            }
            SPELLED => {
                let line = self.word()? as u32;
                let (file, scope, name) = (self.text(0)?, self.text(1)?, self.text(2)?);
                Note::Spelled {
                    line,
                    texts: file
                        .zip(scope)
                        .zip(name)
                        .map(|((file, scope), name)| [file, scope, name]),
                }
            }
            ENTRY => Note::Entry { anchor: self.word()? },
            _ => return None,
        })
    }
}
