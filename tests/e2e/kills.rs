//! SIGKILL at any moment.

use std::time::{Duration, Instant};

use crate::support::{Lab, sleep};

const LANES: u64 = 10;
/// `cargo xtask kills` asks for more.
const KILLS: u64 = 50;
/// A partition then lasts for 3 seconds.
const DAEMON: &str = "profiler run --attach none --name steady --retention 24s \
                      --data-dir data --socket socket --http off 2>>log";

fn now() -> f64 {
    jiff::Timestamp::now().as_millisecond() as f64 / 1000.0
}

/// Also gives what the command had to say about them.
fn samples(lab: &Lab, source: &str, from: f64, to: f64) -> (u64, String) {
    let outcome = lab.try_run(&format!("profiler ps --json {source} --from {from} --to {to}"));
    let listing: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
    (listing[0]["samples"].as_u64().unwrap_or(0), outcome.stderr)
}

/// Kills it while it starts, after a good while, or among its writes. Gives the seconds that were lost.
fn kill_once(lab: &Lab, kind: u64, random: &mut fastrand::Rng) -> f64 {
    let (life, write) = match kind {
        0 => (random.u64(0..700), 0),
        1 => (random.u64(6000..9000), 0),
        // It finishes what the last one left, and makes a partition.
        2 => (9000, random.u32(1..50)),
        _ => (9000, random.u32(50..250)),
    };
    let story = format!("killed after {life} ms, or at write {write}");
    lab.run("rm -f socket");
    let mut daemon = lab.spawn(&format!("env LD_PRELOAD=./bad_disk.so KILL_AT={write} {DAEMON}"));
    let (mut began, mut ready, mut seen) = (Instant::now(), None, None);
    while began.elapsed() < Duration::from_millis(life) && daemon.0.try_wait().unwrap().is_none() {
        match ready {
            None if kind != 0 && lab.path("socket").exists() => {
                (began, ready) = (Instant::now(), Some(now()));
            }
            // Each query causes a commit.
            Some(from) if write > 0 => {
                sleep(0.4);
                let to = now();
                let (count, _) = samples(lab, "--socket socket", from, to);
                seen = Some((from, to, count)).filter(|_| count > 0).or(seen);
            }
            _ => sleep(0.02),
        }
    }
    daemon.0.kill().unwrap();
    let killed = now();
    assert_eq!(daemon.wait(), None, "{story}: {}", lab.read("log"));

    let status = lab.run("profiler status --json --data-dir data").json();
    assert_eq!(status["warnings"], serde_json::json!([]), "{story}");
    if let Some((from, to, count)) = seen {
        assert!(samples(lab, "--data-dir data", from, to).0 >= count, "{story}");
    }
    if let Some(from) = ready.filter(|from| from + 5.9 < killed) {
        let (count, told) = samples(lab, "--data-dir data", from, killed - 5.0);
        assert!(count > 0 && !told.contains("no history"), "{story}: {told}");
    }
    let stored = status["stored_window"]["to"].as_str().map(|it| it.parse().unwrap());
    let stored = stored.map_or(0.0, |it: jiff::Timestamp| it.as_millisecond() as f64 / 1000.0);
    let lost = ready.map_or(0.0, |from| killed - stored.max(from));
    assert!(lost < 5.0, "{story}: {status}");
    lost
}

#[test]
fn after_each_kill_the_store_opens_and_lacks_only_the_last_seconds() {
    let lab = lab!();
    lab.compile("split", "steady", "");
    lab.compile("bad_disk", "bad_disk.so", "-shared -fPIC");
    let kills = std::env::var("PROFILER_TEST_KILLS").map_or(KILLS, |it| it.parse().unwrap());
    let _steady = lab.spawn("./steady 86400 20 50");
    let run_lane = |lane| {
        let own = lab.another();
        let mut random = fastrand::Rng::with_seed(lane);
        own.run(&format!("mkdir data; cp {} .", lab.path("bad_disk.so").display()));
        let rounds = 0..kills.div_ceil(LANES);
        let losses = rounds.map(|round| kill_once(&own, (lane + round) % 4, &mut random));
        let most_lost = losses.fold(0.0, f64::max);
        let log = own.read("log");
        assert!(!log.contains("cannot"), "{log}");
        own.daemon("--name steady --http off").stop();
        // Each partition has been finished, and none set aside.
        assert_eq!(own.run("ls data | grep -v 'profile[.]db$'").stdout, "lock\n");
        most_lost
    };
    let most_lost = std::thread::scope(|scope| {
        let lanes = Vec::from_iter((0..LANES).map(|lane| scope.spawn(move || run_lane(lane))));
        lanes.into_iter().map(|lane| lane.join().unwrap()).fold(0.0, f64::max)
    });
    println!("{kills} kills left every store sound, and none lost more than {most_lost:.1} s");
}
