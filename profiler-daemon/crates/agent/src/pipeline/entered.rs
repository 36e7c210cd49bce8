//! A binary that the current stack has passed through, and the rules for its code that has no table.

use std::{ops::Range, rc::Rc};

use binaries::{Binary, CodeMiss};
use model::Reason;
use sys::Pending;

use super::subject::Subject;
use crate::process::{Files, Mapping};

pub struct Entered {
    pub addresses: Range<u64>,
    /// Add this to an address to get the one that the binary's tables use.
    pub bias: u64,
    pub binary: Rc<Binary>,
    /// A mapping of the binary's file.
    pub mapping: Mapping,
}

impl Entered {
    /// For a `mapping` whose file is `binary`. `None` if it maps none of its code.
    pub fn in_file(mapping: &Mapping, binary: Rc<Binary>) -> Option<Self> {
        let [start, end] =
            [mapping.start, mapping.end].map(|it| it.wrapping_add(mapping.to_offset));
        let bias = mapping.to_offset.wrapping_add(binary.contents.offset_to_address(start..end)?);
        Some(Self { addresses: mapping.start..mapping.end, bias, binary, mapping: mapping.clone() })
    }

    /// For an `address` in `memory`, if the binary that `next` maps would have code at that place.
    pub fn in_copy(
        memory: &Mapping,
        address: u64,
        next: &Mapping,
        binary: Rc<Binary>,
    ) -> Option<Self> {
        let offset = next.start.wrapping_add(next.to_offset);
        let (own, segment) =
            binary.contents.code_before(offset, next.start.checked_sub(address)?)?;
        let start = address.saturating_sub(own - segment.start).max(memory.start);
        let end = address.saturating_add(segment.end - own).min(memory.end);
        Some(Self {
            addresses: start..end,
            bias: own.wrapping_sub(address),
            binary,
            mapping: next.clone(),
        })
    }

    /// Runs `analyse` until the binary has all the code that it asks for.
    pub fn with_code<T>(
        &self,
        files: &mut Files,
        subject: &Subject<'_>,
        analyse: impl Fn(&Binary) -> Result<T, CodeMiss>,
    ) -> Result<Result<T, Reason>, Pending> {
        loop {
            let request = match analyse(&self.binary) {
                Ok(answer) => return Ok(Ok(answer)),
                Err(CodeMiss::Stop(why)) => return Ok(Err(why)),
                Err(CodeMiss::Needs(request)) => request,
            };
            if let Some(file) = files.binaries.file_in_memory(&self.binary) {
                self.binary.add_code(request.read(Some(file)));
                continue;
            }
            let fetched =
                files.code.fetch(&self.binary, request, &self.mapping, &subject.process.access);
            if subject.wait_for(fetched)?.is_none() {
                return Ok(Err(Reason::NoUnwindInfo));
            }
        }
    }

    /// Has the binary fetch what it knows of `first`, and of each word near the top of the `stack`
    /// that could be a return into it. `room` is scratch space.
    pub fn prefetch(&self, first: u64, stack: &[u8], room: &mut Vec<u64>) {
        const MAX_WORDS: usize = 1024;
        let Range { start, end } = self.addresses;
        self.binary.prefetch(|| {
            room.resize(1 + MAX_WORDS, 0);
            room[0] = first.wrapping_add(self.bias);
            let mut len = 1;
            // A branch here could not be predicted.
            for word in stack.as_chunks().0.iter().take(MAX_WORDS) {
                let call =
                    binaries::arch::without_signature(u64::from_ne_bytes(*word)).wrapping_sub(1);
                room[len] = call.wrapping_add(self.bias);
                len += usize::from(call.wrapping_sub(start) < end - start);
            }
            &room[..len]
        });
    }
}
