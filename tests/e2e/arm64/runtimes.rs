//! Debian's builds of each runtime, started with no flags for us.

use super::{Console, assert_shares, boot, compile};
use crate::support::{Folded, Lab, assert_near};

/// Distributions strip their runtimes, which leaves some native frames with only an offset.
fn profile_of(console: &Console, name: &str) -> Folded {
    console.profile(name).map_frames(|frame| (!frame.contains("+0x")).then(|| frame.into()))
}

/// `spell` gives the frame of a function of the workload.
#[track_caller]
fn assert_split(profile: &Folded, root: &str, spell: impl Fn(&str) -> String) {
    println!("whole and named but for stripped code: {:.3}", profile.whole_and_named());
    profile.assert_whole_and_named(0.97);
    let path = |name| format!("*;{root};*;{};{};{};*", spell("serve"), spell(name), spell("spin"));
    let serving = profile.with(&format!("*;{};*", spell("serve")));
    assert_shares(&serving, &[(path("heavy"), 0.75), (path("light"), 0.25)]);
}

/// An emulator need not run two copies of a loop equally fast, so their split is not known exactly.
#[track_caller]
fn assert_inlined(console: &Console, heavy: &str, light: &str) {
    let profile = profile_of(console, "inlined");
    let [heavy, light] = [heavy, light].map(|path| profile.with(&format!("*;{path};*")).total());
    println!("inlined: {:.3} of {}", heavy / (heavy + light), heavy + light);
    profile.assert_whole_and_named(0.97);
    assert!(heavy + light > 0.6 * profile.total(), "{profile}");
    assert_near(heavy / (heavy + light), 0.75, 0.15);
}

fn copy_workloads(lab: &Lab, folder: &str) {
    lab.run(&format!("mkdir -p work; cp $SOURCE/workloads/{folder}/* work"));
}

fn check_interpreter(archive: &str, folder: &str, program: &str, script: &str, prefix: &str) {
    let lab = lab!();
    copy_workloads(&lab, folder);
    compile(&lab, "tagged_heap", "tags.so", "-shared -fPIC");
    let commands = format!(
        "profile plain -- {program} {script} 25
         profile tagged -- env LD_PRELOAD=/work/tags.so PYTHONMALLOC=malloc USE_ZEND_ALLOC=0 {program} {script} 3"
    );
    let console = boot(&lab, "6.1", &[archive], &commands);
    assert_split(&profile_of(&console, "plain"), "_start", |name| format!("{prefix}{name}"));
    profile_of(&console, "tagged").assert_share(&format!("*;{prefix}heavy;{prefix}spin;*"), 0.4);
}

#[test]
#[ignore = "only with --full"]
fn python() {
    check_interpreter("python", "python", "python3", "split.py", "py::");
    check_interpreter("python-3.14", "python", "/opt/bin/python3", "split.py", "py::");
}

#[test]
#[ignore = "only with --full"]
fn ruby() {
    check_interpreter("ruby", "ruby", "ruby", "split.rb", "");
}

#[test]
#[ignore = "only with --full"]
fn php() {
    check_interpreter("php", "php", "php8.2", "split.php", "");
}

#[test]
#[ignore = "only with --full"]
fn perl() {
    check_interpreter("perl", "perl", "perl", "split.pl", "main::");
}

#[test]
#[ignore = "only with --full"]
fn java_compiled_and_interpreted() {
    let lab = lab!();
    lab.run("javac --release 8 -d work $SOURCE/workloads/jvm/*.java");
    // On one CPU the JVM would choose a collector that needs no record of where a loop came from.
    let script = "java=/usr/lib/jvm/java-17-openjdk-arm64/bin/java
        profile inlined -- $java -XX:+UseG1GC Split 10
        profile compiled -- $java -XX:-Inline Split 25
        profile interpreted -- $java -Xint Split 25";
    let console = boot(&lab, "6.1", &["java"], script);
    assert_inlined(&console, "Split.serve(*);Split.heavy()", "Split.serve(*);Split.light()");
    for name in ["compiled", "interpreted"] {
        assert_split(&profile_of(&console, name), "start_thread", |name| {
            format!("Split.{name}(*)")
        });
    }
}

#[test]
#[ignore = "only with --full"]
fn real_compilers_in_java_and_javascript_are_whole_and_named() {
    let lab = lab!();
    copy_workloads(&lab, "node");
    copy_workloads(&lab, "jvm");
    lab.run(
        "cd work; javac -d . Compile.java; cp -r $TOOLS/typescript-5/node_modules/typescript .",
    );
    let script =
        "profile javac -- /usr/lib/jvm/java-17-openjdk-arm64/bin/java Compile 30 Split.java
        profile tsc --duration 30s -- /opt/bin/node compile.js /work/typescript 30";
    let console = boot(&lab, "6.1", &["java", "node", "node-22"], script);
    for (name, callee, path) in [
        ("javac", "java.util.HashMap.getNode(*)", "Compile.main(*;java.util.HashMap.*;"),
        ("tsc", "nextTokenWithoutCheck", "_start;*;createProgram;*;"),
    ] {
        let profile = profile_of(&console, name);
        profile.assert_whole_and_named(0.97);
        profile.with(&format!("*;{callee};*")).assert_share(&format!("*;{path}{callee};*"), 0.7);
    }
}

#[test]
#[ignore = "only with --full"]
fn node_through_its_memory_or_its_perf_map() {
    let lab = lab!();
    copy_workloads(&lab, "node");
    let script = "profile inlined -- /opt/bin/node split.js 10
        profile optimised -- /opt/bin/node --no-turbo-inlining split.js 25
        profile baseline -- /opt/bin/node --max-opt=1 split.js 25
        profile interpreted -- /opt/bin/node --max-opt=0 split.js 25
        profile debian -- node --perf-basic-prof --interpreted-frames-native-stack --no-turbo-inlining split.js 25
        profile unread -- node split.js 3";
    let console = boot(&lab, "6.1", &["node", "node-22"], script);
    assert_inlined(&console, "serve;heavy;spin", "serve;light;spin");
    for name in ["optimised", "baseline", "interpreted", "debian"] {
        assert_split(&profile_of(&console, name), "_start", str::to_owned);
    }
    // Debian's release is older than any whose memory we read.
    console.profile("unread").assert_whole(0.9);
    console.assert_says("unread log", "start node with --perf-basic-prof");
}
