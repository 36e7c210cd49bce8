//! A made-up history for tests, written as text.

use std::sync::Arc;

use model::{
    Frame, FrameKind, Process, SampleHead, SampleType, Sink, ThreadState, TimedEvent, Window,
};

use super::{Profile, Selection, profile};
use crate::{
    export::{Export, Format},
    store::{Limits, Reader, Recorder, Writer},
};

/// Far ahead, so that no retention deletes it.
pub const START: i64 = 7_800_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;

pub fn seconds(from: i64, to: i64) -> Window {
    Window { from: START + 1000 * from, to: START + 1000 * to }
}

pub struct Store(tempfile::TempDir);

/// One run of the daemon.
pub struct Run(Recorder);

impl Store {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn run(&self, window: Window, has_waits: bool, fill: impl FnOnce(&mut Run)) {
        let writer = Writer::open(self.0.path(), Limits::NONE).unwrap();
        let period = has_waits.then_some(MILLISECOND);
        let mut run = Run(Recorder::start_at(writer, period, window.from).unwrap());
        fill(&mut run);
        run.0.commit(window.to, vec![]);
        run.0.finish().unwrap();
    }

    pub fn reader(&self) -> Reader {
        Reader::open(self.0.path(), None).unwrap()
    }

    pub fn profile(&self, selection: &Selection) -> Profile {
        profile(&self.reader(), selection, None, &|| false).unwrap()
    }

    pub fn export(&self, format: Format, selection: &Selection) -> Vec<u8> {
        let mut selection = Selection { granularity: format.granularity(), ..selection.clone() };
        selection.view.keeps_locations = format.has_locations();
        let profile = &self.profile(&selection);
        let mut bytes = vec![];
        let export = Export { format, name: "test", profile, history: &self.reader() };
        export.write(&mut bytes, |_| Ok(())).unwrap();
        bytes
    }
}

/// `text` is a name, which labels may follow, as in `shop image=shop:1`.
fn process(text: &str) -> Arc<Process> {
    let id: u32 = text.bytes().map(u32::from).sum();
    let labels = text.split(' ').filter_map(|word| word.split_once('='));
    let labels: model::Labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
    let name = if labels.is_empty() { text } else { text.split(' ').next().unwrap() }.into();
    Process { id: id.into(), pid: id, ns_pid: id, name, labels, ..Process::default() }.into()
}

/// `stack` reads `process;thread;outermost;...;leaf`, where a frame may start with `module!`.
fn parse(second: i64, stack: &str, weight_ns: u64) -> (Arc<Process>, SampleHead, Vec<Arc<Frame>>) {
    let [name, thread, frames @ ..] = &Vec::from_iter(stack.split(';'))[..] else { panic!() };
    let frame = |text: &&str| match text.split_once('!').unwrap_or(("app", text)) {
        (_, "[sleeping]") => ThreadState::Sleeping.marker(),
        (module, name) => Frame::new(FrameKind::Native, name, module, None),
    };
    let frames = Vec::from_iter(frames.iter().rev().map(frame).map(Arc::new));
    let mut thread_name = [0; 16];
    thread_name[..thread.len()].copy_from_slice(thread.as_bytes());
    let tid = thread.bytes().map(u32::from).sum();
    let state = ThreadState::of_leaf(&frames[0]);
    let duration_ns = if state == ThreadState::Running { 0 } else { weight_ns };
    let time = START + 1000 * second;
    let head = SampleHead { time, tid, ns_tid: tid, thread_name, state, weight_ns, duration_ns };
    (process(name), head, frames)
}

impl Run {
    /// Adds so many milliseconds, as a sample for each.
    pub fn add(&mut self, second: i64, stack: &str, millis: u64) {
        let (process, head, frames) = parse(second, stack, MILLISECOND);
        (0..millis).for_each(|_| self.0.add(&process, &head, &frames));
    }

    pub fn allocate(&mut self, second: i64, stack: &str, bytes: u64) {
        let (process, head, frames) = parse(second, stack, bytes);
        self.0.add_measure(SampleType::Allocation, &process, &head, &frames);
    }

    /// Says whether the allocations of a process were heard during `window`.
    pub fn listen(&mut self, name: &str, window: Window, is_heard: bool) {
        let model::EventKinds(wanted) = "alloc".parse().unwrap();
        let recorded = if is_heard { wanted } else { 0 };
        let listening = model::Listening { wanted, recorded, ..Default::default() };
        let event = TimedEvent {
            time_us: 1000 * window.from,
            duration_ns: MILLISECOND * window.millis() as u64,
            ns_tid: 0,
            detail: Some(model::EventDetail::Listening(listening)),
        };
        self.0.add_event(&process(name), event);
    }
}
