//! Callers, names and lines from the process's memory alone.

use std::collections::BTreeSet;

use super::{
    UNKNOWN, build, build_shop, cpu_ticks, host, install_unknown_release, start, threads_of_traces,
};
use crate::support::{Folded, Lab, eventually, sleep};

const ROOT: &str = "*;coreclr_execute_assembly;Program.Main(System.String[]);Program.RootLoop(System.String,int64)";
const OTHERS: [&str; 3] = ["6", "8", "9"];

/// The runtime's own binaries have no symbols.
fn without_stripped_frames(profile: &Folded) -> Folded {
    profile.map_frames(|frame| {
        let is_host = frame.starts_with("dotnet+0x") || frame.starts_with("work+0x");
        (!frame.contains(".so+0x") && !is_host).then(|| frame.into())
    })
}

/// The stacks below `RootLoop`, of a process that has no socket.
fn record(lab: &Lab, version: &str, settings: &str, arguments: &str) -> Folded {
    println!(".NET {version} {settings} {arguments}");
    let host = host(version);
    let profile = lab.record_at(
        2999,
        &format!(
            "env DOTNET_EnableDiagnostics=0 {settings} {host} app/rootfs/app/work.dll {arguments}"
        ),
    );
    // Each of these shows a stack of the loop, whichever of its callers might be missing.
    let signs = ["Program.Leaf", "Program.Middle", "Program.Dispatch", ".Poke", "[truncated]"];
    let stacks = profile.only(|it| signs.iter().any(|sign| it.contains(sign)));
    let stacks = without_stripped_frames(&stacks.only(|it| !it.contains("libclrjit.so")));
    stacks.assert_whole_and_named(0.97);
    stacks
}

fn check_callers(version: &str) {
    let lab = lab!(parallel);
    build(&lab, "work", version);
    let [outer, middle, leaf] = ["Program.Outer()", "Program.Middle()", "Program.Leaf(int32)"];
    for settings in ["", "DOTNET_TieredCompilation=0"] {
        record(&lab, version, settings, "chain 2")
            .assert_share(&format!("{ROOT};{outer};{middle};{leaf};*"), 0.97);
    }

    let in_handlers = record(&lab, version, "", "handlers 3").with(&format!("*;{leaf};*"));
    let guarded = format!("{ROOT};Program.Guarded();Program.Fail();*");
    let handlers = [
        format!("{guarded}Program.Guarded();{outer};{middle};{leaf};*"),
        format!("{guarded}Program.Fail();{leaf};*"),
        format!("{guarded}Program.Guarded();{middle};{leaf};*"),
    ];
    let shares = handlers.map(|pattern| in_handlers.share(&pattern));
    assert!(
        shares.iter().sum::<f64>() > 0.97 && shares.iter().all(|&it| it > 0.2),
        "{shares:?}\n{in_handlers}"
    );

    let dispatch = record(&lab, version, "DOTNET_TieredPGO=0", "dispatch 2");
    dispatch.assert_share(&format!("{ROOT};Program.Dispatch();*"), 0.97);
    assert!(dispatch.share("*;Program.Dispatch();[stub];*") > 0.0, "{dispatch}");
}

#[test]
fn no_caller_is_missing_or_doubled() {
    check_callers("10");
}

#[test]
#[ignore = "only with --full"]
fn no_caller_is_missing_on_8() {
    check_callers("8");
}

#[test]
fn methods_have_their_known_shares() {
    let lab = lab!(parallel);
    build(&lab, "work", "10");
    record(&lab, "10", "", "split 8").assert_split(
        &format!("{ROOT};Program.Heavy();Program.Leaf(int32);*"),
        &format!("{ROOT};Program.Light();Program.Leaf(int32);*"),
    );
}

#[test]
#[ignore = "only with --full"]
fn self_contained_and_single_file_apps_are_read_too() {
    let lab = lab!(parallel);
    build(&lab, "work", "10");
    lab.run("mv app/rootfs/app/work.dll .; rm -rf source");
    build(&lab, "publish", "10");
    lab.run(&format!("{} app/rootfs/app/publish.dll work.dll .", host("10")));
    for folder in ["whole", "single"] {
        let settings = "DOTNET_EnableDiagnostics=0 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";
        let profile = lab.record(&format!("env {settings} {folder}/work json 3"));
        let profile = profile.only(|it| it.contains("Program.") || it.contains("[truncated]"));
        without_stripped_frames(&profile).assert_whole_and_named(0.97).assert_share(
            "*;Program.Main(*;Program.JsonRound();*System.Text.Json.JsonSerializer.*",
            0.5,
        );
    }
}

