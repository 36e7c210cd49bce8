//! Tells what a stack is doing from the names of its frames. In each list, a final `*` stands for any text.

use model::{Frame, FrameKind};

use crate::query::{profile::Profile, waiters::has_function};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Kernel,
    PageFault,
    Reclaim,
    KernelLock,
    Fork,
    /// An exec, the dynamic linker's start, or an exit.
    StartOrEnd,
    Collector,
    Allocator,
    Lock,
    /// A wait for a condition, which some runtimes build from a lock.
    Condition,
    /// A thread of a pool that has taken a piece of work.
    PoolWork,
    /// A call that holds its thread up. It may spin first, and so show in CPU time.
    Blocking,
}

const OF_KERNEL: [(Sign, &str); 5] = [
    (Sign::PageFault, "asm_exc_page_fault exc_page_fault do_mem_abort handle_mm_fault"),
    (
        Sign::Reclaim,
        "try_to_free_pages try_to_free_mem_cgroup_pages shrink_node* balance_pgdat compact_zone",
    ),
    (
        Sign::KernelLock,
        "native_queued_spin_lock_slowpath __pv_queued_spin_lock_slowpath queued_spin_lock_slowpath \
         osq_lock mutex_spin_on_owner rwsem_spin_on_owner",
    ),
    (Sign::Fork, "kernel_clone copy_process"),
    (Sign::StartOrEnd, "do_execveat_common* bprm_execve* load_elf_binary do_group_exit"),
];

const OF_PROGRAMS: [(Sign, &str); 7] = [
    (Sign::StartOrEnd, "_dl_start* _dl_sysdep_start dl_main __dls*"),
    (
        Sign::Collector,
        "[GC] runtime.gcBgMarkWorker* runtime.gcAssistAlloc* runtime.bgsweep \
         WorkerThread::run GangWorker::loop GCTaskThread::run ConcurrentGCThread::run \
         VM_G1Collect* VM_G1Pause* VM_GenCollect* VM_SerialCollect* VM_SerialGC* VM_Parallel* \
         v8::internal::Heap::CollectGarbage v8::internal::ScavengerCollector::* \
         v8::internal::ConcurrentMarking::* v8::internal::IncrementalMarking::* v8::internal::Sweeper::* \
         gc_collect_main* _PyGC_Collect* gc_start gc_marks* gc_sweep* gc_continue zend_gc_collect_cycles",
    ),
    (
        Sign::Allocator,
        "runtime.mallocgc* MemAllocator::allocate OptoRuntime::new_* InterpreterRuntime::_new",
    ),
    (
        Sign::Lock,
        "pthread_mutex_lock __pthread_mutex_lock* ___pthread_mutex_lock pthread_mutex_timedlock \
         __lll_lock_wait* __GI___lll_lock_wait* pthread_rwlock_* __pthread_rwlock_* ___pthread_rwlock_* \
         std::sys::sync::mutex::* std::sys::sync::rwlock::* parking_lot::raw_mutex::* \
         parking_lot::raw_rwlock::* absl::Mutex::* flock ObjectMonitor::enter* ObjectSynchronizer::enter* \
         java.util.concurrent.locks.ReentrantLock.lock* java.util.concurrent.locks.ReentrantReadWriteLock* \
         System.Threading.Monitor.Enter* System.Threading.Monitor.ReliableEnter* System.Threading.Lock.* \
         PyThread_acquire_lock_timed* _PyMutex_LockTimed take_gil do_mutex_lock rb_mutex_lock",
    ),
    (
        Sign::Condition,
        "py::Condition.* py::Thread.join py::wait py::join py::_worker _queue_SimpleQueue_get*",
    ),
    (Sign::PoolWork, "System.Threading.ThreadPoolWorkQueue.Dispatch"),
    (
        Sign::Blocking,
        "System.Threading.Tasks.Task.SpinThenBlockingWait System.Threading.Tasks.Task.InternalWait* \
         System.Threading.Tasks.Task.WaitAll* System.Threading.ManualResetEventSlim.Wait \
         System.Threading.SemaphoreSlim.Wait System.Threading.WaitHandle.* System.Threading.Thread.Sleep* \
         System.Threading.Thread.Join System.Threading.Monitor.*",
    ),
];

#[derive(Clone, Copy, Default)]
pub struct Signs(u16);

impl Signs {
    pub fn has(self, sign: Sign) -> bool {
        self.0 >> sign as u16 & 1 == 1
    }

    fn of(frame: &Frame) -> Self {
        let is_kernel = frame.kind == FrameKind::Kernel;
        let lists = if is_kernel { &OF_KERNEL[..] } else { &OF_PROGRAMS };
        let signs = lists.iter().filter(|(_, list)| has_function(list, frame)).map(|it| it.0);
        let signs = signs.chain(is_kernel.then_some(Sign::Kernel));
        Self(signs.fold(0, |bits, sign| bits | 1 << sign as u16))
    }
}

/// For each node of a profile, the signs of all frames from the root up to it.
pub struct StackSigns(Vec<Signs>);

impl StackSigns {
    pub fn new(profile: &Profile) -> Self {
        let of_frames = Vec::from_iter(profile.frames.iter().map(Signs::of));
        let mut of_nodes = vec![Signs::default()];
        for node in profile.nodes.iter().skip(1) {
            of_nodes
                .push(Signs(of_nodes[node.parent as usize].0 | of_frames[node.frame as usize].0));
        }
        Self(of_nodes)
    }

    pub fn of(&self, node: u32) -> Signs {
        self.0[node as usize]
    }
}
