//! `profiler gc`

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use model::label;
use serde_json::{Value, json};

use super::{
    filter::FilterArguments,
    report::{self, duration, percent},
    review::Review,
    source::Source,
    window::WindowArguments,
};
use crate::api::proto::{self, Collector};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    window: WindowArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.window.get(model::now())?;
        let threads = ("--tid", !self.filter.get().tids.is_empty());
        review.no_effect(&[threads], "here", "a collection pauses the whole process");
        self.source.review(review)
    }
}

pub async fn run(Arguments { json, source, window, filter }: Arguments) -> Result<()> {
    let selection = proto::Selection {
        window: Some(window.get(model::now())?.into()),
        filter: Some(filter.get().into()),
        ..Default::default()
    };
    let request = proto::ListCollectorsRequest { selection: Some(selection) };
    let bar = report::progress("{spinner} {elapsed}", true);
    let mut stream = source.connect_with(None).await?.list_collectors(request).await?.into_inner();
    let mut whole = stream.message().await?.unwrap_or_default();
    while let Some(part) = stream.message().await? {
        whole.collectors.extend(part.collectors);
    }
    drop(bar);
    let summary = whole.summary.unwrap_or_default();
    if json {
        report::print_json(&whole.collectors.iter().map(collector_json).collect())?;
    } else {
        report::print(&report::window(&summary).to_string())?;
        whole.collectors.iter().try_for_each(print_collector)?;
    }
    report::caveats(&summary).iter().for_each(|line| report::say(line));
    Ok(())
}

fn collections(it: &Collector, generation: Option<u32>) -> u64 {
    let causes =
        it.causes.iter().filter(|cause| generation.is_none_or(|it| it == cause.generation));
    causes.map(|cause| cause.collections).sum()
}

fn per_second(it: &Collector, amount: u64) -> f64 {
    1000.0 * amount as f64 / it.listened_ms.max(1) as f64
}

fn collector_json(it: &Collector) -> Value {
    let process = it.process.clone().unwrap_or_default();
    let causes = it.causes.iter().map(|cause| {
        json!({
            "generation": cause.generation, "reason": cause.reason, "background": cause.background,
            "collections": cause.collections, "pause_ns": cause.pause_ns,
        })
    });
    let by_generation = [0, 1, 2].map(|generation| collections(it, Some(generation)));
    json!({
        "pid": process.pid, "ns_pid": process.ns_pid, "name": process.name, "labels": process.labels,
        "listened_ms": it.listened_ms, "collections": collections(it, None),
        "collections_by_generation": by_generation, "causes": Vec::from_iter(causes),
        "pause_ns": it.pause_ns, "median_pause_ns": it.median_pause_ns,
        "longest_pause_ns": it.longest_pause_ns, "paused_share": per_second(it, it.pause_ns) / 1e9,
        "allocated_bytes": it.allocated_bytes,
        "allocated_bytes_per_second": per_second(it, it.allocated_bytes) as u64,
        "heap_bytes": it.heap_bytes, "peak_heap_bytes": it.peak_heap_bytes,
        "compiled_methods": it.compiled_methods, "compile_ns": it.compile_ns,
        "most_pool_workers": it.most_pool_workers, "pool_starvations": it.pool_starvations,
        "pool_blockings": it.pool_blockings,
    })
}

fn print_collector(it: &Collector) -> Result<()> {
    let process = it.process.clone().unwrap_or_default();
    let places = [label::APP, label::CONTAINER_NAME, label::POD_NAME, label::HOST];
    let places =
        places.into_iter().filter_map(|key| Some(format!(", {key} {}", process.labels.get(key)?)));
    report::print("")?;
    report::print(&format!("{} ({}){}", process.name, process.pid, String::from_iter(places)))?;
    let listened = report::seconds(it.listened_ms.saturating_mul(1_000_000));
    let mut facts = vec![];
    if it.causes.is_empty() {
        facts.push(("Paused", format!("never: no collection in {listened}")));
    } else {
        let share = percent(it.pause_ns / 1000, it.listened_ms.saturating_mul(1000));
        let [total, median, longest] =
            [it.pause_ns, it.median_pause_ns, it.longest_pause_ns].map(duration);
        let rate = per_second(it, it.allocated_bytes) as u64;
        let [allocated, rate, heap, peak] =
            [it.allocated_bytes, rate, it.heap_bytes, it.peak_heap_bytes].map(ByteSize);
        facts.extend([
            (
                "Paused",
                format!("{total} of {listened} ({share}); median {median}, longest {longest}"),
            ),
            ("Allocated", format!("{allocated}, or {rate} a second")),
            ("Heap", format!("{heap} after the last collection, and at most {peak}")),
        ]);
    }
    if it.compiled_methods > 0 {
        facts.push((
            "JIT",
            format!("{} methods in {}", it.compiled_methods, duration(it.compile_ns)),
        ));
    }
    if it.most_pool_workers > 0 {
        let Collector { most_pool_workers: most, pool_starvations, pool_blockings, .. } = it;
        let growth = match pool_starvations + pool_blockings {
            0 => "never starved".into(),
            _ => format!(
                "grew {pool_starvations} times for starvation, and {pool_blockings} for blocked workers"
            ),
        };
        facts.push(("Thread pool", format!("at most {most} workers; {growth}")));
    }
    facts.iter().try_for_each(|(name, fact)| report::print(&format!("  {name:12} {fact}")))?;

    let mut rows =
        vec![["  COLLECTIONS", "GENERATION", "PAUSED", "REASON"].map(Into::into).to_vec()];
    rows.extend(it.causes.iter().map(|cause| {
        let reason = format!(
            "{}{}",
            cause.reason,
            if cause.background { ", in the background" } else { "" }
        );
        vec![
            cause.collections.to_string(),
            cause.generation.to_string(),
            duration(cause.pause_ns),
            reason,
        ]
    }));
    if it.causes.is_empty() { Ok(()) } else { report::print_table(&rows, 3) }
}
