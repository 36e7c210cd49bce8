//! The store, through the daemon.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{Daemon, Lab, assert_near, eventually, sleep};

fn stored_bytes(lab: &Lab) -> u64 {
    std::fs::read_dir(lab.path("data"))
        .unwrap()
        .filter_map(|it| it.ok().filter(|it| it.file_name() != "lock")?.metadata().ok())
        .map(|it| it.len())
        .sum()
}

#[test]
fn history_survives_a_kill_and_a_restart() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let mut daemon = lab.daemon("");
    let split = lab.spawn("./split 100");
    // No query, since each one flushes.
    sleep(8.5);
    daemon.process.signal(Signal::KILL);
    let killed = jiff::Timestamp::now().as_millisecond() as f64 / 1000.0;
    daemon.process.wait();
    drop(split);
    lab.run("rm split");

    lab.run(&format!(
        "profiler export --data-dir data --name split --from {} -o last.folded",
        killed - 5.0
    ));
    lab.run("profiler export --data-dir data --name split -o all.folded");
    sleep(1.5);
    let daemon = lab.daemon("");
    lab.run("timeout 0.3 sh -c 'while :; do :; done' || true");
    let profile = daemon.export("--name split");
    profile.assert_share("*;main;descend;*", 0.99);
    assert_eq!(profile.0, lab.folded("all.folded").0);
    let told = daemon.ask("top").ok().stderr;
    let gaps = told.lines().find(|line| line.contains("no history")).unwrap();
    assert_eq!(gaps.matches(" from ").count(), 2, "before the first start, and between the two");
}

#[test]
fn a_query_sees_the_latest_samples() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("");
    for name in ["first", "second", "third"] {
        lab.run(&format!("cp shapes {name}; ./{name} plain 0.1"));
        assert!(daemon.export(&format!("--name {name}")).total() >= 5.0);
    }
}

#[test]
fn the_folder_and_the_socket_have_one_owner() {
    let lab = lab!();
    lab.run("mkdir -m 755 data");
    let daemon = lab.daemon_under("sh -c 'umask 0; exec \"$@\"' -", "");
    lab.try_run("profiler run --data-dir data --socket other")
        .fails(1, "another profiler is already writing");
    lab.try_run("profiler run --attach none --data-dir other --socket socket")
        .fails(1, "another daemon already answers");
    daemon.ask("ps").ok();
    let files: Vec<_> =
        std::fs::read_dir(lab.path("data")).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(files.len() >= 4);
    for path in files.into_iter().chain([lab.path("socket"), lab.path("other")]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
    lab.try_run("setpriv --reuid 65534 profiler ps --socket socket").fails(1, "permission denied");
    daemon.stop();
    assert!(!lab.path("socket").exists());
}

#[test]
fn old_samples_are_deleted_even_when_nothing_else_is_sampled() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("--retention 4s --name shapes");
    let began = jiff::Timestamp::now().as_millisecond() as f64 / 1000.0;
    lab.run("./shapes plain 0.5");
    daemon.export("--name shapes");
    eventually("the partition is deleted", || stored_bytes(&lab) == 0);
    daemon
        .ask(&format!("top --from {began} --to {}", began + 0.2))
        .fails(1, "outside the stored range");
    lab.run("./shapes plain 0.5");
    daemon.export("--name shapes");
    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
}

#[test]
fn the_size_limit_holds() {
    let lab = lab!();
    lab.run("python3 $SOURCE/tools/make_wide.py 1000000 > wide.c; cc -O0 wide.c -o wide");
    let daemon = lab.daemon("--max-disk 1MiB --frequency 997");
    let _wide = lab.spawn("./wide 100");
    let first = lab.path("data/0000000001.profile.db");
    eventually("writing starts", || first.exists());
    for _ in 0..2 {
        let oldest = lab.run("ls data/*.db | head -n 1").stdout;
        eventually("the oldest partition is deleted", || {
            assert!(stored_bytes(&lab) <= 1 << 20, "{}", lab.run("ls -l data").stdout);
            !lab.path(oldest.trim()).exists()
        });
    }
    daemon.export("--name wide --last 2s").assert_share("*;main;*", 0.99);
}

/// With its data in 4 MiB, which start as a copy of `old`, and the path to that from outside.
fn daemon_on_a_small_disk<'a>(lab: &'a Lab, options: &str) -> (Daemon<'a>, String) {
    let small_disk = "unshare --mount sh -c 'mkdir -p data old; mount -t tmpfs -o size=4m none data; cp -r old/. data; exec \"$@\"' -";
    let daemon = lab.daemon_under(small_disk, options);
    let folder = format!("/proc/{}/cwd/data", daemon.process.pid());
    (daemon, folder)
}

#[test]
fn a_full_disk_is_counted_while_history_answers_and_writing_resumes() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    lab.run("cp shapes early");
    let (daemon, data) = daemon_on_a_small_disk(&lab, "--name shapes --name early");
    lab.run("./early plain 0.3");
    let early = daemon.export("").0;
    for _ in 0..3 {
        lab.try_run(&format!("cat /dev/zero >> {data}/ballast"));
        lab.run("./shapes plain 0.5");
        assert_eq!(daemon.export("").0, early);
    }
    lab.run(&format!("rm {data}/ballast; ./shapes plain 0.5"));
    assert_near(daemon.export("--name shapes").total(), 48.0, 10.0);
    let lost = daemon.counter("store_failed");
    assert_near(lost as f64, 146.0, 15.0);
    assert!(daemon.ask("top").ok().stderr.contains(&format!("{lost} samples were lost")));
}

#[test]
fn on_a_full_disk_the_oldest_partitions_give_way_but_never_more_than_half() {
    let lab = lab!();
    lab.compile("shapes", "early", "");
    let daemon = lab.daemon("--name early");
    lab.run("cp early late; ./early plain 0.2");
    daemon.stop();
    lab.run("mkdir old; for i in $(seq 100); do cp data/*1.profile.db old/$i.profile.db; done; rm -r data");
    let (daemon, data) = daemon_on_a_small_disk(&lab, "--name late --max-disk 16MiB");
    let partitions = || lab.run(&format!("ls {data}/*.db")).stdout.lines().count();
    let fill = || lab.try_run(&format!("cat /dev/zero >> {data}/ballast"));

    fill();
    lab.run("./late plain 0.5");
    assert_near(daemon.export("--name late").total(), 48.0, 10.0);
    assert_eq!(daemon.counter("store_failed"), 0);
    assert!((60..100).contains(&partitions()), "{}", partitions());

    // Now all that is freed is taken.
    eventually("samples are lost", || {
        fill();
        lab.run("./late plain 0.1");
        daemon.counter("store_failed") > 0
    });
    assert!(partitions() >= 30, "{}", partitions());
    daemon.export("--name early").assert_share("*;main;plain;work;*", 0.9);
    assert!(lab.read("log").contains("the disk is full, so data/1.profile.db is deleted early"));
}
