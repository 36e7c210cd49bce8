//! Whether other processes can be read. A security module can forbid that while sampling works, and
//! their stacks are then cut and unnamed.

use std::io::ErrorKind;

use rustix::thread::CapabilitySet;
use sys::ProcFs;

use super::{
    check::{Check, Fix},
    privileges,
};

const NAME: &str = "other processes";
/// The oldest are tried, which are the host's own.
const MAX_TRIED: usize = 32;

/// Returns `None` without CAP_SYS_PTRACE, since another check reports that.
pub fn other_processes() -> Option<Check> {
    if !privileges::has(CapabilitySet::SYS_PTRACE) {
        return None;
    }
    let proc_fs = ProcFs::system();
    let own_pid = proc_fs.own_pid();
    let is_closed = |pid| {
        let folder = proc_fs.process(pid).ok()?;
        folder.stat().ok().filter(|stat| stat.flags & libc::PF_KTHREAD as u32 == 0)?;
        match folder.root().and_then(|_| folder.regions()) {
            Ok(_) => Some(false),
            Err(error) => (error.kind() == ErrorKind::PermissionDenied).then_some(true),
        }
    };
    let others = proc_fs.pids().filter(|&pid| Some(pid) != own_pid);
    let tried = Vec::from_iter(others.filter_map(is_closed).take(MAX_TRIED));
    let closed = tried.iter().filter(|&&is_closed| is_closed).count();
    let context = ["apparmor/current", "current"]
        .iter()
        .find_map(|file| std::fs::read_to_string(format!("/proc/self/attr/{file}")).ok());
    Some(judge(closed, tried.len(), context.unwrap_or_default().trim_end_matches(['\n', '\0'])))
}

/// `context` is our own AppArmor profile or SELinux label.
fn judge(closed: usize, tried: usize, context: &str) -> Check {
    let effect =
        format!("{closed} of the {tried} that were tried, whose stacks will be cut and unnamed");
    if let Some(profile) = context.strip_suffix(" (enforce)").filter(|_| closed > 0) {
        let fix = Fix::new(
            "start it outside that profile, or add `ptrace (read, trace),` to the profile",
            "docker run --security-opt apparmor=unconfined",
            "securityContext.appArmorProfile.type: Unconfined",
        );
        return Check::fail(NAME, format!("AppArmor's profile {profile} hides {effect}"), fix);
    }
    // A single one may have a protection of its own, as the first process of a sandbox can.
    if closed < 2 || 2 * closed < tried {
        return Check::ok(
            NAME,
            format!("{} of the {tried} that were tried can be read", tried - closed),
        );
    }
    let cause = match context.contains("_t:") {
        true => format!("SELinux, for the label {context},"),
        false => "a security module or a sandbox".into(),
    };
    let fix = Fix::new(
        "start it outside the sandbox, and look for a denial in the audit log",
        "docker run --security-opt apparmor=unconfined --security-opt label=disable",
        "securityContext.seLinuxOptions.type: spc_t, and appArmorProfile.type: Unconfined",
    );
    Check::fail(NAME, format!("{cause} hides {effect}"), fix)
}

#[test]
fn the_cause_is_named_and_one_protected_process_is_no_fault() {
    let text = |closed, tried, context| judge(closed, tried, context).to_string();
    assert!(text(1, 9, "docker-default (enforce)").contains("profile docker-default hides 1 of"));
    assert!(text(9, 9, "system_u:system_r:container_t:s0").contains("SELinux"));
    for (closed, tried, context) in [(0, 9, "docker-default (enforce)"), (1, 1, "unconfined")] {
        assert!(text(closed, tried, context).starts_with("ok"));
    }
}
