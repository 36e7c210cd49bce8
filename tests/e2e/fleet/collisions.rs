//! A process that has chosen its names so that an unkeyed hash takes its stack for another's.

use super::{export, serve, servers::Server, sum};
use crate::support::Lab;

/// Runs `program` under a daemon, whose history ends up in `folder`.
fn record(lab: &Lab, program: &str, folder: &str) {
    let daemon = lab.daemon(&format!("--name {program} --host-name {folder}"));
    lab.run(&format!("./{program} plain 0.3"));
    daemon.stop();
    lab.run(&format!("mv data {folder}"));
}

#[test]
fn a_forged_name_misnames_no_other_host_and_hosts_with_different_secrets_merge() {
    let lab = lab!();
    // Under XXH3, `HWaUA1tI` in the module `e057115` has the hash of `checkout` in `shop`.
    lab.compile("shapes", "e057115", "-DWORK=HWaUA1tI");
    lab.compile("shapes", "shop", "-DWORK=checkout");
    record(&lab, "e057115", "forger");
    record(&lab, "shop", "victim");
    record(&lab, "shop", "latecomer");
    let server = Server::started(&lab);
    let ship = |folder| {
        lab.run(&format!("profiler ship --data-dir {folder} --clickhouse {}", server.url()))
    };
    ship("forger");
    ship("victim");
    let keys_of = |name: &str| {
        server.sql(&format!("SELECT uniqExact(key) FROM profiler.frames_v1 WHERE name = '{name}'"))
    };
    // Both hosts took the same secret.
    assert_eq!(keys_of("__libc_start_main"), "1");
    server.sql("ALTER TABLE profiler.stacks_v1 DROP PARTITION '2104-03-06'");
    // A function has a key for each place in it that is a caller, so only the growth is certain.
    let count_keys = || keys_of("checkout").parse::<u32>().unwrap();
    let before = count_keys();
    ship("latecomer");
    assert!(count_keys() > before);

    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    let expected = sum(["forger", "victim", "latecomer"].map(|folder| {
        export(&lab, &format!("--data-dir {folder}"));
        lab.folded("out.folded")
    }));
    assert_eq!(export(&lab, "--socket fleet"), expected);
    assert_eq!(lab.read("out.folded").lines().count(), expected.len());
    lab.folded("out.folded").with("shop;*").assert_share("*;main;plain;checkout;*", 0.8);

    lab.run("profiler export --from 1000000000 --socket fleet --name shop -o out.svg");
    assert_eq!(lab.read("out.svg").matches("<title>checkout ").count(), 1);
}
