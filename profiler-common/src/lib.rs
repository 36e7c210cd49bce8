//! Records that the BPF program and the daemon share. Both sides are built from one commit, so
//! nothing here is a stable interface.
#![no_std]
#![doc(hidden)]

pub mod arch;
pub mod wait;
pub mod walk;

/// The kernel's default `perf_event_max_stack`.
pub const MAX_CHAIN_FRAMES: usize = 127;
pub const CHAIN_BYTES: usize = MAX_CHAIN_FRAMES * 8;
/// How much is copied of the stack that a thread came from. It is a whole number of chains.
pub const OTHER_STACK_BYTES: usize = 16 * CHAIN_BYTES;
/// Enough instructions to see a prologue or an epilogue through.
pub const CODE_BYTES: usize = 32;
pub const MAX_STACK_COPY: u64 = 256 << 10;
/// A stack that is bounded more loosely than this is worth a look in the map of hints.
pub const HINT_THRESHOLD: u64 = 8 << 10;
/// The inode number of the initial PID namespace, fixed since Linux 3.8.
pub const INITIAL_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

/// The first four bytes of each record in the ring, which say what it is.
pub mod tag {
    /// A `SampleHeader`, and what follows it.
    pub const SAMPLE: u32 = 1;
    /// A `Tagged<wait::End>`.
    pub const WAIT_END: u32 = 2;
    /// A `Tagged<wait::Totals>`.
    pub const THREAD_EXIT: u32 = 3;
    /// A `walk::Notes`.
    pub const NOTES: u32 = 4;
}

/// A record of fixed size in the ring.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tagged<T> {
    pub tag: u32,
    pub _padding: u32,
    pub body: T,
}

/// The start of a sample in the ring. After it come, each only if the sample has one:
///
/// 1. the kernel's call chain, in `CHAIN_BYTES`;
/// 2. the user call chain, in `CHAIN_BYTES`;
/// 3. a part of the stack that the thread came from, in `OTHER_STACK_BYTES`;
/// 4. the bytes of the stack, from `stack_offset`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SampleHeader {
    pub tag: u32,
    /// Whether the thread's record before this one has the notes on its interpreter's frames.
    pub has_notes: u16,
    /// The sample also stands for this many ticks that the timer has missed in the thread.
    pub missed_ticks: u16,
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    pub time: u64,
    pub task: Task,
    /// The address of the first copied byte.
    pub stack_start: u64,
    pub stack_offset: u32,
    pub stack_len: u32,
    pub kernel_chain_len: u32,
    pub user_chain_len: u32,
    pub bound: u32,
    pub code_len: u16,
    pub other_stack_len: u16,
    pub other_stack_start: u64,
    /// The instructions from the user program counter on.
    pub code: [u8; CODE_BYTES],
    pub wait: wait::Start,
    /// The user registers, also when the sample landed in the kernel.
    pub registers: arch::Registers,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Task {
    /// When the thread group's leader started, on the clock of `SampleHeader::time`.
    pub start_time: u64,
    /// Changes with each exec.
    pub exec_id: u64,
    /// Where the main thread's stack began. Zero for a task with no user memory.
    pub start_stack: u64,
    pub thread_pointer: u64,
    /// Equal for tasks that are in the same cgroups, of both versions.
    pub cgroups: u64,
    pub slot: Slot,
    pub ids: Ids,
    /// Zero while the task exits.
    pub mount_namespace: u32,
    pub thread_name: [u8; 16],
    pub process_name: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Ids {
    /// In the PID namespace that `/proc` belongs to.
    pub pid: u32,
    pub tid: u32,
    /// In the task's own, innermost, namespace.
    pub ns_pid: u32,
    pub ns_tid: u32,
    /// In the daemon's namespace, which side-band records use. Zero if the task is outside it.
    pub local_pid: u32,
}

/// What limited the copy of the stack: the values of `SampleHeader::bound`.
pub mod bound {
    /// The copy reaches past the end of the stack.
    pub const STACK_END: u32 = 0;
    pub const HINT: u32 = 1;
    pub const CAP: u32 = 2;
}

/// What the sampler remembers of a process, at one of two places in a table. An eviction or a change
/// of program, name or cgroup resets the slot, and the daemon sets `policy` and `walk` again.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub token: u64,
    /// As in `Task`.
    pub cgroups: u64,
    pub start_stack: u64,
    pub mount_namespace: u32,
    pub samples: u16,
    pub policy: u8,
    /// Whether it is in a PID namespace below the initial one.
    pub is_nested: u8,
    pub walk: walk::Start,
}

