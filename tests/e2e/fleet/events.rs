//! The events of .NET in the fleet.

use super::{serve, servers::Server};
use crate::dotnet::store_faults;

#[test]
fn the_fleet_has_the_events_of_its_hosts_even_if_they_came_twice() {
    let lab = lab!(parallel);
    let apps = store_faults(&lab, "10");
    let server = Server::started(&lab);
    lab.run(&format!("profiler ship --data-dir data --clickhouse {}", server.url()));
    server.sql("SYSTEM STOP MERGES");
    server.sql("INSERT INTO profiler.samples_v1 SELECT * FROM profiler.samples_v1");
    let _fleet = serve(&lab, &format!("--clickhouse {}", server.url()));
    for filter in [String::new(), "--name dotnet".into(), format!("--pid {}", apps[1]["pid"])] {
        let answers = |source: &str| {
            let ask =
                |command: &str| lab.run(&format!("profiler {command} {source} {filter} --last 1h"));
            let export = |kind| {
                ask(&format!("export --type {kind} -o a.folded"));
                lab.read("a.folded")
            };
            let collectors = ask("gc --json").json();
            let totals = |it: &serde_json::Value| {
                ["causes", "median_pause_ns", "compile_ns"].map(|key| it[key].clone())
            };
            let totals = Vec::from_iter(collectors.as_array().unwrap().iter().map(totals));
            (["alloc", "exception", "lock"].map(export), totals)
        };
        assert_eq!(answers("--socket fleet"), answers("--data-dir data"), "{filter}");
    }
    lab.run("profiler export --socket fleet --last 1h -o a.nettrace");
    let traced = lab.run("python3 $SOURCE/tools/check_nettrace.py a.nettrace").json();
    assert_eq!(traced[apps[0]["pid"].to_string()]["generations"][2], apps[0]["gen2"]);
}
