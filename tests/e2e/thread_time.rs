//! Time off a CPU, of programs that wait in known places.

use std::collections::BTreeMap;

use procfs::CurrentSI;
use rustix::process::Signal;

use crate::support::{Folded, Lab, Running, assert_near, eventually, sleep};

fn start(lab: &Lab, arguments: &str) -> Running {
    lab.compile("waits", "waits", "");
    let mut program = lab.spawn(&format!("./waits {arguments}"));
    assert_eq!(program.read_line(), "ready");
    program
}

fn collect(lab: &Lab, pid: u32, seconds: u32) -> Folded {
    lab.run(&format!("profiler collect a -threadtime -pid {pid} -collectsec {seconds}"));
    lab.trace("--thread-time a.trace.zip")
}

/// In milliseconds.
fn by_thread(trace: &Folded) -> Vec<f64> {
    let mut threads = BTreeMap::<_, f64>::new();
    for (stack, millis) in &trace.0 {
        *threads.entry(stack.split(';').nth(1).unwrap()).or_default() += millis;
    }
    threads.into_values().collect()
}

#[track_caller]
fn assert_threads_fill(trace: &Folded, threads: usize, millis: f64, tolerance: f64) {
    assert_eq!(by_thread(trace).len(), threads, "{trace}");
    by_thread(trace).into_iter().for_each(|it| assert_near(it, millis, millis * tolerance));
}

/// How long the hypervisor has kept this machine's CPUs from running, in all.
fn stolen_millis() -> f64 {
    procfs::KernelStats::current().unwrap().total.steal_ms().unwrap_or(0) as f64
}

/// The whole life of a program. A window within it would not do for waits that are too many to
/// sample, since their time is spread evenly over up to 5 seconds.
struct Recording {
    trace: Folded,
    stdout: String,
    /// A CPU that does not run takes no samples, and the scheduler charges that time to nobody.
    stolen_millis: f64,
}

impl Recording {
    fn of(lab: &Lab, command: &str) -> Self {
        let before = stolen_millis();
        let line = "profiler record --thread-time --frequency 997 -o a.trace.zip";
        let stdout = lab.run(&format!("{line} -- {command}")).stdout;
        let stolen_millis = stolen_millis() - before;
        Self { trace: lab.trace("--thread-time a.trace.zip"), stdout, stolen_millis }
    }

    /// Within 5%, apart from what the hypervisor took.
    #[track_caller]
    fn assert_threads_fill(&self, threads: usize, life: f64) {
        let Self { trace, stolen_millis, .. } = self;
        assert_eq!(by_thread(trace).len(), threads, "{trace}");
        for millis in by_thread(trace) {
            assert!(
                (0.95 * life - stolen_millis..=1.05 * life).contains(&millis),
                "{millis} ms of {life}, with {stolen_millis} stolen, in\n{trace}"
            );
        }
    }
}

fn window(from: jiff::Timestamp, millis: i64) -> String {
    format!("--from {from} --to {}", from + jiff::SignedDuration::from_millis(millis))
}

#[test]
fn split_naps_for_three_quarters() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let split = lab.spawn("./split 12 20 150");
    let trace = collect(&lab, split.pid(), 10);
    assert_threads_fill(&trace, 1, 10_000.0, 0.05);
    let napping =
        "*;split!_start;*;split!main;split!nap;*nanosleep*;state![sleeping];BLOCKED_TIME;";
    assert_near(trace.with(napping).total(), 7500.0, 375.0);
    // Other programs may take some of its turn, which is then no fault of ours.
    let delayed = trace.with("*;split!descend;*![waiting for CPU];*").total();
    assert_near(trace.with("*;CPU_TIME;").total() + delayed, 2500.0, 250.0);
    trace.assert_none("*!bpf_*");
}

#[test]
fn each_thread_of_a_convoy_and_a_ping_pong_fills_its_life() {
    let lab = lab!();
    lab.compile("waits", "waits", "");
    let convoy = Recording::of(&lab, "./waits convoy 4 4");
    convoy.assert_threads_fill(5, 4000.0);
    convoy.trace.assert_share("*;waits!queue_up;*mutex_*lock*;kernel!*;BLOCKED_TIME;", 0.4);

    let ping_pong = Recording::of(&lab, "taskset -c 0 ./waits ping_pong 4");
    ping_pong.assert_threads_fill(2, 4000.0);
    ping_pong.trace.assert_share("*;waits!p*ng;libc.so.6!*", 0.9);
}

/// Gives the pair's life, and each thread's id and its time on or in line for a CPU, in milliseconds.
fn ping_pong_across_cpus(lab: &Lab, burst_micros: u32) -> (Recording, f64, [(String, f64); 2]) {
    lab.compile("waits", "waits", "");
    let recording = Recording::of(lab, &format!("./waits apart 4 {burst_micros}"));
    let said: Vec<_> = recording.stdout.split_whitespace().collect();
    let ["ready", _trips, life, ping, ping_runnable, pong, pong_runnable] = said[..] else {
        panic!("{said:?}");
    };
    let life = life.parse().unwrap();
    let threads = [(ping, ping_runnable), (pong, pong_runnable)]
        .map(|(id, runnable)| (id.to_owned(), runnable.parse().unwrap()));
    (recording, life, threads)
}

