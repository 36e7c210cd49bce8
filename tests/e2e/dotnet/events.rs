//! Collections, allocations, throws and locks, against the app's own counters.

use serde_json::{Value, json};

use super::{compile, start, threads_of_traces};
use crate::{
    explain::assert_explained,
    support::{Daemon, Folded, Lab, Running, assert_near, eventually, now, sleep},
};

const RENDER: &str = "*Checkout.Render(int32);System.Byte[];";
const CACHE: &str = "*Checkout.Cache(int32);Node;";
const RESERVE: &str = "*Checkout.Reserve();SoldOut;";
const PAY: &str = "*Checkout.Pay();Declined;";
const ENTER: &str = "*Checkout.Enter(System.Action);";
const SERVER_GC: &str =
    "DOTNET_gcServer=1 DOTNET_GCDynamicAdaptationMode=0 DOTNET_GCgen0size=1000000";

fn start_faults(lab: &Lab, settings: &str, version: &str, phases: &str) -> Running {
    compile(lab, "faults", "faults", version);
    start(lab, settings, version, &format!("faults.dll {phases}"))
}

/// Runs the next phase of each app, and gives their counters, each with its PID.
fn run_phase(daemon: &Daemon<'_>, apps: &mut [Running]) -> Vec<Value> {
    for app in apps.iter() {
        eventually("it is heard", || {
            daemon.ask(&format!("gc --pid {}", app.pid())).code == Some(0)
        });
    }
    apps.iter_mut().for_each(Running::send_line);
    let counters = |app: &mut Running| {
        let mut counters: Value = serde_json::from_str(&app.read_line()).unwrap();
        counters["pid"] = app.pid().into();
        counters
    };
    apps.iter_mut().map(counters).collect()
}

/// Leaves the calm phase of two apps in the folder `data`, one of them with the server's collector.
fn record_faults(lab: &Lab, version: &str) -> Vec<Value> {
    let mut apps = ["", SERVER_GC].map(|settings| start_faults(lab, settings, version, "calm"));
    let daemon = lab.daemon(&format!("--pid {},{}", apps[0].pid(), apps[1].pid()));
    let counters = run_phase(&daemon, &mut apps);
    daemon.stop();
    for app in &apps {
        eventually("the traces are closed", || threads_of_traces(app.pid()) == 0);
    }
    counters
}

/// One such history for all parallel tests. It is made on a crowded host, so its pauses are not exact.
pub fn store_faults(lab: &Lab, version: &str) -> Vec<Value> {
    lab.build_once(&format!("the history of faults on {version}"), "data counters.json", || {
        lab.write("counters.json", json!(record_faults(lab, version)).to_string());
    });
    serde_json::from_str(&lab.read("counters.json")).unwrap()
}

#[track_caller]
fn assert_within(measured: f64, counters: &Value, key: &str, share: f64) {
    let own = counters[key].as_f64().unwrap();
    println!("{key}: {measured} against {own}, or {:+.1}%", 100.0 * (measured / own - 1.0));
    assert_near(measured, own, share * own);
}

/// `GC.CollectionCount` counts the collections of older generations too.
#[track_caller]
fn assert_collections(by_generation: &Value, pause_ns: &Value, counters: &Value) {
    let count = |generation: usize| by_generation[generation].as_u64().unwrap();
    let counts = json!([0, 1, 2].map(|from| (from..3).map(count).sum::<u64>()));
    assert_eq!(counts, json!(["gen0", "gen1", "gen2"].map(|key| &counters[key])));
    // The runtime's count includes the writing of a collection's first event, which no event can show.
    let unseen = 50_000.0 * counts[0].as_f64().unwrap() / counters["pause_ns"].as_f64().unwrap();
    assert_within(pause_ns.as_f64().unwrap(), counters, "pause_ns", 0.05 + unseen);
}

#[track_caller]
fn assert_profiles([alloc, exception, lock]: [Folded; 3], lock_unit_ns: f64, counters: &Value) {
    assert_within(alloc.total(), counters, "bytes", 0.1);
    alloc.assert_share(RENDER, 0.68).assert_share(CACHE, 0.18);
    assert_within(exception.total(), counters, "throws", 0.0);
    exception.assert_share(RESERVE, 0.72).assert_share(PAY, 0.22);
    assert_within(lock_unit_ns * lock.with(ENTER).total(), counters, "wait_ns", 0.1);
}

