//! Fills a store for `cargo xtask bench`, through the daemon's own recorder and writer.
//!
//! It prints the Unix milliseconds at which the samples end.
//!
//! The CPUs are always busy at 97 Hz, with 20 services of 10 processes and 80 threads each. A
//! service has 2,000 functions and 10,000 stacks of 20 to 60 frames, a few hot and with a long tail.
//! Each function has one call and a loop of four instructions, as in the wide workload. Its frames
//! are native and have their lines, unless `--managed` is given.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use clap::Parser;
use history::store::{Limits, Recorder, Writer};
use model::{Build, Frame, FrameKind, Line, Process, SampleHead, Sink, ThreadState, Window, label};
use xxhash_rust::xxh3::xxh3_64;

const PERIOD_NS: u64 = 1_000_000_000 / 97;

#[derive(Parser)]
struct Arguments {
    folder: PathBuf,
    hours: f64,
    #[arg(long, default_value = "8")]
    cpus: u64,
    /// Fill a folder inside it for each of these, with the same services and other samples.
    #[arg(long, value_delimiter = ',')]
    hosts: Vec<u32>,
    #[arg(long, default_value = "3000")]
    commit_millis: i64,
    /// Give the frames no locations, as those of a managed runtime have none.
    #[arg(long)]
    managed: bool,
    /// Unix milliseconds [default: now]
    #[arg(long)]
    end: Option<i64>,
}

/// Gives the same numbers in every run.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        xxh3_64(&self.0.to_le_bytes()) as usize % limit
    }
}

/// The frames of one function: that of its call, and those of its loop.
type Function = [Arc<Frame>; 5];
/// Leaf first.
type Stack = Vec<Arc<Function>>;

/// The stacks of a service. Each shares its outer frames with an earlier stack, and has 1 to 10 inner
/// frames of its own.
fn stacks(service: usize, is_managed: bool, random: &mut Random) -> Vec<Stack> {
    let id = xxh3_64(&[service as u8]).to_le_bytes().into();
    let build = Arc::new(Build {
        key: service as u64,
        id,
        code: 0..1 << 20,
        code_offset: 0,
        has_sources: true,
    });
    let function = |number: usize| {
        let class = random.below(1 << 24);
        let name = format!(
            "Service{service}.Area{}.Class{class:x}.Method{number}(int32, string)",
            number / 100
        );
        let kind = if is_managed { FrameKind::Managed } else { FrameKind::Native };
        let function = Frame::new(kind, &name, &format!("Service{service}"), None);
        let start = 128 * number as u64;
        let function = if is_managed { function } else { function.in_build(build.clone(), start) };
        let start_line = 1 + 20 * (number as u32 % 100);
        // The loop starts at one of a few alignments.
        let loop_start = 64 + 8 * (number as u64 % 3);
        let places = [
            (45, 3),
            (loop_start, 5),
            (loop_start + 5, 5),
            (loop_start + 9, 6),
            (loop_start + 12, 5),
        ];
        Arc::new(places.map(|(offset, line)| {
            let file = format!("/src/service{service}/area{}.cpp", number / 100).into();
            let line =
                Line { function: function.name.clone(), file, line: start_line + line, start_line };
            Arc::new(function.at_address(start + offset).with_source(Some(&[line].into())))
        }))
    };
    let functions: Vec<_> = (0..2000).map(function).collect();
    let mut stacks = vec![functions[..40].to_vec()];
    while stacks.len() < 10_000 {
        let earlier = &stacks[random.below(stacks.len())];
        let new = 1 + random.below(10);
        let kept = (earlier.len() - random.below(11)).clamp(20 - new, 60 - new).min(earlier.len());
        let inner = (0..new).map(|_| functions[random.below(functions.len())].clone());
        let stack = inner.chain(earlier[earlier.len() - kept..].iter().cloned()).collect();
        stacks.push(stack);
    }
    stacks
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let random = &mut Random(0);
    let services: Vec<_> =
        (0..20).map(|service| stacks(service, arguments.managed, random)).collect();
    let end = arguments.end.unwrap_or_else(model::now);
    let window = Window { from: end - (arguments.hours * 3_600_000.0) as i64, to: end };
    if arguments.hosts.is_empty() {
        fill(&arguments.folder, window, &arguments, &services, random)?;
    }
    for &host in &arguments.hosts {
        let random = &mut Random(xxh3_64(format!("{host} {end}").as_bytes()) >> 1);
        fill(&arguments.folder.join(host.to_string()), window, &arguments, &services, random)?;
    }
    println!("{end}");
    Ok(())
}

fn fill(
    folder: &Path,
    window: Window,
    arguments: &Arguments,
    services: &[Vec<Stack>],
    random: &mut Random,
) -> Result<()> {
    let Window { from: start, to: end } = window;
    let cpus = arguments.cpus;
    let process = |number: u32| {
        let labels = [(label::CONTAINER_NAME.into(), format!("replica-{number}"))].into();
        let name = format!("service-{}", number % 20);
        Arc::new(Process {
            id: number.into(),
            pid: 1000 + 10 * number,
            ns_pid: 1,
            name,
            labels,
            advice: String::new(),
        })
    };
    let processes: Vec<_> = (0..200).map(process).collect();

    let mut recorder = Recorder::start_at(Writer::open(folder, Limits::NONE)?, None, start)?;
    let mut committed = start;
    for time in (0..)
        .map(|tick| start + (tick * PERIOD_NS / cpus / 1_000_000) as i64)
        .take_while(|&it| it < end)
    {
        if time >= committed + arguments.commit_millis {
            let (reply, written) = tokio::sync::oneshot::channel();
            recorder.commit(time, vec![Box::new(|progress| drop(reply.send(progress)))]);
            written.blocking_recv()?;
            committed = time;
        }
        let number = random.below(processes.len());
        let thread = random.below(8) as u32;
        let process = &processes[number];
        let stacks = &services[number % services.len()];
        // Cubing makes the first few stacks hot.
        let rank = (random.below(1 << 16).pow(3) * stacks.len()) >> 48;
        let head = SampleHead {
            time,
            tid: process.pid + thread,
            ns_tid: 1 + thread,
            thread_name: *b"worker\0\0\0\0\0\0\0\0\0\0",
            state: ThreadState::Running,
            weight_ns: PERIOD_NS,
            duration_ns: 0,
        };
        let leaf = stacks[rank][0][1 + random.below(4)].clone();
        let callers = stacks[rank][1..].iter().map(|function| function[0].clone());
        recorder.add(process, &head, &Vec::from_iter([leaf].into_iter().chain(callers)));
    }
    recorder.finish()
}