#[test]
fn each_thread_of_a_ping_pong_across_cpus_fills_its_life() {
    let lab = lab!();
    let (recording, life, _) = ping_pong_across_cpus(&lab, 300);
    recording.assert_threads_fill(2, life);
}

/// Samples of bursts this short are off by some percent of the life, so the scheduler's own clock stands
/// in for them in the lower bound. If the CPUs' ticks came together, a thread could gain 35 to 50%.
#[test]
fn the_fastest_ping_pong_across_cpus_loses_no_sleep_and_gains_no_time() {
    let lab = lab!();
    let (Recording { trace, stolen_millis, .. }, life, threads) = ping_pong_across_cpus(&lab, 0);
    assert_eq!(by_thread(&trace).len(), 2, "{trace}");
    for (id, runnable) in threads {
        let own = trace.with(&format!("*;Thread ({id});*"));
        let asleep = own.with("*;state![sleeping];*").total();
        assert!(
            asleep + runnable + stolen_millis >= 0.95 * life,
            "{asleep} ms asleep, {runnable} runnable and {stolen_millis} stolen, of {life}"
        );
        println!("{:.0} ms of {life}", own.total());
        assert!(own.with("*;CPU_TIME;").total() > 0.0 && own.total() <= 1.15 * life, "{own}");
    }
}

#[test]
fn a_thread_that_sleeps_briefly_fills_its_life() {
    let lab = lab!();
    lab.compile("waits", "waits", "");
    let Recording { trace, stolen_millis, .. } = Recording::of(&lab, "./waits naps 4");
    let shown = trace.total();
    println!("{shown:.0} ms of 4000");
    assert!((3920.0 - stolen_millis..=4120.0).contains(&shown), "{stolen_millis} stolen\n{trace}");
    trace.with("*;CPU_TIME;").assert_share("*;waits!naps;*", 0.95);
}

#[test]
fn many_short_waits_and_a_few_long_ones_each_get_their_time() {
    let lab = lab!();
    lab.compile("waits", "waits", "");
    // A CPU that idles is slow to wake, and the thread's own clock would count that wait as running.
    lab.compile("split", "split", "");
    let _awake = lab.spawn("taskset -c 0 chrt --idle 0 ./split 60");
    let said = lab
        .run("profiler record --thread-time -o a.trace.zip -- taskset -c 0 ./waits mixed 6")
        .stdout;
    let [short, medium] =
        [1, 2].map(|it| said.split_whitespace().nth(it).unwrap().parse::<f64>().unwrap() * 1000.0);
    let blocked = lab.trace("--thread-time a.trace.zip").with("*;BLOCKED_TIME;");
    assert_near(blocked.with("*;waits!short_wait;*").total(), short, 0.07 * short);
    assert_near(blocked.with("*;waits!medium_wait;*").total(), medium, 0.05 * medium);
    assert_near(blocked.with("*;waits!wait_once;waits!one_long_wait;*").total(), 6000.0, 100.0);
}

#[test]
fn states_are_told_apart_in_every_result() {
    let lab = lab!();
    let program = start(&lab, "states 60");
    let daemon = lab.daemon(&format!("--thread-time --frequency 499 --pid {}", program.pid()));
    let window = window(jiff::Timestamp::now(), 3000);
    sleep(3.1);

    let states = &daemon.ps(&format!("--thread-time {window}"))[0]["states"];
    let seconds = |state: &str| states[format!("{state}_ns")].as_f64().unwrap() / 1e9;
    assert_near(seconds("sleeping"), 3.0, 0.01);
    assert_near(seconds("uninterruptible"), 3.0, 0.01);
    assert_near(seconds("running") + seconds("runnable"), 6.0, 0.3);
    assert!(seconds("runnable") > 2.8, "{states}");

    let folded = daemon.export(&format!("--thread-time {window}"));
    folded.assert_share("waits;_start;*;main;one_long_wait;*nanosleep*;[sleeping];", 0.24);
    folded.assert_share("waits;*;await_child;*vfork*;[uninterruptible];", 0.24);
    folded.assert_share("waits;*;compete;work;*[waiting for CPU];", 0.2);
    assert_near(folded.total(), 12.0 * 499.0, 0.3 * 499.0);

    let top = daemon.ask(&format!("top --thread-time --json {window}")).json();
    let is_vfork = |it: &&serde_json::Value| it["name"].as_str().unwrap().ends_with("vfork");
    let vfork = top.as_array().unwrap().iter().find(is_vfork).unwrap();
    assert_eq!(vfork["self_states"]["uninterruptible_ns"], 3_000_000_000_u64);

    daemon.ask(&format!("export --thread-time {window} -o a.svg all.trace.zip")).ok();
    daemon.ask(&format!("export {window} -o cpu.trace.zip")).ok();
    assert!(lab.read("a.svg").contains("[uninterruptible]"));
    assert_eq!(lab.trace("all.trace.zip").0, lab.trace("cpu.trace.zip").0);
    daemon.export(&window).assert_none("*[sleeping]*");
}

