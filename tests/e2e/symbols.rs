//! Names that come after the binary is gone: `--symbols`, and `go tool pprof BINARY`.

use crate::support::{Folded, Lab, eventually, free_port};

const NAMED: &str = "*;main;shop::outer(int);shop::middle(int);shop::inner(int);*";

/// Leaves samples of a stripped program in `data`, its debug file at `debug/any/where`, and the whole
/// program at `whole`. Gives its name and its build id.
pub fn record_stripped(lab: &Lab) -> (String, String) {
    let name = lab.unique("bare");
    lab.build_once("inlined.cpp", "whole", || {
        drop(lab.run("c++ -O2 -g $SOURCE/workloads/inlined.cpp -o whole"))
    });
    lab.run(&format!("mkdir -p debug/any empty; objcopy --only-keep-debug whole debug/any/where; strip whole -o {name}"));
    let daemon = lab.daemon(&format!("--frequency 997 --name {name}"));
    lab.run(&format!("./{name}; rm {name}"));
    daemon.stop();
    let id = lab.run("readelf -n whole | sed -n 's/.*Build ID: //p'").stdout;
    (name, id.trim().into())
}

/// Gives the notes too.
fn export(lab: &Lab, options: &str) -> (Folded, String) {
    let outcome = lab.run(&format!("profiler export --data-dir data {options} -o out.folded"));
    (lab.folded("out.folded"), outcome.stderr)
}

#[test]
fn a_folder_names_history_from_before_its_file_came() {
    let lab = lab!(parallel);
    let (name, id) = record_stripped(&lab);
    let (unnamed, notes) = export(&lab, "--symbols empty");
    unnamed.assert_share(&format!("*;{name}+0x*"), 0.9).assert_none("*shop*");
    assert!(notes.contains(&format!("in {name}, build id {id}")), "{notes}");
    let (named, notes) = export(&lab, "--symbols empty --symbols debug");
    assert_eq!(named.assert_share(NAMED, 0.9).total(), unnamed.total());
    assert!(!notes.contains(&id), "{notes}");
    export(&lab, "--symbols debug --lines")
        .0
        .assert_share("*;shop::inner(int) inlined.cpp:13;", 0.9);

    let daemon = lab.daemon("--name nothing --symbols empty");
    let share_unnamed = || {
        let process = &daemon.ps("")[0];
        process["unnamed_time_ns"].as_f64().unwrap() / process["time_ns"].as_f64().unwrap()
    };
    assert!(share_unnamed() > 0.9);
    lab.run("mv debug empty");
    daemon.export("").assert_share(NAMED, 0.9);
    assert!(share_unnamed() < 0.05);
    daemon.ask("top --symbols empty").fails(2, "never carries a path");
    lab.try_run("profiler top --data-dir data --symbols missing").fails(2, "cannot use missing");
}

#[test]
fn only_a_caller_without_a_name_does_not_make_a_process_unnamed() {
    let lab = lab!(parallel);
    let name = lab.unique("part");
    lab.compile("shapes", &name, "");
    let daemon = lab.daemon(&format!("--frequency 997 --name {name}"));
    lab.run(&format!("strip -N plain {name}; ./{name} plain 0.3"));
    let process = &daemon.ps("")[0];
    assert!(
        process["unnamed_samples"].as_f64().unwrap() > 0.9 * process["samples"].as_f64().unwrap()
    );
    assert_eq!(process["unnamed_time_ns"], 0);
    assert!(!daemon.ask("ps").ok().stdout.contains("UNNAMED"));
}

#[test]
fn debuginfod_names_history() {
    let lab = lab!(parallel);
    let (_, id) = record_stripped(&lab);
    let port = free_port();
    // It listens on every address, so it gets a network of its own, which has only loopback.
    lab.write(
        "script",
        format!(
            "busybox ip link set lo up; unset DEBUGINFOD_URLS
             debuginfod -F -p {port} -d :memory: debug >server.log 2>&1 &
             timeout 60 sh -c 'until curl -sf -o /dev/null 127.0.0.1:{port}/buildid/{id}/debuginfo; do sleep 0.1; done'
             profiler export --data-dir data --symbols HTTP://127.0.0.1:{port}/ -o out.folded"
        ),
    );
    let notes = lab.run("unshare --net --pid --fork --mount-proc sh -e script").stderr;
    lab.folded("out.folded").assert_share(NAMED, 0.9);
    assert!(!notes.contains("did not help"), "{notes}");
}

#[test]
fn a_symbol_server_names_history_and_a_bad_one_costs_a_note() {
    let lab = lab!(parallel);
    let (name, id) = record_stripped(&lab);
    let serve = |file: &str| {
        let mut server = lab.spawn(&format!("python3 $SOURCE/tools/symbol_server.py {file} {id}"));
        (format!("http://user:secret@127.0.0.1:{}", server.read_line()), server)
    };
    let (url, _server) = serve("debug/any/where");
    lab.run(&format!(
        "DEBUGINFOD_URLS={url}/good profiler top --data-dir data; test ! -e requests"
    ));
    for mode in ["good", "moved"] {
        export(&lab, &format!("--symbols {url}/{mode}")).0.assert_share(NAMED, 0.9);
    }

    lab.compile("split", "split", "-g");
    let (other_url, _other_server) = serve("split");
    for (place, why) in [
        (format!("{url}/slow"), "taking too long"),
        (format!("{url}/junk"), "not an ELF file"),
        (format!("{url}/huge"), "larger than 1024 MiB"),
        (format!("{url}/broken"), "500"),
        (format!("{other_url}/other"), "of another build"),
        (format!("http://127.0.0.1:{}", free_port()), "refused"),
    ] {
        let (profile, notes) = export(&lab, &format!("--symbols {place}"));
        profile.assert_share(&format!("*;{name}+0x*"), 0.9);
        assert!(
            notes.contains("--symbols did not help")
                && notes.contains(why)
                && !notes.contains("secret"),
            "{notes}"
        );
    }

    // A daemon downloads a file once.
    let daemon = lab.daemon(&format!("--name nothing --symbols {url}/junk --symbols {url}/good"));
    lab.run("rm requests");
    eventually("it is named", || daemon.export("").share(NAMED) > 0.9);
    daemon.export("--lines").assert_share("*inlined.cpp:13*", 0.9);
    assert_eq!(
        lab.read("requests").matches(&format!("/good/_.debug/elf-buildid-sym-{id}")).count(),
        1
    );
}

#[test]
fn pprof_names_a_stripped_profile_with_the_binary() {
    let lab = lab!(parallel);
    // The pprof that comes with Go names only C and Go functions.
    lab.compile("shapes", "whole", "-g");
    lab.run("strip whole -o bare; profiler record -o a.pb.gz -- ./bare plain 0.5");
    let hottest = |binary: &str| {
        let top = lab.run(&format!("go tool pprof -lines -top {binary} a.pb.gz")).stdout;
        top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().to_owned()
    };
    assert!(hottest("").contains("bare+0x"));
    assert!(hottest("whole").contains(" work ") && hottest("whole").contains("shapes.c:"));
}
