//! Inlined functions, lines and `--symbols` in the fleet, also during a rolling upgrade.

use super::{serve, servers::Server};
use crate::{support::Lab, symbols::record_stripped};

#[track_caller]
fn assert_same(lab: &Lab, local: &str, options: &str, expected: &str) {
    let window = "--from 2020-01-01";
    lab.run(&format!(
        "profiler export --data-dir data {local} {window} {options} -o own.folded
         profiler export --socket fleet {window} {options} -o fleet.folded"
    ));
    assert_eq!(lab.read("own.folded"), lab.read("fleet.folded"), "{options}");
    lab.folded("fleet.folded").assert_share(expected, 0.9);
}

#[test]
fn the_fleet_has_the_lines_of_its_hosts_and_names_stripped_binaries() {
    let lab = lab!(parallel);
    let server = Server::started(&lab);
    let url = server.url();
    // As a profiler that knows only the first tables leaves the database.
    lab.run(&format!("cp -r $SOURCE/fixtures/format-1 old; profiler ship --data-dir old --host-name old --clickhouse {url}"));
    for table in ["locations_v2", "sources_v2"] {
        server.sql(&format!("DROP TABLE profiler.{table}"));
    }

    let (stripped, _) = record_stripped(&lab);
    let name = lab.unique("cpp");
    let daemon = lab.daemon(&format!("--frequency 997 --name {name}"));
    lab.run(&format!("cp whole {name}; ./{name}; ./{name} words"));
    daemon.stop();
    lab.run(&format!("profiler ship --data-dir data --host-name new --clickhouse {url}"));
    let fleet = serve(&lab, &format!("--clickhouse {url} --symbols debug"));
    for process in [&name, &stripped] {
        for options in ["", "--lines", "--no-inline"] {
            assert_same(&lab, "--symbols debug", &format!("--name {process} {options}"), "*;main*");
        }
    }
    assert_same(
        &lab,
        "--symbols debug",
        &format!("--name {stripped} --lines"),
        "*;shop::inner(int) inlined.cpp:13;",
    );
    let samples = |source: &str| super::export(&lab, source).values().sum::<f64>();
    assert_eq!(samples("--socket fleet"), samples("--data-dir old") + samples("--data-dir data"));
    lab.run(&format!("profiler export --socket fleet --name {name} -o a.pb.gz; go tool pprof -lines -top a.pb.gz | grep inlined.cpp:13"));
    drop(fleet);

    // A reader that knows only the first tables needs a name for every frame of every stack.
    let unnamed = "SELECT count() FROM (SELECT arrayJoin(frames) AS frame FROM profiler.stacks_v1 WHERE day < today() + 9)
                   WHERE frame NOT IN (SELECT key FROM profiler.frames_v1)";
    assert_eq!(server.sql(unnamed), "0");

    // A second source for each place, as from a binary that claims the same build id.
    server.sql("INSERT INTO profiler.sources_v2 SELECT day, key, digest + 1, ['forged', 'outer'], ['a', 'a'], [1, 1], [1, 1] FROM profiler.sources_v2 WHERE length(functions) > 0");
    let _fleet = serve(&lab, &format!("--clickhouse {url}"));
    lab.run(&format!("profiler export --socket fleet --name {name} -o fleet.folded"));
    lab.folded("fleet.folded")
        .assert_none("*forged*")
        .assert_share("*;main;shop::outer(int);", 0.3);
}
