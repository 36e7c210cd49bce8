//! Reads the stack of a wait: which frame is the application's, and whether the thread is merely idle.
//!
//! Nearly every wait ends in the same few functions of libc, so those say nothing of its cause. The
//! frames of libc, of a language's runtime and of its standard library are called plumbing here.
//! A profile has only the name and the module of a frame, so the rules are lists of those. In each
//! list, a final `*` stands for any text. All stacks start at the leaf.

use model::{Frame, FrameKind, ThreadState};

const LIBRARY_MODULES: &str = "libc.so* libc-2* libc.musl* ld-* libpthread* librt.so* librt-* \
    libstdc++* libc++* libgcc_s* libgomp* libomp* libuv.so* libevent* libssl* libcrypto* [vdso] \
    libpython* python python2* python3* libruby* ruby ruby3* ruby4* libperl* perl perl5* \
    libphp* php php8* php-fpm*";
/// A static binary has libc in it, and any binary has the standard library of C++, Rust or Go.
const LIBRARY_FUNCTIONS: &str = "_* pthread_* sem_* futex* lll_* do_futex* start_thread clone* \
    start sccp syscall sleep usleep nanosleep clock_nanosleep pause poll ppoll select pselect epoll_* \
    read readv pread* write writev pwrite* recv recvfrom recvmsg send sendto sendmsg accept accept4 \
    connect open open64 fsync fdatasync flock fcntl* wait wait4 waitpid waitid vfork system fgets \
    fread sigwait* sigtimedwait sigsuspend execute_native_thread_routine \
    std::* boost::* absl::* core::* alloc::* parking_lot* lock_api::* crossbeam* rayon* tokio::* \
    mio::* futures_executor::* \
    syscall.* internal/* os.* os/* sync.* time.* io.* bufio.* fmt.* net.* net/* crypto/* \
    database/sql* golang.org/x/sys/*";
/// These runtimes have threads of their own, which run none of the application's code.
const RUNTIME_MODULES: &str = "dotnet libcoreclr.so libclr* libhostfxr.so libhostpolicy.so \
    libSystem.* java libjvm.so libjli.so libjava.so libnio.so libnet.so node libnode.so*";
const RUNTIME_FUNCTIONS: &str = "runtime.* runtime/*";

const MANAGED_MODULES: &str = "System.* Microsoft.* node:* ruby php <frozen* <internal:* \
    threading.py queue.py selectors.py socket.py socketserver.py ssl.py subprocess.py _base.py \
    base_events.py selector_events.py runners.py contextlib.py synchronize.py popen_fork.py \
    timeout.rb monitor.rb protocol.rb socket.rb buffering.rb open3.rb";
/// Where an application's file could have the module's name, the function's is given.
const MANAGED_FUNCTIONS: &str = "java.* javax.* jdk.* sun.* com.sun.* kotlin.* kotlinx.* scala.* \
    io.netty.* Interpreter [stub]* [GC] py::HTTPConnection.* py::HTTPResponse.* py::urlopen \
    py::OpenerDirector.* py::AbstractHTTPHandler.* py::HTTPHandler.* py::HTTPSHandler.* \
    py::_ConnectionBase.* py::Connection._recv* py::ApplyResult.* py::Pool._* py::BaseProcess.* \
    connection.py!py::wait Net::HTTP* IO::* Thread::* Time::HiRes::*";

/// Where a pool's thread, or an event loop, waits for work. A `!` follows a module.
const WAITS_FOR_WORK: &str = "System.Threading.PortableThreadPool+WorkerThread.* \
    java.util.concurrent.ThreadPoolExecutor.getTask java.util.concurrent.ForkJoinPool.awaitWork \
    io.netty.channel.nio.NioEventLoop.select org.apache.tomcat.util.threads.TaskQueue.* \
    org.eclipse.jetty.util.thread.QueuedThreadPool$Runner.idleJobPoll \
    thread.py!py::_worker pool.py!py::worker py::BaseEventLoop._run_once py::BaseServer.serve_forever \
    py::SyncWorker.wait py::Arbiter.sleep fcgi_accept_request fpm_event_loop \
    os/signal.signal_recv tokio::runtime::blocking::pool::Inner::run rayon_core::sleep::* \
    gomp_thread_start kernel!kthread";
