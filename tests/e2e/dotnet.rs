//! .NET processes that were started first, with no settings for us.

use std::io::Read;

use rustix::process::Signal;

use crate::support::{Folded, Lab, Running, assert_near, eventually, sleep, tool};

fn host(version: &str) -> String {
    let environment = tool(&format!("dotnet-{version}"));
    format!("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {}/lib/dotnet/dotnet", environment.display())
}

/// Builds one of the workloads into `app/rootfs/app`.
fn build(lab: &Lab, project: &str, version: &str) {
    lab.build_once(&format!("{project} on .NET {version}"), "app", || {
        lab.run(&format!(
            "cp -r $SOURCE/workloads/dotnet source; sed -i s/net10.0/net{version}.0/ source/Directory.Build.props
             export DOTNET_CLI_HOME=$PWD DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_GENERATE_ASPNET_CERTIFICATE=false
             {} build source/{project} -c Release -o app/rootfs/app --disable-build-servers",
            host(version)
        ));
    });
}

/// Compiles `Shop.Core.dll` against the runtime itself, so that old ones need no SDK.
fn build_shop(lab: &Lab, version: &str) {
    let outputs = "Shop.Core.dll Shop.Core.runtimeconfig.json";
    lab.build_once(&format!("shop on .NET {version}"), outputs, || compile_shop(lab, version));
}

fn compile_shop(lab: &Lab, version: &str) {
    lab.run(&format!(
        r#"runtime=$(echo $TOOLS/dotnet-{version}/lib/dotnet/shared/Microsoft.NETCore.App/*)
         references=$(for it in Private.CoreLib Private.Uri Runtime Runtime.Extensions Console Threading.Thread; do echo -r:$runtime/System.$it.dll; done)
         {} $TOOLS/dotnet-10/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize -out:Shop.Core.dll $references $SOURCE/workloads/dotnet/shop/Program.cs
         echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "'${{runtime##*/}}'"}}}}}}' > Shop.Core.runtimeconfig.json"#,
        host("10")
    ));
}

fn start(lab: &Lab, settings: &str, version: &str, arguments: &str) -> Running {
    let mut app = lab.spawn(&format!("env TMPDIR=$PWD {settings} {} {arguments}", host(version)));
    assert!(app.read_line().starts_with("ready"));
    app
}

fn threads_of_traces(pid: u32) -> usize {
    let threads = procfs::process::Process::new(pid as i32).unwrap().tasks().unwrap();
    threads.flatten().filter(|it| it.stat().is_ok_and(|stat| stat.comm == ".NET EventPipe")).count()
        - 1
}

#[track_caller]
fn assert_managed_frames_are_named(trace: &Folded) {
    let is_unnamed = |frame: &&str| frame.contains(".dll+0x") || frame.ends_with("![unknown]");
    // Native modules are libraries, the host, the kernel and so on, and none has a capital letter.
    let is_managed = |frame: &&str| {
        frame.split_once('!').is_some_and(|(module, _)| {
            module.contains(char::is_uppercase) && !module.contains(".so")
                || ["work", "web", "coreclr", "unknown"].contains(&module)
        })
    };
    let count = |keep: &dyn Fn(&&str) -> bool| {
        trace
            .0
            .iter()
            .map(|(stack, weight)| weight * stack.split(';').filter(keep).count() as f64)
            .sum::<f64>()
    };
    let (managed, flawed) = (
        trace.only(|it| it.split(';').any(|frame| is_managed(&frame))),
        trace.only(|it| it.split(';').any(|frame| is_unnamed(&frame))),
    );
    let (frames, stacks) =
        (1.0 - count(&is_unnamed) / count(&is_managed), 1.0 - flawed.total() / managed.total());
    println!(
        "named: {frames:.4} of managed frames, {stacks:.4} of their stacks; stubs: {:.4} of frames",
        count(&|it| it.contains("[stub]")) / count(&is_managed)
    );
    assert!(
        managed.total() > 1000.0 && frames >= 0.99 && stacks >= 0.95,
        "{frames} and {stacks}; unnamed: {:?}",
        flawed
            .0
            .iter()
            .flat_map(|it| it.0.split(';').filter(is_unnamed))
            .collect::<std::collections::BTreeSet<_>>()
    );
    assert!(managed.share("*![truncated];*") < 0.02, "{}", managed.with("*![truncated];*"));
}

