//! `profiler diff`

use anyhow::{Result, bail};
use clap::Args;
use model::Window;
use serde_json::{Value, json};

use super::{
    export,
    export::{Output, Outputs},
    frames::FrameArguments,
    lists,
    query::Query,
    report,
    review::Review,
    sampling::Interrupts,
    usage::Usage,
    window::BaseArguments,
};
use crate::api::proto;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Also draw a flame graph, coloured by the change
    #[arg(short, long, value_name = "FILE.svg", value_parser = export::svg_output)]
    output: Option<Output>,
    /// How many functions to list; 0 for all
    #[arg(long, short = 'n', value_name = "N", default_value = "30")]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    base: BaseArguments,
    #[command(flatten)]
    frames: FrameArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.base()?;
        self.frames.review(self.query.thread_time)?;
        self.query.review(review)
    }

    fn base(&self) -> Result<Window> {
        let missing = || Usage("say what to compare with: give --base-from and --base-to".into());
        Ok(self.base.get(model::now())?.ok_or_else(missing)?)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    tokio::select! {
        outcome = diff(arguments) => outcome,
        () = interrupts.next() => bail!("interrupted; no partial file was left"),
    }
}

async fn diff(arguments: Arguments) -> Result<()> {
    let base = arguments.base()?;
    let Arguments { output, limit, json, query, frames, .. } = arguments;
    let mut selection = frames.apply(query.selection()?);
    let outputs = Outputs::prepare(Vec::from_iter(output))?;

    let bar = report::progress("{spinner} {elapsed}", true);
    let mut client = query.connect().await?;
    let request = proto::ListFunctionsRequest {
        selection: Some(selection.clone()),
        limit,
        base: Some(base.into()),
    };
    let mut stream = client.list_functions(request).await?.into_inner();
    let mut whole = stream.message().await?.unwrap_or_default();
    while let Some(part) = stream.message().await? {
        whole.functions.extend(part.functions);
        whole.types.extend(part.types);
    }
    drop(bar);
    let summary = whole.summary.unwrap_or_default();
    let comparison = whole.comparison.unwrap_or_default();
    let base = comparison.base.unwrap_or_default();

    // The file comes first, so that `| head` cannot keep it from being written.
    selection.window = summary.window;
    outputs.write_against(client, selection, base.window).await?;
    let headlines = [
        format!("Window  {}", report::headline(&summary)),
        format!("Base    {}", report::headline(&base)),
    ];
    if json {
        headlines.iter().for_each(|line| report::say(line));
        let all = whole.functions.iter().chain(&whole.types);
        report::print_json(&all.map(|it| lists::in_unit(function_json(it), &summary)).collect())?;
    } else {
        headlines.iter().try_for_each(|line| report::print(line))?;
        let (scale, meaning) = rate_unit(&summary);
        let scale = scale * 1000.0 / comparison.watched_ms.max(1) as f64;
        report::print(meaning)?;
        if !whole.types.is_empty() {
            print_changes(&whole.types, "TYPE", scale)?;
            report::print("")?;
        }
        print_changes(&whole.functions, "FUNCTION", scale)?;
    }
    report::caveats(&summary).iter().for_each(|line| report::say(line));
    report::caveats(&base)
        .iter()
        .for_each(|line| report::say(&line.replacen(": ", ": in the base, ", 1)));
    Ok(())
}

fn change(function: &proto::Function) -> i64 {
    function.self_time_ns as i64 - function.base_self_time_ns as i64
}

fn function_json(function: &proto::Function) -> Value {
    let mut value = lists::function_json(function);
    value["base_self_time_ns"] = json!(function.base_self_time_ns);
    value["base_total_time_ns"] = json!(function.base_total_time_ns);
    value["change_ns"] = json!(change(function));
    value
}

/// What a value is multiplied by to be shown, and what the table then means.
fn rate_unit(summary: &proto::Summary) -> (f64, &'static str) {
    match summary.sample_type() {
        proto::SampleType::Unspecified => {
            (1e-6, "Self time in milliseconds for each second: 1000 is one thread all the time.")
        }
        proto::SampleType::Alloc => (1.0 / 1024.0, "KiB allocated for each second."),
        proto::SampleType::Exception => (1.0, "Throws for each second."),
        proto::SampleType::Lock => {
            (1e-6, "Milliseconds waited for each second: 1000 is one thread all the time.")
        }
    }
}

fn print_changes(functions: &[proto::Function], heading: &str, scale: f64) -> Result<()> {
    let rate = |value: f64| value * scale;
    let mut rows = vec![["CHANGE", "BASE", "WINDOW", "MODULE", heading].map(Into::into).to_vec()];
    let ran = functions
        .iter()
        .filter(|function| function.self_time_ns > 0 || function.base_self_time_ns > 0);
    rows.extend(ran.map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        vec![
            format!("{:+.1}", rate(change(function) as f64)),
            format!("{:.1}", rate(function.base_self_time_ns as f64)),
            format!("{:.1}", rate(function.self_time_ns as f64)),
            if frame.kind() == proto::frame::Kind::Marker {
                String::new()
            } else {
                frame.module.clone()
            },
            report::readable_name(frame),
        ]
    }));
    report::print_table(&rows, 3)
}
