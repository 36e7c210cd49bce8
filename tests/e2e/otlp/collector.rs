//! Shipping to the OpenTelemetry Collector's own receiver, over gRPC and over HTTP.

use serde_json::Value;

use super::{by_stack, ship_afresh, store_long_names};
use crate::support::{Lab, Running, free_port};

struct Collector<'a> {
    lab: &'a Lab,
    grpc: String,
    http: String,
    _process: Running,
}

impl<'a> Collector<'a> {
    fn start(lab: &'a Lab, answers: &str) -> Self {
        let ports = [free_port(), free_port()];
        let mut process =
            lab.spawn(&format!("$TOOLS/collector got {} {} {answers}", ports[0], ports[1]));
        assert_eq!(process.read_line(), "ready");
        let [grpc, http] = ports.map(|port| format!("http://127.0.0.1:{port}"));
        Self { lab, grpc, http, _process: process }
    }

    /// Gives the first resource, with the attributes of its samples.
    #[track_caller]
    fn assert_has_all(&self) -> Value {
        self.lab.run("profiler export --data-dir data --from 1000000000 --no-inline -o own.folded");
        let [received, own] = ["got/samples.folded", "own.folded"].map(|it| self.lab.folded(it));
        assert!(by_stack(&received) == by_stack(&own), "{} of {}", received.total(), own.total());
        self.lab.read("got/resources.jsonl").lines().next().unwrap().parse().unwrap()
    }
}

#[test]
fn each_sample_arrives_once_past_a_rate_limit_an_outage_and_a_limit_on_size() {
    let lab = lab!(parallel);
    store_long_names(&lab);

    let collector = Collector::start(&lab, "busy down");
    ship_afresh(&lab, &collector.grpc, "").ok();
    let resource = collector.assert_has_all();
    assert_eq!(resource["thread.id"], resource["process.pid"]);
    assert!(resource["thread.id"].is_u64() && resource["service.name"] == "wide");

    let collector = Collector::start(&lab, "busy down");
    ship_afresh(&lab, &collector.http, "--otlp-protocol http --otlp-omit thread.id,process.pid")
        .ok();
    let resource = collector.assert_has_all();
    assert!(resource["thread.id"].is_null() && resource["process.pid"].is_null());
    assert_eq!(resource["thread.name"], "wide");
}

#[test]
fn a_wrong_port_or_path_is_named_and_costs_no_samples() {
    let lab = lab!(parallel);
    lab.run("cp -r $SOURCE/fixtures/format-1 data");
    let collector = Collector::start(&lab, "");
    for (url, options, hint) in [
        (collector.http.clone(), "", "--otlp-protocol http"),
        (collector.grpc.clone(), "--otlp-protocol http", "port"),
        (format!("{}/v1/traces", collector.http), "", "404 Not Found"),
    ] {
        ship_afresh(&lab, &url, options).fails(1, hint).fails(1, "stay in the data folder");
    }
    assert_eq!(lab.read("got/samples.folded"), "");
    ship_afresh(&lab, &format!("{}/v1development/profiles", collector.http), "").ok();
    collector.assert_has_all();
}
