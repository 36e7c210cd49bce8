//! What the daemon says when its store is deleted or full, and where its history ends.

use crate::support::{assert_near, sleep};

#[test]
fn a_deleted_folder_is_reported_and_made_again() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("--name shapes");
    lab.run("./shapes plain 0.2");
    daemon.export("");
    lab.run("rm -r data");

    let told = daemon.ask("top").fails(1, "profile.db was deleted").stderr;
    assert!(!told.contains("the CPUs were idle"), "{told}");
    assert!(daemon.ask("status").ok().stderr.contains("profile.db was deleted"));
    assert!(lab.read("log").contains("starting a new partition"));
    lab.run("./shapes plain 0.5");
    assert_near(daemon.export("").total(), 48.0, 10.0);
    daemon.stop();
}

#[test]
fn a_full_disk_is_warned_of_until_there_is_room() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let small_disk = "unshare --mount sh -c \
        'mkdir data; mount -t tmpfs -o size=8m none data; exec \"$@\"' -";
    let daemon = lab.daemon_under(small_disk, "--name shapes");
    let ballast = format!("/proc/{}/cwd/data/ballast", daemon.process.pid());
    let answers = || ["status", "top"].map(|command| daemon.ask(command).ok().stderr);
    let assert_no_warning = || {
        for told in answers() {
            assert!(!told.contains("is full") && !told.contains("cannot write"), "{told}");
        }
    };
    lab.run("./shapes plain 0.2");
    assert_no_warning();

    lab.try_run(&format!("cat /dev/zero > {ballast}"));
    lab.run("./shapes plain 0.2");
    for told in answers() {
        assert!(told.contains("the disk is full (") && told.contains("cannot write to"), "{told}");
    }
    lab.run(&format!("rm {ballast}"));
    assert_no_warning();
    daemon.stop();
}

#[test]
fn history_reaches_the_moment_of_a_normal_stop_even_if_nothing_was_sampled() {
    let lab = lab!();
    let daemon = lab.daemon("--name no-such-name");
    sleep(1.0);
    let asked = jiff::Timestamp::now();
    daemon.stop();
    let status = lab.run("profiler status --json --data-dir data").json();
    let end: jiff::Timestamp = status["stored_window"]["to"].as_str().unwrap().parse().unwrap();
    assert!(end.as_millisecond() >= asked.as_millisecond(), "{status} {asked}");
}
