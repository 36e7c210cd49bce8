//! `profiler explain` on programs with planted faults. Those of .NET are in `dotnet/events.rs`.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Cgroup, Daemon, Lab, Running, assert_near, eventually, now, sleep};

/// Enough samples for windows of 3 seconds.
const SAMPLING: &str = "--frequency 499 --thread-time";

/// Runs a fault, and gives the options for its window.
fn plant(app: &mut Running, fault: &str) -> String {
    let from = now();
    writeln!(app.0.stdin.as_mut().unwrap(), "{fault}").unwrap();
    assert_eq!(app.read_line().trim(), "done");
    format!("--from {from} --to {}", now())
}

fn start(lab: &Lab, command: &str) -> Running {
    let mut app = lab.spawn(command);
    assert_eq!(app.read_line().trim(), "ready");
    app
}

/// The first finding must be of `kind` and name `function`, and its command must show that function.
#[track_caller]
pub fn assert_explained(lab: &Lab, query: &str, kind: &str, function: &str) -> Value {
    let findings = lab.run(&format!("profiler explain --json {query}")).json();
    // On a busy machine, any of these programs also waits for a CPU.
    let is_planted = |it: &&Value| kind == "cpu_wait" || it["kind"] != "cpu_wait";
    let first = findings.as_array().unwrap().iter().find(is_planted).expect("nothing was found");
    assert_eq!(first["kind"], kind, "{findings:#}");
    println!("{}", first["summary"]);
    let functions = first["functions"].as_array().unwrap();
    assert!(functions.iter().any(|it| it.as_str().unwrap().contains(function)), "{first:#}");
    let evidence = lab.run(first["command"].as_str().unwrap()).stdout;
    let expected =
        if kind == "short_processes" { first["process"].as_str().unwrap() } else { function };
    assert!(evidence.contains(expected), "{evidence}");
    first.clone()
}

fn start_native<'a>(lab: &'a Lab, wrapper: &str) -> (Running, Daemon<'a>) {
    let name = lab.unique("shop");
    lab.compile("planted/faults", &name, "-pthread");
    let daemon = lab.daemon(&format!("{SAMPLING} --name {name}"));
    (start(lab, &format!("{wrapper} ./{name}")), daemon)
}

#[test]
fn each_fault_of_a_native_program_comes_first_and_health_is_quiet() {
    let lab = lab!();
    let (mut app, daemon) = start_native(&lab, "");
    let from = now();
    sleep(3.0);
    let base = format!("--base-from {from} --base-to {}", now());
    let healthy = now();
    sleep(3.0);
    let query = format!("explain --from {healthy} --to {} {base}", now());
    let text = daemon.ask(&query).ok().stdout;
    let is_quiet =
        text.contains("Nothing looks wrong. The busiest was shop") && text.contains(" serve.");
    let is_host_busy = text.contains("waiting for a CPU") && !text.contains("\n2. ");
    assert!(is_quiet || is_host_busy, "{text}");

    let faults = [
        ("render_report", "cpu_rise"),
        ("load_image", "kernel"),
        ("run_hook", "short_processes"),
        ("update_stock", "lock_contention"),
        ("share_one_cpu", "cpu_wait"),
    ];
    let windows = faults.map(|(fault, _)| plant(&mut app, fault));
    daemon.stop();
    for ((fault, kind), window) in faults.into_iter().zip(&windows) {
        assert_explained(&lab, &format!("--data-dir data {window} {base}"), kind, fault);
    }
    let rise =
        assert_explained(&lab, &format!("--data-dir data {}", windows[0]), "cpu_rise", "memchr");
    assert!(
        rise["summary"].as_str().unwrap().contains("handle_requests > render_report > "),
        "{rise}"
    );

    let without_base = lab.run("profiler explain --data-dir data --last 1h").stdout;
    assert!(without_base.contains("- changes: there is no history just before"), "{without_base}");
    assert!(
        without_base.contains("1. shop") && without_base.contains("for a lock"),
        "{without_base}"
    );
}

#[test]
fn throttling_agrees_with_the_kernel_and_shows_on_the_page() {
    let lab = lab!();
    let cgroup = Cgroup::with_cpu_percent(20);
    let (mut app, daemon) = start_native(&lab, &cgroup.wrapper());
    // Within a second of its first 50 ms, the daemon starts to watch the cgroup.
    eventually("the program has used some CPU time", || {
        daemon.ask("status --json").json()["samples"].as_u64() > Some(30)
    });
    sleep(2.0);
    let (from, before) = (now() - 1000, cgroup.throttled_seconds());
    let window = plant(&mut app, "render_report");
    sleep(1.5);
    let (to, throttled) = (now(), cgroup.throttled_seconds() - before);
    let query = format!("--socket socket {window}");
    assert_explained(&lab, &query, "cpu_throttling", "render_report");

    let argument = json!({"link": daemon.link(), "from": from, "to": to});
    let seconds = lab.browse("explain", &argument.to_string()).stdout;
    assert_near(seconds.trim().parse().unwrap(), throttled, 0.15 * throttled);
}

#[test]
fn faults_are_found_in_go_java_python_and_node() {
    let lab = lab!();
    lab.run("go build -o garbage $SOURCE/workloads/planted/garbage.go; javac -d . $SOURCE/workloads/planted/Convoy.java");
    let cases = [
        ("./garbage", "gc", "main.renderPage"),
        ("java -cp . Convoy", "lock_contention", "Convoy.updateStock"),
        ("/usr/bin/python3 $SOURCE/workloads/planted/report.py", "cpu_rise", "save_report"),
        ("$TOOLS/node-22/bin/node $SOURCE/workloads/planted/garbage.js", "gc", "openSessions"),
    ];
    let mut apps = cases.map(|(command, ..)| start(&lab, command));
    let pids = apps.each_ref().map(|app| app.pid().to_string());
    let daemon = lab.daemon(&format!("{SAMPLING} --pid {}", pids.join(",")));
    sleep(2.5);
    let windows = apps.each_mut().map(|app| plant(app, ""));
    daemon.stop();
    for (((_, kind, function), window), pid) in cases.into_iter().zip(windows).zip(pids) {
        assert_explained(&lab, &format!("--data-dir data {window} --pid {pid}"), kind, function);
    }
}
