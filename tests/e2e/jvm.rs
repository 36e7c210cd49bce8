//! HotSpot, started with no flags for us and read from its memory.

use crate::support::{Folded, Lab, assert_near, eventually, sleep, tool};

/// This one is Debian's, and the others are conda-forge's.
const USUAL: u32 = 17;
const OTHERS: [u32; 4] = [8, 11, 21, 25];

fn home(version: u32) -> String {
    match version {
        USUAL => "/usr/lib/jvm/java-17-openjdk-amd64".into(),
        _ => tool(&format!("java-{version}")).display().to_string(),
    }
}

/// Compiles the workloads, and gives the command that runs them.
fn java(lab: &Lab, version: u32) -> String {
    println!("JDK {version}");
    lab.build_once("Java workloads", "*.class", || {
        lab.run(&format!(
            "{}/bin/javac --release 8 -d . $SOURCE/workloads/jvm/*.java",
            home(USUAL)
        ));
    });
    format!("{}/bin/java", home(version))
}

fn check_split(version: u32, flags: &str) {
    let lab = lab!(parallel);
    let profile = lab.record_at(2999, &format!("{} {flags} Split 8", java(&lab, version)));
    profile.assert_whole_and_named(0.97);
    let serve = "java;*;JavaMain;*;Split.main(java.lang.String[]);Split.serve(double)";
    // JDK 8 has no safepoint in a counted loop, and so no record of the method that it came from.
    let spin = if version == 8 { "*" } else { "Split.spin(int);*" };
    profile.with("*;Split.serve(double);*").assert_split(
        &format!("{serve};Split.heavy();{spin}"),
        &format!("{serve};Split.light();{spin}"),
    );
}

#[test]
fn inlined_methods_have_their_known_shares() {
    check_split(USUAL, "");
}

#[test]
#[ignore = "only with --full"]
fn the_split_holds_in_each_tier_and_version() {
    for version in OTHERS {
        check_split(version, "");
    }
    for version in [8, USUAL, 25] {
        check_split(version, "-Xint");
        check_split(version, "-XX:TieredStopAtLevel=1");
    }
}

#[test]
#[ignore = "only with --full"]
fn a_virtual_thread_has_its_mounted_frames_and_no_wrong_caller() {
    for version in [21, 25] {
        let lab = lab!(parallel);
        let profile = lab.record(&format!("{} Virtual 8", java(&lab, version)));
        let serving = profile.with("*;Split.serve(double);*");
        serving
            .assert_split("*;Split.heavy();Split.spin(int);*", "*;Split.light();Split.spin(int);*");
        let whole = serving.share("*;jdk.internal.vm.Continuation.run();*;Virtual.lambda*;Virtual.task(long);Split.serve(double);*");
        let cut = serving.share("*;[truncated];*Virtual.task(long);Split.serve(double);*");
        println!("{whole:.3} are whole, and {cut:.3} cut");
        assert!(whole + cut > 0.99, "{serving}");
    }
}

/// For a daemon that records thread time, beside `Shapes`.
fn check_shapes(daemon: &crate::support::Daemon<'_>) {
    let deep = format!("*;Shapes.main(*);{}*", "Shapes.deep(int);".repeat(1001));
    let native = "*;Shapes.main(*;java.lang.reflect.Method.invoke(*;Shapes.compress();*;\
                  Java_java_util_zip_Deflater_*;deflate;*";
    eventually("both kinds of stack are seen", || {
        let profile = daemon.export("");
        [&deep, native].iter().all(|it| profile.with(it).total() > 200.0)
    });
    daemon.export("").assert_whole(0.97);
    let lines = daemon.export("--lines").with("*;Shapes.deep(int) *");
    lines.assert_share("*;Shapes.main(*) Shapes.java:37;Shapes.deep(int) Shapes.java:9;*", 0.97);
    lines.assert_share("*;Shapes.deep(int) Shapes.java:10;*", 0.9);

    let waits = daemon.export("--thread-time");
    waits.assert_whole(0.97);
    let napping =
        waits.with("*;java.lang.Thread.run();*;Shapes.nap();java.lang.Thread.sleep(*;JVM_Sleep*");
    assert_near(napping.total() / waits.with("*;Shapes.main(*").total(), 1.0, 0.25);
    assert!(waits.share("*;VMThread::run();*") > 0.0, "{waits}");
}

