//! One suite for both stores: whatever a daemon says of its folder, `serve` must say of the copy.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};

use super::{
    export, serve,
    servers::{Server, python_server, sql},
};
use crate::support::{Lab, now, sleep, source};

/// Puts the same history in `data` for each test. Gives its start in Unix milliseconds, and a PID.
fn recorded(lab: &Lab) -> (i64, u32) {
    type Files = Vec<(PathBuf, Vec<u8>)>;
    static RECORDING: OnceLock<(Files, (i64, u32))> = OnceLock::new();
    let (files, facts) = RECORDING.get_or_init(|| {
        // No other test has programs of these names.
        lab.compile("split", "splitter", "");
        lab.compile("waits", "dozer", "-pthread");
        lab.compile("shapes", "a/rootfs/contained", "-static -pthread");
        lab.run("cp -r a b; strip b/rootfs/contained");
        let names = "--name splitter --name dozer --name contained";
        // Two runs, with a gap between them. The second lasts into another slot, so that sums are used too.
        let mut pid = 0;
        let start = now();
        for is_last in [false, true] {
            let daemon =
                lab.daemon(&format!("--thread-time --host-name node-1 --label Env=prod {names}"));
            let (split, _waits) =
                (lab.spawn("./splitter 60 5 100"), lab.spawn("./dozer dozing 60 3"));
            pid = split.pid();
            for (bundle, id) in [("a", "abc1"), ("b", "abc2")] {
                lab.container(bundle, id, "docker/ID", &[], &["/contained", "in_thread", "0.3"])
                    .runc
                    .wait();
            }
            sleep(if is_last { 16.0 - (now() % 15_000) as f64 / 1e3 } else { 0.0 });
            daemon.stop();
            sleep(if is_last { 0.0 } else { 1.5 });
        }
        let files = fs::read_dir(lab.path("data")).unwrap().map(|it| it.unwrap().path());
        let files = files.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap()));
        (files.collect(), (start, pid))
    });
    for (name, bytes) in files {
        lab.write(&format!("data/{}", name.display()), bytes);
    }
    *facts
}

/// With lists sorted, since equally busy entries may come in any order.
fn flatten(path: String, value: &Value, into: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| flatten(format!("{path}.{key}"), it, into))
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = [&item["frame"], &item["name"], &item["module"], &item["pid"]];
                let has_name = item["frame"].is_object() || item["name"].is_string();
                let place = if has_name { format!("{name:?}") } else { index.to_string() };
                flatten(format!("{path}[{place}]"), item, into);
            }
        }
        _ => drop(into.insert(path, value.clone())),
    }
}

