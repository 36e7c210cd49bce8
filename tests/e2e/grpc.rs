//! The API, through other people's clients.

use crate::support::{eventually, source};

#[test]
fn the_released_api_holds_and_a_break_is_caught() {
    let lab = lab!(parallel);
    let check = |edit: &str| {
        lab.try_run(&format!(
            "cp -r $SOURCE/../proto .; sed -i '{edit}' proto/profiler/v1/profiler.proto
             $TOOLS/python-tools/bin/python $SOURCE/tools/check_proto.py proto"
        ))
    };
    check("").ok();
    check("s/^message Window {/& bool more = 99;/").ok();
    for (edit, broken) in [
        ("s/to_unix_ms = 2/to_unix_ms = 99/", "Window.to_unix_ms"),
        ("s/int64 to_unix_ms/sint64 to_unix_ms/", "Window.to_unix_ms"),
        ("s/ to_unix_ms/ until/", "Window.to_unix_ms"),
        ("s/repeated uint32 pids/uint32 pids/", "Filter.pids"),
        ("/EFFECT_OTHER/d", "EFFECT_OTHER"),
        ("s/stream WatchResponse/WatchResponse/", "Profiler/Watch"),
    ] {
        check(edit).fails(1, broken);
    }
}

#[test]
fn grpcurl_needs_no_proto_file() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let _daemon = lab.daemon("");
    lab.run("./shapes plain 0.5");
    let call = |data: &str, method: &str| {
        lab.try_run(&format!("grpcurl -plaintext -d '{data}' unix://$PWD/socket {method}"))
    };
    assert!(
        lab.run("grpcurl -plaintext unix://$PWD/socket list")
            .stdout
            .contains("profiler.v1.Profiler")
    );
    assert_eq!(
        call(r#"{"service": "profiler.v1.Profiler"}"#, "grpc.health.v1.Health/Check").json()["status"],
        "SERVING"
    );
    let functions = call(
        r#"{"selection": {"filter": {"names": ["shapes"]}}}"#,
        "profiler.v1.Profiler/ListFunctions",
    )
    .json();
    assert_eq!(functions["functions"][0]["frame"]["name"], "work");
    let counters = call("{}", "profiler.v1.Profiler/GetStatus").json()["counters"].clone();
    assert!(
        counters
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == "ring_full" && it["effect"] == "EFFECT_LOST")
    );
    assert!(
        call(
            r#"{"selection": {"filter": {"pids": [4194303]}}}"#,
            "profiler.v1.Profiler/GetProfile"
        )
        .stderr
        .contains("NotFound")
    );
    assert!(call("{}", "profiler.v1.Profiler/Export").stderr.contains("InvalidArgument"));
}

#[test]
fn a_python_client_reads_a_large_profile_and_is_told_when_it_is_slow() {
    let lab = lab!();
    let python = "$TOOLS/python-tools/bin/python";
    let proto = source("proto");
    lab.run(&format!("{python} -m grpc_tools.protoc -I {} --python_out . --grpc_python_out . profiler/v1/profiler.proto", proto.display()));
    // Long names make the profile larger than the 4 MB that a client takes in one message.
    lab.run(&format!(
        "python3 $SOURCE/tools/make_wide.py | sed 's/step_/{}_/g' > wide.c; cc -O0 wide.c -o wide",
        "s".repeat(2500)
    ));
    let daemon = lab.daemon("--frequency 499");
    let wide = lab.spawn("./wide 100");
    let samples = || {
        daemon
            .ps("")
            .iter()
            .find(|it| it["pid"] == wide.pid())
            .and_then(|it| it["samples"].as_u64())
    };
    eventually("most functions were seen", || samples() > Some(1000));
    let result = lab
        .run(&format!("PYTHONPATH=. {python} $SOURCE/tools/grpc_client.py socket {}", wide.pid()))
        .json();
    assert!(result["bytes"].as_u64().unwrap() > 4 << 20, "{result}");
    for sum in ["samples_in_stacks", "samples_in_roots", "samples_in_nodes"] {
        assert_eq!(result[sum], result["samples"]);
    }
    assert!(result["outermost"].as_array().unwrap().contains(&"_start".into()));
    assert!(
        result["missed_ms"].as_u64().unwrap() >= 3000 && result["lost_samples"] == 0,
        "{result}"
    );
}
