//! The sampler: on each tick of `cpu-clock` it sends the running task's ids, registers, kernel
//! call chain and live user stack to the daemon. `switch` and `sweep` do as much for threads that
//! wait. Nothing here needs more than Linux 5.15.
#![no_std]
#![no_main]

mod interpreter;
mod memory;
mod missed_ticks;
mod record;
mod stack;
mod sweep;
mod switch;
mod task;
mod threads;
mod wake;

use aya_ebpf::{
    EbpfContext, Global,
    helpers::generated::bpf_get_current_task_btf,
    macros::{map, perf_event},
    maps::PerCpuArray,
    programs::PerfEventContext,
};
use aya_log_ebpf::warn;
use profiler_common::{Settings, arch, counter, policy, wait};

#[unsafe(no_mangle)]
// SAFETY: `Settings` holds only integers.
static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

/// Reads one field of `SETTINGS`. Loading the whole struct would overflow the BPF stack.
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = (&raw const $crate::SETTINGS).cast::<profiler_common::Settings>();
        // SAFETY: `Global` is a transparent wrapper. The read is volatile because the loader,
        // unseen by the compiler, overwrites the value.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

static NO_WAIT: wait::Start = wait::Start { thread: 0, since: 0, state: 0, chance: 0 };

#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    // SAFETY: the helper takes no arguments and cannot fail.
    let current = unsafe { bpf_get_current_task_btf() } as u64;
    // SAFETY: the context starts with the interrupted registers, and the verifier checks the read.
    let ip = unsafe { context.as_ptr().byte_add(arch::IP_OFFSET as usize).cast::<u64>().read() };
    let in_kernel = arch::is_kernel_address(ip);
    let mut task = core::mem::MaybeUninit::uninit();
    let task = memory::clear(&mut task);
    let outcome = match task::describe(current, task) {
        Ok(()) if task.slot.policy == policy::IGNORE => Ok(()),
        Ok(()) => {
            let missed_ticks = missed_ticks(current);
            record::send(context.as_ptr(), current, task, in_kernel, &NO_WAIT, missed_ticks)
        }
        Err(reason) => Err(reason),
    };
    if let Err(reason) = outcome
        && count(reason) == 1
        && reason == counter::UNREADABLE_TASK
    {
        warn!(&context, "a task could not be read; `profiler status` counts further cases");
    }
    // Zero stops perf from recording the sample as well.
    0
}

#[inline(always)]
fn missed_ticks(current: u64) -> u8 {
    let thread = if setting!(wait_period_ns) == 0 { None } else { threads::find(current) };
    let mut missed = thread.map_or(0, |thread| thread.turns.tick(setting!(period_ns).into()));
    memory::hide_from_verifier(&mut missed);
    missed
}

#[inline(always)]
fn count(index: u32) -> u64 {
    // SAFETY: the value belongs to this CPU, and a program that interrupts another at worst loses a count.
    COUNTERS.get_ptr_mut(index).map_or(0, |value| unsafe {
        *value += 1;
        *value
    })
}

/// The helpers that read memory are offered only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this loop.
    loop {}
}
