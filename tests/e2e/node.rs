//! Node.js, started with no flags for us and read from its memory.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::{Daemon, Folded, assert_near, eventually};

const USUAL: u32 = 22;
const OTHERS: [u32; 2] = [20, 24];

fn node(version: u32, flags: &str, script: &str) -> String {
    println!("Node {version} {flags}");
    format!("$TOOLS/node-{version}/bin/node {flags} $SOURCE/workloads/node/{script}")
}

fn check_split(version: u32, flags: &str) {
    let lab = lab!(parallel);
    let profile = lab.record_at(2999, &node(version, flags, "split.js 8"));
    profile.assert_whole_and_named(0.97);
    let serve = "*;_start;*;node::Start(*;(anonymous split.js:1:1);serve";
    profile
        .with("*;serve;*")
        .assert_split(&format!("{serve};heavy;spin;*"), &format!("{serve};light;spin;*"));
}

#[test]
fn inlined_functions_have_their_known_shares() {
    check_split(USUAL, "");
}

#[test]
#[ignore = "only with --full"]
fn the_split_holds_in_each_tier_and_version() {
    for version in [20, 22, 24] {
        for flags in ["", "--max-opt=0", "--max-opt=1"] {
            check_split(version, flags);
        }
    }
}

/// For a daemon that records thread time, beside `shapes.js`.
fn check_shapes(daemon: &Daemon<'_>) {
    let callback = "*;turn;*;addon_call;*;sorter;Builtins_ArrayPrototypeSort;*;compare;*";
    let native = "*;_start;*;turn;*;addon_call;addon_spin;*";
    eventually("both kinds of stack are seen", || {
        let profile = daemon.export("");
        // The addon's own loop can be as little as 4% of the time.
        profile.with(callback).total() > 300.0 && profile.with(native).total() > 50.0
    });
    daemon.export("").assert_whole(0.97);
    let lines = daemon.export("--lines").with("*;compare *");
    lines.assert_share("*;compare shapes.js:7;*", 0.8);

    let waits = daemon.export("--thread-time");
    waits.assert_whole(0.97);
    let napping = waits.with("*;node::worker::Worker::Run();*;nap;*AtomicsWait*");
    assert_near(napping.total() / waits.with("*;_start;*").total(), 1.0, 0.25);
}

