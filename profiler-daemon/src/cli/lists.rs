//! `profiler top` and `profiler ps`

use anyhow::Result;
use clap::Args;
use model::label;
use serde_json::{Value, json};

use super::{frames::FrameArguments, query::Query, report, report::percent, review::Review};
use crate::api::{proto, proto::frame::Kind};

#[derive(Args)]
pub struct TopArguments {
    /// How many functions to list; 0 for all
    #[arg(long, short = 'n', value_name = "N", default_value = "30")]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub query: Query,
    #[command(flatten)]
    frames: FrameArguments,
}

impl TopArguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.frames.review(self.query.thread_time)?;
        self.query.review(review)
    }
}

#[derive(Args)]
pub struct PsArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub query: Query,
}

pub async fn top(TopArguments { limit, json, query, frames }: TopArguments) -> Result<()> {
    let selection = Some(frames.apply(query.selection()?));
    let request = proto::ListFunctionsRequest { selection, limit, base: None };
    let bar = report::progress("{spinner} {elapsed}", true);
    let mut stream = query.connect().await?.list_functions(request).await?.into_inner();
    let mut summary = proto::Summary::default();
    let mut functions = vec![];
    let mut types = vec![];
    while let Some(part) = stream.message().await? {
        summary = part.summary.unwrap_or(summary);
        functions.extend(part.functions);
        types.extend(part.types);
    }
    drop(bar);
    let to_json = |function| in_unit(function_json(function), &summary);
    show(&summary, json.then(|| functions.iter().chain(&types).map(to_json).collect()), || {
        print_types(&types, &summary)?;
        print_functions(&functions, &summary)
    })
}

pub async fn ps(PsArguments { json, query }: PsArguments) -> Result<()> {
    let request = proto::ListProcessesRequest { selection: Some(query.selection()?) };
    let bar = report::progress("{spinner} {elapsed}", true);
    let mut stream = query.connect().await?.list_processes(request).await?.into_inner();
    let mut summary = proto::Summary::default();
    let mut processes = vec![];
    while let Some(part) = stream.message().await? {
        summary = part.summary.unwrap_or(summary);
        processes.extend(part.processes);
    }
    drop(bar);
    show(&summary, json.then(|| processes.iter().map(process_json).collect()), || {
        print_processes(&processes)
    })
}

fn show(
    summary: &proto::Summary,
    json: Option<Value>,
    print_table: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match json {
        Some(value) => {
            report::say(&report::headline(summary));
            report::print_json(&value)?;
        }
        None => {
            report::print(&report::headline(summary))?;
            print_table()?;
        }
    }
    report::caveats(summary).iter().for_each(|line| report::say(line));
    Ok(())
}

pub fn function_json(function: &proto::Function) -> Value {
    let frame = function.frame.clone().unwrap_or_default();
    let kind = match frame.kind() {
        Kind::Kernel => "kernel",
        Kind::Managed => "managed",
        Kind::Marker => "type",
        _ => "native",
    };
    json!({
        "name": frame.name, "module": frame.module, "kind": kind, "inlined": frame.inlined,
        "self_samples": function.self_samples, "total_samples": function.total_samples,
        "self_time_ns": function.self_time_ns, "total_time_ns": function.total_time_ns,
        "self_states": report::states_json(function.self_states),
    })
}

/// For another type than time, renames the fields of `function_json` after what they hold.
pub fn in_unit(function: Value, summary: &proto::Summary) -> Value {
    let (unit, Value::Object(fields)) = (unit_names(summary).1, &function) else { return function };
    if summary.sample_type() == proto::SampleType::Unspecified {
        return function;
    }
    let kept = fields.iter().filter(|(key, _)| !key.ends_with("_samples") && *key != "self_states");
    let renamed = kept.map(|(key, value)| match key.strip_suffix("_ns") {
        Some(start) => (format!("{}_{unit}", start.trim_end_matches("_time")), value.clone()),
        None => (key.clone(), value.clone()),
    });
    Value::Object(renamed.chain([("estimated".into(), summary.estimated.into())]).collect())
}

/// The heading of a column of amounts, and the end of their keys in JSON.
fn unit_names(summary: &proto::Summary) -> (&'static str, &'static str) {
    match summary.sample_type() {
        proto::SampleType::Unspecified => ("SAMPLES", "time_ns"),
        proto::SampleType::Alloc => ("BYTES", "bytes"),
        proto::SampleType::Exception => ("THROWS", "throws"),
        proto::SampleType::Lock => ("WAITED", "wait_ns"),
    }
}

