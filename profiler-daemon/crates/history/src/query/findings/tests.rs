//! The rules on made-up histories. `tests/e2e/explain.rs` has real faults.

use std::sync::Arc;

use model::{Frame, FrameKind, Process, SampleHead, Sink, ThreadState, label};

use super::{Explanation, FindingKind, Sources, explain};
use crate::{
    query::{
        Selection, profile,
        test_store::{START, Store, seconds},
    },
    store::{Limits, Reader, Recorder, Writer},
};

/// At 100 Hz.
const PERIOD_NS: u64 = 10_000_000;

struct History(Recorder, tempfile::TempDir);

fn process(id: u32, name: &str, container: &str) -> Arc<Process> {
    let labels = [(label::CONTAINER_NAME.into(), container.into())].into();
    Process { id: id.into(), pid: id, name: name.into(), labels, ..Process::default() }.into()
}

impl History {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::open(folder.path(), Limits::NONE).unwrap();
        Self(Recorder::start_at(writer, None, START).unwrap(), folder)
    }

    /// `stack` reads `outermost;...;leaf`, where a frame may start with `module!`.
    fn add(&mut self, second: i64, process: &Arc<Process>, stack: &str, samples: usize) {
        let frame = |text: &str| match text.split_once('!').unwrap_or(("app", text)) {
            ("kernel", name) => Frame::new(FrameKind::Kernel, name, "kernel", None),
            (module, name) => Frame::new(FrameKind::Native, name, module, None),
        };
        let frames = Vec::from_iter(stack.rsplit(';').map(frame).map(Arc::new));
        let head = SampleHead {
            time: START + 1000 * second,
            tid: process.pid,
            ns_tid: process.pid,
            thread_name: [0; 16],
            state: ThreadState::Running,
            weight_ns: PERIOD_NS,
            duration_ns: 0,
        };
        (0..samples).for_each(|_| self.0.add(process, &head, &frames));
    }

    /// Gives what explains the window from one second to another.
    fn finish(mut self, end: i64) -> impl Fn(i64, i64) -> Explanation {
        self.0.commit(START + 1000 * end, vec![]);
        self.0.finish().unwrap();
        let folder = self.1;
        move |from, to| explain_from(&Reader::open(folder.path(), None).unwrap(), from, to)
    }
}

fn explain_from(history: &Reader, from: i64, to: i64) -> Explanation {
    let (progress, is_cancelled) = (None, &|| false);
    let selection = Selection { window: seconds(from, to), ..Selection::default() };
    let mut cpu = profile(history, &selection, progress, is_cancelled).unwrap();
    let readable_name = |frame: &Frame| frame.name.to_string();
    explain(&Sources { history, progress, is_cancelled, readable_name }, &mut cpu, None).unwrap()
}

fn kinds(explanation: &Explanation) -> Vec<FindingKind> {
    explanation.findings.iter().map(|it| it.kind).collect()
}

#[test]
fn a_steady_load_is_found_healthy_in_19_windows_of_20() {
    const WINDOWS: i64 = 100;
    let mut random = fastrand::Rng::with_seed(1);
    let mut history = History::new();
    let services = Vec::from_iter((1..=20).map(|id| process(id, &format!("shop{id}"), "web")));
    for window in 0..=WINDOWS {
        for service in &services {
            // From 0.02 to 0.4 CPUs, drifting by a tenth, and each of 8 CPUs sampled 200 times.
            let cpus = 0.02 * f64::from(service.pid) * (0.95 + 0.1 * random.f64());
            for (stack, share) in
                [("main;serve", 0.85), ("main;serve;kernel!handle_mm_fault", 0.15)]
            {
                let samples = (0..1600).filter(|_| random.f64() < share * cpus / 8.0).count();
                history.add(2 * window, service, stack, samples);
            }
        }
    }
    let explain = history.finish(2 * WINDOWS + 2);
    let explanations = Vec::from_iter((1..=WINDOWS).map(|it| explain(2 * it, 2 * it + 2)));
    assert!(explanations.iter().all(|it| it.base.is_some()));
    let alarms = explanations.iter().filter(|it| !it.findings.is_empty()).count() as i64;
    assert!(alarms <= WINDOWS / 20, "{alarms}");
}

