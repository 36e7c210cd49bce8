//! Processes and files that come and go.

use procfs::process::FDTarget;
use rustix::process::Signal;

use crate::support::{Daemon, eventually, sleep};

#[test]
fn short_processes_have_named_stacks() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("");
    lab.run("cp shapes kept; for i in $(seq 200); do ./kept plain 0.02; done");
    lab.run("for i in $(seq 200); do cp shapes deleted; ./deleted plain 0.02; rm deleted; done");
    for name in ["kept", "deleted"] {
        let profile = daemon.export(&format!("--name {name}"));
        assert!(profile.total() > 300.0);
        profile.assert_named(0.95).assert_whole(0.95).assert_share("*;main;plain;work;*", 0.85);
    }
}

/// After the first few, these no longer wake the daemon, and are gone when it looks.
#[test]
fn a_frequent_program_keeps_its_names_and_lends_none_to_a_new_file_of_its_name() {
    let lab = lab!(parallel);
    lab.compile("shapes", "new/sha256sum", "-DWORK=work_new");
    lab.run("head -c 8M /dev/zero > zeros");
    let script = "for i in $(seq 150); do sha256sum zeros; done; new/sha256sum plain 0.3";
    let profile = lab.record(&format!("sh -c '{script}'")).with("sha256sum;*");
    profile.assert_whole(0.97).assert_share("*;__libc_start_main*", 0.9);
    profile.assert_share("*;main;plain;work_new;*", 0.01);
    profile.with("*;main;plain;*").assert_named(0.95);
}

#[test]
fn children_that_do_not_exec_have_their_parent_s_mappings() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    // This parent is older than the daemon, so no record tells of its mappings.
    let mut parent = lab.spawn("./shapes in_children 0.02 100 wait");
    let daemon = lab.daemon("");
    parent.send_line();
    parent.wait();
    daemon
        .export("--name shapes")
        .assert_named(0.95)
        .assert_share("*;main;in_children;work;*", 0.9);
    assert!(daemon.ps("--name shapes").len() > 90);
    lab.record("./shapes in_children 0.02 50")
        .assert_named(0.95)
        .assert_share("*;main;in_children;work;*", 0.9);
}

#[test]
fn each_side_of_an_exec_gets_its_own_program() {
    let lab = lab!();
    // Not position-independent, so both have their code at the same addresses.
    lab.compile("shapes", "before", "-no-pie -DWORK=work_before");
    lab.compile("shapes", "after", "-no-pie -DWORK=work_after");
    let chain = "./before then_exec 0.02 ./after then_exec 0.02 ".repeat(20);
    lab.run(&format!(
        "profiler record --frequency 997 -o a.folded a.trace.zip -- {chain} ./after plain 0"
    ));
    let profile = lab.folded("a.folded");
    profile.assert_share("before;*;work_before;*", 0.4).assert_share("after;*;work_after;*", 0.4);
    profile
        .assert_none("before;*work_after*")
        .assert_none("after;*work_before*")
        .assert_named(0.95);
    lab.trace("a.trace.zip")
        .assert_share("Process before_pid*", 0.3)
        .assert_none("Process before*!work_after*");
}

/// The kernel takes about a microsecond to change a process's name and count of execs, so it takes
/// many execs and a high rate to land samples there.
#[test]
fn a_sample_in_the_middle_of_an_exec_renames_nothing() {
    let lab = lab!();
    lab.compile("shapes", "before", "-no-pie -DWORK=work_before");
    lab.compile("shapes", "after", "-no-pie -DWORK=work_after");
    let chain = "./before then_exec 0.0003 ./after then_exec 0.0003 ".repeat(50);
    lab.write("chains", format!("for i in $(seq 30); do {chain} ./after plain 0; done"));
    lab.run("profiler record --frequency 4999 -o a.folded -- sh chains");
    let profile = lab.folded("a.folded");
    profile.assert_share("before;*;work_before;*", 0.03).assert_share("after;*;work_after;*", 0.03);
    profile.assert_none("before;*work_after*").assert_none("after;*work_before*");
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let lab = lab!();
    lab.compile("shapes", "first", "-no-pie -DWORK=work_first");
    lab.compile("shapes", "second", "-no-pie -DWORK=work_second");
    // In a namespace of our own, the next PID can be chosen.
    let script = "for i in $(seq 10); do for it in first second; do echo 999 >/proc/sys/kernel/ns_last_pid; ./$it plain 0.03; done; done";
    lab.run(&format!("unshare --fork --pid --mount-proc profiler record --frequency 997 --pid 1000 -o a.folded -- sh -c '{script}'"));
    let profile = lab.folded("a.folded");
    profile.assert_share("first;*;work_first;*", 0.35).assert_share("second;*;work_second;*", 0.35);
    profile.assert_none("first;*work_second*").assert_none("second;*work_first*");
}

#[test]
fn a_file_that_is_deleted_or_replaced_keeps_its_own_names() {
    let lab = lab!();
    for change in ["rm host lib.so", "mv other host; mv other.so lib.so"] {
        lab.compile("shapes", "host", "");
        lab.compile("shapes", "lib.so", "-shared -fPIC -DWORK=original");
        lab.compile("split", "other", "");
        lab.compile("shapes", "other.so", "-shared -fPIC -DWORK=imposter");
        let mut host = lab.spawn("./host in_library 0.5 ./lib.so");
        assert_eq!(host.read_line(), "loaded");
        lab.run(change);
        let daemon = lab.daemon("");
        host.send_line();
        host.wait();
        daemon
            .export(&format!("--pid {}", host.pid()))
            .assert_share("host;_start;*;main;in_library;run_for;plain;original;*", 0.95);
    }
}

