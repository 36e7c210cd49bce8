//! Writes records straight into the ring.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_USER_STACK, BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP},
    helpers::generated::{
        bpf_get_stack, bpf_ktime_get_boot_ns, bpf_probe_read_kernel, bpf_probe_read_user,
        bpf_ringbuf_output, bpf_task_pt_regs,
    },
    macros::map,
    maps::RingBuf,
};
use profiler_common::{
    CHAIN_BYTES, CODE_BYTES, MAX_STACK_COPY, OTHER_STACK_BYTES, SampleHeader, Tagged, Task,
    arch::{self, SMALLEST_PAGE},
    counter, policy, tag, wait,
    walk::Notes,
};

use crate::{
    interpreter,
    memory::{copy, hide_from_verifier, member, opaque},
    setting,
    stack::{self, Extent},
    wake,
};

/// The daemon sets the size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

const HEADER_BYTES: usize = size_of::<SampleHeader>();
const SMALLEST_ROOM: u64 = 1024;
/// The room for both chains and the other stack, counted in chains.
const WITH_OTHER_STACK: u64 = 2 + (OTHER_STACK_BYTES / CHAIN_BYTES) as u64;

enum Failure {
    RingFull,
    UnreadablePage,
}

/// Where the task's user registers are.
#[inline(always)]
pub fn registers(task: u64) -> u64 {
    // SAFETY: the verifier checks that this is a task, and how the result is read.
    unsafe { bpf_task_pt_regs(task as _) as u64 }
}

#[inline(always)]
pub fn copy_registers(registers: u64, header: &mut SampleHeader) {
    let size = size_of::<arch::Registers>() as u32;
    // SAFETY: the helper checks the source, and the target has that size.
    unsafe { bpf_probe_read_kernel((&raw mut header.registers).cast(), size, registers as _) };
}

/// Generated code can be gone by the time that the daemon would read it.
#[inline(always)]
fn copy_code(header: &mut SampleHeader) {
    let ip = header.registers.ip;
    let mut read = |len: u64| {
        let len = opaque(len).min(CODE_BYTES as u64);
        // SAFETY: the helper checks the source, and the target has at least that size.
        let failure =
            unsafe { bpf_probe_read_user(header.code.as_mut_ptr().cast(), len as u32, ip as _) };
        (failure == 0).then_some(len)
    };
    // The next page may be unmapped.
    let len = read(CODE_BYTES as u64).or_else(|| read(SMALLEST_PAGE - ip % SMALLEST_PAGE));
    header.code_len = len.unwrap_or(0) as u16;
}

/// A wait can do without its stack, so it leaves the last of the ring to samples of CPU time.
#[inline(always)]
pub fn has_room_for_wait() -> bool {
    SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < setting!(wait_bytes).into()
}

/// Says whether the ring had room.
#[inline(always)]
pub fn send_tagged<T: Copy>(tag: u32, body: &T) -> bool {
    let Some(mut entry) = SAMPLES.reserve_bytes(size_of::<Tagged<T>>(), 0) else { return false };
    // SAFETY: the entry is 8-aligned and has this size, and our records hold only integers.
    let record = unsafe { &mut *entry.as_mut_ptr().cast::<Tagged<T>>() };
    record.tag = tag;
    copy(body, &mut record.body);
    entry.submit(wake_flag(false));
    true
}

/// Sends the first `len` bytes, and says whether the ring had room.
#[inline(always)]
pub fn send_notes(notes: &Notes, len: u64) -> bool {
    let (ring, bytes) = (&raw const SAMPLES, &raw const *notes);
    // SAFETY: the ring is a transparent wrapper of its map, and the verifier checks the length.
    unsafe { bpf_ringbuf_output(ring as _, bytes as _, len, BPF_RB_NO_WAKEUP.into()) == 0 }
}

/// The verifier knows this number, so it checks no larger entries.
#[inline(always)]
fn largest_room() -> u64 {
    u64::from(setting!(stack_copy)).min(MAX_STACK_COPY)
}

#[inline(always)]
fn wake_flag(is_urgent: bool) -> u64 {
    wake::flag(is_urgent, SAMPLES.query(BPF_RB_AVAIL_DATA.into()))
}

