use super::{
    Build, assert_sleeps_in, assert_stacks_are_seen, in_container, names_before, start,
    without_stripped_frames,
};
use crate::support::{Daemon, eventually, free_port, tool};

const OTHERS: [&str; 6] = ["3.9", "3.10", "3.12", "3.13t", "3.14", "3.14t"];

fn build(program: String) -> Build {
    Build { program, folder: "python", ending: "py", prefix: "py::" }
}

fn python(version: &str) -> Build {
    build(format!("$TOOLS/python-{version}/bin/python"))
}

#[test]
fn functions_have_their_known_shares() {
    python("3.13").check_split();
}

#[test]
fn deep_stacks_and_short_scripts_are_named() {
    python("3.13").check_depth_and_short_life();
}

#[test]
fn a_function_that_is_freed_gives_its_name_to_no_other() {
    python("3.13").check_churn();
    // This one has no serial numbers.
    build("/usr/bin/python3".into()).check_churn();
}

/// Among so many, some ten pairs have the same first place in the sampler's table.
#[test]
fn each_of_hundreds_of_workers_keeps_its_functions() {
    let lab = lab!();
    lab.run("ln -s $TOOLS/python-3.13/bin/python prefork");
    let daemon = lab.daemon("--name prefork --frequency 1999");
    lab.run("./prefork $SOURCE/workloads/python/workers.py 400 50");
    let listing = daemon.ask("ps --json").json();
    let workers = listing.as_array().unwrap();
    assert_eq!(workers.len(), 401);
    let count = |worker: &serde_json::Value, key| worker[key].as_u64().unwrap();
    let half_unnamed =
        workers.iter().filter(|it| 2 * count(it, "unnamed_samples") > count(it, "samples"));
    let half_unnamed = Vec::from_iter(half_unnamed);
    assert!(half_unnamed.len() <= 2, "{half_unnamed:?}");
}

fn check_shapes(daemon: &Daemon<'_>, has_classes: bool) {
    let class = if has_classes { "Cart." } else { "" };
    let callback = format!(
        "*;py::<module> shapes.py:57;py::{class}sorter shapes.py:15;*py::{class}compare shapes.py:12;*<genexpr> shapes.py:12;*"
    );
    assert_stacks_are_seen(
        daemon,
        &[
            &callback,
            "*;py::run *;*py::outer shapes.py:30;*py::inner shapes.py:26;*py::spin shapes.py:21;*",
            "*;start_thread*;py::without_gil shapes.py:35;*PKCS5_PBKDF2_HMAC*",
            "*;py::<module> shapes.py:52;py::child shapes.py:45;py::spin *",
        ],
    );
    assert_sleeps_in(daemon, "*;start_thread;*;py::nap;*[sleeping];");
}

/// Debian's 3.11 is static and stripped.
#[test]
fn in_a_container_threads_coroutines_and_children_have_their_lines() {
    let lab = lab!(parallel);
    let container = in_container(&lab, "python", &["/usr/bin/python3", "shapes.py"]);
    check_shapes(
        &lab.daemon(&format!("--thread-time --frequency 499 --container {}", container.id)),
        true,
    );
    let told = lab.run(&format!("profiler doctor --pid {}", container.pid)).stdout;
    assert!(told.contains("read from the memory of CPython 3.11"), "{told}");
}

#[test]
#[ignore = "only with --full"]
fn other_versions() {
    for version in OTHERS.into_iter().chain(["3.13"]) {
        let build = python(version);
        build.check_split();
        build.check_depth_and_short_life();
        build.check_churn();
        let lab = lab!(parallel);
        let name = lab.unique("python");
        lab.run(&format!("ln -s {} {name}", build.program));
        let _app = start(&lab, &format!("./{name} $SOURCE/workloads/python/shapes.py"));
        let daemon = lab.daemon(&format!("--thread-time --frequency 499 --name {name}"));
        check_shapes(&daemon, !["3.9", "3.10"].contains(&version));
    }
}

#[test]
fn an_interpreter_in_another_program_is_found() {
    let lab = lab!(parallel);
    let folder = "/usr/lib/python3.11/config-3.11-x86_64-linux-gnu";
    let linked_in = format!("-no-pie -rdynamic {folder}/libpython3.11.a -lm -lz -lexpat");
    for flags in ["-lpython3.11", &linked_in] {
        lab.compile("python/embed", "host", flags);
        let profile = lab.record(&build("./host".into()).command("split", "3"));
        profile.assert_share("host;*;host_runs_script;*;py::serve;*;py::spin;*", 0.5);
    }
}

#[test]
fn a_damaged_list_of_frames_costs_only_its_own_samples() {
    let lab = lab!(parallel);
    let profile = lab.record(&python("3.13").command("corrupt", ""));
    profile.assert_share("*;_start;*;py::<module>;py::sound;py::spin;*", 0.15);
    profile.assert_share("python;[truncated];py::damaged;py::damaged;*;py::spin;*", 0.15);
    profile.assert_share("python;[truncated];py::damaged;py::spin;*", 0.15);
}

#[test]
fn an_unknown_version_keeps_its_native_stack_and_says_why() {
    let lab = lab!(parallel);
    lab.run("cp /usr/bin/python3.11 python");
    lab.patch("python", "PyCode_Type", "PyCode_Typo");
    let app = lab.spawn(&build("./python".into()).command("split", "100"));
    let told = lab.run(&format!(
        "profiler record --pid {0} --duration 3s -o a.folded; profiler doctor --pid {0}",
        app.pid()
    ));
    lab.folded("a.folded").assert_share("*;_PyEval_EvalFrameDefault;*", 0.7).assert_none("*py::*");
    let why =
        "Python functions are not shown, because this build of Python 3.11 has a layout of its own";
    assert!(
        told.stderr.contains(why) && told.stdout.contains(why),
        "{}{}",
        told.stderr,
        told.stdout
    );
}

#[test]
fn django_under_gunicorn_agrees_with_py_spy() {
    let lab = lab!();
    let (bin, port) = (tool("python-tools/bin").display().to_string(), free_port());
    let server = lab.spawn(&format!(
        "{bin}/python -B -m gunicorn --log-level error --bind 127.0.0.1:{port} --pythonpath $SOURCE/workloads/python shop"
    ));
    let url = format!("http://127.0.0.1:{port}/");
    eventually("it serves", || lab.try_run(&format!("curl -sf {url}")).code == Some(0));
    let worker = lab.run(&format!("cat /proc/{0}/task/{0}/children", server.pid())).stdout;
    let _load = lab.spawn(&format!("wrk -t1 -c2 -d100 {url}"));
    lab.run(&format!(
        "{bin}/py-spy record --pid {worker} --duration 10 --rate 300 --format raw --output theirs &
         profiler record --pid {worker} --duration 10s --frequency 499 -o a.folded; wait"
    ));
    lab.run(&format!("kill {}", server.pid()));
    let ours = without_stripped_frames(&lab.folded("a.folded"));
    ours.assert_whole_and_named(0.97);
    let ours = ours.map_frames(|it| it.strip_prefix("py::").map(Into::into));
    let [ours, theirs] =
        [ours, names_before(&lab.folded("theirs"), " (")].map(|it| it.with("*;orders;*"));
    ours.assert_top_agrees(&theirs, true, 0.15);
    ours.assert_top_agrees(&theirs, false, 0.1);
}
