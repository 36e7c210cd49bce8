//! `profiler ps`

use anyhow::Result;
use clap::Args;
use model::label;
use serde_json::{Value, json};

use super::rows::{STATE_HEADINGS, show, state_cells};
use crate::{
    api::proto,
    cli::{query::Query, report, report::percent},
};

#[derive(Args)]
pub struct PsArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub query: Query,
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
        &["TRUNCATED", "UNNAMED", "NAME", "APP", "CONTAINER", "POD", "NAMESPACE", "UNIT", "HOST"],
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
            get(label::NAMESPACE).unwrap_or_default(),
            // The systemd unit of a container is named after its id, and would add nothing.
            get(label::UNIT).filter(|_| container.is_none()).unwrap_or_default(),
            get(label::HOST).filter(|_| has_several_hosts).unwrap_or_default(),
        ]
    }));
    report::print_table(&rows, 10)
}