fn build_for_container(lab: &Lab, project: &str, version: &str) {
    build(lab, project, version);
    // The container's user cannot reach a home folder, so it gets a copy.
    lab.run(&format!("cd app/rootfs; mkdir dotnet; cd $TOOLS/dotnet-{version}/lib/dotnet; cp -r dotnet host shared $OLDPWD/dotnet; cd $OLDPWD; ln -s usr/bin usr/lib usr/lib64 ."));
}

fn check_in_container(project: &str, version: &str) {
    let lab = lab!(parallel);
    build_for_container(&lab, project, version);
    for setting in ["NO_SETTING=1", "DOTNET_TieredCompilation=0"] {
        let arguments: &[&str] = if project == "web" {
            &["/app/web.dll", "100"]
        } else {
            &["/app/work.dll", "json", "100"]
        };
        let mut container = lab.container(
            "app",
            &lab.unique("aa"),
            "docker/ID",
            &["/usr"],
            &[&["env", setting, "/dotnet/dotnet"], arguments].concat(),
        );
        let ready = container.runc.read_line();
        let url = ready.strip_prefix("ready ").unwrap();
        let _load = (project == "web").then(|| {
            lab.spawn(&format!(
                "nsenter --net --target {} wrk -t1 -c4 -d100 {url}/orders/200",
                container.pid
            ))
        });
        let said = lab.run(&format!("profiler record --container {} --name dotnet --duration 8s --frequency 499 -o a.trace.zip", container.id));
        println!("{}", said.stderr);
        let trace = lab.trace("a.trace.zip");
        assert_managed_frames_are_named(&trace);
        trace.assert_share("Process dotnet (1);*", 1.0);
        trace.assert_share(
            if project == "web" {
                "*;Microsoft.AspNetCore.Server.Kestrel.Core!*"
            } else {
                "*;work!Program.JsonRound();*"
            },
            0.1,
        );
    }
}

#[test]
#[ignore = "only with --full"]
fn json_on_8() {
    check_in_container("work", "8");
}

#[test]
fn json_on_10() {
    check_in_container("work", "10");
}

#[test]
#[ignore = "only with --full"]
fn web_on_8() {
    check_in_container("web", "8");
}

#[test]
fn web_on_10() {
    check_in_container("web", "10");
}

fn check_names(versions: &[&str]) {
    let lab = lab!(parallel);
    for version in versions {
        build_shop(&lab, version);
        let app = start(&lab, "", version, "Shop.Core.dll steady 100");
        // This ends before the process is old enough to be asked.
        let said =
            lab.run(&format!("profiler record --pid {} --duration 1s -o a.trace.zip", app.pid()));
        lab.trace("a.trace.zip").assert_share("*;Shop.Core!Shop.Cart.Add(int32);*", 0.85);
        assert!(!said.stderr.contains("dropped events"), "{version}: {}", said.stderr);
    }
}

#[test]
fn names_read_as_a_developer_expects() {
    check_names(&["10"]);
}

#[test]
#[ignore = "only with --full"]
fn names_read_as_a_developer_expects_on_older_versions() {
    check_names(&["3.1", "5", "6", "8"]);
}

#[test]
fn early_samples_and_code_that_is_first_called_later_get_their_names() {
    let lab = lab!();
    build_shop(&lab, "10");
    let mut app = start(&lab, "DOTNET_TieredCompilation=0", "10", "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--pid {}", app.pid()));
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
    assert_eq!(threads_of_traces(app.pid()), 1);
    daemon.stop();
    eventually("the trace is closed", || threads_of_traces(app.pid()) == 0);
}