fn check_counters(version: &str) {
    // On a crowded CPU, the collecting thread can be held up between the runtime's clock and its event.
    let lab = lab!();
    let apps = record_faults(&lab, version);
    lab.run("profiler export --data-dir data -o all.nettrace");
    let traced = lab.run("python3 $SOURCE/tools/check_nettrace.py all.nettrace").json();
    for counters in &apps {
        let query = format!("--data-dir data --pid {}", counters["pid"]);
        let gc = &lab.run(&format!("profiler gc --json {query}")).json()[0];
        assert_collections(&gc["collections_by_generation"], &gc["pause_ns"], counters);
        assert!(gc["compiled_methods"].as_u64() >= counters["methods"].as_u64(), "{gc}");
        let export = |kind| {
            let said =
                lab.run(&format!("profiler export --type {kind} {query} -o a.folded")).stderr;
            assert!(!said.contains("estimate"), "{said}");
            lab.folded("a.folded")
        };
        assert_profiles(["alloc", "exception", "lock"].map(export), 1000.0, counters);

        let process = &traced[counters["pid"].to_string()];
        let view = |name: &str| Folded::parse(process[name].as_str().unwrap(), ' ');
        assert_collections(&process["generations"], &process["pause_ns"], counters);
        assert_profiles(["alloc", "exception", "lock"].map(view), 1.0, counters);
        assert!(process["compiled"].as_array().unwrap().contains(&json!("Checkout.Render")));
        let cpu_ns = &lab.run(&format!("profiler ps --json {query}")).json()[0]["time_ns"];
        assert_near(view("cpu").total(), cpu_ns.as_f64().unwrap() / 1e6, 2.0);
    }
}

#[test]
fn events_agree_with_the_counters_of_the_app() {
    check_counters("10");
}

#[test]
#[ignore = "only with --full"]
fn events_agree_on_8_and_9() {
    ["8", "9"].into_iter().for_each(check_counters);
}

