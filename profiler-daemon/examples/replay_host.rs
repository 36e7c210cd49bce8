//! Plays recorded samples to the pipeline at the rate of a large host, for `cargo xtask bench`.
//!
//! It samples one busy process for a while. Those samples then come again and again, each time as one
//! of that process's sleeping children, which have the same mappings. They come first at the host's
//! rate, through a model of its ring, and then as fast as the pipeline takes them. It prints JSON.

use std::{
    path::PathBuf,
    sync::mpsc::{self, Sender},
    time::Duration,
};

use agent::{
    capture::{self, Capture, Sizes},
    input::{Event, NoSampler, OwnedSample, Sample, Source, SweepWhen},
    pipeline::{Environment, EventLoop, Options, Request},
};
use anyhow::{Result, ensure};
use clap::Parser;
use history::store::{Limits, Recorder, Writer};
use profiler_common::{Ids, SampleHeader, Task};
use runtimes::Registry;
use rustix::event::{PollFd, PollFlags};
use sys::{Clock, PidView, ProcFs, SECOND, Waker, Workers};

const CAPTURE: capture::Options =
    capture::Options { frequency: 97, stack_copy: 64 << 10, thread_time: false };
const RECORDED: usize = 10_000;
/// At full speed, each drain has this many.
const FULL_DRAIN: u64 = 30_000;

#[derive(Parser)]
struct Arguments {
    /// The busy process.
    pid: u32,
    folder: PathBuf,
    #[arg(long, default_value = "384")]
    cpus: usize,
    /// [default: as many as the daemon would start]
    #[arg(long)]
    shards: Option<usize>,
    /// At the host's rate. A quarter as long at full speed follows.
    #[arg(long, default_value = "20")]
    seconds: u64,
}

fn record(pid: u32, clock: Clock) -> Result<Vec<OwnedSample>> {
    let options = capture::Options { frequency: 4999, ..CAPTURE };
    let (mut capture, _control) = Capture::start(options, &PidView::detect()?, clock)?;
    let deadline = clock.now() + 60 * SECOND;
    let mut samples = vec![];
    while samples.len() < RECORDED {
        ensure!(clock.now() < deadline, "process {pid} is not busy");
        capture.sleep_until(clock.now() + SECOND / 10)?;
        capture.drain(SweepWhen::Never, |event| match event {
            Event::Sample(it) if it.header.task.ids.pid == pid => {
                samples.push(OwnedSample::new(it))
            }
            _ => {}
        });
    }
    Ok(samples)
}

fn children(parent: Task, clock: Clock) -> Result<Vec<Task>> {
    let stats = procfs::process::all_processes()?.filter_map(|it| it.ok()?.stat().ok());
    let task = |stat: procfs::process::Stat| {
        let pid = stat.pid as u32;
        let ids = Ids { pid, tid: pid, ns_pid: pid, ns_tid: pid, local_pid: pid };
        // `/proc` gives only ticks, and many of these started within one.
        Task { ids, start_time: clock.since_boot(stat.starttime) + u64::from(pid), ..parent }
    };
    Ok(stats.filter(|stat| stat.ppid as u32 == parent.ids.pid).map(task).collect())
}

