//! Whether this machine, as this process sees it, can be sampled.

use agent::{
    capture::{self, Capture, btf},
    input::{Event, Source, SweepWhen},
    kernel_symbols_are_visible,
};
use binaries::arch;
use profiler_common::INITIAL_PID_NAMESPACE;
use rustix::thread::CapabilitySet;
use sys::{Clock, PidView, ProcFs, SECOND, settings};

use super::{
    check::{Check, Fix, Verdict},
    confinement, privileges,
};

const OLDEST_KERNEL: (u32, u32) = (5, 15);

pub fn host() -> Vec<Check> {
    settings::prepare_for_sampling();
    let mut checks = vec![kernel(), kernel_types(), proc_file_system()];
    checks.extend(privileges::capability_checks());
    checks.extend([privileges::seccomp(), privileges::lockdown()]);
    checks.extend(privileges::perf_events());
    if checks.iter().all(|check| check.verdict != Verdict::Fail) {
        checks.extend(trial());
    }
    checks.extend(confinement::other_processes());
    if std::path::Path::new("/proc/kallsyms").exists() {
        checks.push(kernel_symbols());
    }
    checks
}

/// The failed checks, if there are any.
pub fn blockers() -> Option<String> {
    let failed: Vec<_> = host()
        .iter()
        .filter(|check| check.verdict == Verdict::Fail)
        .map(Check::to_string)
        .collect();
    (!failed.is_empty()).then(|| failed.join("\n"))
}

/// What will make profiles poorer, though sampling works.
pub fn shortcomings() -> Vec<String> {
    let checks = privileges::capability_checks()
        .into_iter()
        .chain([privileges::seccomp(), kernel_symbols()])
        .chain(confinement::other_processes());
    checks.filter(|check| check.verdict != Verdict::Ok).map(|check| check.to_string()).collect()
}

fn kernel() -> Check {
    if let Err(error) = arch::ensure_supported() {
        return Check::fail(
            "kernel",
            error.to_string(),
            Fix::anywhere("run it on an x86-64 or arm64 machine"),
        );
    }
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    // Enterprise kernels carry newer features under an old number, so only the trial can fail them.
    if version >= OLDEST_KERNEL {
        return Check::ok("kernel", format!("Linux {release}"));
    }
    Check::warn("kernel", format!("Linux {release} is older than 5.15"), upgrade())
}

fn upgrade() -> Fix {
    Fix::on_host("boot Linux 5.15 or later")
}

fn kernel_types() -> Check {
    match btf::kernel_offsets() {
        Ok(_) => Check::ok("BTF", btf::PATH),
        Err(error) => {
            let kernel = "boot a kernel that is built with CONFIG_DEBUG_INFO_BTF";
            let fix = Fix::new(
                &format!("mount sysfs on /sys, or {kernel}"),
                &format!(
                    "docker run -v /sys/kernel/btf:/sys/kernel/btf:ro, or on the host {kernel}"
                ),
                &format!("mount the hostPath /sys/kernel/btf, or on the node {kernel}"),
            );
            Check::fail("BTF", format!("{error:#}"), fix)
        }
    }
}

fn proc_file_system() -> Check {
    match PidView::detect() {
        Ok(pids) if pids.proc_namespace == INITIAL_PID_NAMESPACE => {
            Check::ok("/proc", "shows every process of the host")
        }
        Ok(_) => Check::warn(
            "/proc",
            "belongs to a PID namespace: only processes inside it are profiled, with the ids seen there",
            Fix::new(
                "to profile the whole host, run it there",
                "docker run --pid host, or --pid container:NAME",
                "hostPID: true, or shareProcessNamespace: true for one pod",
            ),
        ),
        Err(error) => Check::fail(
            "/proc",
            format!("{error:#}"),
            Fix::new(
                "mount -t proc proc /proc, or use unshare --mount-proc; with nsenter, enter both namespaces (--mount --pid)",
                "docker run --pid host, and mount nothing over /proc",
                "hostPID: true, and mount nothing over /proc",
            ),
        ),
    }
}

fn kernel_symbols() -> Check {
    if kernel_symbols_are_visible(&ProcFs::system()) {
        return Check::ok("kernel symbols", "visible");
    }
    let effect = "kernel frames will be [unknown], and user stacks are not affected";
    if privileges::sysctl("kptr_restrict") == Some(2) || privileges::has(CapabilitySet::SYSLOG) {
        return Check::warn(
            "kernel symbols",
            format!("hidden from everyone: {effect}"),
            Fix::on_host("sysctl kernel.kptr_restrict=1"),
        );
    }
    Check::warn(
        "kernel symbols",
        format!("hidden without CAP_SYSLOG: {effect}"),
        privileges::add_capabilities(&["SYSLOG"]),
    )
}

/// Loads the real sampler, and waits for it to catch this very thread.
fn trial() -> Vec<Check> {
    let clock = Clock::system();
    let options = capture::Options { frequency: 97, stack_copy: 4096, thread_time: false };
    let mut capture = match PidView::detect().and_then(|pids| Capture::start(options, &pids, clock))
    {
        Ok((capture, _)) => capture,
        Err(error) => return vec![failed_trial(&format!("{error:#}"))],
    };
    let deadline = clock.now() + 5 * SECOND;
    let mut was_sampled = false;
    while !was_sampled && clock.now() < deadline {
        capture.drain(SweepWhen::Never, |event| {
            was_sampled |= matches!(event, Event::Sample(it) if it.header.task.ids.local_pid == std::process::id());
        });
    }
    let sampler = match was_sampled {
        true => Check::ok("sampler", "loaded, and it sampled this process"),
        false => Check::fail("sampler", "it loaded, but took no sample of this process", upgrade()),
    };
    vec![Check::ok("locked memory", "enough for the perf buffers"), sampler]
}

fn failed_trial(error: &str) -> Check {
    if error.contains(capture::sideband::CANNOT_MAP) {
        let fix = Fix::new(
            "ulimit -l unlimited, or run it with sudo",
            "docker run --ulimit memlock=-1, or --cap-add IPC_LOCK",
            "securityContext.capabilities.add: [IPC_LOCK]",
        );
        return Check::fail(
            "locked memory",
            "the limit leaves no room for the perf buffers, 260 KiB for each CPU",
            fix,
        );
    }
    // Lockdown hides this helper, and its own file is seldom mounted in a container.
    if error.contains("bpf_probe_read")
        && (error.contains("unknown func") || error.contains("cannot use helper"))
    {
        return privileges::locked_down();
    }
    let lines: Vec<_> = error.lines().collect();
    let ending = lines[lines.len().saturating_sub(10)..].join(" / ");
    let fix = if kernel().verdict == Verdict::Ok {
        Fix::anywhere("look for a denial by SELinux or AppArmor; otherwise report this as a fault")
    } else {
        upgrade()
    };
    Check::fail("sampler", ending, fix)
}
