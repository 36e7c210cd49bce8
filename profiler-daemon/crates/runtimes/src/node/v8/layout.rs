//! Where V8 keeps things. It exports its type numbers as `v8dbg_` variables, but too few offsets, so
//! each release has a table. Node builds it without compressed pointers.

use binaries::{Exports, arch::is_pointer};

use crate::memory::Memory;

/// Members that no supported release has moved.
pub mod offset {
    pub const MAP_TYPE: u64 = 12;
    pub const ARRAY_LENGTH: u64 = 8;
    pub const ARRAY_DATA: u64 = 16;
    pub const SHARED_DATA: u64 = 8;
    pub const STREAM_CODE: u64 = 8;
    pub const CODE_STREAM: u64 = 32;
    pub const CODE_START: u64 = 40;
    pub const INTERPRETER_DATA_BYTECODE: u64 = 8;
    pub const FEEDBACK_SHARED: u64 = 24;
    pub const WRAPPED_SHARED: u64 = 8;
    pub const SCRIPT_SOURCE: u64 = 8;
    pub const SCRIPT_NAME: u64 = 16;
    pub const SCRIPT_FIRST_LINE: u64 = 24;
    pub const SCRIPT_ID: u64 = 64;
    pub const SCOPE_FLAGS: u64 = 8;
    pub const SCOPE_LOCAL_COUNT: u64 = 24;
}

#[derive(Clone, Copy)]
pub struct Release {
    pub version: (u64, u64),
    pub closure_shared: u64,
    pub shared_scope: u64,
    pub shared_script: u64,
    pub bytecode_positions: u64,
    pub bytecode_start: u64,
    /// The deoptimisation data of optimised code, or the bytecode of baseline code.
    pub code_data: u64,
    pub code_positions: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// Indexes in the deoptimisation data.
    pub literals: u64,
    pub optimisation_id: u64,
    pub own_function: u64,
    pub inlining_positions: u64,
    /// Whether a scope starts with its place in the source, and has its flags as a plain number.
    pub has_place_first: bool,
}

const NODE_20: Release = Release {
    version: (11, 3),
    closure_shared: 24,
    shared_scope: 16,
    shared_script: 32,
    bytecode_positions: 32,
    bytecode_start: 54,
    code_data: 16,
    code_positions: 24,
    code_flags: 48,
    code_size: 56,
    literals: 2,
    optimisation_id: 5,
    own_function: 6,
    inlining_positions: 7,
    has_place_first: false,
};

const NODE_22: Release = Release {
    version: (12, 4),
    closure_shared: 32,
    bytecode_positions: 24,
    bytecode_start: 64,
    code_data: 8,
    code_positions: 16,
    code_size: 52,
    ..NODE_20
};

const NODE_24: Release = Release {
    version: (13, 6),
    shared_scope: 24,
    shared_script: 40,
    code_flags: 52,
    code_size: 56,
    literals: 3,
    optimisation_id: 6,
    own_function: 7,
    inlining_positions: 8,
    has_place_first: true,
    ..NODE_22
};

pub const RELEASES: [Release; 3] = [NODE_20, NODE_22, NODE_24];

pub struct Layout {
    pub release: Release,
    pub baseline_kind: u64,
    pub bytecode_type: u64,
    pub code_type: u64,
    pub stream_type: u64,
    pub interpreter_data_type: u64,
    pub shared_type: u64,
    pub scope_type: u64,
    pub script_type: u64,
}

impl Layout {
    pub fn read(exports: &Exports, memory: &Memory<'_>) -> Result<Self, String> {
        const UNKNOWN: &str = "this program does not describe its memory as Node does";
        let number = |name: &str| memory.u32(exports.address(name)?);
        let part = |name| number(&format!("_ZN2v88internal7Version6{name}_E"));
        let version = part("major").zip(part("minor")).ok_or(UNKNOWN)?;
        let release = RELEASES.into_iter().find(|it| it.version == version);
        let release = release.ok_or_else(|| {
            format!("this profiler does not know the memory of V8 {}.{}", version.0, version.1)
        })?;
        let constant = |name: &str| number(&format!("v8dbg_{name}")).ok_or(UNKNOWN);
        if constant("TaggedSize")? != 8 {
            return Err("this V8 was built with compressed pointers".into());
        }
        if constant("class_JSFunction__shared__SharedFunctionInfo")? != release.closure_shared
            || constant("class_BytecodeArray__data__uintptr_t")? != release.bytecode_start
        {
            return Err(UNKNOWN.into());
        }
        Ok(Self {
            release,
            baseline_kind: constant("CodeKindBaseline")?,
            bytecode_type: constant("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
            code_type: constant("type_Code__CODE_TYPE")?,
            stream_type: constant("type_InstructionStream__INSTRUCTION_STREAM_TYPE")?,
            interpreter_data_type: constant("type_InterpreterData__INTERPRETER_DATA_TYPE")?,
            shared_type: constant("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
            scope_type: constant("type_ScopeInfo__SCOPE_INFO_TYPE")?,
            script_type: constant("type_Script__SCRIPT_TYPE")?,
        })
    }
}

/// The address of the object that a tagged word points to, strongly or weakly.
pub fn object(word: u64) -> Option<u64> {
    (word & 1 == 1 && is_pointer(word) && word > 0xfff).then_some(word & !3)
}

pub fn small_integer(word: u64) -> Option<u32> {
    (word as u32 == 0).then_some((word >> 32) as u32)
}

/// Reads of V8's heap.
pub trait Heap {
    fn object(&self, address: u64) -> Option<u64>;
    fn small_integer(&self, address: u64) -> Option<u32>;
    fn type_of(&self, object: u64) -> Option<u64>;
    /// The contents of an array of bytes.
    fn byte_array(&self, object: u64) -> Option<Vec<u8>>;
}

impl Heap for Memory<'_> {
    fn object(&self, address: u64) -> Option<u64> {
        object(self.u64(address)?)
    }

    fn small_integer(&self, address: u64) -> Option<u32> {
        small_integer(self.u64(address)?)
    }

    fn type_of(&self, object: u64) -> Option<u64> {
        self.u16(self.object(object)? + offset::MAP_TYPE)
    }

    fn byte_array(&self, object: u64) -> Option<Vec<u8>> {
        const MAX_BYTES: u32 = 1 << 20;
        let len =
            self.small_integer(object + offset::ARRAY_LENGTH).filter(|&it| it <= MAX_BYTES)?;
        self.bytes(object + offset::ARRAY_DATA, len as usize)
    }
}
