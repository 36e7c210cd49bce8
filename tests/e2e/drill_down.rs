//! From a table to its cause: callers, focus, threads and the code that waits.

use serde_json::Value;

use crate::support::{Lab, eventually};

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

/// The output of a command on a terminal of this width.
fn on_terminal(lab: &Lab, columns: usize, command: &str) -> String {
    lab.write("line.sh", format!("stty cols {columns} rows 24; {command} 2>/dev/null"));
    lab.run(r#"python3 -c 'import pty; pty.spawn(["sh", "line.sh"])' </dev/null"#).stdout
}

#[test]
fn top_follows_calls_and_filters_stacks() {
    let lab = lab!(parallel);
    lab.run("cp -r $SOURCE/fixtures/format-1 data");
    let line = "profiler top --data-dir data --from 1000000000";
    let top = |options: &str| lab.try_run(&format!("{line} {options}"));
    lab.run("profiler export --data-dir data --from 1000000000 -o all.folded");
    let all = lab.folded("all.folded");
    let heavy = all.with("*;heavy;*").total();
    assert!(0.0 < heavy && heavy < all.total());

    let by_total = top("--sort total -n 0 --json").json();
    let totals =
        Vec::from_iter(by_total.as_array().unwrap().iter().map(|it| it["total_time_ns"].as_u64()));
    assert!(totals.is_sorted_by(|a, b| a >= b) && by_total != top("-n 0 --json").json());

    let function = by_total.as_array().unwrap().iter().find(|it| it["name"] == "heavy").unwrap();
    let callers = top("--callers heavy --json").json();
    assert_eq!(names(&callers), ["descend"]);
    assert_eq!(callers[0]["total_time_ns"], function["total_time_ns"]);
    let callees = top("--callees split!descend --json").json();
    assert!(names(&callees).contains(&"heavy") && callees[0]["relation"] == "callee");
    assert!(top("--callers heavy").ok().stdout.contains("100.0%"));
    top("--callers heav").fails(1, "these are similar:\n  split!heavy");

    for (option, samples) in [("--focus", heavy), ("--ignore", all.total() - heavy)] {
        lab.run(&format!("profiler export --data-dir data --from 1000000000 {option} heavy -o a.folded a.trace.zip a.pb.gz"));
        assert_eq!(lab.folded("a.folded").total(), samples);
        assert_eq!(lab.trace("a.trace.zip").with("*!heavy;*").total() > 0.0, option == "--focus");
    }
    top("--focus nothing").fails(1, "no function matches --focus nothing");
    top("--focus '/(/'").fails(2, "not a usable regular expression");
    top(&"--ignore a ".repeat(17)).fails(2, "at most 16 patterns");

    let table = on_terminal(&lab, 36, line);
    assert!(table.contains("FUNCTION"), "{table}");
    assert!(table.lines().skip(1).all(|row| row.chars().count() <= 36), "{table}");
}

#[test]
fn thread_time_names_the_function_that_waits_and_sets_an_idle_pool_apart() {
    let lab = lab!(parallel);
    lab.compile("pool", "pool", "-pthread");
    let mut program = lab.spawn("./pool");
    assert_eq!(program.read_line(), "ready");
    let daemon = lab.daemon(&format!("--thread-time --pid {}", program.pid()));
    let mut rows = Value::Null;
    eventually("every thread has its stack", || {
        let answer = daemon.ask("top --thread-time --json -n 0");
        rows = if answer.code == Some(0) { answer.json() } else { Value::Null };
        ["update_stock", "borrow_connection", "worker"]
            .iter()
            .all(|it| rows.to_string().contains(it))
    });
    assert!(rows[0]["self_time_ns"].as_u64() > Some(0));
    assert_eq!(names(&daemon.ask("top --thread-time --json -n 1").json()).len(), 1);
    rows.as_array_mut().unwrap().sort_by_key(|it| std::cmp::Reverse(it["app_time_ns"].as_u64()));
    assert_eq!(names(&rows)[..2], ["update_stock", "borrow_connection"]);
    assert!(
        rows[0]["self_time_ns"] == 0 && rows[0]["app_states"]["sleeping_ns"].as_u64() > Some(0)
    );

    let table = daemon.ask("top --thread-time").ok().stdout;
    let (busy, idle) = table.split_once("Set apart").unwrap();
    assert!(busy.lines().nth(2).unwrap().ends_with("update_stock"), "{table}");
    assert!(idle.trim_end().ends_with("worker") && !busy.contains("worker"), "{table}");

    let threads = daemon.ask("top --thread-time --threads --focus borrow --json").json();
    let thread = threads.as_array().unwrap().last().unwrap();
    assert!(thread["kind"] == "thread" && thread["name"] == "billing", "{threads}");
    daemon
        .export("--thread-time --threads --focus update_stock")
        .assert_share("pool;orders;*;update_stock;*", 0.99);
    daemon.ask("export --thread-time -o a.pb.gz").ok();
    let traces = lab.run("go tool pprof -tagfocus thread=billing -traces a.pb.gz").stdout;
    assert!(traces.contains("borrow_connection") && !traces.contains("update_stock"), "{traces}");
}