#[test]
fn in_a_container_stacks_pass_through_native_code_and_have_lines() {
    let lab = lab!(parallel);
    // The container's user cannot reach a home folder, so it gets a copy.
    lab.run(&format!(
        "mkdir -p app/rootfs/node/bin app/rootfs/node/lib; cd app/rootfs; ln -s usr/bin usr/lib usr/lib64 .
         from=$TOOLS/node-{USUAL}; cp $from/bin/node node/bin; cp $SOURCE/workloads/node/shapes.js .
         cp $(ldd $from/bin/node | grep -o \"$from[^ ]*\") node/lib"
    ));
    lab.compile("node/addon", "app/rootfs/addon.node", "-shared -fPIC");
    let command = ["/node/bin/node", "shapes.js"];
    let mut container = lab.container("app", &lab.unique("aa"), "docker/ID", &["/usr"], &command);
    assert_eq!(container.runc.read_line(), "ready");
    check_shapes(
        &lab.daemon(&format!("--thread-time --frequency 499 --container {}", container.id)),
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of V8 12.4"), "{told}");
}

#[test]
#[ignore = "only with --full"]
fn stacks_pass_through_native_code_in_other_versions() {
    for version in OTHERS {
        let lab = lab!(parallel);
        lab.compile("node/addon", "addon.node", "-shared -fPIC");
        let mut app = lab.spawn(&node(version, "", "shapes.js"));
        assert_eq!(app.read_line(), "ready");
        check_shapes(&lab.daemon(&format!("--thread-time --frequency 499 --pid {}", app.pid())));
    }
}

fn check_churn(version: u32) {
    let lab = lab!(parallel);
    let profile = lab.record(&node(version, "--expose-gc", "churn.js 10"));
    profile.assert_none("*;even;*Od1*").assert_none("*;odd;*Ev1*");
    profile.assert_none("*;even;odd;*").assert_none("*;odd;even;*");
    let named = profile.with("*;even;Ev*").total() + profile.with("*;odd;Od*").total();
    println!("named: {named} of {}", profile.total());
    assert!(named > 20.0, "{profile}");
}

#[test]
fn a_function_that_is_freed_gives_its_name_to_no_other() {
    check_churn(USUAL);
}

#[test]
#[ignore = "only with --full"]
fn freed_functions_in_other_versions() {
    OTHERS.into_iter().for_each(check_churn);
}

/// The named functions of scripts in V8's own profile.
fn from_cpu_profile(json: &str) -> Folded {
    let profile: Value = serde_json::from_str(json).unwrap();
    let mut callers = HashMap::<u64, String>::new();
    let mut stacks = vec![];
    // A node comes after its parent.
    for node in profile["nodes"].as_array().unwrap() {
        let mut stack = callers.remove(&node["id"].as_u64().unwrap()).unwrap_or_default();
        if node["callFrame"]["url"] != "" {
            stack = format!("{stack};{}", node["callFrame"]["functionName"].as_str().unwrap());
        }
        for child in node["children"].as_array().into_iter().flatten() {
            callers.insert(child.as_u64().unwrap(), stack.clone());
        }
        stacks.push((stack, node["hitCount"].as_f64().unwrap_or(0.0)));
    }
    Folded(stacks)
}

fn check_typescript(version: u32) {
    let lab = lab!();
    let flags = "--cpu-prof --cpu-prof-interval 2000 --cpu-prof-name theirs";
    let compile = node(version, flags, "compile.js $TOOLS/typescript-5/node_modules/typescript 12");
    lab.run(&format!("profiler record --frequency 499 -o a.trace.zip -- {compile}"));
    let ours = lab.trace("a.trace.zip");
    // Code that moves before it is read has no name. On a slow host, 3.5% of the stacks meet some.
    ours.assert_whole_and_named(0.97).with("*;typescript.js!*").assert_whole_and_named(0.95);

    // V8's profile has collections apart from the functions that they interrupt.
    let ours = ours.only(|it| !it.contains("CollectGarbage") && !it.contains("SignalHandler"));
    let ours = ours.map_frames(|frame| {
        let name = frame.strip_prefix("typescript.js!")?;
        (!name.starts_with("(anonymous")).then(|| name.into())
    });
    let theirs =
        from_cpu_profile(&lab.read("theirs")).map_frames(|it| (!it.is_empty()).then(|| it.into()));
    let [ours, theirs] = [ours, theirs].map(|it| {
        Folded(
            it.0.iter()
                .filter_map(|(stack, weight)| {
                    let start = ["createProgram;", "getPreEmitDiagnostics;"]
                        .iter()
                        .find_map(|it| stack.find(it))?;
                    Some((stack[start..].into(), *weight))
                })
                .collect(),
        )
    });
    // Leaves are not compared: V8's profiler skips a function that is in a builtin with no frame.
    // That also explains about half of the 2 to 3 points that it gives this function less.
    let [our_rest, their_rest] = [&ours, &theirs]
        .map(|it| it.map_frames(|frame| (frame != "getPropertyOfType").then(|| frame.into())));
    our_rest.assert_top_agrees(&their_rest, false, 0.1);
    ours.assert_top_callers_agree(&theirs);
}

#[test]
fn the_typescript_compiler_agrees_with_node_s_own_profiler() {
    check_typescript(USUAL);
}

#[test]
#[ignore = "only with --full"]
fn the_typescript_compiler_agrees_in_other_versions() {
    OTHERS.into_iter().for_each(check_typescript);
}
