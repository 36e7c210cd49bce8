//! Who is running: ids at every level that matters, and what tells one program from the next.

use aya_ebpf::{helpers::bpf_get_prandom_u32, macros::map, maps::Array};
use profiler_common::{INITIAL_PID_NAMESPACE, Ids, Slot, Task, counter, mix, policy};

use crate::{
    memory::{copy, hide_from_verifier, kernel, member},
    setting,
};

#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(Slot::COUNT, 0);

// SAFETY: `Slot` holds only integers.
static BLANK_SLOT: Slot = unsafe { core::mem::zeroed() };

/// The kernel's `MAX_PID_NS_LEVEL`.
const DEEPEST_LEVEL: u32 = 32;
/// `struct upid` is a number and, 8 bytes on, its namespace.
const UPID_SIZE: u32 = 16;

/// Fills in `task`, or returns the counter that says why it cannot be sampled.
#[inline(always)]
pub fn describe(current: u64, task: &mut Task) -> Result<(), u32> {
    let leader: u64 = member(current, setting!(offsets.task_group_leader));
    if leader == 0 {
        return Err(counter::UNREADABLE_TASK);
    }
    task.start_time = member(leader, setting!(offsets.task_start_boottime));
    task.exec_id = member(current, setting!(offsets.task_self_exec_id));
    let name = name_of(leader);
    // The verifier allows no arithmetic on a pointer that it has seen loaded.
    let cgroups = kernel(leader, setting!(offsets.task_cgroups));
    let pid: u32 = member(current, setting!(offsets.task_tgid));
    let identity = mix(mix(task.start_time, task.exec_id), pid.into());
    let token = choose_token(mix(mix(mix(identity, cgroups), name[0]), name[1]));
    let stored = SLOTS.get_ptr_mut(Slot::index(token)).ok_or(counter::UNREADABLE_TASK)?;
    // SAFETY: the pointer is to a map value, which holds only integers.
    copy(unsafe { &*stored }, &mut task.slot);
    if task.slot.token != token {
        copy(&BLANK_SLOT, &mut task.slot);
        task.slot.token = token;
    }
    if task.slot.policy == policy::IGNORE {
        return Ok(());
    }

    let memory: u64 = member(current, setting!(offsets.task_mm));
    if task.slot.samples < Slot::SETTLED_SAMPLES {
        refresh(current, leader, memory, cgroups, &mut task.slot);
        // SAFETY: as above. A race between CPUs costs at most a wake-up.
        copy(&task.slot, unsafe { &mut *stored });
    }
    read_ids(current, leader, task.slot.is_nested != 0, &mut task.ids);
    if task.ids.pid == 0 || task.ids.tid == 0 {
        return Err(counter::OUTSIDE_NAMESPACE);
    }
    (task.cgroups, task.mount_namespace) = (task.slot.cgroups, task.slot.mount_namespace);
    (task.process_name, task.thread_name) = (name_bytes(name), name_bytes(name_of(current)));
    if memory != 0 {
        task.start_stack = task.slot.start_stack;
        task.thread_pointer = member(current, setting!(offsets.task_thread_pointer));
    }
    hide_from_verifier(task);
    Ok(())
}

/// A process has two tokens, and so two places in the table. One that is in neither takes either at
/// random, so processes that keep evicting each other soon move apart.
#[inline(always)]
fn choose_token(first: u64) -> u64 {
    let is_stored = |token| SLOTS.get(Slot::index(token)).is_some_and(|slot| slot.token == token);
    if is_stored(first) {
        return first;
    }
    let second = mix(first, 1);
    // SAFETY: the helper takes no arguments.
    if is_stored(second) || unsafe { bpf_get_prandom_u32() } & 1 == 1 { second } else { first }
}

/// Each of these reads is a cache miss, so a settled process does without them.
#[inline(always)]
fn refresh(current: u64, leader: u64, memory: u64, cgroups: u64, slot: &mut Slot) {
    let unified = kernel(cgroups, setting!(offsets.css_set_dfl_cgrp));
    let folder = kernel(unified, setting!(offsets.cgroup_kn));
    slot.cgroups = mix(cgroups, kernel(folder, setting!(offsets.kernfs_node_id)));
    let namespaces: u64 = member(current, setting!(offsets.task_nsproxy));
    let process: u64 = member(leader, setting!(offsets.task_thread_pid));
    slot.mount_namespace = 0;
    if namespaces != 0 {
        let mounts = member(namespaces, setting!(offsets.nsproxy_mnt_ns));
        slot.mount_namespace = member(mounts, setting!(offsets.mnt_namespace_inum));
    }
    if process != 0 {
        slot.is_nested = member::<u32>(process, setting!(offsets.pid_level)).min(1) as u8;
    }
    if memory != 0 {
        slot.start_stack = member(memory, setting!(offsets.mm_start_stack));
    }
    // A long exec, or one thread's exit, must not settle it with values that are missing.
    let is_passing = memory != 0 && slot.start_stack == 0 || namespaces == 0;
    slot.samples = if is_passing && slot.samples == Slot::SETTLED_SAMPLES - 1 {
        slot.samples - 1
    } else {
        slot.samples + 1
    };
}

#[inline(always)]
fn name_of(task: u64) -> [u64; 2] {
    let offset = setting!(offsets.task_comm);
    [member(task, offset), member(task, offset + 8)]
}

/// `bpf_get_ns_current_pid_tgid` sees only tasks whose innermost namespace is the one asked for,
/// so this reads the task's id at each level.
#[inline(always)]
fn read_ids(current: u64, leader: u64, is_nested: bool, ids: &mut Ids) {
    let (proc_namespace, local_namespace) = (setting!(proc_namespace), setting!(local_namespace));
    if proc_namespace == INITIAL_PID_NAMESPACE {
        ids.pid = member(current, setting!(offsets.task_tgid));
        ids.tid = member(current, setting!(offsets.task_pid));
        (ids.ns_pid, ids.ns_tid) = (ids.pid, ids.tid);
        if local_namespace == INITIAL_PID_NAMESPACE {
            ids.local_pid = ids.pid;
        }
    }
    if !is_nested {
        return;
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

#[inline(always)]
fn name_bytes(words: [u64; 2]) -> [u8; 16] {
    // SAFETY: both types are 16 bytes of plain integers.
    unsafe { core::mem::transmute(words) }
}
