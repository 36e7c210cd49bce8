//! The profiler inside a PID namespace, and processes nested in several.

use serde_json::json;

use crate::support::eventually;

#[test]
fn record_works_in_a_new_namespace_with_either_proc() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    lab.run("cp shapes outsider");
    let _outsider = lab.spawn("./outsider plain 100");
    for option in ["--mount-proc", ""] {
        let script = "read pid rest </proc/self/stat; echo $pid; ./shapes in_children 0.01 20; exec ./shapes plain 0.5";
        let recorded = lab.run(&format!("unshare --fork --pid {option} profiler record --frequency 997 -o a.folded a.trace.zip -- sh -c '{script}'"));
        lab.folded("a.folded")
            .assert_share("shapes;_start;*;main;*;work;*", 0.9)
            .assert_none("outsider;*");
        // The ids are those that the program itself finds in /proc.
        lab.trace("a.trace.zip")
            .with("*!plain;*")
            .assert_share(&format!("Process shapes ({});*", recorded.stdout.trim()), 1.0);
    }
}

#[test]
fn a_sidecar_sees_nested_containers_and_only_counts_outsiders() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    lab.run("cp shapes outsider; cp shapes nested");
    // The outsider is PID 1 too, in a namespace as deep as the profiler's.
    let _outsider = lab.spawn("unshare --fork --pid --kill-child ./outsider plain 100");
    let inside = lab.run(
        "unshare --fork --pid --mount-proc sh -ec '
         profiler run --data-dir data --socket socket 2>log &
         until [ -S socket ]; do sleep 0.1; done
         unshare --fork --pid unshare --fork --pid sh -c \"read pid rest </proc/self/stat; echo \\$pid; exec ./nested plain 1\"
         profiler ps --socket socket --json >ps; profiler status --socket socket --json >status
         profiler export --socket socket -o a.folded; kill $!; wait'",
    );
    let (processes, status) = (lab.run("cat ps").json(), lab.run("cat status").json());
    let nested = processes.as_array().unwrap().iter().find(|it| it["name"] == "nested").unwrap();
    assert_eq!(
        json!([nested["pid"], nested["ns_pid"]]),
        json!([inside.stdout.trim().parse::<u32>().unwrap(), 1])
    );
    lab.folded("a.folded")
        .assert_none("outsider;*")
        .with("nested;*")
        .assert_share("*;main;plain;work;*", 0.95);
    assert!(
        status["counters"]["outside_pid_namespace"].as_u64().unwrap() > 30
            && status["lost_samples"] == 0
    );
}

#[test]
fn with_an_outer_proc_the_processes_out_there_are_named_too() {
    let lab = lab!();
    lab.compile("shapes", "before", "-DWORK=work_before");
    lab.compile("shapes", "after", "-DWORK=work_after");
    let daemon = lab.daemon_under("unshare --fork --pid --kill-child", "");
    let mut outer = lab.spawn("./before then_exec 0.5 ./after plain 0.5");
    outer.wait();
    let profile = daemon.export(&format!("--pid {}", outer.pid()));
    profile.assert_share("before;*;work_before;*", 0.4).assert_share("after;*;work_after;*", 0.4);
}

#[test]
fn ids_are_right_at_any_depth() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("");
    let nest = "unshare --fork --pid ".repeat(20);
    let pid = lab
        .run(&format!(
            "{nest} sh -c 'read pid rest </proc/self/stat; echo $pid; exec ./shapes plain 0.3'"
        ))
        .stdout;
    assert_eq!(daemon.ps(&format!("--name shapes --pid {}", pid.trim()))[0]["ns_pid"], 1);
}

#[test]
fn a_missing_or_unrelated_proc_is_named_with_its_fix() {
    let lab = lab!();
    let record = "profiler record -o $PWD/a.svg -- true";
    lab.try_run(&format!("unshare --mount sh -c 'umount -l /proc; {record}'"))
        .fails(1, "/proc is not mounted")
        .fails(1, "mount -t proc");
    let mut other = lab
        .spawn("unshare --fork --pid --mount-proc --kill-child sh -c 'echo ready; exec sleep 100'");
    eventually("its /proc is mounted", || other.read_line() == "ready");
    let entered = lab.try_run(&format!("nsenter --mount --target {} {record}", other.pid()));
    entered.fails(1, "a PID namespace that the profiler is not in").fails(1, "--mount --pid");
}
