//! `perfcollect view`: the top functions of a trace zip, whether we or the original perfcollect wrote it.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use model::{Frame, ThreadState};

use super::{lists, report};
use crate::api::proto;

const FUNCTIONS_LISTED: usize = 30;
/// A frame's line holds a name, escaped to at most six times its size, and little else.
const MAX_LINE_BYTES: u64 = 64 * Frame::MAX_NAME_BYTES as u64;
const MAX_FUNCTIONS: usize = 5_000_000;
const MAX_FRAMES: usize = 100_000;

pub struct Request {
    pub path: PathBuf,
    pub process: Option<String>,
    pub by_total: bool,
}

pub fn run(request: &Request) -> Result<()> {
    let shown = request.path.display();
    let mut totals = read(request).with_context(|| format!("cannot read {shown}"))?;
    let of = request.process.as_ref().map(|name| format!(" of a process named {name}"));
    ensure!(totals.all.self_time_ns > 0, "{shown} holds no samples{}", of.unwrap_or_default());

    let states = report::by_state(totals.all.self_states.unwrap_or_default());
    let has_waits = states[1..].iter().any(|&nanos| nanos > 0);
    totals.functions.retain(|function| !module_is(function, &["state", "thread"]));
    if !has_waits {
        for function in &mut totals.functions {
            function.self_states = None;
        }
    }
    totals.functions.sort_by_key(|function| {
        let first = if request.by_total { function.total_time_ns } else { function.self_time_ns };
        std::cmp::Reverse((first, function.total_time_ns))
    });
    totals.functions.truncate(FUNCTIONS_LISTED);
    let summary = proto::Summary {
        samples: totals.all.self_samples,
        time_ns: totals.all.self_time_ns,
        states: totals.all.self_states.filter(|_| has_waits),
        ..Default::default()
    };
    report::print(&format!("{shown}: {}", report::amount(&summary)))?;
    lists::print_functions(&totals.functions, &summary)
}

fn module_is(function: &proto::Function, names: &[&str]) -> bool {
    function.frame.as_ref().is_some_and(|frame| names.contains(&&*frame.module))
}

fn read(request: &Request) -> Result<Totals> {
    let mut archive = zip::ZipArchive::new(File::open(&request.path)?)?;
    let index = (0..archive.len())
        .find(|&index| {
            archive.by_index_raw(index).is_ok_and(|entry| entry.name_raw().ends_with(b".data.txt"))
        })
        .context("it holds no perf.data.txt")?;
    let mut text = BufReader::new(archive.by_index(index)?);
    let mut totals = Totals::default();
    let mut record: Option<Record> = None;
    let mut line = vec![];
    while (&mut text).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        let text = String::from_utf8_lossy(&line);
        match (text.strip_prefix('\t'), &mut record) {
            (Some(frame), Some(record)) if record.frames.len() < MAX_FRAMES => {
                record.frames.push(totals.function(frame)?)
            }
            (Some(_), _) => {}
            (None, _) => {
                if let Some(ended) = record {
                    totals.add(ended);
                }
                record = Record::parse(&text, request);
            }
        }
        line.clear();
    }
    if let Some(last) = record {
        totals.add(last);
    }
    Ok(totals)
}

enum Event {
    Sample { nanos: u64 },
    Switch { from: u32, to: u32, state: ThreadState },
}

struct Record {
    is_wanted: bool,
    seconds: f64,
    event: Event,
    /// Indices into `Totals::functions`, leaf first.
    frames: Vec<usize>,
}

