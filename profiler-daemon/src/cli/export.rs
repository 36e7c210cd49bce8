//! `profiler export`

use anyhow::{Result, bail};
use clap::Args;

use super::{
    frames::FrameArguments, output::OutputArguments, query::Query, review::Review,
    sampling::Interrupts,
};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    outputs: OutputArguments,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    frames: FrameArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.frames.review(self.query.thread_time)?;
        self.outputs.review(&self.frames)?;
        self.query.review(review)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let selection = arguments.frames.apply(arguments.query.selection()?);
    let outputs = arguments.outputs.prepare()?;
    tokio::select! {
        outcome = async { outputs.write(arguments.query.connect().await?, selection).await } => outcome,
        () = interrupts.next() => bail!("interrupted; no partial file was left"),
    }
}
