//! Times every wait, and copies the stacks of a few. This runs at each context switch of the host,
//! under the scheduler's locks, so it allocates nothing.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_ktime_get_boot_ns,
    macros::{btf_tracepoint, map},
    maps::PerCpuArray,
    programs::BtfTracePointContext,
};
use profiler_common::{
    counter, mix, tag,
    wait::{CERTAIN, End, state},
};

use crate::{
    count,
    memory::{clear, member},
    record, setting,
    threads::{self, Thread},
};

/// By when this CPU will have paid off the stacks that it has copied, at one for each period.
#[map]
static PAID_OFF: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "sched_switch")]
fn switch(context: BtfTracePointContext) -> u32 {
    let (was_preempted, previous, next): (u64, u64, u64) =
        (context.arg(0), context.arg(1), context.arg(2));
    // SAFETY: the helper takes no arguments and cannot fail.
    let now = unsafe { bpf_ktime_get_boot_ns() };
    if !is_idle(next)
        && let Some(thread) = threads::find(next)
    {
        end_wait(thread, now);
    }
    if !is_idle(previous) {
        let bits = member(previous, setting!(offsets.task_state));
        match threads::state(bits) {
            Some(state) => {
                let state = if was_preempted != 0 { state::RUNNABLE } else { state };
                begin_wait(&context, previous, state, now)
            }
            None => exit(previous, now),
        }
    }
    0
}

/// It looks only at the thread that is woken, so the waker may be anyone.
#[btf_tracepoint(function = "sched_wakeup")]
fn wakeup(context: BtfTracePointContext) -> u32 {
    if let Some(thread) = threads::find(context.arg(0))
        && thread.woke == 0
    {
        // SAFETY: the helper takes no arguments and cannot fail.
        thread.woke = unsafe { bpf_ktime_get_boot_ns() };
    }
    0
}

#[inline(always)]
fn is_idle(task: u64) -> bool {
    member::<u32>(task, setting!(offsets.task_pid)) == 0
}

#[inline(always)]
fn end_wait(thread: &mut Thread, now: u64) {
    let since = core::mem::take(&mut thread.totals.since);
    if since == 0 || now < since {
        return;
    }
    thread.turns.began = now;
    let woke = if since <= thread.woke && thread.woke < now { thread.woke } else { now };
    let end =
        End { thread: thread.totals.thread, since, woke, until: now, state: thread.state.into() };
    if thread.sampled == since && record::send_tagged(tag::WAIT_END, &end) || thread.is_ignored != 0
    {
        return;
    }
    if thread.changes == thread.reported {
        thread.totals.from = since;
    }
    thread.add(thread.state, woke - since);
    thread.add(state::RUNNABLE, now - woke);
    thread.totals.until = now;
    thread.changes = thread.changes.wrapping_add(1);
    count(counter::SWEEP_WANTED);
}

/// Some kernels do not trace the switches away from certain tasks, so a thread can come to run
/// unseen. The scheduler knows for how long it has.
#[inline(always)]
fn end_missed_wait(thread: &mut Thread, current: u64, now: u64) {
    if thread.totals.since != 0 {
        let runtime: u64 = member(current, setting!(offsets.task_runtime));
        let ran = runtime.wrapping_sub(member(current, setting!(offsets.task_runtime_at_switch)));
        end_wait(thread, now.saturating_sub(ran).max(thread.totals.since).max(thread.woke));
        // Ticks in that turn were not counted either.
        thread.turns.began = 0;
    }
}

#[inline(always)]
fn begin_wait(context: &BtfTracePointContext, current: u64, state: u32, now: u64) {
    let mut thread = threads::find_or_add(current, now);
    thread.iter_mut().for_each(|thread| end_missed_wait(thread, current, now));
    // The stacks of one program must not stand for the waits of the next.
    if thread.as_ref().is_some_and(|it| it.exec_id != threads::exec_id(current)) {
        exit(current, now);
        thread = threads::find_or_add(current, now);
    }
    let (Some(thread), Some(paid_off)) = (thread, PAID_OFF.get_ptr_mut(0)) else {
        return;
    };
    // SAFETY: the value belongs to this CPU, and a switch does not interrupt another.
    let paid_off = unsafe { &mut *paid_off };
    let period = u64::from(setting!(wait_period_ns)).max(1);
    thread.chance = chance(thread, now, period, paid_off.saturating_sub(now));
    if thread.is_ignored == 0 {
        thread.turns.end(now);
    }
    thread.woke = if state == state::RUNNABLE { now } else { 0 };
    (thread.state, thread.totals.since) = (state, now);

    // The low bits of the clock are as good as random, once mixed.
    let die = mix(mix(0, now), 0) >> 40;
    if die < thread.chance.into() && record::has_room_for_wait() {
        let mut task = core::mem::MaybeUninit::uninit();
        let task = clear(&mut task);
        if thread.admit(current, task) {
            *paid_off = now.max(*paid_off) + period;
            if record::send(context.as_ptr(), current, task, true, &thread.start(now), 0).is_ok() {
                (thread.sampled, thread.was_copied) = (now, 1);
                return;
            }
        }
    }
    if thread.is_ignored == 0 {
        count(counter::SWEEP_WANTED);
    }
}

/// Each thread gets a stack copied about once in `spacing`, however often it switches. That is one
/// period, and grows with the square of this CPU's debt until the CPU copies one in each period.
#[inline(always)]
fn chance(thread: &mut Thread, now: u64, period: u64, debt: u64) -> u32 {
    const LONGEST_SPACING: u64 = 1 << 37;
    let spacing = (period + debt / period * debt / 64).min(LONGEST_SPACING);
    let last = core::mem::replace(&mut thread.switched_at, now);
    thread.gap = match last {
        0 => 16 * period,
        _ => thread.gap - thread.gap / 8 + now.saturating_sub(last).min(8 * spacing) / 8,
    };
    // A thread that lasts is owed one stack, whatever the debt.
    if thread.was_copied == 0
        && thread.is_ignored == 0
        && now.saturating_sub(thread.added_at) > 100_000_000
    {
        return CERTAIN;
    }
    (thread.gap.min(spacing) * u64::from(CERTAIN) / spacing.max(1)) as u32
}

#[inline(always)]
fn exit(task: u64, now: u64) {
    if let Some(thread) = threads::find(task) {
        end_missed_wait(thread, task, now);
        thread.totals.since = now;
        if !record::send_tagged(tag::THREAD_EXIT, &thread.totals) {
            count(counter::EXITS_LOST);
        }
        threads::remove(task);
    }
}
