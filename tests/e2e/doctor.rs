//! Diagnoses, and the least privileges that work. `kernels` has those that need a VM.

use serde_json::Value;

use crate::support::Lab;

const LEAST: [&str; 7] =
    ["bpf", "perfmon", "sys_ptrace", "dac_override", "checkpoint_restore", "syslog", "sys_nice"];

fn with_only<'a>(capabilities: impl IntoIterator<Item = &'a &'a str>) -> String {
    format!(
        "setpriv --bounding-set -all{}",
        capabilities.into_iter().map(|it| format!(",+{it}")).collect::<String>()
    )
}

/// The checks that did not pass.
fn findings(lab: &Lab, line: &str) -> Vec<Value> {
    let outcome = lab.try_run(&format!("{line} --json"));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["ok"], outcome.code == Some(0));
    let findings: Vec<_> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["status"] != "ok")
        .cloned()
        .collect();
    assert!(findings.iter().all(|it| {
        ["shell", "docker", "kubernetes"].iter().all(|place| it["fix"][place].is_string())
    }));
    findings
}

#[test]
fn the_least_capabilities_give_a_full_profile() {
    let lab = lab!();
    assert_eq!(findings(&lab, &format!("{} profiler doctor", with_only(&LEAST))), [] as [Value; 0]);
    lab.compile("shapes", "a/rootfs/app", "-static -DSTATIC -fno-omit-frame-pointer");
    lab.compile("shapes", "host", "");
    lab.compile("shapes", "lib.so", "-shared -fPIC -DWORK=deleted_work");
    lab.run("chown 101000 a/rootfs/app; chmod 700 a/rootfs/app");
    let mut host = lab.spawn("./host in_library 0.3 ./lib.so");
    host.read_line();
    lab.run("rm lib.so");

    let daemon = lab.daemon_under(&with_only(&LEAST), "");
    assert_eq!(daemon.proc().status().unwrap().capeff.count_ones() as usize, LEAST.len());
    lab.container("a", "aa", "docker/ID", &[], &["/app", "through_jit", "0.5", "made inside"])
        .runc
        .wait();
    daemon.export("--container aa --name app").assert_share("app;_start;*;made inside;work;*", 0.9);
    host.send_line();
    host.wait();
    daemon.export("--name host").assert_share("host;_start;*;deleted_work;*", 0.9);
    lab.run("cp host reader; ./reader in_syscall 0.3");
    daemon.export("--name reader").assert_share("reader;_start;*;vfs_read_[k];*", 0.8);
}

#[test]
fn each_missing_capability_is_named() {
    let lab = lab!();
    for missing in LEAST {
        let (wrapper, name) =
            (with_only(LEAST.iter().filter(|&&it| it != missing)), missing.to_uppercase());
        let found = findings(&lab, &format!("{wrapper} profiler doctor"));
        assert!(found[0]["detail"].as_str().unwrap().contains(&format!("CAP_{name}")), "{found:?}");
        assert!(found[0]["fix"]["docker"].as_str().unwrap().contains(&format!("--cap-add {name}")));
        let recorded = lab.try_run(&format!("{wrapper} profiler record -o a.svg -- sh -c 'i=0; while [ $i -lt 99999 ]; do i=$((i + 1)); done'"));
        recorded.fails(i32::from(found[0]["status"] == "fail"), &format!("CAP_{name}"));
    }
    let nobody = lab.try_run("setpriv --reuid 65534 profiler run --data-dir data --socket socket");
    nobody.fails(1, "CAP_BPF").fails(1, "sudo");
    lab.try_run("unshare --map-root-user profiler record -o a.svg").fails(1, "user namespace");
}

#[test]
fn other_obstacles_are_named() {
    let lab = lab!();
    lab.compile("sandbox", "sandbox", "");
    let hide_btf =
        "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf; exec \"$@\"' -".to_owned();
    for (wrapper, check, fix) in [
        ("./sandbox".to_owned(), "seccomp", "docker exec --privileged"),
        (hide_btf, "BTF", "/sys/kernel/btf"),
    ] {
        let found = findings(&lab, &format!("{wrapper} profiler doctor"));
        assert!(
            found.len() == 1 && found[0]["name"] == check && found[0]["status"] == "fail",
            "{found:?}"
        );
        lab.try_run(&format!("{wrapper} profiler run --data-dir data --socket socket"))
            .fails(1, fix);
    }
    assert!(
        findings(&lab, "setarch --uname-2.6 profiler doctor")[0]["detail"]
            .as_str()
            .unwrap()
            .contains("older than 5.15")
    );

    // A user may lock 516 KiB for each CPU whatever the limit, and two daemons use that up.
    let limited = format!("prlimit --memlock=0 {}", with_only(&LEAST));
    let _first = lab.daemon("");
    let mut second =
        lab.spawn("profiler run --attach none --data-dir other --socket other.sock 2>&1");
    second.read_line();
    assert_eq!(findings(&lab, &format!("{limited} profiler doctor"))[0]["name"], "locked memory");
}

#[test]
fn a_process_is_explained_module_by_module() {
    let lab = lab!(parallel);
    lab.compile("shapes", "stripped", "-s");
    let mut subject = lab.spawn("./stripped through_jit 100");
    subject.read_line();
    let found = findings(&lab, &format!("profiler doctor --pid {}", subject.pid()));
    let detail = |name: &str| {
        found.iter().find(|it| it["name"] == name).map(|it| it["detail"].as_str().unwrap())
    };
    assert!(
        detail("stripped").unwrap().contains("it is stripped") && detail("libc.so.6").is_none()
    );
    assert!(detail("generated code").unwrap().contains("no perf map"));
    assert_eq!(findings(&lab, "profiler doctor --pid 4194303")[0]["detail"], "no such process");
}
