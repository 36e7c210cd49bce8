//! How well one process can be unwound and named. It is only read, never contacted.

use std::collections::BTreeMap;

use agent::{
    process::{Access, Backing, Mappings},
    runtime,
    runtime::Target,
};
use binaries::{Loader, module_name};
use model::Reason;
use sys::{Clock, ProcDir};

use super::{
    check::{Check, Fix},
    privileges,
};

pub fn process(pid: u32) -> Vec<Check> {
    let name = format!("process {pid}");
    let Ok((stat, folder)) = ProcDir::open(pid).and_then(|folder| Ok((folder.stat()?, folder)))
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
    let (Ok(regions), Ok(root)) = (folder.regions(), folder.root()) else {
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
    let ns_pid = folder.status_numbers("NSpid").pop().unwrap_or(pid);
    let mut checks =
        vec![Check::ok(&name, format!("{}, PID {ns_pid} in its own namespace", stat.comm))];

    let (clock, mut mappings) = (Clock::new(), Mappings::default());
    mappings.replace(regions, 0, 0);
    let (loader, access) = (Loader::new(), Access { pid, tid: pid, root: Some(root.into()) });
    let files: BTreeMap<_, _> =
        mappings.files().map(|(mapping, file)| (&file.path, (mapping, file))).collect();
    let mut has_generated_code =
        mappings.iter().any(|it| matches!(it.backing, Backing::Anonymous) && it.start < 1 << 63);
    for (path, (mapping, file)) in files {
        let wanted = file.wanted(mapping, clock.now() as i64 + clock.unix_offset());
        let opened = wanted.open(&access).ok_or(Reason::FileUnreadable);
        let module = module_name(path);
        checks.push(match opened.and_then(|opened| loader.load(opened, path, access.root.as_deref())) {
            Ok(None) => {
                has_generated_code = true;
                continue;
            }
            Ok(Some(contents)) if !contents.has_unwind_tables() => Check::warn(
                &module,
                "has no unwind tables, so its callers are found only if it keeps frame pointers",
                Fix::anywhere("build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer"),
            ),
            Ok(Some(contents)) if contents.is_stripped => Check::warn(
                &module,
                "whole stacks, but it is stripped, so only its exported functions have names",
                Fix::anywhere("put its debug file under /usr/lib/debug in the process's own file system"),
            ),
            Ok(Some(_)) => Check::ok(&module, "whole stacks, with names"),
            Err(why) => Check::warn(&module, why.explanation(), privileges::add_capabilities(&["DAC_OVERRIDE", "CHECKPOINT_RESTORE"])),
        });
    }
    if let Some(root) =
        access.root.filter(|_| has_generated_code || stat.comm.starts_with("python"))
    {
        let target = Target {
            pid,
            ns_pid,
            local_pid: 0,
            start_time: clock.since_boot(stat.starttime),
            root,
            owners: folder.status_numbers("Uid"),
            clock,
            names: Default::default(),
        };
        checks.push(match runtime::diagnose(&target, &mappings) {
            Ok(detail) => Check::ok("generated code", detail),
            Err(advice) => {
                let (problem, fix) =
                    advice.rsplit_once(": ").unwrap_or(("it has no names", &advice));
                Check::warn("generated code", problem, Fix::anywhere(fix))
            }
        });
    }
    checks
}