#[inline(always)]
pub fn send(
    context: *mut c_void,
    current: u64,
    task: &Task,
    in_kernel: bool,
    wait: &wait::Start,
    missed_ticks: u8,
) -> Result<(), u32> {
    let registers = registers(current);
    let mut extent =
        stack::extent(task, member(registers, arch::SP_OFFSET as u32), Some(registers));
    extent.has_notes = interpreter::send_notes(task, registers).into();
    extent.missed_ticks = missed_ticks;
    extent.is_urgent = wake::is_urgent(task).into();
    hide_from_verifier(&mut extent);
    let outcome = match write::<false>(context, task, registers, in_kernel, &extent, wait) {
        Err(Failure::UnreadablePage) => {
            let slack = extent.start % SMALLEST_PAGE;
            extent.start -= slack;
            extent.len = (extent.len + slack).min(largest_room());
            hide_from_verifier(&mut extent);
            write::<true>(context, task, registers, in_kernel, &extent, wait)
        }
        outcome => outcome,
    };
    outcome.map_err(|_| counter::RING_FULL)
}

/// Copies the stack in one read or, `BY_PAGE`, page by page with zeros for unreadable pages.
#[inline(always)]
fn write<const BY_PAGE: bool>(
    context: *mut c_void,
    task: &Task,
    registers: u64,
    in_kernel: bool,
    extent: &Extent,
    wait: &wait::Start,
) -> Result<(), Failure> {
    // The verifier wants a constant size. On each of its paths through this code, these are.
    let chains = match (in_kernel, extent.wants_user_chain) {
        _ if BY_PAGE => 2,
        _ if extent.other_len != 0 => opaque(WITH_OTHER_STACK),
        (false, false) => opaque(0),
        (true, false) => opaque(1),
        (_, true) => opaque(2),
    };
    let stack_offset = HEADER_BYTES + chains as usize * CHAIN_BYTES;
    let mut room = if BY_PAGE { SMALLEST_PAGE } else { SMALLEST_ROOM };
    while room < opaque(extent.len) && room < largest_room() {
        room = opaque(room * 2);
    }
    // Read before the place is taken, so that all that ended by this time is ahead in the ring.
    // SAFETY: the helper takes no arguments.
    let time = unsafe { bpf_ktime_get_boot_ns() };
    let mut entry =
        SAMPLES.reserve_bytes(stack_offset + room as usize, 0).ok_or(Failure::RingFull)?;
    let base = entry.as_mut_ptr();

    // SAFETY: the entry is 8-aligned and has `stack_offset + room` bytes. Each write below stays
    // within the part set aside for it, which the verifier checks again.
    unsafe {
        let bytes = base.add(stack_offset);
        let len = opaque(extent.len).min(room);
        if BY_PAGE {
            let mut done = 0;
            while done < room && done < opaque(extent.len) {
                let source = extent.start + done;
                bpf_probe_read_user(
                    bytes.add(done as usize).cast(),
                    SMALLEST_PAGE as u32,
                    source as _,
                );
                done = opaque(done + SMALLEST_PAGE);
            }
        } else if bpf_probe_read_user(bytes.cast(), len as u32, extent.start as _) != 0 {
            entry.discard(BPF_RB_NO_WAKEUP.into());
            return Err(Failure::UnreadablePage);
        }

        let header = &mut *base.cast::<SampleHeader>();
        header.tag = tag::SAMPLE;
        header.has_notes = extent.has_notes.into();
        header.missed_ticks = extent.missed_ticks.into();
        header.time = time;
        copy(task, &mut header.task);
        header.stack_start = extent.start;
        header.stack_offset = stack_offset as u32;
        header.stack_len = len as u32;
        header.bound = extent.bound;
        copy(wait, &mut header.wait);
        copy_registers(registers, header);
        header.code_len = 0;
        if task.slot.policy != policy::NO_CODE {
            copy_code(header);
        }

        let chain = |index: usize, flags: u32| {
            let buffer = base.add(HEADER_BYTES + index * CHAIN_BYTES).cast();
            let written = bpf_get_stack(context, buffer, CHAIN_BYTES as u32, flags.into());
            written.max(0) as u32 / 8
        };
        let chains = opaque(chains);
        header.kernel_chain_len = if chains >= 1 && in_kernel { chain(0, 0) } else { 0 };
        header.user_chain_len =
            if chains >= 2 && extent.wants_user_chain { chain(1, BPF_F_USER_STACK) } else { 0 };

        header.other_stack_start = extent.other_start;
        header.other_stack_len = 0;
        if !BY_PAGE && chains == WITH_OTHER_STACK {
            let len = opaque(extent.other_len).min(OTHER_STACK_BYTES as u64);
            let bytes = base.add(HEADER_BYTES + 2 * CHAIN_BYTES).cast();
            if bpf_probe_read_user(bytes, len as u32, extent.other_start as _) == 0 {
                header.other_stack_len = len as u16;
            }
        }
    }

    entry.submit(wake_flag(extent.is_urgent != 0));
    Ok(())
}
