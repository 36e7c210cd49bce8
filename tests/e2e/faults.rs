//! Faults that the daemon must survive.

use std::{fs, os::unix::fs::FileExt};

use object::{
    NativeEndian, elf,
    read::elf::{FileHeader, SectionTable},
};
use rustix::process::Signal;

use crate::support::{Cgroup, Daemon, Lab, assert_near, eventually, sleep};

const MIB: u64 = 1 << 20;

#[test]
fn every_sample_of_ten_seconds_in_which_it_is_stopped_is_kept_or_counted() {
    let lab = lab!();
    lab.compile("split", "split", "");
    // In a PID namespace, no other program's samples fill the ring. It grows with the CPUs, and so does the load.
    lab.write(
        "script",
        "profiler run --attach none --data-dir data --socket socket --http off 2>log &
         until [ -S socket ]; do kill -0 $!; sleep 0.1; done
         kill -STOP $!
         seq 1 4 $(getconf _NPROCESSORS_ONLN) | xargs -P 0 -I - ./split 10 3000 > seconds
         kill -CONT $!
         profiler export --socket socket --name split -o a.folded
         profiler status --socket socket --json",
    );
    let outcome = lab.run("unshare --fork --pid --mount-proc sh -e script");
    let (told, status) = (outcome.stderr.clone(), outcome.json());
    let (kept, lost) = (lab.folded("a.folded"), status["lost_samples"].as_f64().unwrap());
    let expected: f64 =
        lab.read("seconds").lines().map(|it| 97.0 * it.parse::<f64>().unwrap()).sum();
    assert!(lost > kept.total() && status["counters"]["ring_full"] == lost, "{status}");
    assert_near(kept.total() + lost, expected, 0.1 * expected);
    kept.assert_share("*;main;descend;*", 0.9);
    assert!(told.contains("samples were lost: the daemon fell behind"), "{told}");
}

#[test]
fn a_disk_that_stalls_holds_up_no_query_and_loses_nothing() {
    let lab = lab!();
    lab.compile("shapes", "early", "");
    lab.compile("bad_disk", "bad_disk.so", "-shared -fPIC");
    let daemon = lab.daemon_under("env LD_PRELOAD=./bad_disk.so", "--name early --name late");
    lab.run("cp early late; ./early plain 0.3");
    daemon.export("");

    // More queries than the writer's queue holds commits.
    lab.run(
        "touch stall
         for i in $(seq 12); do
             ./late plain 0.1; profiler top --name early --socket socket >/dev/null 2>>told &
         done; wait",
    );
    assert_eq!(lab.read("told").matches("waiting for a disk").count(), 12, "{}", lab.read("told"));
    daemon.ask("top --name late").fails(1, "no samples");
    lab.run("./late plain 0.3; rm stall");
    eventually("the writer catches up", || !daemon.ask("top").stderr.contains("waiting for"));
    assert_near(daemon.export("--name late").total(), 97.0 * 1.5, 30.0);
    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
}

#[test]
fn binaries_on_a_file_system_that_hangs_hold_up_no_others() {
    let lab = lab!();
    lab.compile("shapes", "free", "");
    lab.compile("hang_fs", "hang_fs", "");
    lab.run("mkdir mount; touch served");
    let daemon = lab.daemon("--frequency 997 --name 'stuck*' --name 'free*'");
    let pid = daemon.process.pid();
    let server = lab.spawn(&format!("unshare --mount ./hang_fs free mount {pid} > served"));
    eventually("it is mounted", || lab.read("served").contains("ready"));
    // There are more of them than workers, and some are large.
    let script = "for i in $(seq 90); do mount/stuck-$i plain 0.015; done; echo; read line";
    let mut shell = lab.spawn(&format!("nsenter -t {} -m -w sh -ec '{script}'", server.pid()));
    shell.read_line();
    eventually("the reads hang", || lab.read("served").matches("held").count() > 70);

    lab.run(
        "cp free free-large; truncate -s 17M free-large; ./free plain 0.2; ./free-large plain 0.2",
    );
    eventually("they are stored", || daemon.ask("top --name free-large").code == Some(0));
    daemon.export("--name 'free*'").assert_share("*;main;plain;work;*", 0.9);

    eventually("the others are given up on", || {
        let is_shown = daemon.ask("top --name 'stuck*'").stderr.contains("took too long");
        is_shown && daemon.export("--name 'stuck*'").total() > 0.8 * 90.0 * 15.0
    });
    drop((shell, server));
    daemon.stop();
}

#[test]
fn five_thousand_sleeping_processes_all_get_their_stacks() {
    let lab = lab!();
    lab.compile("crowd", "crowd", "");
    let mut crowd = lab.spawn("./crowd 5000");
    assert_eq!(crowd.read_line(), "ready");
    let daemon = lab.daemon("--thread-time --name crowd");
    eventually("all are listed", || {
        let listing = daemon.ask("ps --json --thread-time");
        listing.code == Some(0) && listing.json().as_array().unwrap().len() == 5001
    });
    daemon.export("--thread-time").assert_share("crowd;_start;*;main;rest;pause;*", 0.995);
}