/// A thread that is inside one of these has work, even if none of it is the application's code.
const RUNS_WORK: &str = "System.Threading.ThreadPoolWorkQueue.Dispatch \
    java.util.concurrent.FutureTask.run java.util.concurrent.ForkJoinTask.doExec \
    py::_WorkItem.run py::Handle._run uv__fs_work uv__getaddrinfo_work runtime.goexit \
    tokio::runtime::task::*";
/// How a pool that the application has written itself may wait for work.
const WAITS_ON_QUEUE: &str = "pthread_cond_* __pthread_cond_* ___pthread_cond_* \
    std::condition_variable::* std::sync::mpsc::* std::sync::mpmc::* crossbeam_channel::* \
    std::sync::poison::condvar::* py::Queue.get ruby!pop Thread::Queue#pop \
    java.util.concurrent.LinkedBlockingQueue.take java.util.concurrent.ArrayBlockingQueue.take \
    System.Collections.Concurrent.BlockingCollection*";

/// What a frame is to the rules. It takes a while to work out, so a profile does that once for each.
#[derive(Clone, Copy)]
pub(super) struct Classified<'a> {
    pub frame: &'a Frame,
    role: Role,
    waits_on_queue: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Application,
    /// Plumbing that any thread may call. The kernel and markers are this too.
    Library,
    /// Plumbing of a runtime that has threads of its own.
    Runtime,
    WaitsForWork,
    RunsWork,
    /// It may hide the application's code.
    Unknown,
}

/// The index of the innermost frame that is the application's own, if the stack has one.
pub fn application_frame(frames: &[&Frame]) -> Option<usize> {
    application(&Vec::from_iter(frames.iter().copied().map(Classified::new)))
}

/// Whether this is the stack of a pool's thread, an event loop or a runtime's own thread that sleeps
/// until there is work. `frames` must start with the marker of the wait's state.
pub fn is_idle(frames: &[&Frame]) -> bool {
    idle_frame(&Vec::from_iter(frames.iter().copied().map(Classified::new))).is_some()
}

