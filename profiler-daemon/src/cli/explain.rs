//! `profiler explain`

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{
    filter::FilterArguments,
    report,
    review::Review,
    source::Source,
    window::{BaseArguments, WindowArguments},
};
use crate::api::proto;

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
    base: BaseArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.request(model::now())?;
        self.source.review(review)
    }

    fn request(&self, now: i64) -> Result<proto::ExplainRequest> {
        let selection = proto::Selection {
            window: Some(self.window.get(now)?.into()),
            filter: Some(self.filter.get().into()),
            ..Default::default()
        };
        let base = self.base.get(now)?.map(Into::into);
        Ok(proto::ExplainRequest { selection: Some(selection), base })
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let request = arguments.request(model::now())?;
    let bar = report::progress("{spinner} {elapsed}", true);
    let mut client = arguments.source.connect_with(None).await?;
    let mut answer =
        client.explain(request).await?.into_inner().message().await?.unwrap_or_default();
    drop(bar);
    for finding in &mut answer.findings {
        finding.command += &arguments.source.as_options();
    }
    if arguments.json {
        report::print_json(&answer.findings.iter().map(finding_json).collect())?;
        answer.unexamined.iter().for_each(|it| report::say(&format!("note: not looked at: {it}")));
    } else {
        print(&answer)?;
    }
    let base = answer.comparison.and_then(|it| it.base);
    report::say_caveats(&answer.summary.unwrap_or_default(), base.as_ref());
    Ok(())
}

fn finding_json(it: &proto::Finding) -> Value {
    let process = it.process.clone().unwrap_or_default();
    json!({
        "kind": it.kind, "process": process.name, "pid": process.pid, "labels": process.labels,
        "summary": it.summary, "functions": it.functions, "command": it.command,
    })
}

fn print(answer: &proto::ExplainResponse) -> Result<()> {
    let window = report::window(&answer.summary.clone().unwrap_or_default());
    let base = answer.comparison.as_ref().and_then(|it| it.base.as_ref());
    let compared = base.map(|base| format!(", compared with {}", report::window(base)));
    report::print(&format!("{window}{}", compared.unwrap_or_default()))?;
    for (rank, finding) in (1..).zip(&answer.findings) {
        report::print("")?;
        report::print(&format!("{rank}. {}", finding.summary))?;
        report::print(&format!("   {}", finding.command))?;
    }
    if answer.findings.is_empty() {
        report::print("")?;
        report::print(&format!("Nothing looks wrong. {}", answer.overview))?;
    }
    if !answer.unexamined.is_empty() {
        report::print("")?;
        report::print("Not looked at:")?;
    }
    answer.unexamined.iter().try_for_each(|note| report::print(&format!("- {note}")))
}
