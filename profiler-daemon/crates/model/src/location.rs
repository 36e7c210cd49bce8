//! Where a native frame is in its binary, and what the source code has there.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// One binary file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Build {
    /// Tells files apart within one run of the daemon. Unlike a build id, it cannot be forged.
    pub key: u64,
    /// The GNU build id, or nothing.
    pub id: Vec<u8>,
    /// The addresses of its code, and where that is in the file.
    pub code: Range<u64>,
    pub code_offset: u64,
    /// Whether it had debug information when it was sampled, so that its locations get a source.
    pub has_sources: bool,
}

impl Build {
    /// The addresses and the file offset of its code, as a loader would map it without relocating it.
    pub fn mapping(&self) -> (Range<u64>, u64) {
        const PAGE: u64 = 4096;
        let slack = (self.code.start % PAGE).min(self.code_offset);
        let end = self.code.end.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
        (self.code.start - slack..end, self.code_offset - slack)
    }

    pub fn id_from_hex(text: &str) -> Vec<u8> {
        let byte = |start| u8::from_str_radix(text.get(start..start + 2)?, 16).ok();
        (0..).step_by(2).map_while(byte).collect()
    }

    pub fn hex_id(&self) -> String {
        self.id.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// A line of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: Arc<str>,
    pub file: Arc<str>,
    /// Both are zero where unknown.
    pub line: u32,
    pub start_line: u32,
}

/// The functions at one address, innermost first. All but the last are inlined. It is empty if the
/// debug information says nothing of the address.
pub type Source = Arc<[Line]>;

/// Addresses are as in the file's own tables. That of a caller lies inside its call.
#[derive(Clone, Debug)]
pub struct Location {
    pub build: Arc<Build>,
    /// Where the function starts or, if that is not known, the address itself.
    pub function_start: u64,
    /// `None` stands for anywhere in the function.
    pub address: Option<u64>,
    /// Debug information is read in the background, so this is set later than the rest.
    pub source: OnceLock<Source>,
    /// The hash of the same frame with no `address`.
    pub function_hash: u64,
}

impl Location {
    /// A small number for the address: one more than its offset into the function, or else zero.
    #[inline]
    pub fn offset_code(&self) -> u32 {
        let offset = self.address.and_then(|address| address.checked_sub(self.function_start));
        offset.and_then(|offset| u32::try_from(offset).ok()?.checked_add(1)).unwrap_or(0)
    }

    /// Whether its source should be known, and is not.
    pub fn awaits_source(&self) -> bool {
        self.build.has_sources && self.address.is_some() && self.source.get().is_none()
    }
}
