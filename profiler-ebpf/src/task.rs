//! Who is running: ids at every level that matters, and what tells one program from the next.

use aya_ebpf::{
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_current_cgroup_id, bpf_get_current_task},
    },
    macros::map,
    maps::Array,
};
use profiler_common::{INITIAL_PID_NAMESPACE, Ids, Slot, Task, counter, policy};

use crate::{memory::kernel, setting};

#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(Slot::COUNT, 0);

/// The kernel's `MAX_PID_NS_LEVEL`.
const DEEPEST_LEVEL: u32 = 32;
/// `struct upid` is a number and, 8 bytes on, its namespace.
const UPID_SIZE: u32 = 16;

/// Fills in `task`, or returns the counter that says why it cannot be sampled.
#[inline(always)]
pub fn describe(task: &mut Task) -> Result<(), u32> {
    // SAFETY: these helpers take no arguments and cannot fail.
    let (current, cgroup_id) = unsafe { (bpf_get_current_task(), bpf_get_current_cgroup_id()) };
    let leader: u64 = kernel(current, setting!(offsets.task_group_leader));
    if leader == 0 {
        return Err(counter::UNREADABLE_TASK);
    }
    read_ids(current, leader, &mut task.ids);
    if task.ids.pid == 0 || task.ids.tid == 0 {
        return Err(counter::OUTSIDE_NAMESPACE);
    }
    task.start_time = kernel(leader, setting!(offsets.task_start_boottime));
    task.exec_id = kernel(current, setting!(offsets.task_self_exec_id));
    task.cgroups = mix(kernel(leader, setting!(offsets.task_cgroups)), cgroup_id);
    let name: [u64; 2] = kernel(leader, setting!(offsets.task_comm));
    let identity = mix(mix(task.start_time, task.exec_id), task.ids.pid.into());
    task.slot = visit_slot(mix(mix(mix(identity, task.cgroups), name[0]), name[1]));
    if task.slot.policy == policy::IGNORE {
        return Ok(());
    }

    task.process_name = name_bytes(name);
    task.thread_name = name_bytes(kernel(current, setting!(offsets.task_comm)));
    // A read through a null pointer is safe, but its page fault is slow.
    let memory: u64 = kernel(current, setting!(offsets.task_mm));
    if memory != 0 {
        task.start_stack = kernel(memory, setting!(offsets.mm_start_stack));
        task.thread_pointer = kernel(current, setting!(offsets.task_thread_pointer));
    }
    let namespaces: u64 = kernel(current, setting!(offsets.task_nsproxy));
    if namespaces != 0 {
        let mounts = kernel(namespaces, setting!(offsets.nsproxy_mnt_ns));
        task.mount_namespace = kernel(mounts, setting!(offsets.mnt_namespace_inum));
    }
    Ok(())
}

/// `bpf_get_ns_current_pid_tgid` sees only tasks whose innermost namespace is the one asked for,
/// so this reads the task's id at each level.
#[inline(always)]
fn read_ids(current: u64, leader: u64, ids: &mut Ids) {
    let (proc_namespace, local_namespace) = (setting!(proc_namespace), setting!(local_namespace));
    if proc_namespace == INITIAL_PID_NAMESPACE {
        let both = bpf_get_current_pid_tgid();
        (ids.pid, ids.tid) = ((both >> 32) as u32, both as u32);
        (ids.ns_pid, ids.ns_tid) = (ids.pid, ids.tid);
        if local_namespace == INITIAL_PID_NAMESPACE {
            ids.local_pid = ids.pid;
        }
    }
    // Both are null in the last moments of an exit.
    let thread: u64 = kernel(current, setting!(offsets.task_thread_pid));
    let process: u64 = kernel(leader, setting!(offsets.task_thread_pid));
    if thread == 0 || process == 0 {
        return;
    }
    let innermost: u32 = kernel(process, setting!(offsets.pid_level));
    for level in 1..=DEEPEST_LEVEL {
        if level > innermost {
            break;
        }
        let upid = setting!(offsets.pid_numbers) + level * UPID_SIZE;
        ids.ns_pid = kernel(process, upid);
        ids.ns_tid = kernel(thread, upid);
        if local_namespace == INITIAL_PID_NAMESPACE {
            continue;
        }
        let namespace: u32 =
            kernel(kernel(process, upid + 8), setting!(offsets.pid_namespace_inum));
        if namespace == proc_namespace {
            (ids.pid, ids.tid) = (ids.ns_pid, ids.ns_tid);
        }
        if namespace == local_namespace {
            ids.local_pid = ids.ns_pid;
        }
    }
}

/// Counts this sample in the process's slot. A race between CPUs costs at most a wake-up.
#[inline(always)]
fn visit_slot(token: u64) -> Slot {
    let mut slot = Slot { token, samples: 1, policy: policy::SAMPLE };
    if let Some(stored) = SLOTS.get_ptr_mut(Slot::index(token)) {
        // SAFETY: the pointer is to a map value, which holds only integers.
        unsafe {
            if (*stored).token == token {
                slot.policy = (*stored).policy;
                slot.samples = (*stored).samples;
                if slot.samples >= SETTLED_SAMPLES {
                    return slot;
                }
                slot.samples += 1;
            }
            *stored = slot;
        }
    }
    slot
}

/// Counting stops here, so that busy CPUs do not fight over a slot's cache line.
const SETTLED_SAMPLES: u32 = 65;

/// A young process may be gone, with its files, before the next drain. So its samples number
/// 1, 2, 4 and so on up to 64 wake the daemon.
#[inline(always)]
pub fn is_urgent(task: &Task) -> bool {
    task.slot.samples & task.slot.samples.wrapping_sub(1) == 0
}

#[inline(always)]
fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(29) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline(always)]
fn name_bytes(words: [u64; 2]) -> [u8; 16] {
    // SAFETY: both types are 16 bytes of plain integers.
    unsafe { core::mem::transmute(words) }
}
