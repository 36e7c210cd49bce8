//! Why `bpf` or `perf_event_open` is refused: capabilities, seccomp, lockdown or a sysctl.

use std::io;

use agent::capture::{online_cpus, sideband};
use rustix::{
    io::Errno,
    thread::{CapabilitySet, capabilities},
};

use super::check::{Check, Fix};

/// The inode number of the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(capability))
}

pub fn sysctl(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// How to grant capabilities, whose `names` are given without `CAP_`.
pub fn add_capabilities(names: &[&str]) -> Fix {
    let flags: Vec<_> = names.iter().map(|name| format!("--cap-add {name}")).collect();
    let newer = names.iter().filter(|it| ["BPF", "PERFMON", "CHECKPOINT_RESTORE"].contains(it));
    let old_docker = match Vec::from_iter(newer.copied()).join(" and ").as_str() {
        "" => String::new(),
        newer => format!("; Docker 20.10 needs SYS_ADMIN in place of {newer}"),
    };
    Fix::new(
        "run it with sudo",
        &format!("docker run {}, as user root{old_docker}", flags.join(" ")),
        &format!("securityContext.capabilities.add: [{}], with runAsUser: 0", names.join(", ")),
    )
}

struct Capability {
    set: CapabilitySet,
    /// Without `CAP_`.
    name: &'static str,
    purpose: &'static str,
    /// Whether nothing can be sampled without it.
    is_essential: bool,
}

const CAPABILITIES: [Capability; 6] = [
    Capability {
        set: CapabilitySet::BPF,
        name: "BPF",
        purpose: "load the sampler",
        is_essential: true,
    },
    Capability {
        set: CapabilitySet::PERFMON,
        name: "PERFMON",
        purpose: "sample every CPU",
        is_essential: true,
    },
    Capability {
        set: CapabilitySet::SYS_PTRACE,
        name: "SYS_PTRACE",
        purpose: "reach the mappings and files of other processes",
        is_essential: false,
    },
    Capability {
        set: CapabilitySet::DAC_OVERRIDE,
        name: "DAC_OVERRIDE",
        purpose: "read other users' binaries and perf maps",
        is_essential: false,
    },
    Capability {
        set: CapabilitySet::CHECKPOINT_RESTORE,
        name: "CHECKPOINT_RESTORE",
        purpose: "read libraries that were deleted or replaced",
        is_essential: false,
    },
    Capability {
        set: CapabilitySet::SYS_NICE,
        name: "SYS_NICE",
        purpose: "keep up on an overloaded host",
        is_essential: false,
    },
];

pub fn capability_checks() -> Vec<Check> {
    let namespace =
        rustix::fs::stat("/proc/self/ns/user").map_or(INITIAL_USER_NAMESPACE, |stat| stat.st_ino);
    if namespace != INITIAL_USER_NAMESPACE {
        let fix = Fix::new(
            "run it with sudo, outside the user namespace",
            "docker run --userns host, with a Docker that is not rootless",
            "hostUsers: true",
        );
        return vec![Check::fail(
            "capabilities",
            "we are in a user namespace, whose capabilities do not count for BPF",
            fix,
        )];
    }
    // CAP_SYS_ADMIN still stands in for those that were split from it.
    let split = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::CHECKPOINT_RESTORE;
    let is_held =
        |capability| has(capability) || split.contains(capability) && has(CapabilitySet::SYS_ADMIN);
    let missing: Vec<_> =
        CAPABILITIES.iter().filter(|capability| !is_held(capability.set)).collect();
    if missing.is_empty() {
        return vec![Check::ok("capabilities", "all that are needed")];
    }
    let purposes: Vec<_> = missing
        .iter()
        .map(|Capability { name, purpose, .. }| format!("CAP_{name} (to {purpose})"))
        .collect();
    let detail = format!("missing {}", purposes.join(", "));
    let names: Vec<_> = missing.iter().map(|capability| capability.name).collect();
    let fix = add_capabilities(&names);
    if missing.iter().any(|capability| capability.is_essential) {
        vec![Check::fail("capabilities", detail, fix)]
    } else {
        vec![Check::warn("capabilities", detail, fix)]
    }
}

/// Makes each system call with invalid arguments. The kernel rejects those before it looks at
/// privileges, so a "permission denied" or "not implemented" can only come from a seccomp filter.
pub fn seccomp() -> Check {
    let calls = [
        ("bpf", libc::SYS_bpf),
        ("perf_event_open", libc::SYS_perf_event_open),
        ("openat2", libc::SYS_openat2),
    ];
    let is_blocked = |number| {
        let all_ones = usize::MAX;
        // SAFETY: each call fails, since its size, flags or pointer is invalid, and writes nothing.
        unsafe { libc::syscall(number, all_ones, all_ones, all_ones, all_ones, all_ones) };
        matches!(
            io::Error::last_os_error().raw_os_error(),
            Some(libc::EPERM | libc::ENOSYS | libc::EACCES)
        )
    };
    // SAFETY: this only asks for the mode.
    let is_filtered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
    let blocked: Vec<_> = calls
        .into_iter()
        .filter(|&(_, number)| is_filtered && is_blocked(number))
        .map(|(name, _)| name)
        .collect();
    if blocked.is_empty() {
        return Check::ok("seccomp", "no filter blocks the calls that we need");
    }
    let docker = match has(CapabilitySet::BPF) && has(CapabilitySet::PERFMON) {
        true => {
            "start the container with --security-opt seccomp=unconfined: Podman's filter allows these \
             only with SYS_ADMIN, and `docker exec --privileged` keeps the filter"
        }
        false => {
            "start the container with the capabilities, and under Podman also with --security-opt \
             seccomp=unconfined; `docker exec --privileged` adds capabilities but keeps the filter"
        }
    };
    let fix = Fix::new(
        "start it outside the sandbox; in a systemd unit, add SystemCallFilter=bpf perf_event_open openat2",
        docker,
        "securityContext.seccompProfile.type: Unconfined",
    );
    Check::fail("seccomp", format!("a filter blocks {}", blocked.join(" and ")), fix)
}

pub fn lockdown() -> Check {
    let mode = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if mode.contains("[confidentiality]") {
        locked_down()
    } else {
        Check::ok("lockdown", "not known to be in confidentiality mode")
    }
}

pub fn locked_down() -> Check {
    let fix = Fix::on_host("boot with lockdown=integrity");
    Check::fail("lockdown", "in confidentiality mode, BPF may not read kernel memory", fix)
}

/// Returns `None` if opening an event fails for a cause that another check already reports.
pub fn perf_events() -> Option<Check> {
    let cpu = online_cpus().ok().and_then(|cpus| cpus.first().copied()).unwrap_or(0);
    let error = match sideband::open_event(cpu) {
        Ok(_) => return Some(Check::ok("perf events", "can be opened")),
        Err(error) => Errno::from_io_error(&error)?,
    };
    let level = sysctl("perf_event_paranoid").unwrap_or(0);
    // Debian's and Ubuntu's kernels add levels above 2, which only CAP_SYS_ADMIN may pass.
    if error == Errno::ACCESS && level > 2 && !has(CapabilitySet::SYS_ADMIN) {
        let lower = "sysctl kernel.perf_event_paranoid=2";
        let fix = Fix::new(
            &format!("run it with sudo, or {lower}"),
            &format!("docker run --cap-add SYS_ADMIN, or on the host {lower}"),
            &format!("add the capability SYS_ADMIN, or on the node {lower}"),
        );
        return Some(Check::fail(
            "perf events",
            format!("perf_event_paranoid is {level}, and this kernel then wants CAP_SYS_ADMIN"),
            fix,
        ));
    }
    let is_explained =
        !has(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN) || seccomp().fix.is_some();
    let fix = Fix::new(
        "look for a denial by SELinux or AppArmor in the audit log, and for CONFIG_PERF_EVENTS in the kernel",
        "docker run --security-opt apparmor=unconfined --security-opt label=disable; gVisor has no perf events",
        "securityContext.privileged: true, on a node that is not sandboxed",
    );
    (!is_explained)
        .then(|| Check::fail("perf events", format!("perf_event_open failed: {error}"), fix))
}
