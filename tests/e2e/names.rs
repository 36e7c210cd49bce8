//! Names that depend on when a sample was taken, and on whose root its binary is in.

use rustix::process::Signal;

use crate::support::{Lab, eventually, sleep};

fn compile_plugins(lab: &Lab) {
    lab.compile("plugins", "plugins", "");
    for name in ["a", "b"] {
        lab.compile(
            "plugins",
            &format!("lib{name}.so"),
            &format!("-shared -fPIC -DWORK=work_{name}"),
        );
    }
}

#[test]
fn plugins_that_are_loaded_for_milliseconds_get_their_own_names() {
    let lab = lab!(parallel);
    compile_plugins(&lab);
    let profile = lab.record("./plugins 3 10000000");
    // Loading takes a share too, which depends on the host.
    let profile = profile.only(|it| {
        ["work_", "[truncated]", "[unknown]", "+0x"].iter().any(|part| it.contains(part))
    });
    let right = profile.share("*;main;call_a;work_a;*") + profile.share("*;main;call_b;work_b;*");
    assert!(right >= 0.97, "{right} of\n{profile}");
    profile.assert_none("*;call_a;work_b;*").assert_none("*;call_b;work_a;*");
}

#[test]
fn a_plugin_is_never_misnamed_after_its_records_were_lost() {
    let lab = lab!();
    compile_plugins(&lab);
    let daemon = lab.daemon("--name plugins");
    let _program = lab.spawn("./plugins 100 100000");
    eventually("it is sampled", || daemon.ask("top").code == Some(0));
    daemon.process.signal(Signal::STOP);
    sleep(3.0);
    daemon.process.signal(Signal::CONT);
    eventually("the loss is noticed", || daemon.counter("sideband_resyncs") > 0);
    let profile = daemon.export("");
    profile.assert_none("*;call_a;work_b;*").assert_none("*;call_b;work_a;*");
    assert!(daemon.counter("mapping_uncertain") > 0, "{profile}");
}

#[test]
fn a_debug_file_serves_only_its_own_root_and_needs_no_restart() {
    let lab = lab!(parallel);
    let [first, second] = ["first", "second"].map(|prefix| lab.unique(prefix));
    lab.compile("shapes", "whole", "-static -DSTATIC");
    // Both roots have the very same file, as two containers of one image do.
    lab.run(&format!(
        "mkdir one two; objcopy --only-keep-debug whole app.debug
         objcopy --strip-all --add-gnu-debuglink app.debug whole one/app
         ln one/app two/app; ln -s app one/{first}; ln -s app two/{second}; cp app.debug one"
    ));
    let daemon = lab.daemon(&format!("--name {first} --name {second}"));
    let is_named = |name: &str| daemon.ask(&format!("top --name {name}")).stdout.contains("work");
    let _first = lab.spawn(&format!("chroot one /{first} plain 100"));
    eventually("the first has names", || is_named(&first));
    let _second = lab.spawn(&format!("chroot two /{second} plain 100"));
    eventually("the second is sampled", || {
        daemon.ask(&format!("top --name {second}")).stdout.contains("app+0x")
    });
    assert!(!is_named(&second));

    lab.run("cp app.debug two");
    eventually("the second has names", || is_named(&second));
}