impl Slot {
    pub const COUNT: u32 = 8192;
    /// From this many samples on a slot is only read, so busy CPUs do not fight over its cache line.
    pub const SETTLED_SAMPLES: u16 = 65;

    pub const fn index(token: u64) -> u32 {
        (token >> 40) as u32 % Self::COUNT
    }
}

/// The values of `Slot::policy`.
pub mod policy {
    pub const SAMPLE: u8 = 0;
    pub const IGNORE: u8 = 1;
    /// Sample, and ask the Go runtime where the stack ends.
    pub const GO: u8 = 2;
    /// Sample, and see if the thread is on a stack for signal handlers.
    pub const SIGNAL_STACK: u8 = 3;
    /// Sample, but copy no instructions, since the process has no generated code.
    pub const NO_CODE: u8 = 4;
}

/// Indices into the per-CPU array of counters.
pub mod counter {
    pub const RING_FULL: u32 = 0;
    pub const OUTSIDE_NAMESPACE: u32 = 1;
    pub const UNREADABLE_TASK: u32 = 2;
    pub const TOO_MANY_THREADS: u32 = 3;
    /// Threads whose exit found no room in the ring.
    pub const EXITS_LOST: u32 = 4;
    /// Changes whenever a sweep would find something.
    pub const SWEEP_WANTED: u32 = 5;
    pub const COUNT: u32 = 6;
}

/// A number that is the same for all threads of a process, by which the daemon picks its shard.
pub const fn shard_key(start_time: u64) -> u8 {
    (start_time.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
}

/// The size of the table of frequent programs, in which a `Task::program_key` has one place.
pub const FREQUENT_PROGRAMS: u32 = 1024;

pub const fn frequent_index(program_key: u64) -> u32 {
    (program_key >> 40) as u32 % FREQUENT_PROGRAMS
}

#[inline(always)]
pub const fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(29) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Task {
    /// Equal for processes of one name in the same cgroups and mounts.
    #[inline(always)]
    pub const fn program_key(&self) -> u64 {
        let name = u128::from_ne_bytes(self.process_name);
        let place = mix(self.cgroups, self.mount_namespace as u64);
        mix(mix(place, name as u64), (name >> 64) as u64)
    }

    /// A thread pointer outlives its thread only when the next thread takes over the same stack.
    pub const fn hint_key(&self) -> u64 {
        self.start_time.rotate_left(32) ^ self.exec_id.rotate_left(52) ^ self.thread_pointer
    }

    /// The hint with this key is where a signal frame keeps the stack pointer that it interrupted.
    pub const fn signal_hint_key(&self) -> u64 {
        self.hint_key() ^ 1
    }
}

/// Constants that the daemon sets before it loads the program.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Settings {
    pub offsets: Offsets,
    /// Inode numbers of PID namespaces.
    pub proc_namespace: u32,
    pub local_namespace: u32,
    pub stack_copy: u32,
    /// The time between two samples of a CPU.
    pub period_ns: u32,
    /// How often a CPU may copy the stack of a wait. Zero without thread time.
    pub wait_period_ns: u32,
    /// No stack of a wait is copied while the ring holds more than this.
    pub wait_bytes: u32,
}

/// Byte offsets of kernel struct members. Rust has no CO-RE, so they come from BTF at start-up.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Offsets {
    pub task_state: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_runtime: u32,
    pub task_runtime_at_switch: u32,
    pub task_group_leader: u32,
    pub task_start_boottime: u32,
    pub task_self_exec_id: u32,
    pub task_thread_pid: u32,
    pub task_comm: u32,
    pub task_mm: u32,
    pub task_nsproxy: u32,
    pub task_cgroups: u32,
    pub task_thread_pointer: u32,
    pub mm_start_stack: u32,
    pub css_set_dfl_cgrp: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub nsproxy_mnt_ns: u32,
    pub mnt_namespace_inum: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
}