#[test]
fn in_a_container_stacks_pass_through_native_code_and_have_lines() {
    let lab = lab!(parallel);
    let java = java(&lab, USUAL);
    lab.run("mkdir -p app/rootfs; cp *.class app/rootfs; cd app/rootfs; ln -s usr/bin usr/lib usr/lib64 .");
    let shared = ["/usr", "/etc/java-17-openjdk"];
    let mut container =
        lab.container("app", &lab.unique("aa"), "docker/ID", &shared, &[&java, "Shapes"]);
    assert_eq!(container.runc.read_line(), "ready");
    check_shapes(
        &lab.daemon(&format!("--thread-time --frequency 499 --container {}", container.id)),
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of HotSpot 17"), "{told}");
}

#[test]
#[ignore = "only with --full"]
fn stacks_pass_through_native_code_in_other_versions() {
    for version in OTHERS {
        let lab = lab!(parallel);
        let flags = if version == 8 { "-XX:+UseCountedLoopSafepoints" } else { "" };
        let mut app = lab.spawn(&format!("{} {flags} Shapes", java(&lab, version)));
        assert_eq!(app.read_line(), "ready");
        check_shapes(&lab.daemon(&format!("--thread-time --frequency 499 --pid {}", app.pid())));
    }
}

#[test]
fn a_jvm_that_can_be_read_is_not_contacted_even_on_request() {
    let lab = lab!(parallel);
    let mut app = lab.spawn(&format!("{} Shapes", java(&lab, USUAL)));
    assert_eq!(app.read_line(), "ready");
    sleep(3.0);
    lab.run(&format!("profiler record --pid {} --attach jvm --duration 2s -o a.folded", app.pid()));
    lab.folded("a.folded").assert_share("*;Shapes.main(*", 0.5);
    let threads = lab.run(&format!("cat /proc/{}/task/*/comm", app.pid())).stdout;
    assert!(threads.contains("napper") && !threads.contains("Attach Listener"), "{threads}");
}

fn check_churn(version: u32) {
    let lab = lab!(parallel);
    let profile = lab.record(&format!("{} Churn 10", java(&lab, version)));
    profile.assert_none("*;Churn.even(*;Od0*").assert_none("*;Churn.odd(*;Ev0*");
    // Nor may any other method take the place of one that is gone.
    let called = profile.map_frames(|frame| {
        let is_called = frame.ends_with(".run()") || frame.starts_with("Churn.");
        (is_called || frame == "[unknown]").then(|| frame.into())
    });
    called.assert_none("*Churn.even(*);Churn.*").assert_none("*Churn.odd(*);Churn.*");
    let named =
        profile.with("*;Churn.even(*);Ev*").total() + profile.with("*;Churn.odd(*);Od*").total();
    println!("named: {named} of {}", profile.total());
    assert!(named > 20.0, "{profile}");
}

#[test]
fn a_class_that_is_unloaded_gives_its_name_to_no_other() {
    check_churn(USUAL);
}

#[test]
#[ignore = "only with --full"]
fn unloaded_classes_in_other_versions() {
    OTHERS.into_iter().for_each(check_churn);
}

/// Java methods alone, as `package.Class.method`. The two profilers spell lambdas differently.
fn methods(profile: &Folded, spell: fn(&str) -> Option<&str>) -> Folded {
    let is_compared = |name: &&str| name.contains('.') && !name.contains("Lambda");
    profile
        .map_frames(|frame| Some(spell(frame).filter(is_compared)?.replace('/', ".")))
        .with("Compile.main;*")
}

fn check_javac(version: u32) {
    let lab = lab!();
    let agent = "$TOOLS/async-profiler/linux-x64/libasyncProfiler.so=start,event=itimer,interval=4ms,ann,collapsed,file=theirs";
    let compile = format!(
        "{} -agentpath:{agent} Compile 15 $SOURCE/workloads/jvm/*.java",
        java(&lab, version)
    );
    lab.run(&format!("profiler record --frequency 499 -o a.folded -- {compile}"));
    // That profiler's own handler of signals is no part of the application.
    let ours = lab.folded("a.folded").only(|it| !it.contains("signalHandler"));
    ours.assert_whole_and_named(0.97).with("*.javac.*").assert_whole_and_named(0.97);
    let ours =
        methods(&ours, |it| Some(it.split_once('(')?.0).filter(|it| !it.contains([':', ' '])));
    let theirs =
        methods(&lab.folded("theirs"), |it| Some(it.split_once("_[").filter(|it| it.1 != "k]")?.0));
    ours.assert_top_agrees(&theirs, true, 0.1);
    ours.assert_top_agrees(&theirs, false, 0.02);
}

#[test]
fn javac_agrees_with_async_profiler() {
    check_javac(USUAL);
}

#[test]
#[ignore = "only with --full"]
fn javac_agrees_in_other_versions() {
    OTHERS.into_iter().for_each(check_javac);
}