impl Record {
    /// Parses `COMM PID/TID [CPU] SECONDS: PERIOD EVENT: DETAILS`, where `COMM` may hold spaces.
    fn parse(line: &str, request: &Request) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let time_of =
            |word: &str| word.strip_suffix(':').filter(|number| number.contains('.'))?.parse().ok();
        let (at, seconds) =
            words.iter().enumerate().find_map(|(at, word)| Some((at, time_of(word)?)))?;
        let name = words[..words[..at].iter().rposition(|word| word.contains('/'))?].join(" ");
        let field = |key| words[at..].iter().find_map(|word| word.strip_prefix(key));
        let event = match *words.get(at + 2)? {
            "sched:sched_switch:" => Event::Switch {
                from: field("prev_pid=")?.parse().ok()?,
                to: field("next_pid=")?.parse().ok()?,
                state: match field("prev_state=")? {
                    "R" | "R+" => ThreadState::Runnable,
                    "D" => ThreadState::Uninterruptible,
                    _ => ThreadState::Sleeping,
                },
            },
            event if event.starts_with("cpu-clock") => {
                Event::Sample { nanos: words[at + 1].parse().ok()? }
            }
            _ => return None,
        };
        let is_idle = words[..at].contains(&"0/0");
        let is_wanted =
            request.process.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(&name));
        Some(Self { is_wanted: is_wanted && !is_idle, seconds, event, frames: vec![] })
    }
}

#[derive(Default)]
struct Totals {
    functions: Vec<proto::Function>,
    /// The index in `functions` of each name and module.
    indices: HashMap<(String, String), usize>,
    /// The sums over all functions.
    all: proto::Function,
    /// For each thread that is off the CPU, the switch that took it off, and why it waits.
    blocked: HashMap<u32, (Record, ThreadState)>,
}

impl Totals {
    /// Parses `ADDRESS SYMBOL+0xOFFSET (MODULE)`, and returns the function's index.
    fn function(&mut self, line: &str) -> Result<usize> {
        let rest = line.trim().split_once(' ').map_or("", |(_, rest)| rest);
        let (symbol, module) = rest.rsplit_once(" (").unwrap_or((rest, ""));
        let name = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name);
        let module = module.rsplit('/').next().unwrap_or(module).trim_matches(['[', ']', ')']);
        ensure!(self.functions.len() < MAX_FUNCTIONS, "it names too many functions");
        Ok(*self.indices.entry((name.into(), module.into())).or_insert_with(|| {
            let frame =
                proto::Frame { name: name.into(), module: module.into(), ..Default::default() };
            self.functions.push(proto::Function { frame: Some(frame), ..Default::default() });
            self.functions.len() - 1
        }))
    }

    fn add(&mut self, record: Record) {
        match record.event {
            Event::Sample { nanos } => self.charge(&record, ThreadState::Running, nanos),
            Event::Switch { from, to, state } => {
                if let Some((began, state)) = self.blocked.remove(&to) {
                    self.charge(&began, state, ((record.seconds - began.seconds) * 1e9) as u64);
                }
                if from != to && record.is_wanted {
                    self.blocked.insert(from, (record, state));
                }
            }
        }
    }

    /// As in `profiler top`, a wait belongs to the function that entered the kernel.
    fn charge(&mut self, record: &Record, state: ThreadState, nanos: u64) {
        if !record.is_wanted {
            return;
        }
        let first_outside = |modules| {
            record.frames.iter().find(|&&index| !module_is(&self.functions[index], modules))
        };
        let owner = first_outside(&["state", "thread", "kernel", "kernel.kallsyms"][..])
            .filter(|_| state != ThreadState::Running)
            .or_else(|| first_outside(&["state"]));
        for function in
            [&mut self.all].into_iter().chain(owner.map(|&index| &mut self.functions[index]))
        {
            let states = function.self_states.get_or_insert_default();
            let part = match state {
                ThreadState::Running => &mut states.running_ns,
                ThreadState::Sleeping => &mut states.sleeping_ns,
                ThreadState::Uninterruptible => &mut states.uninterruptible_ns,
                ThreadState::Runnable => &mut states.runnable_ns,
            };
            *part = part.saturating_add(nanos);
            function.self_time_ns = function.self_time_ns.saturating_add(nanos);
            function.self_samples += 1;
        }
        for &frame in BTreeSet::from_iter(&record.frames) {
            let total = &mut self.functions[frame].total_time_ns;
            *total = total.saturating_add(nanos);
        }
    }
}