#[test]
fn a_deadlock_from_before_the_start_is_in_every_window() {
    let lab = lab!(parallel);
    let program = start(&lab, "deadlock 600");
    // Partitions last 4 seconds.
    let mut daemon = lab.daemon(&format!("--thread-time --retention 32s --pid {}", program.pid()));
    let began = jiff::Timestamp::now();
    let check = |source: &str, after: i64, millis: i64| {
        let window = window(began + jiff::SignedDuration::from_millis(after), millis);
        lab.run(&format!("profiler export --thread-time {source} {window} -o a.trace.zip"));
        let trace = lab.trace("--thread-time a.trace.zip");
        assert_threads_fill(&trace, 3, millis as f64, 0.001);
        trace.assert_share(
            "*;waits!take_both;*mutex_lock*;kernel!futex_wait*;state![sleeping];*",
            0.66,
        );
    };
    sleep(1.0);
    check("--socket socket", 200, 500);
    sleep(20.0);
    check("--socket socket", 0, 20_500);
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    check("--data-dir data", 0, 20_500);
    check("--data-dir data", 15_000, 250);
}

#[test]
fn ten_thousand_idle_threads_are_written_once() {
    let lab = lab!();
    let program = start(&lab, "idle 600 10000");
    let daemon = lab.daemon(&format!("--thread-time --pid {}", program.pid()));
    let written = || daemon.proc().io().unwrap().wchar;
    sleep(15.0);
    let before = written();
    sleep(6.0);
    assert!(written() - before < 50_000, "{}", written() - before);
    let folded = daemon.export("--thread-time --last 2s");
    assert_near(folded.with("waits;*;idle;pause;*").total(), 10_000.0 * 2.0 * 97.0, 1000.0);
    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);

    drop(program);
    eventually("their waits end", || daemon.ask("top --thread-time --last 1s").code == Some(1));
}

#[test]
fn blocked_time_survives_a_full_ring() {
    let lab = lab!();
    let program = start(&lab, "dozing 60 20");
    let daemon = lab.daemon(&format!("--thread-time --frequency 3000 --pid {}", program.pid()));
    let began = jiff::Timestamp::now();
    sleep(1.0);
    daemon.process.signal(Signal::STOP);
    // The daemon has not yet told the sampler to leave these out.
    lab.compile("shapes", "shapes", "");
    lab.run("./shapes over_hole 2");
    daemon.process.signal(Signal::CONT);
    sleep(2.0);
    let millis = began.duration_until(jiff::Timestamp::now()).as_millis() as i64;
    daemon.ask(&format!("export --thread-time {} -o a.trace.zip", window(began, millis))).ok();
    assert!(daemon.counter("ring_full") > 0);
    assert_threads_fill(&lab.trace("--thread-time a.trace.zip"), 21, millis as f64, 0.03);
}

#[test]
fn asking_for_what_was_not_recorded_is_an_error() {
    let lab = lab!(parallel);
    let program = start(&lab, "states 60");
    let daemon = lab.daemon(&format!("--pid {}", program.pid()));
    eventually("it is sampled", || daemon.ask("top").code == Some(0));
    daemon.ask("top --thread-time").fails(1, "start `profiler run` with --thread-time");
    daemon.stop();
    let daemon = lab.daemon(&format!("--thread-time --pid {}", program.pid()));
    assert!(daemon.ask("top --thread-time").ok().stderr.contains("ran without --thread-time"));
}

#[test]
fn a_container_that_blocks_before_it_has_its_name_is_found_by_it() {
    let lab = lab!();
    lab.compile("waits", "app/rootfs/waits", "-static");
    lab.run("mkdir -p var/lib");
    let daemon = lab.daemon_under(
        "unshare --mount sh -c 'mount --bind var /var; exec \"$@\"' -",
        "--thread-time --container shop",
    );
    let mut container =
        lab.container("app", "ab", "docker/ID", &[], &["/waits", "deadlock", "600"]);
    container.runc.read_line();
    sleep(1.0);
    let config = format!("var/lib/docker/containers/{}/config.v2.json", container.id);
    lab.write(&config, r#"{"Name": "/shop"}"#);
    eventually("it shows", || daemon.ask("top --thread-time --container shop").code == Some(0));
    daemon.export("--thread-time --last 1s").assert_share("waits;*;take_both;*", 0.66);
}
