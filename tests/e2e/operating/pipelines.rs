//! What a build pipeline does: it records a command as its own user, and compares two recordings.

use crate::support::{assert_near, now};

#[test]
fn a_command_runs_as_the_user_that_is_asked_for() {
    let lab = lab!(parallel);
    lab.compile("shapes", "shapes", "");
    lab.write("job.sh", "id -u; id -g; id -G; echo $HOME $USER; exec ./shapes plain 0.1\n");
    let nobody = "id -u nobody; id -g nobody; id -G nobody; echo ~nobody nobody";
    let nobody = lab.run(nobody).stdout;
    // The group stands for one of root's, which the command must not keep.
    let record = |variables: &str, options: &str| {
        lab.try_run(&format!(
            "setpriv --groups 54321 env -u SUDO_UID {variables} \
             profiler record --frequency 499 --attach none -o out.folded {options}"
        ))
    };
    let sudo = "SUDO_UID=$(id -u nobody)";
    let offer = "add --user";

    let as_root = record(sudo, "-- sh job.sh").ok();
    assert!(as_root.stdout.starts_with("0\n") && as_root.stderr.contains(offer));
    for (variables, option, owner) in [(sudo, "--user", "nobody"), ("", "--user nobody", "root")] {
        let outcome = record(variables, &format!("{option} -- sh job.sh")).ok();
        assert!(outcome.stdout.starts_with(&nobody), "{}", outcome.stdout);
        assert!(!outcome.stderr.contains(offer));
        assert!(lab.read("out.folded").contains(";plain;"));
        assert_eq!(lab.run("stat -c %U out.folded").stdout.trim(), owner);
    }

    // With this bit a change of user keeps capabilities, as it does for a profiler that is not root.
    let capable = "setpriv --securebits +no_setuid_fixup --inh-caps +kill --ambient-caps +kill";
    let status = record(capable, "--user nobody -- grep CapEff /proc/self/status").stdout;
    assert_eq!(status, "CapEff:\t0000000000000000\n");

    record("", "--user -- true").fails(2, "needs a name or an id");
    record("", "--user nobody").fails(2, "needs -- COMMAND");
    for name in ["no-such-user", "4294967295", "4294967296"] {
        record("", &format!("--user {name} -- true")).fails(2, "there is no user");
    }
    lab.run("chmod 700 shapes");
    record("", "-u nobody -- ./shapes").fails(1, "cannot run ./shapes as nobody: Permission");
}

#[test]
fn a_slowdown_between_two_recordings_fails_and_a_renamed_file_does_not() {
    let lab = lab!(parallel);
    lab.compile("shapes", "app-1.0", "");
    lab.run("cp app-1.0 app-1.1");
    for (name, app, slow_seconds) in
        [("base", "app-1.0", 0.1), ("same", "app-1.1", 0.1), ("slow", "app-1.1", 0.6)]
    {
        lab.run(&format!(
            "profiler record --frequency 499 --attach none -o {name}.pb.gz \
             -- sh -c './{app} plain 0.6; ./{app} in_prologues {slow_seconds}'"
        ));
    }
    lab.run("chmod 644 *.pb.gz; mkdir -m 777 out");
    // It needs neither root nor the daemon that the environment names.
    let diff = |options: &str| {
        lab.try_run(&format!(
            "PROFILER_SOCKET=absent setpriv --reuid 54321 --regid 54321 --clear-groups \
             profiler diff {options}"
        ))
    };

    diff("base.pb.gz same.pb.gz --fail-over 20%").ok();
    diff("slow.pb.gz base.pb.gz --fail-over 20%").ok();
    diff("base.pb.gz slow.pb.gz --fail-over 300%").ok();
    let failed = diff("base.pb.gz slow.pb.gz --fail-over 20% -n 1 -o out/change.svg")
        .fails(3, "regression: tiny rose from");
    assert!(failed.stderr.contains("the total rose") && !failed.stderr.contains("work rose"));
    let rows = Vec::from_iter(failed.stdout.lines().skip_while(|line| !line.contains("CHANGE")));
    assert!(rows.len() == 2 && rows[1].ends_with("tiny"), "{}", failed.stdout);
    let svg = lab.read("out/change.svg");
    assert!(svg.split("<title>").any(|it| it.starts_with("tiny (") && it.contains("%; +")));

    let ranked = diff("base.pb.gz slow.pb.gz --json -n 0").json();
    let steady =
        Vec::from_iter(ranked.as_array().unwrap().iter().filter(|it| it["name"] == "work"));
    assert_eq!(steady.len(), 1, "{ranked}");
    for field in ["self_time_ns", "base_self_time_ns"] {
        assert_near(steady[0][field].as_f64().unwrap(), 0.6e9, 0.3e9);
    }
    let by_total = diff("base.pb.gz slow.pb.gz --sort total -n 6").ok().stdout;
    assert!(by_total.contains(" in_prologues\n"), "{by_total}");
    let focused = diff("base.pb.gz slow.pb.gz --focus tiny -n 0").ok().stdout;
    assert!(focused.contains(" tiny\n") && !focused.contains(" work\n"), "{focused}");

    diff("base.pb.gz slow.pb.gz --focus typo --fail-over 20%").fails(1, "passes --focus typo");
    diff("base.pb.gz absent.pb.gz").fails(1, "cannot read absent.pb.gz: No such file");
    diff("app-1.0 base.pb.gz").fails(1, "is not a pprof profile");
}

#[test]
fn the_profiles_that_go_writes_are_compared() {
    let lab = lab!(parallel);
    lab.run(
        "CGO_ENABLED=0 go build -o app $SOURCE/workloads/self_profile.go
         ./app base.pprof 300 0; ./app slow.pprof 300 900",
    );
    lab.try_run("profiler diff base.pprof slow.pprof --fail-over 20%")
        .fails(3, "regression: main.slow rose from 0.00 ms");
    lab.run("profiler diff slow.pprof slow.pprof --fail-over 0%");
}

#[test]
fn a_window_can_fail_against_its_base() {
    let lab = lab!(parallel);
    let name = lab.unique("app");
    lab.compile("shapes", &name, "");
    let daemon = lab.daemon(&format!("--frequency 499 --name {name}"));
    let began = now();
    lab.run(&format!("./{name} plain 0.4"));
    let middle = now();
    lab.run(&format!("./{name} in_prologues 0.4"));
    let end = now();
    let diff = |base_from, base_to| {
        daemon.ask(&format!(
            "diff --from {middle} --to {end} --base-from {base_from} --base-to {base_to} --fail-over 1%"
        ))
    };
    diff(began, middle).fails(3, "regression: tiny rose");
    diff(middle, end).ok();
}
