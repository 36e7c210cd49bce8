//! Python through its perf map, and so Node and the JVM if their memory is laid out in an unknown way.

use std::io::Read;

use crate::support::{Lab, Running, sleep};

/// Runs a command with a `/tmp` of its own, which takes the perf map with it when it ends. That hides
/// the lab, so the working folder is put at `/mnt`.
const PRIVATE_TMP: &str =
    "unshare --mount sh -c 'mount --bind . /mnt; cd /mnt; mount -t tmpfs none /tmp; exec \"$@\"' -";

#[test]
fn node_has_whole_stacks_with_javascript_names() {
    let lab = lab!();
    lab.run("mkdir -p node/bin node/lib; ln -s $TOOLS/node-22/lib/*.so* node/lib; cp $TOOLS/node-22/bin/node node/bin");
    lab.patch("node/lib/libnode.so.*", "v8dbg_TaggedSize", "v8dbg_TaggedSizx");
    let script = "function leaf(n) { let x = 1; for (let i = 0; i < n; i++) x = (x * 31 + i) | 0; return x }
                  function middle() { return leaf(100000) + 1 }
                  function outer() { for (const end = Date.now() + 2000; Date.now() < end;) middle() }
                  outer()";
    let record = |flags: &str| {
        let told = lab.run(&format!("profiler record --frequency 499 -o a.folded -- env -C node {PRIVATE_TMP} bin/node --no-turbo-inlining {flags} -e '{script}'"));
        (lab.folded("a.folded").with("*node::*"), told.stderr)
    };
    let (profile, _) = record("--perf-basic-prof --interpreted-frames-native-stack");
    profile.assert_share("*;_start;*;outer;middle;leaf;*", 0.85);
    lab.folded("a.folded").assert_whole(0.98);
    record("--perf-basic-prof").0.assert_share("*;_start;*;leaf;*", 0.85);
    let told = record("").1;
    assert!(
        told.contains("does not describe its memory") && told.contains("--perf-basic-prof"),
        "{told}"
    );
}

fn check_python(version: &str) {
    let lab = lab!(parallel);
    let script = "import time\ndef leaf(n): return n * n\ndef middle(): return sorted(range(1000), key=leaf)\n\
                  def outer():\n  while time.process_time() < 2: middle()\nouter()";
    let profile = lab
        .record(&format!("{PRIVATE_TMP} $TOOLS/python-{version}/bin/python -X perf -c '{script}'"))
        .with("python;*");
    profile
        .assert_whole(0.99)
        .assert_share("python;_start;*;py::<module>;py::outer;*", 0.9)
        // The rest is `outer` freeing each list.
        .assert_share("python;_start;*;py::<module>;py::outer;py::middle;*", 0.7);
    profile.assert_share("*;py::middle;*sort*;py::leaf;*", 0.05);
}

#[test]
fn python_functions_appear_between_the_native_frames() {
    check_python("3.13");
}

#[test]
#[ignore = "only with --full"]
fn python_functions_appear_on_3_12() {
    check_python("3.12");
}

