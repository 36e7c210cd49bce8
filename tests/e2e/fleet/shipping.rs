//! Each sample arrives once, or is counted as lost, whatever fails on the way.

use rustix::process::Signal;
use serde_json::Value;

use super::{
    export, serve,
    servers::{PASSWORD, Server, python_server},
    sum,
};
use crate::support::{Lab, Running, eventually, free_port, now, sleep};

/// A daemon with its own folder and socket, that samples the program of its name.
/// No other test may run a program of that name.
fn host(lab: &Lab, name: &str, options: &str) -> Running {
    let daemon = lab.spawn(&format!(
        "profiler run --data-dir {name}.data --socket {name}.socket --http off --attach none --name {name} --host-name {name} {options} 2>>{name}.log"
    ));
    eventually("the daemon answers", || {
        lab.try_run(&format!("profiler status --socket {name}.socket")).code == Some(0)
    });
    daemon
}

fn shipping(lab: &Lab, name: &str) -> Value {
    lab.run(&format!("profiler status --json --socket {name}.socket")).json()["shipping"][0].take()
}

fn stop(mut daemon: Running) {
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
fn three_hosts_add_up_although_the_server_and_one_of_them_are_killed() {
    let lab = lab!(parallel);
    let names = ["alpha", "beta", "gamma"];
    let mut server = Server::new(&lab, "clickhouse");
    let options = format!("--clickhouse {} --label tier=test", server.url());
    lab.compile("split", "split", "");
    lab.run("for name in alpha beta gamma; do cp split $name; done");
    // The server is down at the start.
    let [alpha, mut beta, gamma] = names.map(|name| host(&lab, name, &options));
    let programs = names.map(|name| lab.spawn(&format!("./{name} 200 8 100")));
    let _fleet = serve(&lab, &options.replace("--label tier=test", ""));
    lab.try_run("profiler top --socket fleet").fails(1, "does not answer");
    eventually("shipping fails", || {
        names.iter().all(|name| shipping(&lab, name)["error"].is_string())
    });
    assert!(shipping(&lab, "alpha")["lag_ms"].as_u64() > Some(0));

    server.start();
    let has_caught_up = |name: &&str| {
        let it = shipping(&lab, name);
        it["error"].is_null() && it["shipped_samples"].as_u64() > Some(0)
    };
    eventually("shipping begins", || names.iter().all(has_caught_up));
    server.kill();
    beta.signal(Signal::KILL);
    beta.wait();
    let beta = host(&lab, "beta", &options);
    eventually("shipping fails again", || shipping(&lab, "alpha")["error"].is_string());
    server.start();
    eventually("shipping resumes", || names.iter().all(has_caught_up));
    drop(programs);
    [alpha, beta, gamma].into_iter().for_each(stop);

    let own = names.map(|name| {
        let stacks = export(&lab, &format!("--data-dir {name}.data"));
        assert_eq!(export(&lab, &format!("--socket fleet --host {name}")), stacks);
        lab.folded("out.folded").assert_share("*;main;descend;*", 0.9);
        lab.folded("out.folded")
    });
    let all = sum(own);
    assert_eq!(export(&lab, "--socket fleet"), all);
    assert_eq!(export(&lab, "--socket fleet --where tier=test"), all);
    assert!(lab.run("profiler ps --socket fleet").stdout.contains("HOST"));

    // The node is gone.
    lab.run(
        "rm -r gamma gamma.data; profiler export --socket fleet --host gamma -o gamma.trace.zip",
    );
    lab.trace("gamma.trace.zip").assert_share("*descend*", 0.9);
}

#[test]
fn no_failed_or_late_insert_counts_twice() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    let fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    let most_copies = "SELECT max(copies) FROM (SELECT sum(count) AS copies FROM profiler.samples_v1 WHERE kind = 4 GROUP BY block, slot)";
    let mut expected = vec![];
    for (name, faults, copies) in [("a", "refuse cut forget", "1"), ("b", "late late", "3")] {
        let (_proxy, url) =
            python_server(&lab, &format!("clickhouse_proxy.py {} {faults}", server.http));
        lab.run(&format!("cp -r $SOURCE/fixtures/format-1 {name}; profiler ship --data-dir {name} --host-name {name} --clickhouse {url}"));
        assert_eq!(server.sql(most_copies), copies);
        export(&lab, &format!("--data-dir {name}"));
        expected.push(lab.folded("out.folded"));
    }
    // As after a power cut.
    lab.run(&format!(
        "rm a/clickhouse.cursor; profiler ship --data-dir a --host-name a --clickhouse {}",
        server.url()
    ));

    let (own, expected) = (export(&lab, "--data-dir b"), sum(expected));
    let middle = server.sql("SELECT toInt64(median(toInt64(slot) * 15000 + offset_ms)) FROM profiler.samples_v1 WHERE kind = 0");
    let middle: i64 = middle.parse().unwrap();
    for _ in ["before merging", "after"] {
        assert_eq!(export(&lab, "--socket fleet"), expected);
        assert_eq!(export(&lab, "--socket fleet --host b"), own);
        // The two sides of a time read other kinds of sums, depending on where it falls.
        let [slot, minute, span] = [15_000, 60_000, 120_000].map(|it| middle - middle % it);
        let of_programs = [middle, slot, slot + 15_000, minute + 1, minute + 59_999];
        let of_families = [span + 1, span + 119_999].map(|edge| (edge, "--name split"));
        for (edge, filter) in of_programs.map(|edge| (edge, "")).into_iter().chain(of_families) {
            let side = |window: String| {
                lab.write("side.folded", "");
                lab.try_run(&format!(
                    "profiler export --socket fleet {window} {filter} -o side.folded"
                ));
                lab.folded("side.folded")
            };
            let sides = [format!("--from 1000000000 --to {edge}"), format!("--from {edge}")];
            assert_eq!(sum(sides.map(side)), expected, "{edge}");
        }
        let samples = |source: &str| {
            let processes =
                lab.run(&format!("profiler ps --json --from 1000000000 {source}")).json();
            processes
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["samples"].as_u64().unwrap())
                .sum::<u64>()
        };
        assert_eq!(samples("--socket fleet"), 2 * samples("--data-dir a"));
        server.sql("OPTIMIZE TABLE profiler.samples_v1 FINAL");
    }

    server.sql("TRUNCATE TABLE profiler.stacks_v1");
    drop(fleet);
    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    let told = lab.run("profiler top --socket fleet --from 1000000000");
    assert!(
        told.stdout.contains("[unknown]") && told.stderr.contains("lost its frames"),
        "{}",
        told.stderr
    );
}

