//! Hosts and queries that ask much of the daemon.

use crate::support::{Cgroup, Daemon, Lab, assert_near, eventually};

const MIB: u64 = 1 << 20;

/// Gives the daemon that watched them, and their time on a CPU in seconds.
fn run_workers<'a>(lab: &'a Lab, arguments: &str, options: &str) -> (Daemon<'a>, f64) {
    lab.compile("workers", "workers", "");
    let mut parent = lab.spawn(&format!("./workers {arguments}"));
    parent.read_line();
    let daemon = lab.daemon(&format!("--name workers {options}"));
    parent.send_line();
    (daemon, parent.read_line().parse().unwrap())
}

#[test]
fn a_hundred_busy_processes_for_each_cpu_cost_no_sample() {
    let lab = lab!();
    let workers = 100 * std::thread::available_parallelism().unwrap().get();
    let (daemon, seconds) =
        run_workers(&lab, &format!("{workers} 0 30 0.06"), "--thread-time --frequency 499");
    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
    let profile = daemon.export("").with("*;main;descend;*;work;*");
    assert_near(profile.total(), 499.0 * seconds, 0.1 * 499.0 * seconds);
}

#[test]
fn forked_workers_with_many_mappings_cost_no_sample() {
    for arguments in ["100 10000 0 0.06", "1000 1000 0 0.006"] {
        let lab = lab!();
        let (daemon, seconds) = run_workers(&lab, arguments, "--frequency 499");
        assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
        let profile = daemon.export("").with("*;main;descend;work;*");
        assert!(profile.total() > 0.9 * 499.0 * seconds, "{seconds} s in\n{profile}");
        println!("{arguments}: {:?} KiB at the peak", daemon.proc().status().unwrap().vmhwm);
    }
}

#[test]
fn large_exports_and_queries_at_once_fit_a_memory_limit() {
    let lab = lab!();
    // Each run gets a seed of its own, or it would take the paths of the last.
    lab.run(
        "python3 $SOURCE/tools/make_wide.py 1000000 | sed 's/word served = 0;/& srand48(getpid());/' > wide.c
         cc -O0 -include unistd.h wide.c -o wide",
    );
    let group = Cgroup::with_memory(128 * MIB);
    let daemon = lab.daemon_under(&group.wrapper(), "--name wide --frequency 1999");
    eventually("there are many stacks", || {
        lab.run("./wide 1 & ./wide 1; wait");
        daemon.ask("status --json").json()["samples"].as_u64() > Some(33_000)
    });
    let _busy = lab.spawn("./wide 100");
    let told = daemon.ask("export -o a.svg a.speedscope.json a.folded a.pb.gz a.trace.zip").ok();
    let profile = lab.folded("a.folded");
    assert!(profile.0.len() > 27_000, "{} stacks: {}{profile}", profile.0.len(), told.stderr);

    lab.run("for i in $(seq 12); do profiler top --socket socket >/dev/null 2>>told && echo >>done & done; wait");
    let refused = lab.read("told").matches("while other queries run").count();
    let answered = lab.read("done").len();
    assert!(answered > 0 && answered + refused == 12, "{answered}: {}", lab.read("told"));
    println!("{answered} answered and {refused} refused");
    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
    daemon.stop();
}

#[test]
fn a_rate_that_takes_two_shards_keeps_the_time_of_each_process() {
    let lab = lab!();
    lab.compile("split", "split", "");
    // With thread time, this is over the rate of one shard on any host with two CPUs.
    let daemon = lab.daemon("--name split --thread-time --frequency 3200");
    let names = daemon.proc().tasks().unwrap().map(|it| it.unwrap().stat().unwrap().comm);
    assert!(names.filter(|name| name == "shard").count() >= 1);
    let told = lab.run("for i in $(seq 12); do ./split 2 20 500 & done; wait").stdout;
    let seconds: f64 = told.lines().map(|line| line.parse::<f64>().unwrap()).sum();

    assert_eq!(daemon.ask("status --json").json()["lost_samples"], 0);
    let profile = daemon.export("");
    assert_near(profile.total(), 3200.0 * seconds, 0.15 * 3200.0 * seconds);
    profile.assert_share("*;main;descend;*;spin;*", 0.9);
    let listing = daemon.ask("ps --thread-time --json").json();
    let lives = Vec::from_iter(listing.as_array().unwrap().iter().map(|it| &it["time_ns"]));
    assert_eq!(lives.len(), 12, "{listing}");
    // The last nap can begin just before the end.
    assert!(lives.iter().all(|it| (1.8e9..2.9e9).contains(&it.as_f64().unwrap())), "{listing}");
    daemon.stop();
}
