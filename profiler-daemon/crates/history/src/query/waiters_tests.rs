//! The rules for waits, on stacks that real programs gave. Only the long ones are shortened.

use model::{Frame, FrameKind, Reason, ThreadState};

use super::{application_frame, is_idle};

const FUTEX: &str = "libc.so.6!pthread_cond_wait;__futex_abstimed_wait_common";

/// `text` starts at the outermost frame. A module holds until the next, and `@` marks a managed one.
fn stack(text: &str, state: ThreadState) -> Vec<Frame> {
    let mut module = "";
    let text = text.replace("FUTEX", FUTEX) + ";kernel!futex_wait";
    let frames = text.split(';').map(|frame| {
        let name;
        (module, name) = frame.split_once('!').unwrap_or((module, frame));
        match (module.strip_prefix('@'), name) {
            (_, "[truncated]") => Frame::truncated(Reason::StackMissing),
            (Some(module), _) => Frame::new(FrameKind::Managed, name, module, None),
            _ if module == "kernel" => Frame::new(FrameKind::Kernel, name, module, None),
            _ => Frame::new(FrameKind::Native, name, module, None),
        }
    });
    let mut frames = Vec::from_iter(frames.chain([state.marker()]));
    frames.reverse();
    frames
}

/// The application's frame, and whether the thread is idle.
fn read(text: &str, state: ThreadState) -> (Option<String>, bool) {
    let frames = stack(text, state);
    let frames = Vec::from_iter(&frames);
    (application_frame(&frames).map(|index| frames[index].name.to_string()), is_idle(&frames))
}

#[test]
fn a_wait_belongs_to_the_application_in_every_runtime() {
    for (text, waiter) in [
        ("app!main;take_both;libc.so.6!pthread_mutex_lock;__lll_lock_wait", "take_both"),
        ("app!worker;pool_acquire;FUTEX", "pool_acquire"),
        ("app!worker;libc.so.6!pthread_mutex_lock", "worker"),
        ("app!app+0x1200;FUTEX", "app+0x1200"),
        (
            "app!start_thread;take();std::mutex::lock();__gthread_mutex_lock;pthread_mutex_lock",
            "take()",
        ),
        ("app!w::take;<std::sys::sync::mutex::futex::Mutex>::lock;libc.so.6!syscall", "w::take"),
        ("app!runtime.goexit;main.run;os/exec.(*Cmd).Run;syscall.Syscall6", "main.run"),
        (
            "@System.Private.CoreLib!System.Threading.PortableThreadPool+WorkerThread.WorkerThreadStart();\
             @shop!P.Get();@System.Private.CoreLib!System.Threading.Tasks.Task.Wait();\
             libcoreclr.so!libcoreclr.so+0x2e5970;FUTEX",
            "P.Get()",
        ),
        (
            "@java!W.worker();java.util.concurrent.locks.ReentrantLock.lock();\
             jdk.internal.misc.Unsafe.park(boolean, long);libjvm.so!Unsafe_Park;FUTEX",
            "W.worker()",
        ),
        (
            "@w.js!run;@node:child_process!execSync;@child_process!spawnSync;node!uv__io_poll;\
             libc.so.6!epoll_pwait",
            "run",
        ),
        (
            "@manage!py::fetch;@_base.py!py::Future.result;@threading.py!py::Condition.wait;\
             libpython3.11.so.1.0!acquire_timed;FUTEX",
            "py::fetch",
        ),
        ("@w.py!py::query w.py:7;libpq.so.5!PQexec;libc.so.6!poll", "py::query w.py:7"),
        ("@w.rb!take;@ruby!synchronize;monitor.so!monitor.so+0x16d0;FUTEX", "take"),
        ("@w.php!read_db;@php!fgets;php8.2!zif_fgets;libc.so.6!poll", "read_db"),
        ("@w.pl!main::read_db;@Select.pm!IO::Select::can_read;libc.so.6!select", "main::read_db"),
    ] {
        assert_eq!(read(text, ThreadState::Sleeping), (Some(waiter.into()), false), "{text}");
    }
}

#[test]
fn a_thread_that_sleeps_until_there_is_work_is_idle() {
    for text in [
        "app!worker;FUTEX",
        "app!worker_main;queue_pop;FUTEX",
        "app!ThreadPool::run();std::condition_variable::wait(std::unique_lock<std::mutex>&);FUTEX",
        "app!w::worker;std::sync::mpsc::Receiver<T>::recv;libc.so.6!syscall",
        "app!runtime.mcall;runtime.findRunnable;runtime.stopm;runtime.futex",
        "@System.Private.CoreLib!System.Threading.PortableThreadPool+WorkerThread.WorkerThreadStart();\
         single-file!single-file+0x4738a0;FUTEX",
        "libcoreclr.so!libcoreclr.so+0x4910b0;FUTEX",
        "@java!java.util.concurrent.ThreadPoolExecutor.getTask();\
         java.util.concurrent.LinkedBlockingQueue.take();FUTEX",
        "libjvm.so!GangWorker::loop();PosixSemaphore::wait();FUTEX",
        "node!worker;uv_cond_wait;FUTEX",
        "node!uv_run;uv__io_poll;libc.so.6!epoll_pwait",
        "@thread.py!py::_worker;_queue.cpython-311.so!_queue_SimpleQueue_get;FUTEX",
        "@w.py!py::main;@base_events.py!py::BaseEventLoop._run_once;libc.so.6!epoll_wait",
        "@w.rb!worker;@ruby!pop;FUTEX",
        "php-fpm8.2!fcgi_accept_request;libc.so.6!accept",
        "kernel!kthread;worker_thread",
    ] {
        assert!(read(text, ThreadState::Sleeping).1, "{text}");
        assert!(!read(text, ThreadState::Runnable).1, "{text}");
    }
}

#[test]
fn a_thread_that_may_have_work_is_not_idle() {
    for text in [
        "node!worker;uv__fs_work;libc.so.6!read",
        "@thread.py!py::_worker;py::_WorkItem.run;libc.so.6!clock_nanosleep",
        "libpython3.15.so.1.0!_PyEval_EvalFrameDefault;FUTEX",
        "app!std::thread::_State_impl<main::{lambda()#1}>::_M_run();FUTEX",
        "[truncated];libjvm.so!Unsafe_Park;FUTEX",
        "libjvm.so!JavaCalls::call_helper();@![unknown];libjvm.so!Unsafe_Park;FUTEX",
    ] {
        assert_eq!(read(text, ThreadState::Sleeping), (None, false), "{text}");
    }
}