#[test]
fn a_reused_address_gets_the_method_that_was_there() {
    let lab = lab!(parallel);
    build_shop(&lab, "10");
    let app = start(&lab, "DOTNET_TieredCompilation=0", "10", "Shop.Core.dll reuse 100");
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

fn check_without_a_socket(version: &str) {
    let lab = lab!(parallel);
    build_shop(&lab, version);
    let app = start(&lab, "DOTNET_EnableDiagnostics=0", version, "Shop.Core.dll steady 100");
    let daemon = lab.daemon(&format!("--pid {}", app.pid()));
    eventually("it is sampled", || daemon.ask("ps").stderr.contains("no diagnostics socket"));
    for told in [
        daemon.ask("ps").ok().stderr,
        daemon.ask("export -o a.svg").ok().stderr,
        lab.run(&format!("profiler doctor --pid {}", app.pid())).stdout,
    ] {
        assert!(
            ["no diagnostics socket", "DOTNET_PerfMapEnabled=1", "COMPlus_PerfMapEnabled=1"]
                .iter()
                .all(|it| told.contains(it)),
            "{told}"
        );
    }
    drop((daemon, app));

    let app = start(
        &lab,
        "DOTNET_EnableDiagnostics_IPC=0 DOTNET_PerfMapEnabled=3",
        version,
        "Shop.Core.dll steady 100",
    );
    lab.run(&format!("profiler record --pid {0} --duration 2s -o a.trace.zip; rm /tmp/perf-{0}.map; rm -f /tmp/perfinfo-{0}.map", app.pid()));
    lab.trace("a.trace.zip").assert_share("*;Shop.Core!Shop.Cart.Add(int32);*", 0.85);
}

#[test]
fn without_a_socket_the_perf_map_is_used_or_the_user_is_told() {
    check_without_a_socket("10");
}

#[test]
#[ignore = "only with --full"]
fn without_a_socket_on_8() {
    check_without_a_socket("8");
}

#[test]
fn attach_none_makes_no_contact() {
    let lab = lab!(parallel);
    build_shop(&lab, "10");
    let app = start(&lab, "", "10", "Shop.Core.dll steady 100");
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
    build_shop(&lab, "10");
    let app = start(&lab, "", "10", "Shop.Core.dll steady 100");
    let other = std::os::unix::net::UnixListener::bind(lab.path("other")).unwrap();
    lab.run("ln -sf $PWD/other dotnet-diagnostic-*-socket");
    let recorded =
        lab.run(&format!("profiler record --pid {} --duration 1s -o a.folded", app.pid()));
    assert!(recorded.stderr.contains("another process listens on it"), "{}", recorded.stderr);
    assert_eq!(other.accept().unwrap().0.read(&mut [0; 1]).unwrap(), 0);
}

#[test]
fn a_frozen_app_holds_up_neither_queries_nor_the_daemon_s_exit() {
    let lab = lab!();
    build_shop(&lab, "10");
    let app = start(&lab, "", "10", "Shop.Core.dll steady 100");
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
    // This load hangs .NET 10.0.0 once its perf map is on. It can also meet a known GC hole
    // in the runtime's hijacking of returns, which the setting turns off.
    let mut app = lab.spawn(&format!("env TMPDIR=$PWD DOTNET_INTERNAL_ThreadSuspendInjection=0 {} app/rootfs/app/work.dll stubs 20", host("10")));
    assert_eq!(app.read_line(), "ready 10.0.0");
    let cpu_ticks =
        |pid: u32| procfs::process::Process::new(pid as i32).unwrap().stat().unwrap().utime;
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

/// The command line that leaves perfcollect's users with an empty view.
#[test]
fn thread_time_of_pid_1_from_beside_it() {
    let lab = lab!();
    build_for_container(&lab, "work", "10");
    let mut container = lab.container(
        "app",
        "aa",
        "docker/ID",
        &["/usr"],
        &["/dotnet/dotnet", "/app/work.dll", "tick", "100"],
    );
    container.runc.read_line();
    lab.run(&format!(
        "ln -s bin/profiler perfcollect; nsenter --pid --target {} unshare --mount-proc ./perfcollect collect a -threadtime -pid 1 -collectsec 10",
        container.pid
    ));
    let trace = lab.trace("--thread-time a.trace.zip");
    trace.assert_share("Process dotnet (1);*", 1.0);
    let main = trace.with("*;Thread (1);*");
    main.assert_share(
        "*;work!Program.Main(*;work!Program.RootLoop(*;state![sleeping];BLOCKED_TIME;",
        0.1,
    );
    assert!(trace.share("*[truncated]*") < 0.02, "{}", trace.with("*[truncated]*"));
    // Threads that the runtime starts or ends meanwhile are not there for all of the window.
    let lasting = [
        "Thread (1);*",
        "*;work!Program.Tick(*",
        "*;thread!.NET Finalizer;*",
        "*;thread!.NET SigHandler;*",
    ];
    for pattern in lasting {
        let thread =
            trace.with(&format!("*;{pattern}")).0[0].0.split(';').nth(1).unwrap().to_owned();
        assert_near(trace.with(&format!("*;{thread};*")).total(), 10_000.0, 500.0);
    }
}
