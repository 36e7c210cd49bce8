//! The store, through the daemon.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{Lab, assert_near, eventually, sleep};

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

#[test]
fn a_full_disk_is_counted_and_writing_resumes() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let small_disk =
        "unshare --mount sh -c 'mkdir data; mount -t tmpfs -o size=2m none data; exec \"$@\"' -";
    let daemon = lab.daemon_under(small_disk, "--name shapes");
    let ballast = format!("/proc/{}/cwd/data/ballast", daemon.process.pid());
    lab.try_run(&format!("cat /dev/zero > {ballast}"));
    for _ in 0..3 {
        lab.run("./shapes plain 0.5");
        daemon.ask("top").fails(1, "no samples");
    }
    lab.run(&format!("rm {ballast}; ./shapes plain 0.5"));
    assert_near(daemon.export("").total(), 48.0, 10.0);
    let lost = daemon.counter("store_failed");
    assert_near(lost as f64, 146.0, 15.0);
    assert!(daemon.ask("top").ok().stderr.contains(&format!("{lost} samples were lost")));
}
