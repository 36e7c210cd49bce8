//! `profiler diff`, and the calls that the web page makes, over gRPC.

use serde_json::{Value, json};

use crate::support::{assert_near, now, sleep};

#[test]
fn a_diff_ranks_by_change_whatever_the_lengths() {
    let lab = lab!();
    for name in ["gone", "steady", "new"] {
        lab.compile("shapes", &format!("{name}/app"), &format!("-DWORK={name}_work"));
    }
    let daemon = lab.daemon("--frequency 499 --name app");
    let began = now();
    lab.run("gone/app plain 0.4; steady/app plain 0.2");
    let length = now() - began + 100;
    sleep(0.2);
    lab.run("new/app plain 0.6; steady/app plain 0.6");
    // At least three times as long, and a whole multiple.
    let times = ((now() - began) / length).max(3);
    let [middle, end] = [began + length, began + (1 + times) * length];
    sleep((end - now()).max(0) as f64 / 1000.0 + 0.1);
    let diff = |options: &str| daemon.ask(&format!("diff --from {middle} --to {end} {options}"));
    let base = format!("--base-from {began} --base-to {middle}");

    let ranked = diff(&format!("{base} --json -n 0")).json();
    let find = |ranked: &Value, name: &str, field: &str| {
        let function = ranked.as_array().unwrap().iter().find(|it| it["name"] == name);
        function.unwrap()[field].as_f64().unwrap() / 1e9
    };
    assert_eq!(ranked[0]["name"], "new_work");
    assert_eq!(ranked.as_array().unwrap().last().unwrap()["name"], "gone_work");
    let before = daemon.ask(&format!("top --json --from {began} --to {middle}")).json();
    for name in ["gone_work", "steady_work"] {
        let scaled = times as f64 * find(&before, name, "self_time_ns");
        assert_near(find(&ranked, name, "base_self_time_ns"), scaled, 1e-6);
        assert_near(
            find(&ranked, name, "change_ns"),
            find(&ranked, name, "self_time_ns") - scaled,
            1e-6,
        );
    }

    // The hour before the daemon started is a gap, and must not thin the base out.
    let with_gap = diff(&format!("--base-from {} --base-to {middle} --json", began - 3_600_000));
    assert!(with_gap.stderr.contains("in the base, no history"), "{}", with_gap.stderr);
    assert!(find(&with_gap.json(), "gone_work", "base_self_time_ns") > 0.1);

    let table = diff(&format!("{base} -o change.svg")).ok().stdout;
    let first = table.lines().skip_while(|line| !line.contains("CHANGE")).nth(1).unwrap();
    let rate = find(&ranked, "new_work", "change_ns") * 1e6 / (end - middle) as f64;
    assert!(
        first.trim().starts_with(&format!("+{rate:.1} ")) && first.ends_with("new_work"),
        "{table}"
    );
    let svg = lab.read("change.svg");
    let frame = svg.split("<title>").find(|it| it.starts_with("new_work (")).unwrap();
    assert!(frame.contains("%; +") && frame.contains(r#"fill="rgb(255,"#), "{frame}");

    diff("--base-from '2h ago' --base-to '1h ago' -o no.svg").fails(1, "nothing to compare with");
    assert!(!lab.path("no.svg").exists());
    diff("--base-from now --base-to '1h ago'").fails(2, "--base-from must be before --base-to");
    diff(&format!("{base} -o change.folded")).fails(2, "must end in .svg");

    let window = |from, to| json!({"from_unix_ms": from, "to_unix_ms": to});
    let call = |method: &str, mut request: Value| {
        request["selection"] = json!({"window": window(middle, end)});
        lab.try_run(&format!(
            "grpcurl -plaintext -d '{request}' unix://$PWD/socket profiler.v1.Profiler/{method}"
        ))
    };
    let base = window(began, middle);
    let groups = call("ListGroups", json!({"base": base})).json();
    assert_eq!(groups["groups"][0]["filter"], json!({"names": ["app"]}));
    assert_eq!(groups["comparison"]["baseWatchedMs"], length.to_string());
    let timeline = call("GetTimeline", json!({"grouping": "GROUPING_CONTAINER"})).json();
    let nanos = |value: &Value| value.as_str().unwrap().parse::<u64>().unwrap();
    let in_buckets: u64 =
        timeline["buckets"].as_array().unwrap().iter().map(|it| nanos(&it["timeNs"][0])).sum();
    assert_eq!(in_buckets, nanos(&groups["summary"]["timeNs"]));
    let graph = call("GetFlameGraph", json!({"inverted": true, "max_nodes": 3})).json();
    assert!(graph["nodes"].as_array().unwrap().len() == 3 && nanos(&graph["widestOmittedNs"]) > 0);
    let function = json!({"name": "gone_work", "module": "app", "kind": "KIND_NATIVE"});
    let calls = call("ListCalls", json!({"base": base, "function": function})).json();
    assert_eq!(calls["callers"][0]["frame"]["name"], "plain");
    for (method, request) in [
        ("GetTimeline", json!({"max_buckets": 2001})),
        ("ListGroups", json!({"grouping": "GROUPING_THREAD"})),
        ("ListCalls", json!({})),
        ("Export", json!({"format": "FORMAT_PPROF", "base": base})),
    ] {
        assert!(call(method, request).stderr.contains("InvalidArgument"), "{method}");
    }
}