fn print_types(types: &[proto::Function], summary: &proto::Summary) -> Result<()> {
    if types.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["SHARE", unit_names(summary).0, "TYPE"].map(Into::into).to_vec()];
    rows.extend(types.iter().map(|it| {
        let name = report::readable_name(it.frame.clone().unwrap_or_default());
        vec![
            percent(it.self_time_ns, summary.time_ns),
            report::value(summary, it.self_time_ns),
            name,
        ]
    }));
    report::print_table(&rows, 2)?;
    report::print("")
}

pub fn print_functions(functions: &[proto::Function], summary: &proto::Summary) -> Result<()> {
    let headings =
        [&["SELF", "TOTAL", unit_names(summary).0][..], &STATE_HEADINGS, &["MODULE", "FUNCTION"]];
    let mut rows = vec![headings.concat().into_iter().map(Into::into).collect()];
    rows.extend(functions.iter().map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        let own = percent(function.self_time_ns, summary.time_ns);
        let total = percent(function.total_time_ns, summary.time_ns);
        let amount = match summary.sample_type() {
            proto::SampleType::Unspecified => function.self_samples.to_string(),
            _ => report::value(summary, function.self_time_ns),
        };
        let names = [frame.module.clone(), report::readable_name(frame)];
        [&[own, total, amount][..], &state_cells(function.self_states), &names].concat()
    }));
    report::print_table(&rows, 7)
}

const STATE_HEADINGS: [&str; 4] = ["ON_CPU", "SLEEPING", "UNINTERRUPTIBLE", "WAITING_FOR_CPU"];

/// Without thread time these cells are empty, and `print_table` then leaves their columns out.
fn state_cells(states: Option<proto::States>) -> [String; 4] {
    let cell = |nanos| if nanos > 0 { report::seconds(nanos) } else { String::new() };
    report::by_state(states.unwrap_or_default()).map(cell)
}

pub fn process_json(process: &proto::Process) -> Value {
    json!({
        "pid": process.pid, "ns_pid": process.ns_pid, "name": process.name,
        "container_id": process.labels.get(label::CONTAINER_ID), "labels": process.labels,
        "samples": process.samples, "time_ns": process.time_ns, "states": report::states_json(process.states),
        "truncated_samples": process.truncated_samples, "unnamed_samples": process.unnamed_samples,
        "unnamed_time_ns": process.unnamed_time_ns,
        "advice": Some(&process.advice).filter(|advice| !advice.is_empty()),
    })
}

fn print_processes(processes: &[proto::Process]) -> Result<()> {
    let headings = [
        &["PID", "NS_PID", "SAMPLES", "TIME"][..],
        &STATE_HEADINGS,
        &["TRUNCATED", "UNNAMED", "NAME", "APP", "CONTAINER", "POD", "UNIT", "HOST"],
    ];
    let mut rows = vec![headings.concat().into_iter().map(Into::into).collect()];
    let has_several_hosts = processes
        .windows(2)
        .any(|pair| pair[0].labels.get(label::HOST) != pair[1].labels.get(label::HOST));
    rows.extend(processes.iter().map(|process| {
        let get = |key| process.labels.get(key).cloned();
        let short_id = |key| get(key).map(|id: String| id.chars().take(12).collect());
        let share = |part, whole| if part > 0 { percent(part, whole) } else { String::new() };
        let container = get(label::CONTAINER_NAME).or_else(|| short_id(label::CONTAINER_ID));
        let [running, sleeping, uninterruptible, runnable] = state_cells(process.states);
        vec![
            process.pid.to_string(),
            if process.ns_pid == process.pid { String::new() } else { process.ns_pid.to_string() },
            process.samples.to_string(),
            report::seconds(process.time_ns),
            running,
            sleeping,
            uninterruptible,
            runnable,
            share(process.truncated_samples, process.samples),
            share(process.unnamed_time_ns, process.time_ns),
            process.name.clone(),
            get(label::APP).unwrap_or_default(),
            container.clone().unwrap_or_default(),
            get(label::POD_NAME).or_else(|| short_id(label::POD_ID)).unwrap_or_default(),
            // The systemd unit of a container is named after its id, and would add nothing.
            get(label::UNIT).filter(|_| container.is_none()).unwrap_or_default(),
            get(label::HOST).filter(|_| has_several_hosts).unwrap_or_default(),
        ]
    }));
    report::print_table(&rows, 10)
}
