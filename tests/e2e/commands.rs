//! The command line as people use it.

use rustix::process::Signal;

use crate::support::{eventually, sleep};

#[test]
fn queries_agree_with_each_other() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let daemon = lab.daemon("--frequency 499");
    let mut split = lab.spawn("./split 2");
    let pid = split.pid();
    let mut watch =
        lab.spawn(&format!("profiler watch --socket socket --json --interval 500ms --pid {pid}"));
    let interval: serde_json::Value = serde_json::from_str(&watch.read_line()).unwrap();
    assert_eq!(
        (&interval["functions"][0]["name"], &interval["processes"][0]["pid"]),
        (&"spin".into(), &pid.into())
    );
    watch.signal(Signal::INT);
    assert_eq!(watch.wait(), Some(0));
    split.wait();

    let (profile, processes) = (daemon.export("--name 'sp*t'"), daemon.ps("--name split"));
    assert_eq!(processes.len(), 1);
    assert_eq!((&processes[0]["pid"], &processes[0]["ns_pid"]), (&pid.into(), &pid.into()));
    assert_eq!(processes[0]["samples"].as_f64(), Some(profile.total()));
    assert_eq!(
        daemon.export(&format!("--tid {pid} --name split --from '1 Min ago' --to now")).total(),
        profile.total()
    );
    let top = daemon.ask("top --name split --json").json();
    assert_eq!(
        (&top[0]["name"], top[0]["self_samples"].as_f64()),
        (&"spin".into(), Some(profile.with("*;spin;").total()))
    );
    let descend = top.as_array().unwrap().iter().find(|it| it["name"] == "descend").unwrap();
    assert_eq!(descend["total_samples"].as_f64(), Some(profile.with("*;descend;*").total()));
    let status = daemon.ask("status --json").json();
    assert!(status["samples"].as_f64().unwrap() >= profile.total() && status["lost_samples"] == 0);
    let table = daemon.ask("top --name split").ok().stdout;
    assert!(
        table.lines().nth(2).unwrap().split_whitespace().skip(3).eq(["split", "spin"]),
        "{table}"
    );
    assert!(
        daemon.ask("ps").ok().stdout.contains("split")
            && daemon.ask("status").ok().stdout.contains("499 Hz")
    );
    daemon.export("").assert_none("swapper*");

    daemon.stop();
    lab.run("profiler export --data-dir data --name split -o offline.FOLDED");
    assert_eq!(lab.folded("offline.FOLDED").0, profile.0);
}

#[test]
fn an_empty_result_says_why_and_writes_nothing() {
    let lab = lab!();
    let daemon = lab.daemon("");
    let sleeper = lab.spawn("sleep 100");
    lab.run("timeout 0.3 sh -c 'while :; do :; done' || true");
    daemon
        .ask("export -o a.svg --from '2020-01-01 00:00' --to '2020-01-02'")
        .fails(1, "outside the stored range");
    daemon.ask("export -o a.svg --name nothing-at-all").fails(1, "no such process");
    eventually("the sleeper is idle", || {
        daemon.ask(&format!("top --last 200ms --pid {}", sleeper.pid())).stderr.contains("was idle")
    });
    lab.try_run("profiler record -o a.svg --frequency 1 --name none --duration 100ms")
        .fails(1, "no such process");
    lab.try_run("profiler record -o a.svg --pid 4194303").fails(1, "no such process");
    assert_eq!(lab.run("ls -A").stdout, "bin\ndata\nlog\nsocket\n");
}

#[test]
fn mistakes_get_one_clear_message() {
    let lab = lab!(parallel);
    for (line, code, message) in [
        ("record -o a.txt", 2, "must end in one of .svg"),
        ("record -o a.svg --duration 10", 2, "needs a unit"),
        ("record -o a.svg --frequency 0", 2, "from 1 to 10000"),
        ("record -o missing/a.svg", 1, "its folder does not exist"),
        ("record -o a.svg -- ./missing", 1, "cannot run ./missing"),
        ("run --max-disk lots", 2, "expected a size"),
        ("run --data-dir /dev/null/data --socket socket", 1, "cannot use /dev/null/data"),
        ("top --from 01/02/2026", 2, "ambiguous"),
        ("top --from '1m ago' --to '2m ago'", 2, "--from must be before --to"),
        ("top --last 1m --from 03:12", 2, "cannot be used with"),
        ("top --socket missing", 1, "start one with `profiler run`"),
        ("top --data-dir missing", 1, "cannot read the data folder"),
        ("top --data-dir bin", 1, "the store is empty"),
        ("watch --data-dir bin", 1, "needs a running daemon"),
    ] {
        let outcome = lab.try_run(&format!("profiler {line}")).fails(code, message);
        assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
    }
    assert_eq!(lab.run("ls -A").stdout, "bin\n");
}

#[test]
fn ctrl_c_still_writes_the_file_and_ends_the_command() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let mut record =
        lab.spawn("profiler record -o a.folded -- sh -c 'echo $$; exec ./split 100' 2>log");
    let pid = record.read_line();
    sleep(1.0);
    record.signal(Signal::INT);
    assert_eq!(record.wait(), Some(0), "{}", lab.read("log"));
    lab.folded("a.folded").assert_share("split;*;spin;*", 0.9);
    assert!(!std::path::Path::new(&format!("/proc/{pid}")).exists());
}

#[test]
fn record_keeps_a_command_and_its_descendants_only() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "");
    lab.run("cp shapes bystander");
    let bystander = lab.spawn("./bystander plain 100");
    lab.try_run("profiler record -o a.folded -- sh -c '(./shapes plain 0.5; true); exit 3'")
        .fails(1, "exited with status 3");
    lab.folded("a.folded")
        .assert_share("shapes;*", 0.9)
        .assert_none("bystander;*")
        .assert_none("profiler;*");
    // Long enough for the sampler to be told to skip the others.
    let _other = lab.spawn("./shapes plain 100");
    lab.run(&format!("profiler record -o a.folded --duration 6s --pid {}", bystander.pid()));
    lab.folded("a.folded").assert_share("bystander;*;main;plain;work;*", 1.0);
}
