//! A task iterator that the daemon runs. It reports the threads whose totals have grown. It also
//! reports waits that have lasted a while with no stack, which the daemon then reads from the thread.

use core::mem::offset_of;

use aya_ebpf::{
    helpers::generated::{bpf_get_task_stack, bpf_ktime_get_boot_ns, bpf_seq_write},
    macros::map,
    maps::Array,
};
use profiler_common::{
    CHAIN_BYTES, counter,
    wait::{Report, SweepOptions, state},
};

use crate::{
    count,
    memory::{clear, copy, member, opaque},
    record, setting, stack,
    threads::{self, Thread},
};

#[map]
static SWEEP_OPTIONS: Array<SweepOptions> = Array::with_max_entries(1, 0);
/// Too large for the BPF stack. One sweep runs at a time.
#[map]
static REPORT: Array<Report> = Array::with_max_entries(1, 0);

/// The context holds a pointer to a pointer to the output, and the task.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn sweep(context: u64) -> u32 {
    visit(member(member(context, 0), 0), member(context, 8));
    0
}

#[inline(always)]
fn visit(output: u64, task: u64) -> Option<()> {
    if task == 0 {
        return None;
    }
    // SAFETY: nothing else uses the value, and the helper takes no arguments and cannot fail.
    let (report, now) = unsafe { (&mut *REPORT.get_ptr_mut(0)?, bpf_ktime_get_boot_ns()) };
    let options = SWEEP_OPTIONS.get(0)?;
    let thread = threads::find(task).or_else(|| adopt(task, now))?;
    // SAFETY: both are valid for reads. They are read once, since a switch may change them.
    let (changes, since) = unsafe {
        (
            (&raw const thread.changes).read_volatile(),
            (&raw const thread.totals.since).read_volatile(),
        )
    };

    let lacks_stack = since != 0 && thread.sampled != since && thread.is_ignored == 0;
    let is_adopted = thread.switched_at == 0;
    let is_due = is_adopted || since + options.min_age <= now;
    if lacks_stack && !is_due {
        count(counter::SWEEP_WANTED);
    }
    let is_taken = lacks_stack && is_due && describe_wait(task, thread, since, now, report);
    if !is_taken && changes == thread.reported && options.is_full == 0 {
        return None;
    }
    copy(&thread.totals, &mut report.totals);
    report.len = match is_taken {
        true => {
            offset_of!(Report, kernel_chain) as u64 + 8 * u64::from(report.header.kernel_chain_len)
        }
        false => offset_of!(Report, header) as u64,
    };
    let len = opaque(report.len).min(size_of::<Report>() as u64);
    // SAFETY: `report` has at least `len` bytes.
    let failure = unsafe { bpf_seq_write(output as _, (&raw const *report).cast(), len as u32) };
    // When the output is full, the kernel calls us again for the same task.
    if failure == 0 {
        thread.reported = changes;
        if is_taken {
            thread.sampled = since;
        }
    }
    None
}

/// Starts the clock for a thread that was asleep before we came.
#[inline(always)]
fn adopt(task: u64, now: u64) -> Option<&'static mut Thread> {
    const NEW: u32 = 0x800;
    let bits = member(task, setting!(offsets.task_state));
    let state = threads::state(bits).filter(|&state| state != state::RUNNABLE && bits != NEW)?;
    let thread = threads::find_or_add(task, now)?;
    (thread.state, thread.totals.since) = (state, now);
    Some(thread)
}

#[inline(always)]
fn describe_wait(
    task: u64,
    thread: &mut Thread,
    since: u64,
    now: u64,
    report: &mut Report,
) -> bool {
    let header = &mut report.header;
    let mut described = core::mem::MaybeUninit::uninit();
    let described = clear(&mut described);
    if !thread.admit(task, described) {
        return false;
    }
    copy(described, &mut header.task);
    record::copy_registers(record::registers(task), header);
    let extent = stack::extent(&header.task, header.registers.sp, None);
    (header.stack_start, header.stack_len) = (extent.start, extent.len as u32);
    (header.time, header.bound, header.wait) = (now, extent.bound, thread.start(since));
    let chain = report.kernel_chain.as_mut_ptr().cast();
    // SAFETY: the iterator holds the task, and `chain` has that many bytes.
    let written = unsafe { bpf_get_task_stack(task as _, chain, CHAIN_BYTES as u32, 0) };
    header.kernel_chain_len = written.max(0) as u32 / 8;
    true
}
