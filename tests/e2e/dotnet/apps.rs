//! Real applications, in containers.

use super::{build, host};
use crate::support::{Folded, Lab, assert_near};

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

/// Methods without their parameters, from the one that handles a request on.
fn in_requests(profile: &Folded) -> Folded {
    let methods = profile.map_frames(|frame| {
        let (module, method) = frame.split_once('!')?;
        let is_managed = module.starts_with(char::is_uppercase) || module == "web";
        let name = method.split('(').next()?;
        (is_managed && !name.contains("IL_STUB") && !name.contains("PollGC")).then(|| name.into())
    });
    let from_request = |(stack, weight): &(String, f64)| {
        Some((stack[stack.find("HttpProtocol+<ProcessRequests>")?..].into(), *weight))
    };
    Folded(methods.0.iter().filter_map(from_request).collect())
}

/// EventPipe stops a thread only where a collection could, and so puts half of its samples in one
/// poll for a collection. Its callers are right, and its shares are not.
#[test]
fn a_web_app_agrees_with_eventpipe_s_own_stacks() {
    let lab = lab!();
    build(&lab, "web", "10");
    let settings = "DOTNET_EnableEventPipe=1 DOTNET_EventPipeOutputPath=theirs.nettrace \
                    DOTNET_EventPipeConfig=Microsoft-DotNETCore-SampleProfiler:0:5";
    let mut app =
        lab.spawn(&format!("env TMPDIR=$PWD {settings} {} app/rootfs/app/web.dll 12", host("10")));
    let ready = app.read_line();
    let daemon = lab.daemon(&format!("--attach none --frequency 499 --pid {}", app.pid()));
    lab.run(&format!("wrk -t1 -c1 -d10 {}/orders/2000", ready.strip_prefix("ready ").unwrap()));
    daemon.ask("export -o a.trace.zip").ok();
    assert_eq!(app.wait(), Some(0));
    let ours = lab.trace("a.trace.zip").only(|it| !it.contains("ep_sample_profiler"));
    ours.assert_whole(0.97);
    let theirs = lab.run("python3 $SOURCE/tools/read_nettrace.py theirs.nettrace").stdout;
    in_requests(&ours).assert_top_callers_agree(&in_requests(&Folded::parse(&theirs, ' ')));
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
