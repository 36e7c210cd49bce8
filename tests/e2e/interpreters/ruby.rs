use super::{
    Build, assert_sleeps_in, assert_stacks_are_seen, in_container, names_before, start,
    without_stripped_frames,
};
use crate::support::{Daemon, eventually, free_port};

fn ruby(version: &str, flags: &str) -> Build {
    let prefix = if version < "3.3" { "" } else { "Object#" };
    Build {
        program: format!("$TOOLS/ruby-{version}/bin/ruby {flags}"),
        folder: "ruby",
        ending: "rb",
        prefix,
    }
}

#[test]
fn methods_have_their_known_shares_under_yjit() {
    ruby("3.4", "--yjit").check_split();
}

#[test]
fn deep_stacks_and_short_scripts_are_named() {
    ruby("3.4", "").check_depth_and_short_life();
}

#[test]
fn a_method_that_is_freed_or_moved_gives_its_name_to_no_other() {
    ruby("3.4", "").check_churn();
}

fn check_shapes(daemon: &Daemon<'_>, has_classes: bool) {
    let callback = match has_classes {
        true => {
            "*;Cart.sorter shapes.rb:13;Enumerable#sort_by;*;block in Cart.sorter shapes.rb:13;Cart#compare shapes.rb:9;Object#spin shapes.rb:4;*"
        }
        false => {
            "*;sorter shapes.rb:13;sort_by;*;block in sorter shapes.rb:13;compare shapes.rb:9;spin shapes.rb:4;*"
        }
    };
    let in_fiber = "*;block in <main> shapes.rb:24;*produce shapes.rb:17;*block in *produce shapes.rb:17;*spin shapes.rb:4;*";
    assert_stacks_are_seen(daemon, &[callback, in_fiber]);
    assert_sleeps_in(daemon, "*;block in <main>;*nap;*sleep;*");
}

/// Debian's 3.1 is stripped.
#[test]
fn in_a_container_threads_fibers_and_blocks_have_their_lines() {
    let lab = lab!(parallel);
    let container = in_container(&lab, "ruby", &["/usr/bin/ruby", "shapes.rb"]);
    check_shapes(
        &lab.daemon(&format!("--thread-time --frequency 499 --container {}", container.id)),
        false,
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of Ruby 3.1"), "{told}");
}

#[test]
fn a_stripped_ruby_that_hides_its_loop_has_its_methods() {
    let lab = lab!(parallel);
    lab.run("strip -o libruby.so.3.4 $TOOLS/ruby-3.4/lib/libruby.so.3.4");
    let profile = lab.record(&format!(
        "env LD_PRELOAD=./libruby.so.3.4 {}",
        ruby("3.4", "").command("split", "2")
    ));
    profile.assert_share("*;_start;*;<main>;Object#descend;Object#serve;*;Object#spin;*", 0.5);
}

#[test]
#[ignore = "only with --full"]
fn other_versions() {
    for version in ["3.1", "3.2", "3.3", "3.4", "4.0"] {
        let build = ruby(version, "");
        build.check_split();
        build.check_depth_and_short_life();
        build.check_churn();
        let lab = lab!(parallel);
        let app = start(&lab, &build.command("shapes", ""));
        check_shapes(
            &lab.daemon(&format!("--thread-time --frequency 499 --pid {}", app.pid())),
            version >= "3.3",
        );
    }
    for version in ["3.1", "3.3", "4.0"] {
        ruby(version, "--yjit").check_split();
    }
}

#[test]
fn sinatra_under_puma_agrees_with_rbspy() {
    let lab = lab!();
    let port = free_port();
    let server = lab.spawn(&format!(
        "puma --quiet --threads 1 --bind tcp://127.0.0.1:{port} $SOURCE/workloads/ruby/config.ru"
    ));
    let url = format!("http://127.0.0.1:{port}/");
    eventually("it serves", || lab.try_run(&format!("curl -sf {url}")).code == Some(0));
    let _load = lab.spawn(&format!("wrk -t1 -c1 -d100 {url}"));
    lab.run(&format!(
        "HOME=$PWD $TOOLS/rbspy/bin/rbspy record --pid {0} --duration 10 --rate 300 --format collapsed --file theirs --raw-file raw --silent &
         profiler record --pid {0} --duration 10s --frequency 499 -o a.trace.zip; wait",
        server.pid()
    ));
    let ours = lab.trace("a.trace.zip");
    without_stripped_frames(&ours).assert_whole_and_named(0.97);
    // rbspy names few methods that are written in C.
    let ours = ours.map_frames(|it| Some(it.split_once(".rb!")?.1.into()));
    let theirs = lab.folded("theirs").map_frames(|it| it.contains(".rb:").then(|| it.into()));
    let theirs = names_before(&theirs, " - ")
        .map_frames(|it| (!it.contains("[c function]")).then(|| it.into()));
    let [ours, theirs] = [ours, theirs].map(|it| it.with("*;route_eval;*"));
    ours.assert_top_agrees(&theirs, true, 0.3);
    ours.assert_top_agrees(&theirs, false, 0.3);
}