/// The time of waits may differ by what is rounded where they are cut.
#[track_caller]
fn assert_alike(what: &str, local: &Value, fleet: &Value) {
    let [mut ours, mut theirs] = Default::default();
    flatten(String::new(), local, &mut ours);
    flatten(String::new(), fleet, &mut theirs);
    assert!(!ours.is_empty(), "{what}: {local}");
    let number = |it: Option<&Value>| {
        it.map_or(Some(0.0), |it| it.as_f64().or_else(|| it.as_str()?.parse().ok()))
    };
    let has_waits = what.contains("thread-time") || what.contains(r#""waits":true"#);
    for key in ours.keys().chain(theirs.keys()) {
        let (ours, theirs) = (ours.get(key), theirs.get(key));
        let tolerance = match (has_waits, key.ends_with("_ns")) {
            (true, true) => 2e7,
            (true, false) => 25.0,
            (false, _) => 0.0,
        };
        let is_near =
            number(ours).zip(number(theirs)).is_some_and(|(a, b)| (a - b).abs() <= tolerance);
        assert!(
            ours == theirs || is_near,
            "{what}: {key} is {ours:?} here and {theirs:?} in the fleet"
        );
    }
}

fn suite(lab: &Lab, url: &str) {
    let (start, pid) = recorded(lab);
    lab.run(&format!("profiler ship --data-dir data --clickhouse {url}"));
    let stored = lab.run("profiler status --data-dir data --json").json();
    let end = stored["stored_window"]["to"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_millisecond();
    // The daemon's own time must lie outside all windows.
    sleep(0.1);
    let (_daemon, _fleet) =
        (lab.daemon("--name nothing"), serve(lab, &format!("--clickhouse {url}")));
    let both =
        |line: &str| ["socket", "fleet"].map(|socket| lab.try_run(&line.replace("SOCKET", socket)));
    let window =
        |from: i64, to: i64| format!("--from {} --to {}", from as f64 / 1e3, to as f64 / 1e3);
    let whole = window(start - start % 15_000 - 15_000, end);

    let cut = window(start + 777, end - 1333);
    let filters = [
        "--name spl*",
        "--container abc2",
        "--container abc1 --pid 1",
        "--host node-* --where env=prod",
    ];
    let filters = filters
        .map(String::from)
        .into_iter()
        .chain([format!("--pid {pid}"), format!("--tid {pid}")]);
    for selection in filters.map(|it| format!("{whole} {it}")).chain([whole.clone(), cut.clone()]) {
        for output in ["folded", "speedscope.json"] {
            for it in
                both(&format!("profiler export --socket SOCKET {selection} -o SOCKET.{output}"))
            {
                it.ok();
            }
        }
        assert_eq!(lab.read("socket.folded"), lab.read("fleet.folded"), "{selection}");
        assert_eq!(lab.read("socket.speedscope.json"), lab.read("fleet.speedscope.json"));
        let [local, fleet] = both(&format!("profiler ps --json --socket SOCKET {selection}"));
        assert_alike(&selection, &local.json(), &fleet.json());
    }
    for command in [
        format!("top -n 1000 {cut}"),
        format!("top -n 1000 {whole} --threads --focus heavy --focus /^in_thread$/ --sort total"),
        format!("top -n 1000 {whole} --ignore heavy --no-inline"),
        format!("top {whole} --callers heavy"),
        format!("ps --thread-time {whole}"),
        format!("ps --thread-time {cut}"),
        format!("top -n 1000 --thread-time {cut} --name dozer"),
        format!("diff -n 1000 {cut} {}", window(start, start + 3000).replace("--", "--base-")),
    ] {
        let [local, fleet] = both(&format!("profiler {command} --json --socket SOCKET"));
        assert_alike(&command, &local.json(), &fleet.json());
    }
    let [local, fleet] =
        both(&format!("profiler top {whole} --socket SOCKET")).map(|it| it.ok().stderr);
    assert!(local == fleet && local.contains("no history from"), "{local}\n{fleet}");

    for (options, view) in [("--name splitter", "cpu"), ("--thread-time", "thread-time")] {
        let [local, fleet] = ["socket", "fleet"].map(|socket| {
            lab.run(&format!("profiler export --socket {socket} {whole} {options} -o out.trace.zip -o out.pb.gz -o out.svg"));
            let flag = if view == "cpu" { "" } else { "--thread-time" };
            json!(super::sum([lab.trace(&format!("{flag} out.trace.zip"))]))
        });
        assert_alike(view, &local, &fleet);
    }

    let selection = json!({"window": {"from_unix_ms": start - 60_000, "to_unix_ms": end}});
    let function = json!({"name": "heavy", "module": "splitter", "kind": "KIND_NATIVE"});
    for (method, mut request) in [
        ("GetFlameGraph", json!({"inverted": true})),
        ("ListCalls", json!({"function": function})),
        ("ListGroups", json!({"grouping": "GROUPING_PROCESS"})),
        ("ListGroups", json!({"grouping": "GROUPING_CONTAINER"})),
        ("ListGroups", json!({"grouping": "GROUPING_HOST"})),
        ("GetTimeline", json!({"grouping": "GROUPING_PROCESS"})),
        ("GetTimeline", json!({"grouping": "GROUPING_HOST", "max_buckets": 8})),
        ("GetTimeline", json!({"grouping": "GROUPING_CONTAINER", "max_buckets": 8})),
        ("GetTimeline", json!({"grouping": "GROUPING_THREAD", "max_groups": 100})),
        ("GetTimeline", json!({"grouping": "GROUPING_THREAD", "max_buckets": 2, "waits": true})),
    ] {
        request["selection"] = selection.clone();
        let call = format!(
            "grpcurl -plaintext -d '{request}' unix://$PWD/SOCKET profiler.v1.Profiler/{method}"
        );
        let [local, fleet] = both(&call).map(|it| {
            let mut answer = it.json();
            // A store may leave flaws out of these two, and equally busy groups swap columns.
            if ["ListGroups", "GetTimeline"].contains(&method) {
                answer["summary"]["counters"].take();
                answer["summary"]["unnamed"].take();
                answer["summary"]["unnamedTimeNs"].take();
            }
            // The fleet puts each loss in one slot.
            let mut lost = 0.0;
            for bucket in answer["buckets"].as_array_mut().into_iter().flatten() {
                lost += bucket
                    .as_object_mut()
                    .unwrap()
                    .remove("lostSamples")
                    .map_or(0.0, |it| it.as_f64().unwrap());
                bucket["timeNs"]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|it| it.sort_by_key(Value::to_string));
            }
            answer["lost"] = json!(f64::round(lost));
            answer
        });
        assert_alike(&call, &local, &fleet);
    }

    for (filter, message) in [
        ("--container abc", "fits several"),
        ("--name \"it's\"", "no such process"),
        ("--pod \"'; DROP\\\\\"", "no such process"),
        ("--name splitter --tid 1", "no thread that matches"),
    ] {
        for it in both(&format!("profiler top --socket SOCKET {whole} {filter}")) {
            it.fails(1, message);
        }
    }
    lab.try_run(&format!("profiler top --socket fleet {whole} --host other"))
        .fails(1, "no host that matches --host other");
    let status = lab.run("profiler status --json --socket fleet").json();
    for field in ["stored_samples", "stored_window", "counters"] {
        assert_eq!(status[field], stored[field], "{field}");
    }
}

/// Copies all rows to 30 days earlier, and sees that retention drops those and no others.
fn check_retention(lab: &Lab, url: &str) {
    let once = export(lab, "--data-dir data");
    let columns = "process, family, stack, shape, block, tid, offset_ms, duration_ns, ns_tid, thread, host, program, count, weight";
    for (table, columns) in [
        ("samples_v1", format!("kind, toUInt32(slot - 28 * 5760), {columns}")),
        ("owners_v1", "key, seen_ms, pid, ns_pid, name, advice, label_keys, label_values".into()),
        ("stacks_v1", "key, frames".into()),
        ("frames_v1", "key, kind, flaw, name, module".into()),
    ] {
        sql(
            lab,
            url,
            &format!(
                "INSERT INTO profiler.{table} SELECT day - 28, {columns} FROM profiler.{table}"
            ),
        );
    }
    let old_parts = "SELECT uniqExact(table) FROM system.parts WHERE database = 'profiler' AND active AND min_date < today() - 20";
    {
        let _fleet = serve(lab, &format!("--clickhouse {url}"));
        let twice = once.iter().map(|(stack, samples)| (stack.clone(), 2.0 * samples));
        assert_eq!(export(lab, "--socket fleet"), twice.collect());
        assert_eq!(sql(lab, url, old_parts), "4");
    }
    let _fleet = serve(lab, &format!("--clickhouse {url} --fleet-retention 14d"));
    crate::support::eventually("old days are dropped", || sql(lab, url, old_parts) == "0");
    assert_eq!(export(lab, "--socket fleet"), once);
}

#[test]
fn debian_s_server() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    suite(&lab, &server.url());
    check_retention(&lab, &server.url());
}