struct Replay {
    samples: Vec<OwnedSample>,
    tasks: Vec<Task>,
    random: fastrand::Rng,
    /// In samples: for each second, what the ring holds, and when it wakes the daemon.
    rate: u64,
    capacity: u64,
    wakes_at: u64,
    began: u64,
    paced_nanos: u64,
    played: u64,
    lost: u64,
    most_waiting: u64,
    /// The time, `played` and the CPU time when the host's rate ended.
    paced_end: Option<(u64, u64, f64)>,
    cpu_seconds_before: f64,
    /// `None` once it has been asked to stop.
    requests: Option<Sender<Request>>,
    waker: Waker,
    clock: Clock,
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Replay {
    fn waiting(&self) -> u64 {
        (self.clock.now() - self.began) * self.rate / SECOND - self.played - self.lost
    }

    fn play(&mut self, time: u64, deliver: &mut impl FnMut(Event<'_>)) {
        let recorded = self.samples[self.played as usize % self.samples.len()].get();
        let task = self.tasks[self.random.usize(..self.tasks.len())];
        let header = &SampleHeader { time, task, ..*recorded.header };
        deliver(Event::Sample(Sample { header, ..recorded }));
        self.played += 1;
    }

    fn report(&self, (paced_until, paced, cpu_seconds): (u64, u64, f64)) {
        let seconds = |nanos: u64| nanos as f64 / 1e9;
        let cpu_share = (cpu_seconds - self.cpu_seconds_before) / seconds(paced_until - self.began);
        let report = serde_json::json!({
            "processes": self.tasks.len(),
            "played": self.played,
            "lost": self.lost,
            "ring_share": self.most_waiting as f64 / self.capacity as f64,
            "cpu_share": cpu_share,
            "most_per_second": (self.played - paced) as f64 / seconds(self.clock.now() - paced_until),
        });
        println!("{report}");
    }
}

impl Source for Replay {
    fn drain(&mut self, _: SweepWhen, mut deliver: impl FnMut(Event<'_>)) -> u64 {
        let now = self.clock.now();
        match self.paced_end {
            None => {
                self.lost += self.waiting().saturating_sub(self.capacity);
                let waiting = self.waiting();
                self.most_waiting = self.most_waiting.max(waiting);
                for _ in 0..waiting {
                    let time = self.began + (self.played + self.lost) * SECOND / self.rate;
                    self.play(time, &mut deliver);
                }
                if now > self.began + self.paced_nanos {
                    println!("at full speed");
                    self.paced_end = Some((self.clock.now(), self.played, cpu_seconds()));
                }
            }
            Some((since, ..)) if now < since + self.paced_nanos / 4 => {
                (0..FULL_DRAIN).for_each(|index| self.play(now - index, &mut deliver));
            }
            Some(paced_end) => {
                if let Some(requests) = self.requests.take() {
                    self.report(paced_end);
                    requests.send(Request::Stop).ok();
                }
            }
        }
        now
    }

    fn sleep_until(&mut self, time: u64) -> Result<()> {
        if self.paced_end.is_none() {
            let until_full = self.wakes_at.saturating_sub(self.waiting()) * SECOND / self.rate;
            let nanos = time.saturating_sub(self.clock.now()).min(until_full);
            let waker = &mut [PollFd::new(&self.waker, PollFlags::IN)];
            if rustix::event::poll(waker, Some(&Duration::from_nanos(nanos).try_into()?))? > 0 {
                self.waker.reset();
            }
        }
        Ok(())
    }

    fn stop_sampling(&mut self) {}
}

fn main() -> Result<()> {
    let Arguments { pid, folder, cpus, shards, seconds } = Arguments::parse();
    sys::settings::prepare_for_sampling();
    let clock = Clock::system();
    let sizes = Sizes::new(cpus, CAPTURE.frequency, None);
    let samples = record(pid, clock)?;
    println!("recorded");
    let entry_bytes = |sample: &OwnedSample| {
        size_of::<SampleHeader>() + sample.get().stack.len().next_power_of_two()
    };
    let entry_bytes = (samples.iter().map(entry_bytes).sum::<usize>() / samples.len()) as u64;

    let (requests, inbox) = mpsc::channel();
    let waker = Waker::new()?;
    let replay = Replay {
        tasks: children(samples[RECORDED - 1].get().header.task, clock)?,
        samples,
        random: fastrand::Rng::with_seed(0),
        rate: cpus as u64 * u64::from(CAPTURE.frequency),
        capacity: u64::from(sizes.ring_bytes) / entry_bytes,
        wakes_at: u64::from(sizes.wake_bytes()) / entry_bytes,
        began: clock.now(),
        paced_nanos: seconds * SECOND,
        played: 0,
        lost: 0,
        most_waiting: 0,
        paced_end: None,
        cpu_seconds_before: cpu_seconds(),
        requests: Some(requests),
        waker: waker.clone(),
        clock,
    };
    let options = Options {
        capture: CAPTURE,
        filter: Default::default(),
        attach: Default::default(),
        labels: Default::default(),
        only_commands: false,
    };
    let environment = Environment {
        clock,
        proc_fs: ProcFs::system(),
        kernel_modules: "/sys/module".into(),
        cpus,
        workers: Workers::new(waker, clock, sizes.workers),
        registry: Registry::BUILT_IN,
        max_pending_bytes: sizes.pending_bytes,
        shards: shards.unwrap_or(sizes.shards),
    };
    let sink = Box::new(Recorder::start(Writer::open(&folder, Limits::NONE)?, None)?);
    EventLoop::new(options, environment, replay, Box::new(NoSampler), sink, inbox)?.run()
}