#[test]
fn each_format_has_the_unit_and_only_tables_have_readable_names() {
    let lab = lab!(parallel);
    store_faults(&lab, "10");
    let ask = |command: &str| lab.try_run(&format!("profiler {command} --data-dir data --last 1h"));
    let table = ask("top --type Exceptions -n 0").ok().stdout;
    assert!(
        table.contains("800 exceptions thrown") && table.contains(" Checkout.ComputeAsync()\n"),
        "{table}"
    );
    assert!(!table.contains("__Canon") && !table.contains("!!0"), "{table}");
    let listed = ask("top --type exception -n 0 --json").json();
    let find = |name| listed.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(find("Checkout+<ComputeAsync>d__12.MoveNext()")["total_throws"], 800);
    assert_near(find("Checkout.Pay()")["self_throws"].as_f64().unwrap(), 200.0, 10.0);
    assert_eq!(find("Declined")["kind"], "type");

    ask("export --type alloc -o a.svg a.pb.gz a.speedscope.json").ok();
    assert!(
        lab.read("a.svg").contains(" bytes, ")
            && lab.read("a.speedscope.json").contains(r#""unit":"bytes""#)
    );
    let top = lab.run("go tool pprof -top a.pb.gz").stdout;
    assert!(top.contains("Type: alloc_space") && top.contains("MB total"), "{top}");
    let changes = ask("diff --type lock --base-from 2020-01-01 --base-to now -o d.svg").ok().stdout;
    assert!(changes.contains("Milliseconds waited") && changes.contains("+0.0"), "{changes}");
    ask("export --type alloc -o a.trace.zip").fails(2, "write a .nettrace");
    ask("top --type gc").fails(2, "see `profiler gc`");
}

#[test]
fn the_page_shows_pauses_and_each_type() {
    let lab = lab!(parallel);
    store_faults(&lab, "10");
    let daemon = lab.daemon("--name none");
    lab.browse("events", &daemon.link());
}

fn check_storms(version: &str, phases: &[(&str, &str, &str, &str)]) {
    let lab = lab!();
    let names = Vec::from_iter(phases.iter().map(|phase| phase.0));
    let mut apps = [start_faults(&lab, "", version, &names.join(" "))];
    let daemon = lab.daemon(&format!("--pid {}", apps[0].pid()));
    let mut windows = vec![];
    for _ in phases {
        let from = now();
        let counters = run_phase(&daemon, &mut apps).remove(0);
        // The events of the last collection settle the estimate.
        sleep(0.7);
        windows.push((format!("--data-dir data --from {from} --to {}", now()), counters));
    }
    daemon.stop();
    for (&(phase, kind, key, hottest), (query, counters)) in phases.iter().zip(windows) {
        let said = lab.run(&format!("profiler export --type {kind} {query} -o a.folded")).stderr;
        assert!(said.contains("an estimated ") && !said.contains("dropped"), "{said}");
        let profile = lab.folded("a.folded");
        assert_within(
            profile.total() * if kind == "lock" { 1000.0 } else { 1.0 },
            &counters,
            key,
            0.25,
        );
        profile.assert_share(hottest, 0.6);
        let gc = &lab.run(&format!("profiler gc --json {query}")).json()[0];
        assert_collections(&gc["collections_by_generation"], &gc["pause_ns"], &counters);
        let (finding, function) = match phase {
            "throws" => ("exceptions", "Checkout.Reserve"),
            "allocations" => ("gc", "Checkout.Render"),
            _ => ("lock_contention", "Checkout.Enter"),
        };
        assert_explained(&lab, &query, finding, function);
        if phase == "allocations" {
            let said = lab.run(&format!("profiler export {query} -o a.folded")).stderr;
            assert!(said.contains("is garbage collection"), "{said}");
            let on_thread = lab.folded("a.folded").with("*;Checkout.Main(*;[GC];*");
            // Some of the pauses are the background thread's work.
            let paused = counters["pause_ns"].as_f64().unwrap() * 97.0 / 1e9;
            assert_near(on_thread.total() / paused, 0.9, 0.35);
            assert_within(gc["allocated_bytes"].as_f64().unwrap(), &counters, "bytes", 0.25);
        }
    }
}

/// Allocations come first. The others allocate too, and their stacks would stand for up to 4 s more.
const STORMS: [(&str, &str, &str, &str); 3] = [
    ("allocations", "alloc", "bytes", RENDER),
    ("throws", "exception", "throws", RESERVE),
    ("locks", "lock", "wait_ns", ENTER),
];

#[test]
fn a_storm_is_estimated_and_marked() {
    check_storms("10", &STORMS[..2]);
}

#[test]
#[ignore = "only with --full"]
fn every_storm_on_each_version() {
    ["8", "9", "10"].into_iter().for_each(|version| check_storms(version, &STORMS));
}

#[test]
fn a_starved_pool_shows_and_missing_events_are_explained() {
    let lab = lab!(parallel);
    let mut apps = [start_faults(&lab, "", "10", "starvation")];
    let closed = start_faults(&lab, "DOTNET_EnableDiagnostics=0", "10", "calm");
    let daemon = lab.daemon(&format!(
        "--dotnet-events gc,threadpool,lock --pid {},{}",
        apps[0].pid(),
        closed.pid()
    ));
    run_phase(&daemon, &mut apps);
    eventually("the starvation is stored", || {
        let gc = &daemon.ask("gc --json").json()[0];
        gc["pool_starvations"].as_u64() > Some(0) && gc["most_pool_workers"].as_u64() > Some(2)
    });
    let why = "it has no diagnostics socket; give it a writable /tmp";
    assert!(daemon.ask("gc").ok().stderr.contains(why));
    daemon.ask(&format!("gc --pid {}", closed.pid())).fails(1, why);
    daemon.export(&format!("--pid {}", closed.pid())).assert_share("*Checkout*", 0.3);
    daemon.ask("top --type alloc").fails(1, "--dotnet-events left them out; add alloc to it");
}

#[test]
fn a_starved_pool_and_a_lock_are_explained_with_their_calls() {
    let lab = lab!();
    let mut apps = [start_faults(&lab, "", "10", "blocking convoy")];
    let daemon = lab.daemon(&format!("--thread-time --pid {}", apps[0].pid()));
    let windows = [(); 2].map(|()| {
        let from = now();
        run_phase(&daemon, &mut apps);
        format!("--data-dir data --from {from} --to {}", now())
    });
    daemon.stop();
    assert_explained(&lab, &windows[0], "thread_pool_starvation", "Checkout.FetchPrices");
    assert_explained(&lab, &windows[1], "lock_contention", "Checkout.Enter");
}

#[test]
fn a_runbook_starts_and_stops_a_trace_of_collections() {
    let lab = lab!();
    let mut app = start_faults(&lab, "", "10", "calm");
    lab.run("ln -s bin/profiler perfcollect");
    let line =
        format!("./perfcollect start 'my trace' -GCWithHeap -pid {} -collectsec 100", app.pid());
    assert!(lab.run(&line).stderr.contains("gives what -gconly does"));
    lab.try_run(&line).fails(1, "is being recorded already");
    eventually("its three traces are open", || threads_of_traces(app.pid()) == 3);
    app.send_line();
    let counters: Value = serde_json::from_str(&app.read_line()).unwrap();
    assert!(lab.run("./perfcollect stop 'my trace'").stderr.contains("Wrote my trace.nettrace"));
    lab.trace("'my trace.trace.zip'").assert_share("*![GC];*", 0.001);
    let traced = lab.run("python3 $SOURCE/tools/check_nettrace.py 'my trace.nettrace'").json();
    let process = &traced[app.pid().to_string()];
    assert_collections(&process["generations"], &process["pause_ns"], &counters);
    assert!(process["alloc"].is_string() && process["lock"].is_null());
    lab.try_run("./perfcollect stop 'my trace'").fails(1, "is not being recorded");
}
