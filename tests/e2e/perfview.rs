//! Trace zips, read by a strict model of PerfView's reader.

use crate::support::{assert_near, sleep};

#[test]
fn awkward_names_reach_perfview() {
    let lab = lab!();
    lab.run("c++ -O2 $SOURCE/workloads/names.cpp -o '# é 1 [x]'");
    lab.run("profiler record -o 'my trace.trace.zip' -- './# é 1 [x]'");
    let class = r"caf\u00e9::Gr\u00f6\u00dfe<long>::operator";
    let stack = format!(
        "Process ____1__x_ (*);Thread (*);thread!a 1/2 b;*!{class}<<(long);*!{class}[](long);*!{class}()(long);*"
    );
    let trace = lab.trace("'my trace.trace.zip'");
    trace.assert_share(&stack, 0.95);
    assert_near(trace.total(), 1000.0, 100.0);
    assert_eq!(
        lab.run("python3 -m zipfile -l my*.zip")
            .stdout
            .matches("my_trace.trace/perf.data.txt")
            .count(),
        1
    );
}

#[test]
fn idle_time_is_not_charged_and_the_timeline_is_kept() {
    let lab = lab!();
    lab.compile("shapes", "shapes", "");
    lab.run("profiler record --frequency 499 -o a.trace.zip -- sh -c './shapes plain 0.5; sleep 1; ./shapes in_thread 0.5'");
    assert_near(lab.trace("a.trace.zip").total(), 1000.0, 60.0);
    let text =
        lab.run("python3 -m zipfile -e a.trace.zip .; grep cpu-clock a.trace/perf.data.txt").stdout;
    let mut times: Vec<f64> =
        text.lines().map(|line| line.split([' ', ':']).nth(3).unwrap().parse().unwrap()).collect();
    times.sort_by(f64::total_cmp);
    assert!(
        times.windows(2).any(|pair| pair[1] - pair[0] > 0.9),
        "the sleep is not in the timeline"
    );
}

#[test]
fn a_process_that_only_waits_is_shown_until_the_end() {
    let lab = lab!(parallel);
    lab.compile("waits", "waits", "");
    let mut program = lab.spawn("./waits deadlock 600");
    program.read_line();
    sleep(0.5);
    let pid = program.pid();
    lab.run(&format!("profiler record --thread-time --pid {pid} --duration 2s -o a.trace.zip"));
    let trace = lab.trace("--thread-time a.trace.zip");
    trace.assert_none("*;CPU_TIME;");
    assert!(trace.with(&format!("*;Thread ({pid});*")).total() >= 1900.0, "{trace}");
}
