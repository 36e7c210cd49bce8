//! Shipping to a receiver that is built on OpenTelemetry's own Python bindings, and checks the
//! specification's rules. `collector` has the Collector's receiver.

mod collector;

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Folded, Lab, Outcome, Running, assert_near, eventually, free_port};

/// What it accepts goes into the folder `name`.
struct Receiver<'a> {
    lab: &'a Lab,
    name: &'a str,
    port: String,
    _process: Running,
}

impl<'a> Receiver<'a> {
    fn start(lab: &'a Lab, name: &'a str, options: &str) -> Self {
        let mut process = lab.spawn(&format!(
            "env GRPC_VERBOSITY=ERROR $TOOLS/python-tools/bin/python $SOURCE/tools/otlp_receiver.py {name} {options}"
        ));
        Self { lab, name, port: process.read_line(), _process: process }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn read(&self, file: &str) -> String {
        let text = std::fs::read_to_string(self.lab.path(self.name).join(file)).unwrap_or_default();
        text[..text.rfind('\n').unwrap_or(0)].into()
    }

    fn requests(&self) -> Vec<Value> {
        let requests: Vec<Value> = self
            .read("requests.jsonl")
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect();
        let broken = requests
            .iter()
            .find(|it| it["message"].as_str().unwrap().contains("against the rules"));
        assert_eq!(broken, None);
        requests
    }

    fn folded(&self, kind: &str) -> Folded {
        self.requests();
        Folded::parse(&self.read(&format!("{kind}.folded")), ' ')
    }

    #[track_caller]
    fn assert_has_all_of(&self, folder: &str) {
        self.lab.run(&format!(
            "profiler export --data-dir {folder} --last 1h --no-inline -o own.folded"
        ));
        let (received, own) = (self.folded("samples"), self.lab.folded("own.folded"));
        assert!(
            by_stack(&received) == by_stack(&own),
            "{} samples, not {}:\n{received}\n{own}",
            received.total(),
            own.total()
        );
    }
}

fn by_stack(profile: &Folded) -> BTreeMap<&str, f64> {
    let mut totals = BTreeMap::new();
    profile.0.iter().for_each(|(stack, weight)| *totals.entry(&**stack).or_default() += weight);
    totals
}

/// Leaves samples of `command` in the folder `data`.
fn store(lab: &Lab, options: &str, command: &str, least: u64) {
    let program = lab.spawn(command);
    let daemon = lab.daemon(&format!("--pid {} {options}", program.pid()));
    eventually("there are samples", || {
        daemon.ask("status --json").json()["samples"].as_u64() > Some(least)
    });
    daemon.stop();
}

/// These make the dictionary larger than a request may be.
fn store_long_names(lab: &Lab) {
    lab.build_once("long names", "wide", || {
        lab.run(&format!(
            "python3 $SOURCE/tools/make_wide.py | sed 's/step_/{}_/g' > wide.c; cc -O0 wide.c -o wide",
            "s".repeat(2500)
        ));
    });
    store(lab, "--frequency 997", "./wide 100", 300);
}

/// All of `data` again, whatever was shipped before.
fn ship_afresh(lab: &Lab, url: &str, options: &str) -> Outcome {
    lab.try_run(&format!(
        "rm -f data/otlp.cursor; profiler ship --data-dir data --otlp {url} {options}"
    ))
}

#[test]
fn allocations_throws_and_lock_waits_have_their_own_types() {
    let lab = lab!(parallel);
    crate::dotnet::store_faults(&lab, "10");
    let receiver = Receiver::start(&lab, "received", "");
    ship_afresh(&lab, &receiver.url(), "").ok();
    receiver.assert_has_all_of("data");
    for (kind, name) in [("alloc", "alloc_space"), ("exception", "exceptions")] {
        lab.run(&format!("profiler export --data-dir data --last 1h --type {kind} -o own.folded"));
        assert_eq!(by_stack(&receiver.folded(name)), by_stack(&lab.folded("own.folded")));
    }
    lab.run("profiler export --data-dir data --last 1h --type lock -o own.folded");
    assert_near(
        receiver.folded("lock_time").total() / 1000.0,
        lab.folded("own.folded").total(),
        20.0,
    );
}

#[test]
fn locations_have_addresses_build_ids_and_lines() {
    let lab = lab!(parallel);
    let name = lab.unique("cpp");
    let (_, id) = crate::symbols::record_stripped(&lab);
    let daemon = lab.daemon(&format!("--name {name}"));
    lab.run(&format!("cp whole {name}; ./{name}"));
    daemon.stop();
    let receiver = Receiver::start(&lab, "received", "");
    ship_afresh(&lab, &receiver.url(), "").ok();
    receiver.assert_has_all_of("data");
    let requests = receiver.requests();
    let profiles = requests.iter().flat_map(|request| request["profiles"].as_array().unwrap());
    let mut locations = profiles.flat_map(|profile| profile["inlined"].as_array().unwrap());
    let hot = locations.find(|location| location["lines"][0][0] == "shop::inner(int)").unwrap();
    assert_eq!(hot["process.executable.build_id.gnu"], id);
    let [inner, _, outer] = &hot["lines"].as_array().unwrap()[..] else { panic!("{hot}") };
    assert_eq!([&inner[2], &outer[2], &outer[3]], [13, 16, 16]);
    let place =
        lab.run(&format!("addr2line -e whole {:#x}", hot["address"].as_u64().unwrap())).stdout;
    assert!(place.starts_with(&format!("{}:13", inner[1].as_str().unwrap())), "{place}");
}

#[test]
fn a_receiver_that_is_late_and_then_restarts_gets_each_sample_once() {
    let lab = lab!(parallel);
    lab.compile("split", "split", "");
    let port = free_port();
    let program = lab.spawn("./split 100 5 20");
    let daemon = lab.daemon(&format!(
        "--pid {} --otlp http://127.0.0.1:{port} --host-name box --label zone=a",
        program.pid()
    ));
    let standing = || daemon.ask("status --json").json()["shipping"][0].clone();
    let is_failing = || standing()["error"].as_str().is_some_and(|it| it.contains("refused"));
    eventually("the outage shows", is_failing);
    let receiver = Receiver::start(&lab, "got", &format!("--port {port}"));
    eventually("samples arrive", || standing()["shipped_samples"].as_u64() > Some(0));
    drop(receiver);
    eventually("the second outage shows", is_failing);
    daemon.process.signal(Signal::KILL);
    drop(daemon);

    let receiver = Receiver::start(&lab, "got", &format!("--port {port}"));
    lab.run(&format!("profiler ship --data-dir data --otlp {}", receiver.url()));
    receiver.assert_has_all_of("data");
    receiver.folded("samples").assert_share("split;_start;*;main;*;heavy;spin;", 0.3);
    let profile = &receiver.requests()[0]["profiles"][0];
    let pid = program.pid();
    let kind = ["type", "period_type", "period", "threads"].map(|key| &profile[key]);
    assert_eq!(
        json!(kind),
        json!(["samples/count", "cpu/nanoseconds", 1_000_000_000 / 97, {pid.to_string(): "split"}])
    );
    let resource = ["host.name", "zone", "process.pid", "process.executable.name"]
        .map(|key| &profile["resource"][key]);
    assert_eq!(json!(resource), json!(["box", "a", pid, "split"]));
}

#[test]
fn a_batch_of_several_requests_meets_each_kind_of_answer() {
    let lab = lab!(parallel);
    store_long_names(&lab);
    let ids = |request: &Value| request["profiles"][0]["id"].clone();

    let busy = Receiver::start(&lab, "busy", "--answers OK UNAVAILABLE:2 ABORTED");
    ship_afresh(&lab, &busy.url(), "").ok();
    busy.assert_has_all_of("data");
    let tries = busy.requests();
    let time = |index: usize| tries[index]["time"].as_f64().unwrap();
    assert!(time(2) - time(1) >= 2.0, "it did not wait as it was asked to");
    assert!(
        ids(&tries[0]) != ids(&tries[1]) && tries[1..4].iter().all(|it| ids(it) == ids(&tries[1]))
    );
    let cursor = || serde_json::from_str::<Value>(&lab.read("data/otlp.cursor")).unwrap();
    assert_eq!(cursor()["lost_samples"], 0);

    let all = busy.folded("samples").total();
    let rebuffs = ["UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED"];
    for answer in ["PARTIAL", "INVALID_ARGUMENT"].into_iter().chain(rebuffs) {
        let picky = Receiver::start(&lab, answer, &format!("--answers {answer}"));
        let said = ship_afresh(&lab, &picky.url(), "").fails(1, "were refused");
        let (requests, arrived) = (picky.requests(), picky.folded("samples").total());
        assert_eq!(requests.len(), tries.len() - 2, "{answer} is final");
        assert_eq!(ids(&requests[0]), ids(&tries[0]));
        assert!(0.0 < arrived && arrived < all);
        let totals =
            format!("has {arrived} samples of this folder, and {} were lost", all - arrived);
        assert!(
            said.stdout.contains(&totals) && said.stderr.contains("as the test asked"),
            "{}{}",
            said.stdout,
            said.stderr
        );
    }

    let closing = Receiver::start(&lab, "closing", "--answers EXPIRE");
    ship_afresh(&lab, &closing.url(), "").fails(1, "stay in the data folder");
    assert_eq!(closing.requests().len(), 1, "the other samples wait for better credentials");
}

#[test]
fn waits_are_a_profile_of_their_own() {
    let lab = lab!(parallel);
    lab.compile("waits", "waits", "");
    store(&lab, "--thread-time", "./waits states 100", 100);
    let receiver = Receiver::start(&lab, "got", "");
    ship_afresh(&lab, &receiver.url(), "").ok();
    receiver.assert_has_all_of("data");
    let nanos = |options: &str| {
        lab.run(&format!("profiler ps --data-dir data --json {options}")).json()[0]["time_ns"]
            .as_f64()
            .unwrap()
    };
    let waits = receiver.folded("off_cpu");
    assert_near(waits.total() / (nanos("--thread-time") - nanos("")), 1.0, 0.001);
    for state in ["sleeping", "uninterruptible", "waiting for CPU"] {
        waits.assert_share(&format!("waits;*;[{state}];"), 0.03);
    }
}

#[test]
fn wrong_credentials_cost_no_samples_and_stay_out_of_messages() {
    let lab = lab!(parallel);
    lab.compile("split", "split", "");
    store(&lab, "--frequency 997", "./split 100", 1000);
    lab.run(
        "for it in server client; do
           openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $it.key -out $it.pem \
             -subj /CN=$it -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
         done",
    );
    let tls = "--tls server.key server.pem --client-ca client.pem";
    let receiver = Receiver::start(&lab, "got", &format!("{tls} --authorization 'Bearer sesame'"));
    let url = format!("https://127.0.0.1:{}", receiver.port);
    let ship = |token: &str, options: &str| {
        lab.try_run(&format!("PROFILER_OTLP_TOKEN={token} profiler ship --data-dir data {options}"))
    };
    let trusting = format!("--otlp {url} --outbound-ca server.pem");
    let known = format!("{trusting} --outbound-cert client.pem --outbound-key client.key");
    ship("sesame", &format!("--otlp {url} --outbound-ca client.pem")).fails(1, "certificate");
    ship("sesame", &trusting).fails(1, "stay in the data folder");
    ship("sesame", &format!("--otlp {}", receiver.url())).fails(1, "scheme");
    assert!(receiver.requests().is_empty());
    let said = ship("hunter2", &known).fails(1, "who is Bearer [secret]?");
    assert!(!said.stderr.contains("hunter2"), "{}", said.stderr);

    lab.write("token", "\u{feff}sesame\r\n");
    let said =
        ship("", &format!("{known} --otlp-token-file token --otlp-header X-Scope-OrgID=team-a"))
            .ok();
    receiver.assert_has_all_of("data");
    let request = receiver.requests().pop().unwrap();
    assert_eq!(request["headers"]["x-scope-orgid"], "team-a");
    let sent = said.stdout.rsplit_once(". ").unwrap().1.split(" were").next().unwrap();
    let sent = sent.parse::<bytesize::ByteSize>().unwrap().0;
    assert!(
        0 < sent && sent < request["bytes"].as_u64().unwrap() * 4 / 5,
        "{sent} is not compressed"
    );

    let basic = Receiver::start(&lab, "basic", "--authorization 'Basic bWU6c2VzYW1l'");
    ship_afresh(&lab, &basic.url(), "--otlp-user me").fails(1, "needs its password");
    ship_afresh(&lab, &basic.url(), "--otlp-user me --otlp-token-file token").ok();
    basic.assert_has_all_of("data");
}
