//! The diagnostics socket and the perf map, for releases whose memory we do not know.

use std::io::Read;

use rustix::process::Signal;

use super::{
    UNKNOWN, build, build_shop, cpu_ticks, host, install_unknown_release, start, threads_of_traces,
};
use crate::support::{Folded, eventually, sleep};

/// On a busy machine, the JIT's own thread takes a large share of a young process.
#[track_caller]
fn assert_main_thread_is_named(trace: &Folded, pid: u32) {
    let main_thread = trace.with(&format!("*;Thread ({pid});*"));
    main_thread.assert_share("*;Shop.Core!Shop.Cart.Add(int32);*", 0.85);
}

fn check_names(versions: &[&str]) {
    let lab = lab!(parallel);
    for version in versions {
        build_shop(&lab, version);
        let app = start(&lab, "", version, "Shop.Core.dll steady 100");
        // This ends before the process is old enough to be asked.
        let said = lab.run(&format!(
            "profiler record --pid {} --duration 1s --frequency 997 -o a.trace.zip",
            app.pid()
        ));
        assert_main_thread_is_named(&lab.trace("a.trace.zip"), app.pid());
        assert!(!said.stderr.contains("dropped events"), "{version}: {}", said.stderr);
    }
}

#[test]
fn names_read_as_a_developer_expects() {
    check_names(&["10", UNKNOWN]);
}

#[test]
#[ignore = "only with --full"]
fn names_read_as_a_developer_expects_on_older_versions() {
    check_names(&["3.1", "5", "6", "8", "9"]);
}

