//! Settings, access and metrics, on a real daemon.

mod pipelines;

use serde_json::Value;

use crate::support::{assert_near, eventually};

#[test]
fn a_daemon_takes_its_settings_from_a_file_the_environment_and_flags() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    lab.write(
        "etc/profiler.toml",
        "frequency = 11\nsocket = 'unused'\nhttp = false\nthread_time = true\nname = ['shapes']\n",
    );
    let variables = "env PROFILER_CONFIG=etc/profiler.toml PROFILER_FREQUENCY=499 \
                     PROFILER_SOCKET=unused PROFILER_PORT=tcp://192.0.2.1:7097";
    let daemon = lab.daemon_under(variables, "");
    lab.run("cp shapes other; ./other plain 0.2; ./shapes plain 0.2");
    let status = lab.run("PROFILER_SOCKET=socket profiler status --json").json();
    assert_eq!(
        [&status["frequency_hz"], &status["thread_time"], &status["page_url"]],
        [&Value::from(499), &true.into(), &Value::Null]
    );
    lab.run("PROFILER_SOCKET=socket PROFILER_NAME=other profiler export -o out.folded");
    lab.folded("out.folded").assert_share("shapes;*", 1.0);
    assert!(!lab.read("log").contains("PROFILER_PORT"), "{}", lab.read("log"));
    daemon.stop();

    lab.write("typo.toml", "# Keep more.\nretension = '30d'\n");
    let run = "timeout 20 profiler run --attach none --data-dir data --socket socket";
    lab.try_run(&format!("{run} --config typo.toml"))
        .fails(2, "typo.toml line 2: unknown key `retension`: did you mean `retention`?");
    lab.try_run(&format!("{run} --config missing.toml")).fails(2, "cannot read the config file");
    lab.try_run(&format!("PROFILER_FREQUENCY=0 {run}")).fails(2, "PROFILER_FREQUENCY: expected");
}

#[test]
fn a_group_can_be_given_the_socket() {
    let lab = lab!(parallel);
    let group = lab.run("id -gn nobody").stdout.trim().to_owned();
    lab.write("profiler.toml", format!("socket-group = '{group}'\nsocket = 'run/ours/socket'\n"));
    let run = "profiler run --attach none --name none --http off --data-dir data";
    let start = |options: &str, socket: &str| {
        let daemon = lab.spawn(&format!("sh -c 'umask 077; exec {run} {options} 2>log'"));
        eventually("the daemon answers", || {
            lab.try_run(&format!("profiler status --socket {socket}")).code == Some(0)
        });
        daemon
    };
    let ask = |groups: &str, socket: &str| {
        lab.try_run(&format!(
            "setpriv --reuid 54321 --regid 54321 {groups} profiler status --json --socket {socket}"
        ))
    };
    let member = format!("--groups {group}");

    let daemon = start("--config profiler.toml", "run/ours/socket");
    assert_eq!(ask(&member, "run/ours/socket").json()["sampling"], true);
    ask("--clear-groups", "run/ours/socket").fails(1, "--socket-group");
    let modes = lab.run("stat -c %a run run/ours run/ours/socket data").stdout;
    assert_eq!(modes, "710\n710\n660\n700\n");
    assert!(!lab.read("log").contains("cannot pass"));
    drop(daemon);

    // The folder is still open to the group, and the socket alone keeps it out.
    let daemon = start("--socket run/ours/socket", "run/ours/socket");
    ask(&member, "run/ours/socket").fails(1, "permission denied");
    drop(daemon);

    lab.run("mkdir -m 700 private");
    let _daemon = start("--socket private/socket --socket-group 54321", "private/socket");
    assert!(lab.read("log").contains("cannot pass through"), "{}", lab.read("log"));
    assert_eq!(lab.run("stat -c '%a %g' private private/socket").stdout, "700 0\n660 54321\n");
    lab.try_run(&format!("timeout 20 {run} --socket unused --socket-group no-such-group"))
        .fails(2, "there is no group no-such-group");
}

#[test]
fn prometheus_reads_the_cost_and_every_counter() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    let daemon = lab.daemon("--name shapes --frequency 499 --http 0");
    lab.run("strip shapes; ./shapes plain 0.3");
    let link = daemon.link();
    let scrape = || {
        let url = link.split_once('#').unwrap().0;
        let read = "$TOOLS/python-tools/bin/python $SOURCE/tools/read_metrics.py";
        lab.run(&format!("curl -sf --noproxy '*' {url}metrics | {read}")).json()
    };
    let (mut metrics, mut status) = (Value::Null, Value::Null);
    eventually("the counts have settled", || {
        (metrics, status) = (scrape(), daemon.ask("status --json").json());
        metrics["profiler_samples_total"].as_f64() == status["samples"].as_f64()
    });
    let value = |name: &str| metrics[name].as_f64().unwrap_or_else(|| panic!("no {name}"));
    let unnamed = value("profiler_unnamed_samples_total no_symbol");
    assert!(unnamed > 20.0 && Some(unnamed) == status["counters"]["no_symbol"].as_f64());
    assert_eq!(value("profiler_lost_samples_total ring_full"), 0.0);
    let keys = Vec::from_iter(metrics.as_object().unwrap().keys());
    for name in status["counters"].as_object().unwrap().keys() {
        assert!(keys.iter().any(|key| key.ends_with(&format!("_total {name}"))), "{name}");
    }
    assert!(value("profiler_stored_bytes") > 0.0 && value("profiler_status_up") == 1.0);
    assert!(value("profiler_bpf_map_bytes") > f64::from(2 << 20), "the ring is one of the maps");

    let (stat, files) = (daemon.proc().stat().unwrap(), daemon.proc().fd_count().unwrap());
    let resident = (stat.rss * procfs::page_size()) as f64;
    assert_near(value("process_resident_memory_bytes"), resident, resident / 2.0);
    assert_near(value("process_open_fds"), files as f64, 10.0);
    let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    assert_near(value("process_cpu_seconds_total"), seconds, 0.03 + seconds / 2.0);
}
