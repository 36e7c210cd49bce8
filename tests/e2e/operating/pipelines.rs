//! What a build pipeline does: it records a command as its own user, and compares two recordings.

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
    for (variables, option) in [(sudo, "--user"), ("", "--user nobody")] {
        let outcome = record(variables, &format!("{option} -- sh job.sh")).ok();
        assert!(outcome.stdout.starts_with(&nobody), "{}", outcome.stdout);
        assert!(!outcome.stderr.contains(offer));
        assert!(lab.read("out.folded").contains(";plain;"));
    }

    record("", "--user -- true").fails(2, "needs a name or an id");
    record("", "--user nobody").fails(2, "needs -- COMMAND");
    for name in ["no-such-user", "4294967295", "4294967296"] {
        record("", &format!("--user {name} -- true")).fails(2, "there is no user");
    }
    lab.run("chmod 700 shapes");
    record("", "-u nobody -- ./shapes").fails(1, "cannot run ./shapes as nobody: Permission");
}
