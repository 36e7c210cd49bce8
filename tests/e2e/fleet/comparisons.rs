//! Comparisons and recent windows over hosts that were not all watched alike. Their histories are
//! made up, so every figure is exact.

use std::{ops::Range, sync::Arc};

use history::store::{Limits, Recorder, Writer};
use model::{Frame, FrameKind, Process, SampleHead, Sink, ThreadState, label};
use serde_json::{Value, json};

use super::{serve, servers::Server};
use crate::support::{Lab, assert_near, eventually, now};

const MILLISECOND: u64 = 1_000_000;

struct Host<'a> {
    lab: &'a Lab,
    name: &'a str,
    program: &'a str,
    /// In each second, it works for so many milliseconds and sleeps for 100.
    load: u64,
}

impl Host<'_> {
    /// One run of its daemon, over these Unix seconds.
    fn run(&self, seconds: Range<i64>, has_waits: bool) -> &Self {
        // A child that another test has forked holds the last run's lock until it calls exec.
        let mut opened = None;
        eventually("the folder is free", || {
            opened = Writer::open(&self.lab.path(self.name), Limits::NONE).ok();
            opened.is_some()
        });
        let mut writer = opened.unwrap();
        writer.set_host([(label::HOST.into(), self.name.into())].into());
        let period = has_waits.then_some(MILLISECOND);
        let mut recorder = Recorder::start_at(writer, period, 1000 * seconds.start).unwrap();
        let process =
            Arc::new(Process { id: 1, pid: 1, name: self.program.into(), ..Process::default() });
        let frame = |name| Arc::new(Frame::new(FrameKind::Native, name, "app", None));
        for second in seconds.clone() {
            let head = SampleHead {
                time: 1000 * second,
                tid: 1,
                ns_tid: 1,
                thread_name: [0; 16],
                state: ThreadState::Running,
                weight_ns: self.load * MILLISECOND,
                duration_ns: 0,
            };
            recorder.add(&process, &head, &[frame("work"), frame("main")]);
            if has_waits {
                let (state, nanos) = (ThreadState::Sleeping, 100 * MILLISECOND);
                let wait = SampleHead { state, weight_ns: nanos, duration_ns: nanos, ..head };
                recorder.add(
                    &process,
                    &wait,
                    &[state.marker().into(), frame("nap"), frame("main")],
                );
            }
        }
        recorder.commit(1000 * seconds.end, vec![]);
        recorder.finish().unwrap();
        self
    }

    fn ship(&self, server: &Server<'_>) {
        self.lab.run(&format!(
            "profiler ship --data-dir {} --clickhouse {}",
            self.name,
            server.url()
        ));
    }
}

fn call(lab: &Lab, method: &str, request: Value) -> Value {
    let method = format!("profiler.v1.Profiler/{method}");
    lab.run(&format!("grpcurl -plaintext -d '{request}' unix://$PWD/fleet {method}")).json()
}

/// gRPC's JSON has large numbers as text.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

#[test]
fn hosts_that_were_down_or_are_still_shipping_invent_no_change() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    a_base_is_scaled_for_each_host(&lab, &server);
    a_window_that_ends_now_is_one_set_of_data(&lab, &server);
}

fn a_base_is_scaled_for_each_host(lab: &Lab, server: &Server<'_>) {
    let start = now() / 1000 - 3600;
    let [middle, end] = [start + 60, start + 120];
    let host = |name, program, load| Host { lab, name, program, load };
    host("steady", "shop", 100).run(start..end, true).ship(server);
    host("down", "shop", 700).run(start..start + 10, true).run(start + 38..end, true).ship(server);
    host("late", "shop", 50).run(start..start + 55, false).run(start + 55..end, true).ship(server);
    // It must not be taken for a replacement of the host that was down.
    host("unrelated", "cron", 10).run(end - 60..end, true).ship(server);
    server.sql("SYSTEM STOP MERGES");
    server.sql("INSERT INTO profiler.samples_v1 SELECT * FROM profiler.samples_v1");

    let windows = format!("--from {middle} --to {end} --base-from {start} --base-to {middle}");
    let diff = lab
        .run(&format!("profiler diff --socket fleet {windows} --name shop --thread-time --json"));
    for note in [
        "in the base, host down was watched for 32.0 s, against 60.0 s in the window",
        "in the base, host late recorded waits for 5.0 s, against 60.0 s in the window",
    ] {
        assert!(diff.stderr.contains(note), "{}", diff.stderr);
    }
    let functions = diff.json();
    for (name, seconds) in [("work", 51.0), ("nap", 18.0)] {
        let function = functions.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        assert_near(number(&function["self_time_ns"]) / 1e9, seconds, 1e-3);
        assert_near(number(&function["base_self_time_ns"]) / 1e9, seconds, 1e-3);
    }

    let window = |from: i64, to: i64| json!({"from_unix_ms": 1000 * from, "to_unix_ms": 1000 * to});
    let request =
        json!({"selection": {"window": window(middle, end)}, "base": window(start, middle)});
    for (grouping, name, seconds) in
        [("GROUPING_PROCESS", "shop", 51.0), ("GROUPING_HOST", "down", 42.0)]
    {
        let mut request = request.clone();
        request["grouping"] = json!(grouping);
        let busiest = &call(lab, "ListGroups", request)["groups"][0];
        assert_eq!(busiest["name"], name);
        assert_near(number(&busiest["baseTimeNs"]) / 1e9, seconds, 1e-3);
    }
    let graph = call(lab, "GetFlameGraph", request);
    let shop = graph["nodes"].as_array().unwrap().last().unwrap();
    assert_near(number(&shop["baseTotalTimeNs"]) / 1e9, 51.0, 1e-3);
    let comparison = &graph["comparison"];
    let ratio = number(&comparison["watchedMs"]) / number(&comparison["baseWatchedMs"]);
    assert_near(number(&comparison["base"]["timeNs"]) * ratio / 1e9, 51.0, 1e-2);
    assert!(comparison["base"]["warnings"].to_string().contains("recorded of unrelated"));
}

fn a_window_that_ends_now_is_one_set_of_data(lab: &Lab, server: &Server<'_>) {
    let end = now() / 1000;
    let [prompt, slow] =
        ["prompt", "slow"].map(|name| Host { lab, name, program: "shop", load: 100 });
    prompt.run(end - 20..end, false).ship(server);
    slow.run(end - 20..end - 2, false).ship(server);
    let ask = |method, window: &Value| {
        call(lab, method, json!({"selection": {"window": window, "settle": true}}))["summary"]
            .take()
    };
    let all = lab.run(&format!("profiler ps --socket fleet --json --from {}", end - 20));
    assert!(all.stderr.contains("may still be arriving"), "{}", all.stderr);
    let hosts = all.json();
    assert_eq!(
        hosts.as_array().unwrap().iter().map(|it| number(&it["samples"])).sum::<f64>(),
        38.0
    );
    let first = ask("ListFunctions", &json!({"from_unix_ms": 1000 * (end - 20)}));
    assert_eq!(number(&first["window"]["toUnixMs"]), 1000.0 * (end - 2) as f64);
    assert_eq!(number(&first["samples"]), 36.0);
    assert!(first["warnings"].to_string().contains("still arriving"), "{first}");

    slow.run(end - 2..end, false).ship(server);
    for method in ["ListFunctions", "GetFlameGraph", "GetTimeline"] {
        let again = ask(method, &first["window"]);
        assert_eq!((&again["window"], &again["timeNs"]), (&first["window"], &first["timeNs"]));
    }
}
