//! A history that is written sample by sample, so that the page's tests know every figure in it.
//!
//! It is ten minutes of the host `web-1`. In each second, the program `shop` has ten samples of 10 ms:
//!
//! | Samples | Stack, below `main` |
//! |---|---|
//! | 6 | `level_1` to `level_60`, then `deep_leaf`: four on line 12 and two on line 15 |
//! | 1 | `shop_total`, whose name holds that of the process |
//! | 2 | [`TEMPLATE`] |
//! | 1 | A name of more than 4 KiB |
//!
//! Its thread `reaper` and the program `dozer` only sleep. So that one filter leaves out all of the
//! above, the program `cron` has a sample of `tick` in each minute.

use std::{path::Path, sync::Arc};

use history::store::{Limits, Recorder, Writer};
use model::{Build, Frame, FrameKind, Line, Process, SampleHead, Sink, ThreadState, Window, label};

pub const TEMPLATE: &str = "store::Index<std::basic_string<char, std::char_traits<char>, \
    std::allocator<char> >, std::vector<store::Row, std::allocator<store::Row> >, \
    std::less<void> >::find_or_insert(std::basic_string_view<char, std::char_traits<char> >) const";

const MINUTE: i64 = 60_000;
const PERIOD_NS: u64 = 10_000_000;

/// Leaf first.
type Stack = Vec<Arc<Frame>>;

/// Returns the window that it has filled, which is of whole minutes and ended a few minutes ago.
pub fn write(folder: &Path) -> Window {
    let to = model::now() / MINUTE * MINUTE - 2 * MINUTE;
    let window = Window { from: to - 10 * MINUTE, to };
    let mut writer = Writer::open(folder, Limits::NONE).unwrap();
    writer.set_host([(label::HOST.into(), "web-1".into())].into());
    let mut recorder = Recorder::start_at(writer, Some(PERIOD_NS), window.from).unwrap();

    let [shop, dozer, cron] = [(100, "shop"), (200, "dozer"), (300, "cron")].map(|(pid, name)| {
        let process = Process { id: pid.into(), pid, ns_pid: pid, ..Process::default() };
        Arc::new(Process { name: name.into(), ..process })
    });
    let busy = busy_stacks();
    let asleep = vec![ThreadState::Sleeping.marker().into(), function("pause"), function("main")];
    for minute in (window.from..window.to).step_by(MINUTE as usize) {
        let times = (minute..minute + MINUTE).step_by(100);
        for (time, stack) in times.zip(busy.iter().cycle()) {
            recorder.add(&shop, &sample(time, 100, "shop"), stack);
        }
        recorder.add(&cron, &sample(minute, 300, "cron"), &[function("tick"), function("main")]);
        recorder.add(&shop, &minute_of_sleep(minute, 101, "reaper"), &asleep);
        recorder.add(&dozer, &minute_of_sleep(minute, 200, "dozer"), &asleep);

        let (reply, written) = std::sync::mpsc::channel();
        recorder.commit(minute + MINUTE, vec![Box::new(move |_| reply.send(()).unwrap())]);
        written.recv().unwrap();
    }
    recorder.finish().unwrap();
    window
}

fn busy_stacks() -> Vec<Stack> {
    let deep = |line| {
        let levels = (1..=60).rev().map(|level| function(&format!("level_{level}")));
        [deep_leaf(line)].into_iter().chain(levels).chain([function("main")]).collect()
    };
    let shallow = |name: &str| vec![function(name), function("main")];
    let endless = format!("store::Endless<{}int>::run()", "long, ".repeat(1000));
    let deep_stacks = [12, 12, 12, 12, 15, 15].map(deep);
    let shallow_stacks = ["shop_total", TEMPLATE, TEMPLATE, &endless].map(shallow);
    deep_stacks.into_iter().chain(shallow_stacks).collect()
}

fn function(name: &str) -> Arc<Frame> {
    Frame::new(FrameKind::Native, name, "app", None).into()
}

fn deep_leaf(line: u32) -> Arc<Frame> {
    let build = Build { key: 1, id: vec![1; 20], code: 0..4096, code_offset: 0, has_sources: true };
    let leaf = Arc::unwrap_or_clone(function("deep_leaf")).in_build(Arc::new(build), 0);
    let source = Line { function: leaf.name.clone(), file: "deep.c".into(), line, start_line: 10 };
    leaf.at_address(line.into()).with_source(Some(&[source].into())).into()
}

fn sample(time: i64, tid: u32, name: &str) -> SampleHead {
    let mut thread_name = [0; 16];
    thread_name[..name.len()].copy_from_slice(name.as_bytes());
    let state = ThreadState::Running;
    SampleHead { time, tid, ns_tid: tid, thread_name, state, weight_ns: PERIOD_NS, duration_ns: 0 }
}

fn minute_of_sleep(time: i64, tid: u32, name: &str) -> SampleHead {
    let nanos = MINUTE as u64 * 1_000_000;
    let state = ThreadState::Sleeping;
    SampleHead { state, weight_ns: nanos, duration_ns: nanos, ..sample(time, tid, name) }
}
