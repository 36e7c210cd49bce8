//! The options of every command that asks about a time window.

use anyhow::Result;
use clap::Args;

use super::{
    filter::FilterArguments,
    frames::SymbolArguments,
    review::{Review, at_most_one, require},
    source::Source,
    window::WindowArguments,
};
use crate::api::{Client, proto};

#[derive(Args)]
pub struct Query {
    /// Count the time that threads waited too, if `run --thread-time` recorded it
    #[arg(long)]
    pub thread_time: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    symbols: SymbolArguments,
    #[command(flatten)]
    window: WindowArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Query {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.selection()?;
        let cause =
            "a daemon uses its own --symbols, since a request never carries a path or a URL";
        let symbols = ("--symbols", self.symbols.is_given());
        let [socket, data_dir, server] = self.source.given();
        at_most_one(&[symbols, socket], cause)?;
        at_most_one(&[symbols, server], cause)?;
        require(&[symbols], data_dir, cause)?;
        self.source.review(review)
    }

    pub async fn connect(&self) -> Result<Client> {
        self.source.connect_with(self.symbols.open(std::env::temp_dir())?).await
    }

    pub fn selection(&self) -> Result<proto::Selection> {
        self.selection_at(model::now())
    }

    pub fn selection_at(&self, now: i64) -> Result<proto::Selection> {
        Ok(proto::Selection {
            window: Some(self.window.get(now)?.into()),
            filter: Some(self.filter.get().into()),
            thread_time: self.thread_time,
            ..Default::default()
        })
    }
}
