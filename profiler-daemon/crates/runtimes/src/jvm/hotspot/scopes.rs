//! Which methods a compiled method has inlined at an address.
//!
//! A `PcDesc` record gives the end of a stretch of code and its innermost scope. A scope gives the
//! scope around it, its method and the index of a bytecode.

use super::{
    blobs::Compiled,
    compressed::Coding,
    methods::Methods,
    tables::{Field, Tables},
};
use crate::memory::{Cache, FrameList, Memory};

/// The compilers inline 15 deep by default, and method handles add to that.
const MAX_DEPTH: usize = 256;
/// Room for three numbers.
const SCOPE_BYTES: usize = 15;

#[derive(Clone)]
pub struct Scopes {
    pub frames: FrameList,
    /// Whether a record ends just here, as one does after each call of another Java method.
    pub is_exact: bool,
}

pub struct ScopeReader {
    record_bytes: u64,
    code_offset: Field,
    scope_offset: Field,
    coding: Coding,
    /// By compile id and offset.
    known: Cache<(i64, u64), Scopes>,
}

impl ScopeReader {
    pub fn new(tables: &Tables, coding: Coding) -> Option<Self> {
        Some(Self {
            record_bytes: tables.size("PcDesc").filter(|&bytes| bytes > 0)?,
            code_offset: tables.field("PcDesc::_pc_offset")?,
            scope_offset: tables.field("PcDesc::_scope_decode_offset")?,
            coding,
            known: Cache::default(),
        })
    }

    pub fn known(&self, code: &Compiled, offset: u64) -> Option<Scopes> {
        self.known.get(&(code.id, offset)).cloned()
    }

    /// For the code that ends at `offset`.
    pub fn get(
        &mut self,
        memory: &Memory<'_>,
        methods: &mut Methods,
        code: &Compiled,
        offset: u64,
    ) -> Option<Scopes> {
        if let Some(known) = self.known(code, offset) {
            return Some(known);
        }
        let scopes = self.read(memory, methods, code, offset as i64)?;
        self.known.insert((code.id, offset), scopes.clone(), 16 + size_of_val(&*scopes.frames));
        Some(scopes)
    }

    fn read(
        &self,
        memory: &Memory<'_>,
        methods: &mut Methods,
        code: &Compiled,
        offset: i64,
    ) -> Option<Scopes> {
        let record = |index| code.records.start + index * self.record_bytes;
        let count = code.records.end.checked_sub(code.records.start)? / self.record_bytes;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match self.code_offset.int(memory, record(middle))? < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let (mut scope, mut is_exact) = (0, false);
        if low < count {
            scope = self.scope_offset.int(memory, record(low))?.try_into().ok()?;
            is_exact = self.code_offset.int(memory, record(low))? == offset;
        }
        let mut frames = vec![];
        while scope != 0 {
            let bytes = memory.array::<SCOPE_BYTES>(code.scopes + u64::from(scope))?;
            let rest = &mut &bytes[..];
            scope = self.coding.take(rest).filter(|_| frames.len() < MAX_DEPTH)?;
            // Both are one more than they stand for.
            let number = u64::from(self.coding.take(rest)?.checked_sub(1)?);
            let index = i64::from(self.coding.take(rest)?) - 1;
            let method =
                methods.get_checked(memory, memory.pointer(code.metadata + 8 * number)?)?;
            frames.push(method.frame(index));
        }
        if frames.is_empty() {
            frames.push(code.method.frame_without_line());
        }
        Some(Scopes { frames: frames.into(), is_exact })
    }
}