#[test]
fn what_retention_deletes_before_it_is_shipped_is_counted_on_both_sides() {
    let lab = lab!(parallel);
    let mut server = Server::new(&lab, "clickhouse");
    lab.compile("split", "delta", "");
    let daemon = host(&lab, "delta", &format!("--retention 2s --clickhouse {}", server.url()));
    let program = lab.spawn("./delta 200 8 100");
    eventually("several partitions are lost", || {
        lab.read("delta.log").matches("will not reach").count() >= 3
            && shipping(&lab, "delta").is_object()
    });
    server.start();
    eventually("samples arrive", || shipping(&lab, "delta")["shipped_samples"].as_u64() > Some(0));
    drop(program);
    let mut status = Value::Null;
    eventually("every sample is accounted for", || {
        sleep(0.3);
        status = lab.run("profiler status --json --socket delta.socket").json();
        let count = |key| status["shipping"][0][key].as_u64().unwrap();
        status["shipping"][0]["error"].is_null()
            && status["samples"] == count("shipped_samples") + count("lost_samples")
    });
    stop(daemon);
    let (shipped, lost) =
        (&status["shipping"][0]["shipped_samples"], &status["shipping"][0]["lost_samples"]);
    assert!(lost.as_u64() > Some(0));

    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    let fleet = lab.run("profiler status --json --socket fleet").json();
    assert_eq!((&fleet["samples"], &fleet["counters"]["not_shipped"]), (shipped, lost));
    assert!(
        lab.run("profiler top --socket fleet")
            .stderr
            .contains(&format!("{lost} samples were lost"))
    );

    // The cursor must not skip the partitions of the next run.
    lab.run("rm -f delta.data/*.db delta.data/lock");
    let daemon = host(&lab, "delta", &format!("--clickhouse {}", server.url()));
    let since = now() as f64 / 1e3;
    lab.run("./delta 0.3");
    stop(daemon);
    lab.run(&format!("profiler top --socket fleet --from {since}"));
}

#[test]
fn tls_and_a_password_that_never_shows() {
    let lab = lab!(parallel);
    lab.run("sh $SOURCE/workloads/certificates.sh; cp -r $SOURCE/fixtures/format-1 data");
    let (mut server, port) = (Server::new(&lab, "clickhouse"), free_port());
    server.configure(&format!(
        "<https_port>{port}</https_port><openSSL><server>
         <certificateFile>{0}/server.pem</certificateFile><privateKeyFile>{0}/server.key</privateKeyFile>
         <caConfig>{0}/ca.pem</caConfig><verificationMode>strict</verificationMode></server></openSSL>",
        lab.path(".").display()
    ));
    server.start();
    lab.write("password", format!("{PASSWORD}\r\n"));
    let ship = format!(
        "profiler ship --data-dir data --clickhouse https://shipper@127.0.0.1:{port}/other-db"
    );
    let (trust, identity) =
        ("--outbound-ca ca.pem", "--outbound-cert client.pem --outbound-key client.key");

    let failures = [
        (format!("{ship} {identity} --clickhouse-password-file password"), "UnknownIssuer"),
        (
            format!("PROFILER_CLICKHOUSE_PASSWORD='wrong horse' {ship} {trust} {identity}"),
            "Wrong password",
        ),
    ];
    for (command, message) in failures {
        assert!(!lab.try_run(&command).fails(1, message).stderr.contains("horse"));
    }
    let in_url = lab.try_run("profiler ship --clickhouse http://me:horse@127.0.0.1:1");
    assert!(!in_url.fails(2, "--clickhouse-password-file").stderr.contains("horse"));

    let options = format!("{trust} {identity} --clickhouse-password-file password");
    lab.run(&format!("{ship} {options}"));
    let _fleet =
        serve(&lab, &format!("--clickhouse https://shipper@127.0.0.1:{port}/other-db {options}"));
    assert_eq!(export(&lab, "--socket fleet"), export(&lab, "--data-dir data"));
}

#[test]
fn a_stored_cursor_and_host_are_taken_up() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    lab.run("cp -r $SOURCE/fixtures/format-1-shipped data");
    let cursor: Value = serde_json::from_str(&lab.read("data/clickhouse.cursor")).unwrap();
    let before = cursor["shipped_samples"].as_f64().unwrap();
    lab.run(&format!(
        "profiler ship --data-dir data --host-name other --clickhouse {}",
        server.url()
    ));
    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    let total = |source| {
        export(&lab, &format!("{source} --host node-1 --where env=prod")).values().sum::<f64>()
    };
    assert!(before > 0.0);
    assert_eq!(before + total("--socket fleet"), total("--data-dir data"));
}