/// A copy of `shapes` in which one section reaches far into padding.
fn inflate(lab: &Lab, name: &str, section: &str, bytes: u64) {
    let original = fs::read(lab.path("shapes")).unwrap();
    let header = elf::FileHeader64::<NativeEndian>::parse(&original[..]).unwrap();
    let endian = header.endian().unwrap();
    let sections: SectionTable<'_, _> = header.sections(endian, &original[..]).unwrap();
    let (index, _) = sections.section_by_name(endian, section.as_bytes()).unwrap();
    // By another process, or a test that forks meanwhile would keep it open for writing.
    lab.run(&format!("cp shapes {name}.new; truncate -s +{bytes} {name}.new"));
    let copy = fs::File::options().write(true).open(lab.path(format!("{name}.new"))).unwrap();
    let size_at = header.e_shoff(endian) + 64 * index.0 as u64 + 32;
    copy.write_all_at(&bytes.to_ne_bytes(), size_at).unwrap();
    lab.run(&format!("cp {name}.new {name}"));
}

fn own_memory(daemon: &Daemon<'_>) -> u64 {
    let status = daemon.proc().status().unwrap();
    1024 * (status.rssanon.unwrap() + status.rssshmem.unwrap())
}

#[test]
fn under_a_memory_limit_large_binaries_are_refused_and_caches_are_shed() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let group = Cgroup::with_memory(128 * MIB);
    let daemon = lab.daemon_under(&group.wrapper(), "--name 'big*'");
    // They stay mapped, and together they take more than the limit.
    let (mut resting, mut named) = (vec![], 0);
    eventually("the tables of some have made room for others", || {
        let name = format!("big{}", resting.len());
        inflate(&lab, &name, ".eh_frame", 16 * MIB);
        let process = lab.spawn(&format!("./{name} plain 100"));
        let top = || daemon.ask(&format!("top --name {name}")).stdout;
        eventually("it is sampled", || !top().is_empty());
        process.signal(Signal::STOP);
        resting.push(process);
        if top().contains("work") {
            named += 1
        } else {
            sleep(1.0)
        }
        named == 9
    });
    assert!(daemon.counter("memory_sheds") > 0);
    assert!(lab.read("log").contains("memory is short under the cgroup's limit of 128.0 MiB"));

    drop(resting);
    eventually("there is room again", || own_memory(&daemon) < 64 * MIB);
    // Names are read a part at a time, and symbols at once.
    inflate(&lab, "big-text", ".strtab", 200 * MIB);
    lab.run("./big-text plain 0.2");
    daemon.export("--name big-text").assert_share("*;main;plain;work;*", 0.8);
    inflate(&lab, "big-names", ".symtab", 200 * MIB);
    lab.run("./big-names plain 0.2");
    daemon.export("--name big-names").assert_whole(0.8).assert_share("*;big-names+0x*", 0.8);
    assert!(daemon.ask("top --name big-names").ok().stderr.contains("what a memory limit leaves"));
    daemon.stop();
}

#[test]
fn a_query_that_would_pass_the_memory_limit_is_refused() {
    let lab = lab!();
    lab.run("python3 $SOURCE/tools/make_wide.py 1000000 > wide.c; cc -O0 wide.c -o wide");
    let group = Cgroup::with_memory(128 * MIB);
    let daemon = lab.daemon_under(&group.wrapper(), "--name wide --frequency 1999");
    eventually("there are many stacks", || {
        lab.run("./wide 1");
        daemon.ask("status --json").json()["samples"].as_u64() > Some(6000)
    });
    // The ring takes 16 MiB, Python a few, and queries must leave 8.
    let bytes = 94 * MIB - own_memory(&daemon);
    let script = format!("ballast = b\"1\" * {bytes}; print(1, flush=True); input()");
    let mut neighbour = lab.spawn(&format!("{} python3 -Sc '{script}'", group.wrapper()));
    assert_eq!(neighbour.read_line(), "1");
    daemon.ask("top").fails(1, "memory limit");
    neighbour.send_line();
    assert_eq!(neighbour.wait(), Some(0));
    daemon.export("").assert_share("*;main;*", 0.95);
    daemon.stop();
}

#[test]
fn nothing_is_written_while_nothing_is_sampled() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("--name shapes");
    lab.run("./shapes plain 0.2");
    daemon.export("");
    sleep(0.5);
    daemon.export("");
    let traces = || {
        (lab.run("stat -c '%n %s %y' data data/*").stdout, daemon.proc().io().unwrap().write_bytes)
    };
    let before = traces();
    sleep(6.5);
    assert_eq!(traces(), before);
}
