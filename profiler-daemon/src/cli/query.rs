//! The options of every command that asks about a time window.

use anyhow::Result;
use clap::Args;

use super::{filter::FilterArguments, review::Review, source::Source, window::WindowArguments};
use crate::api::proto;

#[derive(Args)]
pub struct Query {
    /// Count the time that threads waited too, if `run --thread-time` recorded it
    #[arg(long)]
    thread_time: bool,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    window: WindowArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Query {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.selection()?;
        self.source.review(review)
    }

    pub fn selection(&self) -> Result<proto::Selection> {
        self.selection_at(model::now())
    }

    pub fn selection_at(&self, now: i64) -> Result<proto::Selection> {
        Ok(proto::Selection {
            window: Some(self.window.get(now)?.into()),
            filter: Some(self.filter.get().into()),
            thread_time: self.thread_time,
        })
    }
}
