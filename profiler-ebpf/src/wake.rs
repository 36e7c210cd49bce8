//! When a record wakes the daemon, which otherwise drains the ring at its own pace.

use aya_ebpf::{
    bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::Array,
};
use profiler_common::{FREQUENT_PROGRAMS, Task, frequent_index};

/// The daemon is woken when the ring holds more than this. It sets less before a long sleep.
#[map]
static WAKE_BYTES: Array<u64> = Array::with_max_entries(1, 0);

/// The keys of programs whose processes the daemon can name after they have ended.
#[map]
static FREQUENT: Array<u64> = Array::with_max_entries(FREQUENT_PROGRAMS, 0);

/// A young process may be gone, with its files, before the next drain. So its samples number
/// 1, 2, 4 and so on up to 64 wake the daemon.
#[inline(always)]
pub fn is_urgent(task: &Task) -> bool {
    let is_frequent = |key| FREQUENT.get(frequent_index(key)) == Some(&key);
    task.slot.samples & task.slot.samples.wrapping_sub(1) == 0 && !is_frequent(task.program_key())
}

/// The flag for submitting a record to a ring that holds `unread_bytes`.
#[inline(always)]
pub fn flag(is_urgent: bool, unread_bytes: u64) -> u64 {
    let is_filling = || WAKE_BYTES.get(0).is_some_and(|&limit| unread_bytes > limit);
    if is_urgent || is_filling() { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}
