//! `--last`, `--from` and `--to`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use model::Window;

use super::{time, usage::Usage};

#[derive(Args)]
#[command(next_help_heading = "Window")]
pub struct WindowArguments {
    /// The time up to now, such as 30s, 5m or 2h
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = time::duration, conflicts_with = "from")]
    last: Duration,
    /// RFC 3339, "2026-03-01 03:12", 03:12 (local, the most recent), Unix seconds or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    from: Option<i64>,
    /// The end, spelled like --from [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::moment, requires = "from")]
    to: Option<i64>,
}

impl WindowArguments {
    pub fn get(&self) -> Result<Window> {
        let Self { last, from, to } = *self;
        let window = match from {
            Some(from) => Window { from, to: to.unwrap_or_else(model::now) },
            None => {
                let to = model::now();
                Window { from: to.saturating_sub(last.as_millis() as i64), to }
            }
        };
        let problem =
            if to.is_some() { "--from must be before --to" } else { "--from is in the future" };
        ensure!(window.from < window.to, Usage(format!("{problem}, but they read as {window}")));
        // The API reads zero as "not set".
        Ok(Window { from: window.from.max(1), to: window.to.max(2) })
    }
}