const SHOP: &str = "public class Shop {
    static long sink;
    static long leaf(int n) { long x = 1; for (int i = 0; i < n; i++) x = x * 31 + i; return x; }
    static void middle() { sink += leaf(100000); }
    public static void main(String[] args) { System.out.println(\"ready\"); while (true) middle(); }
}";
const JAVA: &str = "jdk/bin/java -Xmx64m -XX:-Inline";

fn compile_shop(lab: &Lab) {
    lab.build_once("shop in Java", "app", || {
        lab.write("Shop.java", SHOP);
        lab.run(
            "javac -d app/rootfs Shop.java; cd app/rootfs; cp -rs /usr/lib/jvm/java-17-openjdk-amd64 jdk
             for file in jdk/bin/java jdk/lib/libjli.so; do cp --remove-destination $(realpath $file) $file; done",
        );
        lab.patch("app/rootfs/jdk/lib/server/libjvm.so", "_vm_major_version", "_vm_major_versiox");
    });
}

fn start_java(lab: &Lab, flags: &str) -> Running {
    let mut java = lab.spawn(&format!("env -C app/rootfs {PRIVATE_TMP} {JAVA} {flags} Shop"));
    assert_eq!(java.read_line(), "ready");
    java
}

/// Gives what the profiler said, after checking that the JVM lived and printed no thread dump.
fn record_unharmed(lab: &Lab, mut java: Running, options: &str) -> String {
    let told = lab
        .run(&format!("profiler record --pid {} --duration 2s {options} -o a.folded", java.pid()))
        .stderr;
    assert!(java.0.try_wait().unwrap().is_none());
    java.0.kill().unwrap();
    assert_eq!(java.0.stdout.take().unwrap().read(&mut [0; 1]).unwrap(), 0);
    told
}

#[test]
fn a_jvm_in_a_container_is_attached_to_on_request() {
    let lab = lab!();
    compile_shop(&lab);
    lab.run("cd app/rootfs; ln -s usr/bin usr/lib usr/lib64 .");
    let command = format!("/{JAVA} -XX:+PreserveFramePointer Shop");
    // The JVM publishes nothing about itself for a user without a name.
    lab.write("app/rootfs/etc/passwd", "shop:x:1000:1000::/:/bin/false\n");
    let mut container = lab.container(
        "app",
        &lab.unique("aa"),
        "docker/ID",
        &["/usr", "/etc/java-17-openjdk"],
        &command.split(' ').collect::<Vec<_>>(),
    );
    assert_eq!(container.runc.read_line(), "ready");
    lab.run(&format!(
        "profiler record --container {} --attach JVM --duration 3s -o a.folded",
        container.id
    ));
    let profile = lab.folded("a.folded");
    profile
        .assert_whole(0.95)
        .assert_share("java;*;start_thread;*;Shop.middle();Shop.leaf(int);*", 0.85);
    assert!(
        !lab.run(&format!("ls -A /proc/{}/root/tmp", container.pid)).stdout.contains(".attach_pid")
    );
}

#[test]
fn without_frame_pointers_a_jvm_has_named_leaves_and_a_hint() {
    let lab = lab!();
    compile_shop(&lab);
    let told = record_unharmed(&lab, start_java(&lab, ""), "--attach jvm");
    lab.folded("a.folded").assert_share("java;[truncated];Shop.leaf(int);*", 0.85);
    assert!(told.contains("-XX:+PreserveFramePointer"), "{told}");
}

#[test]
fn a_jvm_is_left_alone_by_default_and_its_own_perf_map_is_used() {
    let lab = lab!();
    compile_shop(&lab);
    let java = start_java(&lab, "");
    sleep(2.0);
    let told = lab.run(&format!(
        "profiler record --pid {0} --duration 2s -o a.folded; ls -A /proc/{0}/root/tmp",
        java.pid()
    ));
    assert!(
        told.stderr.contains("does not describe its memory")
            && told.stderr.contains("--attach jvm")
            && !told.stdout.contains(".java_pid"),
        "{}",
        told.stderr
    );
    lab.run(&format!("nsenter --mount --target {0} jcmd {0} Compiler.perfmap", java.pid()));
    record_unharmed(&lab, java, "");
    lab.folded("a.folded").assert_share("*;Shop.leaf(int);*", 0.85);
}

#[test]
fn a_jvm_that_a_signal_would_harm_gets_none() {
    let lab = lab!();
    compile_shop(&lab);
    // With -Xrs it listens from the start, and needs no signal.
    record_unharmed(&lab, start_java(&lab, "-Xrs"), "--attach jvm");
    lab.folded("a.folded").assert_share("*;Shop.leaf(int);*", 0.85);
    for (flags, reason) in [
        ("-XX:+DisableAttachMechanism", "attaching is disabled"),
        ("-Xrs -XX:+DisableAttachMechanism", "does not handle SIGQUIT"),
        ("-XX:-UsePerfData", "hsperfdata"),
    ] {
        let told = record_unharmed(&lab, start_java(&lab, flags), "--attach jvm");
        assert!(told.contains(reason), "{told}");
    }
    let java = start_java(&lab, "");
    lab.run(&format!("nsenter --mount --target {} mount -t tmpfs -o ro none /tmp", java.pid()));
    assert!(record_unharmed(&lab, java, "--attach jvm").contains("no names"));
}