#[test]
fn a_binary_that_is_rewritten_between_runs_is_never_misnamed() {
    let lab = lab!();
    lab.compile("shapes", "a", "-DWORK=work_a");
    lab.compile("shapes", "b", "-DWORK=work_b");
    let daemon = lab.daemon("--frequency 997");
    let run = "cp a app; ./app plain 0.05; cat b > app; ./app in_thread 0.05";
    lab.run(run);
    // While it is stopped, the file changes before it can look.
    daemon.process.signal(Signal::STOP);
    lab.run(run);
    daemon.process.signal(Signal::CONT);
    let profile = daemon.export("--name app");
    profile
        .assert_share("*;plain;work_a;*", 0.15)
        .assert_share("*;thread_main;work_b;*", 0.3)
        .assert_share("*;app+0x*", 0.15);
    profile.assert_none("*;plain;work_b;*").assert_none("*;thread_main;work_a;*");
}

#[test]
fn a_library_that_shrinks_while_it_is_read_does_no_harm() {
    let lab = lab!();
    lab.compile("shapes", "host", "");
    // Many symbols make the reading take a while.
    lab.run("seq 200000 | sed 's/.*/.globl padding_&\\n.type padding_&, @function\\npadding_&: ret/' > padding.s");
    lab.compile("shapes", "whole.so", "-shared -fPIC -Wl,-z,noexecstack padding.s");
    let daemon = lab.daemon("--frequency 997");
    for delay in 0..20 {
        lab.run("rm -f lib.so; cp whole.so lib.so");
        let mut host = lab.spawn("./host in_library 0.05 ./lib.so");
        host.read_line();
        let library = std::fs::File::options().write(true).open(lab.path("lib.so")).unwrap();
        host.send_line();
        sleep(f64::from(delay) * 0.002);
        library.set_len(4096).unwrap();
        host.wait();
    }
    lab.run("cp host later; ./later plain 0.2");
    daemon.export("--name later").assert_share("*;main;plain;work;*", 0.95);
    daemon.stop();
}

#[test]
fn lost_side_band_records_are_made_up_for_from_proc() {
    let lab = lab!();
    lab.compile("shapes", "before", "-no-pie -DWORK=work_before");
    lab.compile("shapes", "after", "-no-pie -DWORK=work_after");
    let daemon = lab.daemon("");
    let mut subject =
        lab.spawn("sh -c './before plain 0.1; echo; read line; exec ./after plain 100'");
    subject.read_line();
    daemon.process.signal(Signal::STOP);
    lab.run("for cpu in $(seq 0 $(($(nproc) - 1))); do taskset -c $cpu sh -c 'for i in $(seq 800); do /bin/true; done' & done; wait");
    subject.send_line();
    sleep(0.3);
    daemon.process.signal(Signal::CONT);
    sleep(1.0);
    assert!(daemon.counter("sideband_resyncs") > 0);
    daemon
        .export(&format!("--pid {} --name after", subject.pid()))
        .assert_share("after;_start;*;work_after;*", 0.95);
}

/// Open files, and memory apart from the program's own code and the ring.
fn footprint(daemon: &Daemon<'_>) -> (usize, u64) {
    let status = daemon.proc().status().unwrap();
    (daemon.proc().fd_count().unwrap(), status.rssanon.unwrap() + status.rssshmem.unwrap())
}

#[test]
fn churn_leaves_nothing_behind() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "-DWORK=work_0000");
    let original = std::fs::read(lab.path("shapes")).unwrap();
    let at = original.windows(9).position(|it| it == b"work_0000").unwrap();
    // Whatever else runs on the host would bring binaries of its own.
    let daemon = lab.daemon("--name shapes --name distinct --name true --name env --name xargs");
    lab.run("./shapes in_syscall 0.5; cp /bin/busybox true; for i in $(seq 500); do ./true; done");
    daemon.export("");
    let before = footprint(&daemon);

    for number in 0..1000 {
        let mut distinct = original.clone();
        distinct[at + 5..at + 9].copy_from_slice(format!("{number:04}").as_bytes());
        lab.write(&format!("binaries/{number}/distinct"), distinct);
    }
    lab.run("chmod -R +x binaries; ls binaries/*/* | xargs -P 2 -I {} env {} plain 0.025; rm -r binaries");
    lab.run("seq 50000 | xargs -P 2 -n 1 ./true; rm true");
    let profile = daemon.export("--name distinct");
    assert!(profile.assert_named(0.95).with("*;plain;work_*;").0.len() > 900);

    eventually("memory and files are back", || {
        let after = footprint(&daemon);
        println!("before {before:?}, after {after:?}");
        after.0 <= before.0 + 20 && after.1 <= before.1 + 8 * 1024
    });
    let is_ours = |path: &std::path::Path| {
        path.starts_with(lab.path("binaries")) || path.starts_with(lab.path("true"))
    };
    assert!(
        !daemon
            .proc()
            .fd()
            .unwrap()
            .flatten()
            .any(|it| matches!(&it.target, FDTarget::Path(path) if is_ours(path)))
    );
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid()))
            .unwrap()
            .contains("distinct")
    );
}
