//! How much of the user stack is worth copying.

use aya_ebpf::{macros::map, maps::LruHashMap};
use profiler_common::{HINT_THRESHOLD, OTHER_STACK_BYTES, Task, arch, bound, policy};

use crate::{
    memory::{member, opaque, user},
    setting,
};

/// Where the daemon saw a thread's stack end, by `Task::hint_key`.
#[map]
static HINTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

/// Go's `g` starts with the bounds of its stack, and has had its `m` here since Go 1.4.
/// An `m` starts with its `g0`.
const G_M_OFFSET: u64 = 48;
/// Where the releases of Go keep `m.curg`, the goroutine that a thread works for.
const CURRENT_G_OFFSETS: [u64; 3] = [184, 192, 200];

pub struct Extent {
    pub start: u64,
    pub len: u64,
    pub bound: u32,
    /// The thread is on Go's system stack, and frame pointers may lead back to the goroutine.
    pub wants_user_chain: bool,
    /// These three are about the sample as a whole. Here they are hidden from the verifier with the rest.
    pub has_notes: u8,
    pub missed_ticks: u8,
    pub is_urgent: u8,
    /// The part to copy of the stack that the thread came from, if it is on another for now.
    pub other_start: u64,
    pub other_len: u64,
}

/// `current` is where the task's registers are, if it is running. Only then can its memory be read,
/// so a sweep cannot ask the Go runtime.
#[inline(always)]
pub fn extent(task: &Task, sp: u64, current: Option<u64>) -> Extent {
    // The compiler would clear so many zeros with a call.
    let mut extent = Extent {
        start: sp,
        len: 0,
        bound: bound::STACK_END,
        wants_user_chain: false,
        has_notes: 0,
        missed_ticks: 0,
        is_urgent: 0,
        other_start: opaque(0),
        other_len: opaque(0),
    };
    if sp == 0 || task.start_stack == 0 {
        return extent;
    }
    let mut len = len_to_end(task, sp);
    if let Some(registers) = current
        && task.slot.policy == policy::GO
    {
        let g = running_goroutine(task, registers);
        let m: u64 = user(g.wrapping_add(G_M_OFFSET));
        let g0: u64 = user(m);
        let on_goroutine = if g == g0 { None } else { go_stack_len(g, sp) };
        extent.wants_user_chain = on_goroutine.is_none();
        len = on_goroutine
            .or_else(|| go_stack_len(g0, sp).filter(|_| len > HINT_THRESHOLD))
            .unwrap_or(len)
            .saturating_add(arch::GO_FRAME_BELOW_SP);
        extent.start = sp.wrapping_sub(arch::GO_FRAME_BELOW_SP);
        // A signal handler has a `g` of its own too.
        if let Some(goroutine) =
            current_goroutine(m).filter(|&it| it != g || on_goroutine.is_none())
        {
            let [low, high] = user::<[u64; 2]>(goroutine);
            extent.other_len = high.wrapping_sub(low).min(OTHER_STACK_BYTES as u64);
            extent.other_start = high.wrapping_sub(extent.other_len);
        }
    } else if current.is_some()
        && task.slot.policy == policy::SIGNAL_STACK
        && let Some(saved_at) = signal_frame(task, sp)
    {
        len = saved_at - sp + arch::REGISTERS_ABOVE_SAVED_SP;
        extent.other_start = user(saved_at);
        extent.other_len = len_to_end(task, extent.other_start).min(OTHER_STACK_BYTES as u64);
    } else if len > HINT_THRESHOLD
        && let Some(end) = HINTS.get_ptr(task.hint_key())
    {
        // SAFETY: the pointer is to a map value, which stays valid while the program runs.
        let hinted = unsafe { *end }.wrapping_sub(sp);
        if hinted < len {
            (len, extent.bound) = (hinted, bound::HINT);
        }
    }
    let cap = setting!(stack_copy).into();
    if len > cap {
        (len, extent.bound) = (cap, bound::CAP);
    }
    extent.len = len;
    extent
}

#[inline(always)]
fn len_to_end(task: &Task, sp: u64) -> u64 {
    // An end below the stack pointer wraps to a huge length, and so loses.
    let on_main_stack = task.start_stack.wrapping_add(8).wrapping_sub(sp);
    on_main_stack.min(task.thread_pointer.wrapping_sub(sp))
}

/// Where the interrupted stack pointer is saved, if `sp` is on the thread's stack for signals.
#[inline(always)]
fn signal_frame(task: &Task, sp: u64) -> Option<u64> {
    // SAFETY: the pointer is to a map value, which stays valid while the program runs.
    let saved_at = unsafe { *HINTS.get_ptr(task.signal_hint_key())? };
    let low: u64 = user(saved_at.wrapping_sub(arch::SIGNAL_STACK_BELOW_SAVED_SP));
    (low != 0 && low <= sp && sp < saved_at).then_some(saved_at)
}

/// C code may have put the register to another use. A real `g` has an `m` whose `g0` leads back.
#[inline(always)]
fn running_goroutine(task: &Task, registers: u64) -> u64 {
    let thread_of = |g: u64| user::<u64>(g.wrapping_add(G_M_OFFSET));
    let is_real = |&g: &u64| {
        let m = thread_of(g);
        m != 0 && thread_of(user(m)) == m
    };
    let in_register = arch::GOROUTINE_REGISTER_OFFSET.map(|offset| member(registers, offset));
    in_register.filter(is_real).unwrap_or_else(|| {
        user(task.thread_pointer.wrapping_add_signed(arch::GOROUTINE_FROM_THREAD_POINTER))
    })
}

/// The right field is the one whose goroutine points back at `m`.
#[inline(always)]
fn current_goroutine(m: u64) -> Option<u64> {
    let mut candidates =
        CURRENT_G_OFFSETS.into_iter().map(|offset| user::<u64>(m.wrapping_add(offset)));
    candidates.find(|g| *g != 0 && user::<u64>(g.wrapping_add(G_M_OFFSET)) == m)
}

#[inline(always)]
fn go_stack_len(g: u64, sp: u64) -> Option<u64> {
    let [low, high] = user::<[u64; 2]>(g);
    (low <= sp && sp < high).then_some(high.wrapping_sub(sp))
}
