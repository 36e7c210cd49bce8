//! Runs the daemon's program over the frames of the current thread's interpreter.
//!
//! The loops are global functions. The verifier checks each of those once, and would otherwise have
//! to follow every step of the longest run. With their caller they take all 512 bytes of the stack.

use core::mem::offset_of;

use aya_ebpf::{
    helpers::generated::{bpf_get_smp_processor_id, bpf_probe_read_user, bpf_probe_read_user_str},
    macros::map,
    maps::Array,
};
use profiler_common::{
    Task, arch, tag,
    walk::{MAX_PROGRAMS, MAX_STEPS, MAX_TEXT_BYTES, MAX_WORDS, Machine, Notes, Program, Source},
};

use crate::{
    memory::{member, opaque},
    record,
};

#[map]
static PROGRAMS: Array<Program> = Array::with_max_entries(MAX_PROGRAMS, 0);
/// One for each CPU, as the daemon sets. A per-CPU map could not have values of this size.
#[map]
static MACHINES: Array<State> = Array::with_max_entries(1, 0);

const STEPS_PER_CALL: u32 = 32;
const BLOCKS: usize = 16;
const BLOCK_WORDS: usize = 32;
const BLOCK_BYTES: u64 = 8 * BLOCK_WORDS as u64;

#[repr(C)]
struct State {
    memory: UserMemory,
    machine: Machine,
}

/// A call of the helper costs far more than a block takes to copy, and frames lie side by side.
#[repr(C)]
struct UserMemory {
    /// Where each block is from, or an odd number.
    starts: [u64; BLOCKS],
    blocks: [[u64; BLOCK_WORDS]; BLOCKS],
}

impl UserMemory {
    #[inline(always)]
    fn forget(&mut self) {
        for start in &mut self.starts {
            // SAFETY: it is a valid reference. A plain loop would become a call.
            unsafe { core::ptr::write_volatile(start, 1) };
        }
    }
}

impl Source for UserMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(BLOCK_BYTES - 1);
        let index = (address / BLOCK_BYTES) as usize % BLOCKS;
        let block = &mut self.blocks[index];
        if self.starts[index] != start {
            // SAFETY: the helper checks the source, and the block has this size.
            let failure = unsafe {
                bpf_probe_read_user(block.as_mut_ptr().cast(), BLOCK_BYTES as u32, start as _)
            };
            // The run ends here, so it does not matter what the block now holds.
            if failure != 0 {
                return None;
            }
            self.starts[index] = start;
        }
        Some(block[(address / 8) as usize % BLOCK_WORDS])
    }

    #[inline(always)]
    fn text(&self, address: u64, out: &mut [u64; MAX_TEXT_BYTES / 8]) -> u64 {
        let place = out.as_mut_ptr().cast();
        // SAFETY: the helper checks the source, and `out` has this size.
        let len = unsafe { bpf_probe_read_user_str(place, MAX_TEXT_BYTES as u32, address as _) };
        len.max(0) as u64
    }
}

/// Sends the notes for a sample of `task`, and says whether it has.
#[inline(always)]
pub fn send_notes(task: &Task, registers: u64) -> bool {
    if task.slot.walk.program == 0 || task.start_stack == 0 {
        return false;
    }
    // SAFETY: the helper takes no arguments and cannot fail.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let Some(State { memory, machine }) = state(cpu) else { return false };
    memory.forget();
    let hint = member(registers, arch::INTERPRETER_HINT_OFFSET as u32);
    machine.reset(&task.slot.walk, task.thread_pointer, hint);
    (machine.notes.tag, machine.notes.tid) = (tag::NOTES, task.ids.tid);
    walk(cpu, task.slot.walk.program) != 0
}

#[inline(always)]
fn state(cpu: u32) -> Option<&'static mut State> {
    // SAFETY: the value belongs to this CPU. A tick cannot come during a switch, nor a switch during a tick.
    MACHINES.get_ptr_mut(cpu).map(|state| unsafe { &mut *state })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk(cpu: u32, program: u32) -> u32 {
    for _ in 0..MAX_STEPS / STEPS_PER_CALL {
        if run_steps(cpu, program) == 0 {
            break;
        }
    }
    let Some(State { machine, .. }) = state(cpu) else { return 0 };
    let len = offset_of!(Notes, words) as u64 + 8 * opaque(machine.len).min(MAX_WORDS as u64);
    record::send_notes(&machine.notes, len).into()
}

/// Says whether to go on.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn run_steps(cpu: u32, program: u32) -> u32 {
    let (Some(State { memory, machine }), Some(program)) = (state(cpu), PROGRAMS.get(program))
    else {
        return 0;
    };
    (0..STEPS_PER_CALL).all(|_| machine.step(program, memory)).into()
}