#[test]
fn early_samples_and_code_that_is_first_called_later_get_their_names() {
    let lab = lab!();
    build_shop(&lab, UNKNOWN);
    let mut app = start(&lab, "DOTNET_TieredCompilation=0", UNKNOWN, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--dotnet-events gc --pid {}", app.pid()));
    sleep(0.5);
    daemon.export("").assert_none("*Shop.Cart*");
    assert_eq!(threads_of_traces(app.pid()), 0, "it was not left alone in its first seconds");
    eventually("names come", || daemon.export("").share("*;Shop.Cart.Add(int32);*") > 0.97);
    assert_eq!(daemon.ps("")[0]["labels"]["app"], "Shop.Core.dll");

    app.send_line();
    eventually("precompiled code is named", || {
        let later = daemon.export("").with("*;Shop.Cart.Later();*");
        later.total() > 200.0
            && later.share("*;System.Uri.*") > 0.7
            && later.share("*.dll+0x*") < 0.05
    });
    assert_eq!(threads_of_traces(app.pid()), 2, "one for names, and one for collections");
    daemon.stop();
    eventually("the traces are closed", || threads_of_traces(app.pid()) == 0);
}

#[test]
fn a_reused_address_gets_the_method_that_was_there() {
    let lab = lab!(parallel);
    build_shop(&lab, UNKNOWN);
    let app = start(&lab, "DOTNET_TieredCompilation=0", UNKNOWN, "Shop.Core.dll reuse 100");
    lab.run(&format!(
        "profiler record --pid {} --duration 7s --frequency 499 -o a.folded",
        app.pid()
    ));
    let profile = lab.folded("a.folded");
    profile
        .assert_share("*;Shop.Cart.Even();*MadeByEven*", 0.15)
        .assert_share("*;Shop.Cart.Odd();*MadeByOdd*", 0.15);
    profile
        .assert_none("*Even();*MadeByOdd*")
        .assert_none("*Odd();*MadeByEven*")
        .assert_none("*;[stub];Shop.Cart.Add*");
}

#[test]
fn without_a_socket_the_perf_map_is_used_or_the_user_is_told() {
    let lab = lab!(parallel);
    build_shop(&lab, UNKNOWN);
    let app = start(&lab, "DOTNET_EnableDiagnostics=0", UNKNOWN, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--pid {}", app.pid()));
    eventually("it is sampled", || daemon.ask("ps").stderr.contains("no diagnostics socket"));
    for told in [
        daemon.ask("ps").ok().stderr,
        daemon.ask("export -o a.svg").ok().stderr,
        lab.run(&format!("profiler doctor --pid {}", app.pid())).stdout,
    ] {
        assert!(
            [
                "memory of .NET 99",
                "no diagnostics socket",
                "DOTNET_PerfMapEnabled=1",
                "COMPlus_PerfMapEnabled=1"
            ]
            .iter()
            .all(|it| told.contains(it)),
            "{told}"
        );
    }
    drop((daemon, app));

    let app = start(
        &lab,
        "DOTNET_EnableDiagnostics_IPC=0 DOTNET_PerfMapEnabled=3",
        UNKNOWN,
        "Shop.Core.dll steady 100",
    );
    lab.run(&format!("profiler record --pid {0} --duration 2s --frequency 997 -o a.trace.zip; rm /tmp/perf-{0}.map; rm -f /tmp/perfinfo-{0}.map", app.pid()));
    assert_main_thread_is_named(&lab.trace("a.trace.zip"), app.pid());
}

#[test]
fn attach_none_makes_no_contact() {
    let lab = lab!(parallel);
    build_shop(&lab, UNKNOWN);
    let app = start(&lab, "", UNKNOWN, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--attach none --pid {}", app.pid()));
    sleep(4.5);
    assert_eq!(threads_of_traces(app.pid()), 0);
    assert!(daemon.ask("ps").ok().stderr.contains("--attach"));
    assert!(
        lab.run(&format!("profiler doctor --pid {}", app.pid()))
            .stdout
            .contains("has a diagnostics socket")
    );
}

#[test]
fn a_socket_that_is_not_the_process_s_own_gets_no_byte() {
    let lab = lab!(parallel);
    build_shop(&lab, UNKNOWN);
    let app = start(&lab, "", UNKNOWN, "Shop.Core.dll steady 100");
    let other = std::os::unix::net::UnixListener::bind(lab.path("other")).unwrap();
    lab.run("ln -sf $PWD/other dotnet-diagnostic-*-socket");
    let recorded =
        lab.run(&format!("profiler record --pid {} --duration 1s -o a.folded", app.pid()));
    assert!(recorded.stderr.contains("another process listens on it"), "{}", recorded.stderr);
    other.set_nonblocking(true).unwrap();
    let connections = other.incoming().map_while(Result::ok);
    let bytes = Vec::from_iter(connections.map(|mut it| it.read(&mut [0; 1]).unwrap()));
    assert!(!bytes.is_empty() && bytes.iter().all(|&count| count == 0), "{bytes:?}");
}

#[test]
fn a_frozen_app_holds_up_neither_queries_nor_the_daemon_s_exit() {
    let lab = lab!();
    build_shop(&lab, UNKNOWN);
    let app = start(&lab, "", UNKNOWN, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--pid {}", app.pid()));
    sleep(1.0);
    app.signal(Signal::STOP);
    eventually("the daemon gives up", || {
        daemon.ask("ps").ok().stderr.contains("socket does not work")
    });
    app.signal(Signal::CONT);
    eventually("it tries again", || daemon.ask("top --last 2s").stdout.contains("Shop.Cart.Add"));
    app.signal(Signal::STOP);
    daemon.stop();
}

#[test]
fn the_app_carries_on_when_the_daemon_is_stopped_or_killed_mid_stream() {
    let lab = lab!();
    build(&lab, "work", "10");
    install_unknown_release(&lab);
    // This load hangs .NET 10.0.0 once its perf map is on. It can also meet a known GC hole
    // in the runtime's hijacking of returns, which the setting turns off.
    let mut app = lab.spawn(&format!("env TMPDIR=$PWD DOTNET_INTERNAL_ThreadSuspendInjection=0 {} app/rootfs/app/work.dll stubs 20", host(UNKNOWN)));
    assert_eq!(app.read_line(), "ready 10.0.0");
    for signal in [Signal::KILL, Signal::STOP] {
        let daemon = lab.daemon(&format!("--pid {}", app.pid()));
        eventually("it is attached", || {
            daemon.ask("top --limit 0 --last 1s").stdout.contains("Program.")
        });
        daemon.process.signal(signal);
        sleep(2.0);
        let before = cpu_ticks(app.pid());
        sleep(1.0);
        assert!(cpu_ticks(app.pid()) > before + 20);
    }
    let _daemon = lab.daemon(&format!("--pid {}", app.pid()));
    eventually("the app ends", || app.0.try_wait().unwrap().is_some());
    assert_eq!((app.read_line(), app.wait()), ("done".into(), Some(0)));
}
