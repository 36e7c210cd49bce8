//! Runs the daemon's program over the frames of the current thread's interpreter.
//!
//! The loops are global functions. The verifier checks each of those once, and would otherwise have
//! to follow every step of the longest run.

use core::mem::{MaybeUninit, offset_of};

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
static MACHINES: Array<Machine> = Array::with_max_entries(1, 0);

const STEPS_PER_CALL: u32 = 16;
const CALLS_PER_BATCH: u32 = 32;

struct UserMemory;

impl Source for UserMemory {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let mut word = MaybeUninit::<u64>::uninit();
        // SAFETY: the helper checks the source, and fills all of `word`, with zeros if it fails.
        unsafe {
            let failure = bpf_probe_read_user(word.as_mut_ptr().cast(), 8, address as _);
            (failure == 0).then(|| word.assume_init())
        }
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
    let Some(machine) = machine(cpu) else { return false };
    let hint = member(registers, arch::INTERPRETER_HINT_OFFSET as u32);
    machine.reset(&task.slot.walk, task.thread_pointer, hint);
    (machine.notes.tag, machine.notes.tid) = (tag::NOTES, task.ids.tid);
    walk(cpu, task.slot.walk.program) != 0
}

#[inline(always)]
fn machine(cpu: u32) -> Option<&'static mut Machine> {
    // SAFETY: the value belongs to this CPU. A tick cannot come during a switch, nor a switch during a tick.
    MACHINES.get_ptr_mut(cpu).map(|machine| unsafe { &mut *machine })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk(cpu: u32, program: u32) -> u32 {
    for _ in 0..MAX_STEPS / CALLS_PER_BATCH / STEPS_PER_CALL {
        if run_batch(cpu, program) == 0 {
            break;
        }
    }
    let Some(machine) = machine(cpu) else { return 0 };
    let len = offset_of!(Notes, words) as u64 + 8 * opaque(machine.len).min(MAX_WORDS as u64);
    record::send_notes(&machine.notes, len).into()
}

/// Like the next, it says whether to go on.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn run_batch(cpu: u32, program: u32) -> u32 {
    (0..CALLS_PER_BATCH).all(|_| run_steps(cpu, program) != 0).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn run_steps(cpu: u32, program: u32) -> u32 {
    let (Some(machine), Some(program)) = (machine(cpu), PROGRAMS.get(program)) else { return 0 };
    (0..STEPS_PER_CALL).all(|_| machine.step(program, &UserMemory)).into()
}
