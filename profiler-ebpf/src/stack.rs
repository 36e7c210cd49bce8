//! How much of the user stack is worth copying.

use aya_ebpf::{macros::map, maps::LruHashMap};
use profiler_common::{HINT_THRESHOLD, Task, arch, bound, policy};

use crate::{memory::user, setting};

/// Where the daemon saw a thread's stack end, by `Task::hint_key`.
#[map]
static HINTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

/// Go's `g` starts with the bounds of its stack, and has had its `m` here since Go 1.4.
/// An `m` starts with its `g0`.
const G_M_OFFSET: u64 = 48;

pub struct Extent {
    pub start: u64,
    pub len: u64,
    pub bound: u32,
    /// The thread is on Go's system stack, and only frame pointers lead back to the goroutine.
    pub wants_user_chain: bool,
}

/// Only the memory of the current task can be read, so a sweep cannot ask the Go runtime.
#[inline(always)]
pub fn extent<const IS_CURRENT: bool>(task: &Task, sp: u64) -> Extent {
    let mut extent = Extent { start: sp, len: 0, bound: bound::STACK_END, wants_user_chain: false };
    if sp == 0 || task.start_stack == 0 {
        return extent;
    }
    // An end below the stack pointer wraps to a huge length, and so loses.
    let mut len = task.start_stack.wrapping_add(8).wrapping_sub(sp);
    len = len.min(task.thread_pointer.wrapping_sub(sp));
    if IS_CURRENT && task.slot.policy == policy::GO {
        let g: u64 = user(task.thread_pointer.wrapping_sub(arch::GOROUTINE_BELOW_THREAD_POINTER));
        let g0: u64 = user(user(g.wrapping_add(G_M_OFFSET)));
        let on_goroutine = if g == g0 { None } else { go_stack_len(g, sp) };
        extent.wants_user_chain = on_goroutine.is_none();
        len = on_goroutine
            .or_else(|| go_stack_len(g0, sp).filter(|_| len > HINT_THRESHOLD))
            .unwrap_or(len);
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
fn go_stack_len(g: u64, sp: u64) -> Option<u64> {
    let [low, high] = user::<[u64; 2]>(g);
    (low <= sp && sp < high).then_some(high.wrapping_sub(sp))
}
