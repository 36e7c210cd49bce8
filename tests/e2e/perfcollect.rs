//! Runbooks that were written for perfcollect.

use rustix::process::Signal;

use crate::support::{assert_near, eventually, sleep};

#[test]
fn a_runbook_works_through_a_link() {
    let lab = lab!();
    lab.compile("split", "split", "");
    let split = lab.spawn("./split 60 20 50");
    let pid = split.pid();
    assert!(
        lab.run("ln -s bin/profiler perfcollect; ./perfcollect install -force")
            .stdout
            .contains("Nothing is needed")
    );

    let mut collect = lab.spawn(&format!(
        "./perfcollect collect 'my trace' -PID {pid} -NoLTTng -BufferSize 100M 2>log"
    ));
    eventually("it records", || {
        std::fs::read_to_string(lab.path("log")).is_ok_and(|it| it.contains("until Ctrl-C"))
    });
    sleep(2.0);
    collect.signal(Signal::INT);
    assert_eq!(collect.wait(), Some(0));
    let trace = lab.trace("--thread-time 'my trace.trace.zip'");
    trace.assert_none("*BLOCKED_TIME;");
    let listing = lab.run("./perfcollect view 'my trace.trace.zip'").stdout;
    // One sample for each millisecond.
    assert!(listing.contains(&format!(": {:.0} samples", trace.total())), "{listing}");
    assert!(listing.lines().nth(2).unwrap().ends_with("spin"), "{listing}");

    lab.run(&format!("./perfcollect collect -collectsec 2 -OffCPU -pid {pid} waits.trace.zip"));
    assert_near(lab.trace("--thread-time waits.trace.zip").total(), 2000.0, 100.0);
    let listing = lab.run("./perfcollect view waits -graphtype caller -processfilter split").stdout;
    assert!(listing.contains("SLEEPING") && listing.contains("nap"), "{listing}");
    lab.try_run("./perfcollect view waits -processfilter other")
        .fails(1, "no samples of a process named other");
}

#[test]
fn view_reads_what_perf_script_writes() {
    let lab = lab!(parallel);
    let sample = "my app  7/8  [001]  10.001000:  1000000 cpu-clock:pppH: \n\
                  \t    7f01 leaf(int)+0x12 (/usr/lib/libx.so)\n\t    7f02 main+0x4 (/app)\n\n";
    lab.write("a.trace/perf.data.txt", sample.repeat(3));
    let listing = lab.run("python3 -m zipfile -c a.trace.zip a.trace; ln -s bin/profiler perfcollect; ./perfcollect view a.trace.zip -processfilter 'my app'").stdout;
    let row: Vec<_> = listing.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(row, ["100.0%", "100.0%", "3", "libx.so", "leaf(int)"]);
    lab.try_run("echo text > b.trace.zip; ./perfcollect view b")
        .fails(1, "cannot read b.trace.zip");
}

#[test]
fn what_we_lack_is_refused_by_name() {
    let lab = lab!(parallel);
    lab.run("ln -s bin/profiler perfcollect");
    for (words, message) in [
        (
            "collect a -HWevents",
            "-hwevents is not supported: for hardware counters use `perf stat`",
        ),
        ("collect a -events threading", "-events is not supported"),
        ("start a -hwevents", "-hwevents is not supported"),
        ("stop", "name is missing"),
        ("livetrace", "`livetrace` is not supported: use `profiler watch`"),
        ("view a -viewer lttng", "-viewer lttng is not supported"),
        ("collect a -threadtimes", "-threadtimes is not an option"),
        ("collect -threadtime", "name is missing"),
        ("collect a -collectsec soon", "needs a number of seconds"),
        ("collect a -pid -threadtime", "-pid needs a value"),
        ("collect a -pid app", "-pid needs process ids"),
    ] {
        lab.try_run(&format!("./perfcollect {words}")).fails(2, message);
    }
    lab.try_run("profiler collect a -hwevents").fails(2, "-hwevents is not supported");
    assert!(!lab.path("a.trace.zip").exists());
}
