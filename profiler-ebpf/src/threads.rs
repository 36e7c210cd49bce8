//! What is kept of each thread to time its waits.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use profiler_common::{
    Task, counter, mix, policy, shard_key,
    wait::{self, Start, Totals, state},
};

use crate::{
    count,
    memory::{member, opaque},
    missed_ticks::Turns,
    setting, task,
};

/// By the address of the task, since an exec can change its id. The daemon sets the size.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);

/// The scheduler's locks keep a thread's switches and wake-ups apart. A sweep runs beside them, and
/// writes only `sampled`, `reported` and `is_ignored`.
#[repr(C)]
pub struct Thread {
    /// When it became runnable in the current wait, or zero.
    pub woke: u64,
    /// When the last wait began whose stack the daemon has been given.
    pub sampled: u64,
    pub switched_at: u64,
    /// A moving average of the time between its waits.
    pub gap: u64,
    pub state: u32,
    pub chance: u32,
    /// Counts additions to the totals.
    pub changes: u32,
    /// `changes` at the last sweep.
    pub reported: u32,
    pub is_ignored: u32,
    /// Whether a stack of its has been copied at a switch.
    pub was_copied: u32,
    pub added_at: u64,
    pub exec_id: u64,
    pub turns: Turns,
    pub totals: Totals,
}

/// Too large for the BPF stack.
// SAFETY: `Thread` holds only integers.
static BLANK: Thread = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn find(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: the map's memory is set aside for good, and `Thread` says who writes what.
    THREADS.get_ptr_mut(task).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn find_or_add(task: u64, now: u64) -> Option<&'static mut Thread> {
    find(task).or_else(|| {
        if THREADS.insert(task, &BLANK, BPF_NOEXIST.into()).is_err() {
            count(counter::TOO_MANY_THREADS);
            return None;
        }
        let thread = find(task)?;
        let tid: u32 = member(task, setting!(offsets.task_pid));
        let leader: u64 = member(task, setting!(offsets.task_group_leader));
        let shard = shard_key(member(leader, setting!(offsets.task_start_boottime)));
        thread.totals.thread = mix(now, tid.into()) & !0xff | u64::from(shard);
        (thread.added_at, thread.exec_id) = (now, exec_id(task));
        Some(thread)
    })
}

#[inline(always)]
pub fn exec_id(task: u64) -> u64 {
    member(task, setting!(offsets.task_self_exec_id))
}

#[inline(always)]
pub fn remove(task: u64) {
    THREADS.remove(task).ok();
}

/// From a task's `__state`. `None` if it is dead.
#[inline(always)]
pub fn state(bits: u32) -> Option<u32> {
    const UNINTERRUPTIBLE: u32 = 0x2;
    const DEAD: u32 = 0x80;
    /// With `UNINTERRUPTIBLE`, an idle kernel thread.
    const NO_LOAD: u32 = 0x400;
    match bits {
        0 => Some(state::RUNNABLE),
        DEAD => None,
        _ if bits & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE => Some(state::UNINTERRUPTIBLE),
        _ => Some(state::SLEEPING),
    }
}

impl Thread {
    #[inline(always)]
    pub fn add(&mut self, state: u32, nanos: u64) {
        let class = opaque(wait::class(state, nanos) as u64);
        if let Some(total) = self.totals.nanos.get_mut(class as usize) {
            *total += nanos;
        }
    }

    /// Fills in `task`, and says whether the daemon wants its waits. A sweep sees only the daemon's
    /// own PID namespace, so it wants none from outside.
    #[inline(always)]
    pub fn admit(&mut self, pointer: u64, task: &mut Task) -> bool {
        let is_wanted = task::describe(pointer, task).is_ok()
            && task.slot.policy != policy::IGNORE
            && task.ids.local_pid != 0;
        self.is_ignored = (!is_wanted).into();
        is_wanted
    }

    #[inline(always)]
    pub fn start(&self, since: u64) -> Start {
        Start { thread: self.totals.thread, since, state: self.state, chance: self.chance }
    }
}