pub(super) fn application(stack: &[Classified<'_>]) -> Option<usize> {
    // Among managed frames, native ones belong to the runtime or to a driver, whatever their module.
    let has_managed = stack.iter().any(|it| it.frame.kind == FrameKind::Managed);
    let kind = if has_managed { FrameKind::Managed } else { FrameKind::Native };
    stack.iter().position(|it| it.role == Role::Application && it.frame.kind == kind)
}

/// For the stack of an idle thread, the index of the frame that best says which pool it is in.
pub(super) fn idle_frame(stack: &[Classified<'_>]) -> Option<usize> {
    if ThreadState::of_leaf(stack.first()?.frame) != ThreadState::Sleeping {
        return None;
    }
    let application = application(stack);
    let plumbing = &stack[..application.unwrap_or(stack.len())];
    let decides = |it: &Classified<'_>| {
        matches!(it.role, Role::WaitsForWork | Role::RunsWork | Role::Unknown)
    };
    match (plumbing.iter().position(decides), application) {
        (Some(index), _) => (stack[index].role == Role::WaitsForWork).then_some(index),
        (None, Some(index)) => is_own_pool(stack, index).then_some(index),
        (None, None) => runtime_frame(stack),
    }
}

/// For a stack with none of the application's frames, the one that best says what the runtime waits for.
pub(super) fn runtime_frame(stack: &[Classified<'_>]) -> Option<usize> {
    let own = || (0..stack.len()).filter(|&index| stack[index].role == Role::Runtime);
    let is_telling = |&index: &usize| {
        let name = stack[index].frame.name.to_lowercase();
        !["wait", "park", "sleep", "futex", "syscall"].iter().any(|word| name.contains(word))
    };
    own().find(is_telling).or(own().next())
}

/// A wait on a queue may be for work or for a scarce connection. Only the names can tell which.
fn is_own_pool(stack: &[Classified<'_>], application: usize) -> bool {
    let (inner, outer) = stack.split_at(application);
    let own = outer[0].frame;
    let called = inner.iter().rfind(|it| it.frame.kind == own.kind);
    let has_any = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_loop = |frame: &Frame| {
        let (name, method) = name_and_method(frame);
        has_any(&method, &["worker", "idle", "consumer"])
            || ["run", "loop", "work"].contains(&&*method) && has_any(&name, &["worker", "pool"])
    };
    let takes_job = has_any(&name_and_method(own).0, &["queue", "job"]);
    called.is_some_and(|it| it.waits_on_queue)
        && (is_loop(own) || takes_job && outer.get(1).is_some_and(|it| is_loop(it.frame)))
}

/// The function's name and the last part of it, in lower case.
fn name_and_method(frame: &Frame) -> (String, String) {
    let name = function(&frame.name).to_lowercase();
    let method = name.rsplit(['.', ':', '#']).next().unwrap_or_default().into();
    (name, method)
}

impl<'a> Classified<'a> {
    pub fn new(frame: &'a Frame) -> Self {
        Self { frame, role: role(frame), waits_on_queue: has_function(WAITS_ON_QUEUE, frame) }
    }

    pub fn is_application(self) -> bool {
        self.role == Role::Application
    }
}

fn role(frame: &Frame) -> Role {
    let has_module = |list| is_listed(list, &frame.module);
    match frame.kind {
        FrameKind::Marker if frame.flaw.is_some() => Role::Unknown,
        FrameKind::Marker => Role::Library,
        _ if has_function(WAITS_FOR_WORK, frame) => Role::WaitsForWork,
        _ if has_function(RUNS_WORK, frame) => Role::RunsWork,
        FrameKind::Kernel => Role::Library,
        _ if frame.name.starts_with("[unknown") => Role::Unknown,
        FrameKind::Native if has_module(RUNTIME_MODULES) => Role::Runtime,
        FrameKind::Native if has_function(RUNTIME_FUNCTIONS, frame) => Role::Runtime,
        FrameKind::Native if has_module(LIBRARY_MODULES) => Role::Library,
        FrameKind::Native if has_function(LIBRARY_FUNCTIONS, frame) => Role::Library,
        FrameKind::Managed if has_module(MANAGED_MODULES) || is_built_in(frame) => Role::Runtime,
        FrameKind::Managed if has_function(MANAGED_FUNCTIONS, frame) => Role::Runtime,
        FrameKind::Native | FrameKind::Managed => Role::Application,
    }
}

/// Node's internal modules have no extension. Nor has an assembly, but its methods have signatures.
/// Nor have many scripts in Python and Perl, but their functions have a `::`.
fn is_built_in(frame: &Frame) -> bool {
    let has_signature = frame.name.find('(').is_some_and(|index| index > 0);
    let is_bare = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
    !frame.module.is_empty()
        && frame.module.bytes().all(is_bare)
        && !has_signature
        && !frame.name.contains("::")
}

pub(super) fn has_function(list: &str, frame: &Frame) -> bool {
    let name = function(&frame.name);
    list.split(' ').any(|item| match item.split_once('!') {
        Some((module, item)) => *module == *frame.module && is_listed(item, name),
        None => is_listed(item, name),
    })
}

/// Without its parameters or its line, and without the bracket that starts a method in Rust.
fn function(name: &str) -> &str {
    let name = name.trim_start_matches(['<', '&']);
    name.split(['(', ' ']).next().unwrap_or(name)
}

fn is_listed(list: &str, text: &str) -> bool {
    list.split(' ').any(|item| match item.strip_suffix('*') {
        Some(start) => text.starts_with(start),
        None => text == item,
    })
}
