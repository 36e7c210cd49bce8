use super::{
    Build, assert_sleeps_in, assert_stacks_are_seen, in_container, start, without_stripped_frames,
};
use crate::support::{Daemon, Lab};

const DEBIAN: &str = "/usr/bin/perl";

fn perl(program: &str) -> Build {
    Build { program: program.into(), folder: "perl", ending: "pl", prefix: "main::" }
}

#[test]
fn subs_have_their_known_shares() {
    perl(DEBIAN).check_split();
}

#[test]
fn deep_stacks_and_short_scripts_are_named() {
    perl(DEBIAN).check_depth_and_short_life();
}

#[test]
fn a_sub_that_is_freed_gives_its_name_to_no_other() {
    perl(DEBIAN).check_churn();
}

fn check_shapes(lab: &Lab, daemon: Daemon<'_>, build: &Build) {
    let callback = "*;(main shapes.pl) *;Cart::sorter shapes.pl:15;*;Cart::__ANON__ shapes.pl:15;Cart::compare shapes.pl:14;main::spin shapes.pl:9;*";
    let in_thread =
        "*;start_thread*;main::__ANON__ shapes.pl:26;main::guarded shapes.pl:18;main::spin *";
    assert_stacks_are_seen(&daemon, &[callback, in_thread]);
    daemon.stop();
    let sleeper = start(lab, &build.command("shapes", "nap"));
    assert_sleeps_in(
        &lab.daemon(&format!("--thread-time --pid {}", sleeper.pid())),
        "*;(main shapes.pl);main::nap;*",
    );
}

#[test]
fn in_a_container_callbacks_and_threads_have_their_lines() {
    let lab = lab!(parallel);
    let container = in_container(&lab, "perl", &[DEBIAN, "shapes.pl"]);
    check_shapes(
        &lab,
        lab.daemon(&format!("--frequency 499 --container {}", container.id)),
        &perl(DEBIAN),
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of Perl 5.36"), "{told}");
}

#[test]
#[ignore = "only with --full"]
fn other_versions() {
    for version in ["5.32", "5.44"] {
        let build = perl(&format!("$TOOLS/perl-{version}/bin/perl"));
        build.check_split();
        build.check_depth_and_short_life();
        build.check_churn();
        let lab = lab!(parallel);
        let app = start(&lab, &build.command("shapes", ""));
        check_shapes(&lab, lab.daemon(&format!("--frequency 499 --pid {}", app.pid())), &build);
    }
}

#[test]
fn the_formatter_of_perl_s_own_manual_is_whole_and_named() {
    let lab = lab!(parallel);
    let profile = lab.record(
        "/usr/bin/pod2text $(yes '/usr/share/perl/5.36/Math/BigInt.pm /dev/null' | head -30)",
    );
    let profile = without_stripped_frames(&profile);
    profile
        .assert_whole_and_named(0.97)
        .assert_share("*;(main pod2text);*;Pod::Simple::BlackBox::parse_lines;*", 0.4);
}
