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
    time, window,
};
use crate::api::proto;

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// The start of the window to compare with, spelled like --from
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    base_from: i64,
    /// Its end
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    base_to: i64,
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
    frames: FrameArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.base()?;
        self.query.review(review)
    }

    fn base(&self) -> Result<Window> {
        let base = Window { from: self.base_from, to: self.base_to };
        window::checked(base, "--base-from must be before --base-to")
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
        report::print_json(&whole.functions.iter().map(function_json).collect())?;
    } else {
        headlines.iter().try_for_each(|line| report::print(line))?;
        print_changes(&whole.functions, comparison.watched_ms)?;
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

fn print_changes(functions: &[proto::Function], watched_millis: u64) -> Result<()> {
    let rate = |nanos: f64| nanos / 1e3 / watched_millis.max(1) as f64;
    report::print("Self time in milliseconds for each second: 1000 is one thread all the time.")?;
    let mut rows =
        vec![["CHANGE", "BASE", "WINDOW", "MODULE", "FUNCTION"].map(Into::into).to_vec()];
    let ran = functions
        .iter()
        .filter(|function| function.self_time_ns > 0 || function.base_self_time_ns > 0);
    rows.extend(ran.map(|function| {
        let frame = function.frame.clone().unwrap_or_default();
        vec![
            format!("{:+.1}", rate(change(function) as f64)),
            format!("{:.1}", rate(function.base_self_time_ns as f64)),
            format!("{:.1}", rate(function.self_time_ns as f64)),
            frame.module,
            frame.name,
        ]
    }));
    report::print_table(&rows, 3)
}
