//! How well one process can be unwound and named. It is only read, never contacted.

use agent::process::examine;
use binaries::Contents;
use model::Reason;
use sys::ProcFs;

use super::{
    check::{Check, Fix},
    privileges,
};

pub fn process(pid: u32) -> Vec<Check> {
    let proc_fs = ProcFs::system();
    let name = format!("process {pid}");
    let Ok((stat, folder)) = proc_fs.process(pid).and_then(|folder| Ok((folder.stat()?, folder)))
    else {
        let fix = Fix::anywhere(
            "give the PID that the profiler's /proc shows; `profiler ps` lists it beside the one inside a container",
        );
        return vec![Check::fail(&name, "no such process", fix)];
    };
    if stat.flags & libc::PF_KTHREAD as u32 != 0 {
        return vec![Check::ok(
            &name,
            format!("{} is a kernel thread, and has only kernel frames", stat.comm),
        )];
    }
    let Ok(examination) = examine(&proc_fs, pid, &folder) else {
        if stat.state == 'Z' {
            return vec![Check::fail(
                &name,
                "it has ended",
                Fix::anywhere("give the PID of a running process"),
            )];
        }
        return vec![Check::fail(
            &name,
            "its mappings and files are closed to us",
            privileges::add_capabilities(&["SYS_PTRACE", "DAC_OVERRIDE"]),
        )];
    };
    let ns_pid = examination.ns_pid;
    let mut checks =
        vec![Check::ok(&name, format!("{}, PID {ns_pid} in its own namespace", stat.comm))];
    for (module, contents) in &examination.binaries {
        checks.push(binary(module, contents.as_deref()));
    }
    checks.extend(examination.generated_code.map(generated_code));
    checks
}

fn binary(module: &str, contents: Result<&Contents, &Reason>) -> Check {
    match contents {
        Ok(contents) if !contents.has_unwind_tables() => Check::warn(
            module,
            "has no unwind tables, so its callers are worked out from its instructions, which cuts a few stacks",
            Fix::anywhere("build it with -fasynchronous-unwind-tables"),
        ),
        Ok(contents) if contents.is_stripped => Check::warn(
            module,
            "whole stacks, but it is stripped, so only its exported functions have names",
            Fix::anywhere(
                "put its debug file under /usr/lib/debug in the process's own file system, or in a folder that --symbols names",
            ),
        ),
        Ok(_) => Check::ok(module, "whole stacks, with names"),
        Err(why) => Check::warn(
            module,
            why.explanation(),
            privileges::add_capabilities(&["DAC_OVERRIDE", "CHECKPOINT_RESTORE"]),
        ),
    }
}

fn generated_code(diagnosis: Result<String, String>) -> Check {
    match diagnosis {
        Ok(detail) => Check::ok("generated code", detail),
        Err(advice) => {
            let (problem, fix) = advice.rsplit_once(": ").unwrap_or(("it has no names", &advice));
            Check::warn("generated code", problem, Fix::anywhere(fix))
        }
    }
}