#[test]
fn names_are_spelt_as_the_socket_spells_them() {
    let lab = lab!(parallel);
    build(&lab, "work", "10");
    install_unknown_release(&lab);
    let methods = |version| {
        let app =
            start(&lab, "DOTNET_TieredCompilation=0", version, "app/rootfs/app/work.dll json 100");
        eventually("its start is over", || cpu_ticks(app.pid()) > 100);
        lab.run(&format!(
            "profiler record --pid {} --duration 5s --frequency 997 -o a.trace.zip",
            app.pid()
        ));
        lab.trace("a.trace.zip").with("*;work!Program.JsonRound();*").map_frames(|it| {
            (it.starts_with("System.") || it.starts_with("work!")).then(|| it.into())
        })
    };
    let (from_memory, from_socket) = (methods("10"), methods(UNKNOWN));
    let frames = |profile: &Folded| {
        BTreeSet::from_iter(
            profile.0.iter().flat_map(|(stack, _)| stack.split(';').map(String::from)),
        )
    };
    let known = frames(&from_memory);
    let mut common = frames(&from_socket);
    common.retain(|it| from_socket.share(&format!("*{it};*")) > 0.01);
    let missing = Vec::from_iter(common.difference(&known));
    assert!(common.len() > 40 && missing.is_empty(), "{missing:#?} of {}", common.len());
}

fn check_lines(version: &str) {
    let lab = lab!(parallel);
    build_shop(&lab, version);
    let mut app = start(&lab, "", version, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--dotnet-events none --pid {}", app.pid()));
    eventually("it is sampled", || daemon.export("").total() > 100.0);
    let add =
        "*;Shop.Cart.Main(System.String[]) Program.cs:55;Shop.Cart.Add(int32) Program.cs:17;*";
    daemon.export("--lines").with("*;Shop.Cart.Add(*").assert_share(add, 0.9);

    app.send_line();
    eventually("precompiled code is sampled", || {
        daemon.export("").with("*;Shop.Cart.Later();*").total() > 200.0
    });
    let later = without_stripped_frames(&daemon.export("").with("*;Shop.Cart.Later();*"));
    later.assert_whole_and_named(0.97).assert_share("*;System.Uri.*", 0.7);
    sleep(1.0);
    assert_eq!(threads_of_traces(app.pid()), 0, "it was contacted");
    let told = lab.run(&format!("profiler doctor --pid {}", app.pid())).stdout;
    assert!(told.contains(&format!("read from the memory of .NET {version}")), "{told}");
}

#[test]
fn lines_come_from_an_embedded_pdb_and_the_process_is_not_contacted() {
    check_lines("10");
}

#[test]
#[ignore = "only with --full"]
fn lines_and_precompiled_code_on_other_versions() {
    OTHERS.into_iter().for_each(check_lines);
}

#[test]
fn lines_come_from_a_pdb_beside_the_assembly() {
    let lab = lab!(parallel);
    build(&lab, "work", "10");
    let app = start(&lab, "", "10", "app/rootfs/app/work.dll chain 100");
    lab.run(&format!("profiler record --pid {} --duration 2s --lines -o a.folded", app.pid()));
    let stack = "*;Program.RootLoop(*) Program.cs:32;Program.Outer() Program.cs:51;*";
    lab.folded("a.folded").with("*;Program.Leaf(*").assert_share(stack, 0.9);
}

fn check_reuse(version: &str) {
    let lab = lab!(parallel);
    build_shop(&lab, version);
    let app = start(&lab, "DOTNET_TieredCompilation=0", version, "Shop.Core.dll reuse 100");
    let record = |options: &str| {
        lab.run(&format!(
            "profiler record --pid {} {options} --frequency 499 -o a.folded",
            app.pid()
        ));
        let profile = lab.folded("a.folded");
        profile.assert_none("*Even();*MadeByOdd*").assert_none("*Odd();*MadeByEven*");
        profile.assert_none("*;[stub];Shop.Cart.Add*");
        profile
    };
    record("--attach none --duration 4s").assert_share("*;Shop.Cart.Add(int32);*", 0.3);
    // Only the runtime's events can name methods that live for so short a time.
    record("--duration 12s").assert_share("*;Shop.Cart.Even();*MadeByEven*", 0.05);
}

#[test]
fn a_method_that_is_freed_gives_its_name_to_no_other() {
    check_reuse("10");
}

#[test]
#[ignore = "only with --full"]
fn freed_methods_on_other_versions() {
    OTHERS.into_iter().for_each(check_reuse);
}