#[test]
fn a_rise_is_put_down_to_its_container_and_its_path_across_a_restart() {
    let mut history = History::new();
    let deep =
        "main;save;libz.so!deflate;libz.so!fill;libz.so!slow;libz.so!longest;libc.so.6!memcmp";
    for (second, id) in [(0, 1), (10, 2)] {
        history.add(second, &process(id, "shop", "web"), "main;serve;libc.so.6!memcmp", 2000);
        history.add(second, &process(9, "shop", "batch"), deep, 3000);
    }
    history.add(10, &process(2, "shop", "web"), deep, 1000);
    let explain = history.finish(20);
    let [finding] = &explain(10, 20).findings[..] else { panic!() };
    assert_eq!(
        finding.summary,
        "shop (PID 2) in container web rose from 2.00 to 3.00 CPUs. \
         100% of the rise is in save > fill > slow > longest > memcmp."
    );
    assert_eq!(finding.evidence.filter.containers, ["web"]);

    let first = explain(0, 10);
    assert!(first.findings.is_empty() && first.unexamined[0].starts_with("changes: "));
    assert!(
        first.overview.starts_with("The busiest was shop (PID 9) in container batch, with 3.00")
    );
}

#[test]
fn a_rise_that_is_spread_over_many_functions_names_their_caller() {
    let mut history = History::new();
    let shop = process(1, "shop", "web");
    history.add(0, &shop, "main;serve", 500);
    history.add(10, &shop, "main;serve", 500);
    (0..10).for_each(|it| history.add(10, &shop, &format!("main;import;step{it}"), 50));
    assert_eq!(history.finish(20)(10, 20).findings[0].functions, ["main", "import"]);
}

#[test]
fn many_idle_processes_are_no_storm_of_short_ones() {
    let mut history = History::new();
    for id in 1..=300 {
        history.add(0, &process(id, "worker", "web"), "main;tick", 1);
        let stack = if id % 5 == 0 { "kernel!bprm_execve" } else { "main" };
        history.add(100, &process(1000 + id, "sed", "jobs"), stack, 1);
    }
    let explain = history.finish(110);
    assert_eq!(kinds(&explain(0, 10)), []);
    assert_eq!(kinds(&explain(100, 110)), [FindingKind::ShortProcesses]);
}

#[test]
fn reclaim_is_told_from_the_page_faults_above_it() {
    let mut history = History::new();
    let stack = "main;load;kernel!handle_mm_fault;kernel!try_to_free_mem_cgroup_pages";
    history.add(0, &process(1, "shop", "web"), stack, 400);
    let summary = history.finish(10)(0, 10).findings.remove(0).summary;
    assert!(summary.contains("(0.40 CPUs) in the kernel, reclaiming memory"), "{summary}");
}

#[test]
fn an_upgrade_that_renames_the_app_is_no_rise() {
    let mut history = History::new();
    for (second, id, app) in [(0, 1, "shop-1.0.0.jar"), (10, 2, "shop-1.0.1.jar")] {
        let mut version = process(id, "vm", "web");
        Arc::make_mut(&mut version).labels.insert(label::APP.into(), app.into());
        history.add(second, &version, "main;serve", 1000);
    }
    assert_eq!(kinds(&history.finish(20)(10, 20)), []);
}

#[test]
fn waits_count_against_the_time_in_which_they_were_recorded() {
    let store = Store::new();
    store.run(seconds(0, 99), false, |run| run.add(0, "shop;main;serve", 100));
    let wait = "shop;main;update;libc.so.6!pthread_mutex_lock;[sleeping]";
    store.run(seconds(99, 100), true, |run| run.add(99, wait, 2000));
    let found = explain_from(&store.reader(), 0, 100);
    assert!(found.findings[0].summary.contains("had 2.0 threads waiting for a lock"));
    assert!(found.unexamined.iter().any(|it| it.starts_with("waits in part of the window")));
}
