//! Machine code and bytecode, each with the function that it belongs to.

use std::{ops::Range, sync::Arc};

use super::{
    functions::{Functions, Shared},
    layout::{Heap, Layout, object, offset},
    positions::{Place, place_at},
};
use crate::memory::{FrameList, Memory};

const KIND: u64 = 15;
const REGULAR_EXPRESSION: u64 = 3;
/// The object that holds instructions starts at a multiple of this.
const STREAM_ALIGNMENT: usize = 16;
const SEARCH_STEP: u64 = 4096;
/// V8 optimises no function that would be larger.
const MAX_CODE_BYTES: u64 = 1 << 20;
const INLINING_BYTES: u64 = 16;
const MAX_INLINING_DEPTH: usize = 64;

pub struct Code {
    object: u64,
    /// The object that holds its instructions.
    stream: u64,
    pub addresses: Range<u64>,
    pub tier: Tier,
}

pub enum Tier {
    RegularExpression,
    Baseline { bytecode: u64 },
    Optimised { function: Arc<Shared>, id: u32 },
}

impl Code {
    /// Looks backwards from `address` for the header of its instructions.
    pub fn search(
        layout: &Layout,
        memory: &Memory<'_>,
        functions: &mut Functions,
        address: u64,
    ) -> Option<Self> {
        let mut end = address;
        while address - end < MAX_CODE_BYTES {
            let start = end.checked_sub(1)? / SEARCH_STEP * SEARCH_STEP;
            let bytes =
                memory.bytes(start, ((end - start) as usize).next_multiple_of(STREAM_ALIGNMENT))?;
            for (index, header) in bytes.as_chunks::<STREAM_ALIGNMENT>().0.iter().enumerate().rev()
            {
                let word =
                    |at: u64| object(u64::from_le_bytes(*header[at as usize..].first_chunk()?));
                let stream = start + (index * STREAM_ALIGNMENT) as u64;
                if let Some((map, code)) = word(0).zip(word(offset::STREAM_CODE))
                    && memory.u16(map + offset::MAP_TYPE) == Some(layout.stream_type)
                    && memory.object(code + offset::CODE_STREAM) == Some(stream)
                {
                    let code = Self::read(layout, memory, functions, code, stream)?;
                    return code.addresses.contains(&address).then_some(code);
                }
            }
            end = start;
        }
        None
    }

    fn read(
        layout: &Layout,
        memory: &Memory<'_>,
        functions: &mut Functions,
        object: u64,
        stream: u64,
    ) -> Option<Self> {
        let release = &layout.release;
        memory.type_of(object).filter(|&kind| kind == layout.code_type)?;
        let start = memory.pointer(object + offset::CODE_START)?;
        let addresses = start..start + memory.u32(object + release.code_size)?;
        let kind = memory.u32(object + release.code_flags)? & KIND;
        let tier = if kind == REGULAR_EXPRESSION {
            Tier::RegularExpression
        } else if kind > layout.baseline_kind {
            let mut own =
                memory.object(deopt_member(layout, memory, object, release.own_function)?)?;
            if memory.type_of(own)? != layout.shared_type {
                own = memory.object(own + offset::WRAPPED_SHARED)?;
            }
            let id = optimisation_id(layout, memory, object)?;
            Tier::Optimised { function: functions.get(layout, memory, own)?, id }
        } else {
            Tier::Baseline { bytecode: bytecode_of_code(layout, memory, object)? }
        };
        Some(Self { object, stream, addresses, tier })
    }

    /// Whether it is still where it was. Its object can look alive long after other instructions have
    /// taken the place of its own.
    pub fn is_there(&self, layout: &Layout, memory: &Memory<'_>) -> bool {
        memory.type_of(self.stream) == Some(layout.stream_type)
            && memory.object(self.stream + offset::STREAM_CODE) == Some(self.object)
            && memory.type_of(self.object) == Some(layout.code_type)
            && memory.pointer(self.object + offset::CODE_START) == Some(self.addresses.start)
            && match &self.tier {
                Tier::RegularExpression => memory
                    .u32(self.object + layout.release.code_flags)
                    .is_some_and(|it| it & KIND == REGULAR_EXPRESSION),
                Tier::Baseline { bytecode } => {
                    bytecode_of_code(layout, memory, self.object) == Some(*bytecode)
                }
                Tier::Optimised { id, .. } => {
                    optimisation_id(layout, memory, self.object) == Some(*id)
                }
            }
    }

    /// The frames at `address` in optimised code of `own`.
    pub fn frames(
        &self,
        layout: &Layout,
        memory: &Memory<'_>,
        functions: &mut Functions,
        own: &Shared,
        address: u64,
    ) -> Option<FrameList> {
        let release = &layout.release;
        let table = memory.byte_array(memory.object(self.object + release.code_positions)?)?;
        let mut place = place_at(&table, address - self.addresses.start);
        let array = |index| {
            Some(
                memory.object(deopt_member(layout, memory, self.object, index)?)?
                    + offset::ARRAY_DATA,
            )
        };
        let mut frames = vec![];
        while let Some(inlining) = place.inlining {
            // The place of the call, and the number of the function that it calls.
            let entry = array(release.inlining_positions)? + INLINING_BYTES * u64::from(inlining);
            let number = memory.u32(entry + 8).filter(|_| frames.len() < MAX_INLINING_DEPTH)?;
            frames.push(if number == u32::MAX.into() {
                own.frame(place.position)
            } else {
                let shared = memory.object(array(release.literals)? + 8 * number)?;
                functions.get(layout, memory, shared)?.frame(place.position)
            });
            place = Place::unpack(memory.u64(entry)?);
        }
        frames.push(own.frame(place.position));
        Some(frames.into())
    }
}

fn deopt_member(layout: &Layout, memory: &Memory<'_>, code: u64, index: u64) -> Option<u64> {
    Some(memory.object(code + layout.release.code_data)? + offset::ARRAY_DATA + 8 * index)
}

fn optimisation_id(layout: &Layout, memory: &Memory<'_>, code: u64) -> Option<u32> {
    memory.small_integer(deopt_member(layout, memory, code, layout.release.optimisation_id)?)
}

fn bytecode_of_code(layout: &Layout, memory: &Memory<'_>, code: u64) -> Option<u64> {
    unwrap_bytecode(layout, memory, memory.object(code + layout.release.code_data)?)
}

pub fn bytecode_of_function(layout: &Layout, memory: &Memory<'_>, shared: u64) -> Option<u64> {
    let data = memory.object(shared + offset::SHARED_DATA)?;
    match memory.type_of(data)? == layout.code_type {
        true => bytecode_of_code(layout, memory, data),
        false => unwrap_bytecode(layout, memory, data),
    }
}

/// With `--interpreted-frames-native-stack`, there is another object in between.
fn unwrap_bytecode(layout: &Layout, memory: &Memory<'_>, data: u64) -> Option<u64> {
    match memory.type_of(data)? {
        kind if kind == layout.bytecode_type => Some(data),
        kind if kind == layout.interpreter_data_type => {
            memory.object(data + offset::INTERPRETER_DATA_BYTECODE)
        }
        _ => None,
    }
}

/// V8 makes this table only once something has needed it, such as a stack trace.
pub fn bytecode_position(
    layout: &Layout,
    memory: &Memory<'_>,
    bytecode: u64,
    offset: u64,
) -> Option<u32> {
    let table = memory.byte_array(memory.object(bytecode + layout.release.bytecode_positions)?)?;
    place_at(&table, offset).position
}