#[test]
#[ignore = "only with --full"]
fn the_current_engine() {
    let lab = lab!(parallel);
    let (_server, url) = python_server(&lab, "chdb_server.py chdb");
    suite(&lab, &url);
    check_retention(&lab, &url);
}

#[test]
fn a_distributed_table_over_two_servers() {
    let lab = lab!(parallel);
    let mut servers = ["one", "two"].map(|name| Server::new(&lab, name));
    let shard = |it: &Server<'_>| {
        format!(
            "<shard><replica><host>127.0.0.1</host><port>{}</port></replica></shard>",
            it.native
        )
    };
    let cluster = format!(
        "<remote_servers><fleet>{}{}</fleet></remote_servers>",
        shard(&servers[0]),
        shard(&servers[1])
    );
    let manual = fs::read_to_string(source("docs/fleet.md")).unwrap();
    let statements = manual.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    for server in &mut servers {
        server.configure(&cluster);
        server.start();
        let _creator = serve(&lab, &format!("--clickhouse {}/profiler_shard", server.url()));
        lab.run("profiler status --socket fleet");
        statements
            .split(';')
            .filter(|it| !it.trim().is_empty())
            .for_each(|it| drop(server.sql(it)));
    }
    suite(&lab, &servers[0].url());

    // Enough hosts to fall on both shards, sent through one server and read through the other.
    for host in 0..6 {
        lab.run(&format!(
            "cp -r $SOURCE/fixtures/format-1 copy{host}; profiler ship --data-dir copy{host} --host-name old-{host} --clickhouse {}",
            servers[0].url()
        ));
    }
    let _fleet = serve(&lab, &format!("--clickhouse {}", servers[1].url()));
    let sixfold =
        export(&lab, "--data-dir copy0").into_iter().map(|(stack, samples)| (stack, 6.0 * samples));
    assert_eq!(export(&lab, "--socket fleet --host 'old-*'"), sixfold.collect());
    for server in &servers {
        assert_ne!(
            server.sql("SELECT uniqExact(host) FROM profiler_shard.samples_v1 WHERE kind = 0"),
            "0"
        );
    }
    let repeated_stacks = "SELECT count() - uniqExact(day, key) FROM profiler.stacks_v1";
    assert_eq!(servers[0].sql(repeated_stacks), "0");
}

#[test]
fn the_page_filters_by_host_and_label() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    for (name, zone) in [("a", "one"), ("b", "two")] {
        lab.run(&format!(
            "cp -r $SOURCE/fixtures/format-1 {name}
             profiler ship --data-dir {name} --host-name {name} --label zone={zone} --label env=test --clickhouse {}",
            server.url()
        ));
    }
    let _fleet = lab.spawn(&format!(
        "profiler serve --socket fleet --http 0 --clickhouse {} 2>log",
        server.url()
    ));
    crate::support::eventually("serve answers", || lab.path("fleet").exists());
    let status = lab.run("profiler status --json --socket fleet").json();
    let [from, to] = ["from", "to"].map(|end| {
        status["stored_window"][end]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_millisecond()
    });
    let samples = export(&lab, "--data-dir a").values().sum::<f64>();
    let facts =
        json!({"link": status["page_url"], "range": format!("{from}-{to}"), "samples": samples});
    lab.browse("fleet", &facts.to_string());
}
