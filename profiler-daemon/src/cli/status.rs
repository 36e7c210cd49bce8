//! `profiler status`

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use model::Window;
use serde_json::json;

use super::{report, source::Source};
use crate::api::{proto, proto::counter::Effect};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub source: Source,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let status = arguments
        .source
        .connect()
        .await?
        .get_status(proto::GetStatusRequest {})
        .await?
        .into_inner();
    let total = |effect| {
        status.counters.iter().filter(|it| it.effect() == effect).map(|it| it.count).sum::<u64>()
    };
    let truncated = total(Effect::Truncated);
    let unnamed = total(Effect::Unnamed);
    let stored = status.stored_window.map(Window::from);
    if arguments.json {
        return report::print_json(&json!({
            "version": status.version,
            "sampling": status.sampling,
            "thread_time": status.thread_time,
            "started": status.sampling.then(|| report::time_json(status.started_unix_ms)),
            "frequency_hz": status.sampling.then_some(status.frequency_hz),
            "samples": status.samples,
            "lost_samples": status.lost_samples,
            "truncated_samples": truncated,
            "unnamed_samples": unnamed,
            "counters": status.counters.iter().map(|it| (it.name.clone(), json!(it.count))).collect::<serde_json::Map<_, _>>(),
            "stored_window": stored.map(report::window_json),
            "stored_samples": status.stored_samples,
            "stored_bytes": status.stored_bytes,
            "warnings": status.warnings,
            "page_url": Some(&status.page_url).filter(|url| !url.is_empty()),
            "fleet": status.fleet,
            "shipping": status.shipping.iter().map(shipping_json).collect::<Vec<_>>(),
        }));
    }

    let running = Window { from: status.started_unix_ms, to: model::now() };
    report::print(&match status.sampling {
        true => format!(
            "Daemon   version {}, sampling at {} Hz{} from {running}",
            status.version,
            status.frequency_hz,
            if status.thread_time { " with thread time" } else { "" }
        ),
        false if status.fleet => {
            format!("Fleet    version {}: these figures are those of all hosts", status.version)
        }
        false => "Daemon   none: these figures are those of the stored history".into(),
    })?;
    if !status.page_url.is_empty() {
        report::print(&format!("Page     {}", status.page_url))?;
    }
    report::print(&match stored {
        Some(window) => format!(
            "Stored   {window}: {} samples in {}",
            status.stored_samples,
            ByteSize(status.stored_bytes)
        ),
        None => "Stored   nothing yet".into(),
    })?;
    let samples = status.samples;
    let lost = status.lost_samples;
    report::print(&format!(
        "Samples  {samples} taken, {lost} lost, {truncated} truncated, {unnamed} with a frame that has no name"
    ))?;
    for it in &status.shipping {
        report::print(&format!(
            "Shipped  {} samples to {}, {} lost on the way, {} s behind",
            it.shipped_samples,
            it.url,
            it.lost_samples,
            it.lag_ms / 1000
        ))?;
        if !it.error.is_empty() {
            report::say(&format!("warning: shipping fails, and will be tried again: {}", it.error));
        }
    }
    let mut rows = vec![["COUNT", "COUNTER", "MEANING"].map(Into::into).to_vec()];
    let counted = status.counters.iter().filter(|counter| counter.count > 0);
    rows.extend(counted.map(|counter| {
        vec![counter.count.to_string(), counter.name.clone(), counter.explanation.clone()]
    }));
    report::print_table(&rows, 1)?;
    for warning in &status.warnings {
        report::say(&format!("warning: {warning}"));
    }
    Ok(())
}

fn shipping_json(it: &proto::Shipping) -> serde_json::Value {
    json!({
        "destination": it.destination,
        "url": it.url,
        "shipped_samples": it.shipped_samples,
        "lost_samples": it.lost_samples,
        "lag_ms": it.lag_ms,
        "failed_attempts": it.failed_attempts,
        "sent_bytes": it.sent_bytes,
        "error": Some(&it.error).filter(|error| !error.is_empty()),
    })
}
