//! `--last`, `--from` and `--to`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use model::Window;

use super::{review::at_most_one, time, usage::Usage};

const DEFAULT_LENGTH: Duration = Duration::from_secs(5 * 60);

#[derive(Args)]
#[command(next_help_heading = "Window")]
pub struct WindowArguments {
    /// The time up to now, or up to --to, such as 30s, 5m or 2h [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = time::duration)]
    last: Option<Duration>,
    /// RFC 3339, "2026-03-01 03:12", 03:12 (local, the most recent), Unix seconds or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    from: Option<i64>,
    /// The end, spelled like --from [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    to: Option<i64>,
}

impl WindowArguments {
    pub fn get(&self, now: i64) -> Result<Window> {
        at_most_one(
            &[("--last", self.last.is_some()), ("--from", self.from.is_some())],
            "each sets the start of the window; give --to for its end",
        )?;
        let to = self.to.unwrap_or(now);
        let length = self.last.unwrap_or(DEFAULT_LENGTH).as_millis() as i64;
        let window = Window { from: self.from.unwrap_or(to - length), to };
        match self.to {
            Some(_) => checked(window, "--from must be before --to"),
            None => checked(window, "--from is in the future"),
        }
    }
}

/// Makes a window fit for the API. `problem` is the error for one that does not start before it ends.
pub fn checked(window: Window, problem: &str) -> Result<Window> {
    ensure!(window.from < window.to, Usage(format!("{problem}, but they read as {window}")));
    // The API reads zero as "not set".
    Ok(Window { from: window.from.max(1), to: window.to.max(2) })
}
