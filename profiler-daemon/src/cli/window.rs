//! `--last`, `--from` and `--to`, and the `--base-from` and `--base-to` of a comparison.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::tz::TimeZone;
use model::Window;

use super::{
    review::{at_most_one, require},
    usage::Usage,
};
use crate::time::{self, Clock, Moment};

const DEFAULT_LENGTH: Duration = Duration::from_secs(5 * 60);

#[derive(Args)]
#[command(next_help_heading = "Window")]
pub struct WindowArguments {
    /// The time up to now, or up to --to, such as 30s, 5m or 2h [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = time::duration)]
    last: Option<Duration>,
    /// 03:12 (local, the most recent), "2026-03-01 03:12", "yesterday 3pm", "10m ago", RFC 3339,
    /// Unix seconds or the output of `date`
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// The end, spelled like --from. With no date, it takes the date and zone of --from [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,
}

impl WindowArguments {
    pub fn get(&self, now: i64) -> Result<Window> {
        at_most_one(
            &[("--last", self.last.is_some()), ("--from", self.from.is_some())],
            "each sets the start of the window; give --to for its end",
        )?;
        let clock = Clock::new(now, TimeZone::system());
        let from = self.from.as_ref().map(|start| of_option("--from", clock.resolve(start)));
        let from = from.transpose()?;
        let to = match (&self.from, &self.to) {
            (Some(start), Some(end)) => of_option("--to", clock.resolve_end(end, start))?,
            (None, Some(end)) => of_option("--to", clock.resolve(end))?,
            (_, None) => now,
        };
        let length = self.last.unwrap_or(DEFAULT_LENGTH).as_millis() as i64;
        let window = Window { from: from.unwrap_or(to - length), to };
        match self.to {
            Some(_) => checked(window, "--from must be before --to"),
            None => checked(window, "--from is in the future"),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Window")]
pub struct BaseArguments {
    /// The start of the window to compare with, spelled like --from
    #[arg(long, value_name = "TIME")]
    base_from: Option<Moment>,
    /// Its end, spelled like --to
    #[arg(long, value_name = "TIME")]
    base_to: Option<Moment>,
}

impl BaseArguments {
    /// `None` if neither option was given.
    pub fn get(&self, now: i64) -> Result<Option<Window>> {
        let from = ("--base-from", self.base_from.is_some());
        let to = ("--base-to", self.base_to.is_some());
        let cause = "the window to compare with has a start and an end";
        require(&[from], to, cause)?;
        require(&[to], from, cause)?;
        let (Some(start), Some(end)) = (&self.base_from, &self.base_to) else { return Ok(None) };
        let clock = Clock::new(now, TimeZone::system());
        let window = Window {
            from: of_option("--base-from", clock.resolve(start))?,
            to: of_option("--base-to", clock.resolve_end(end, start))?,
        };
        checked(window, "--base-from must be before --base-to").map(Some)
    }
}

fn of_option(option: &str, time: Result<i64, String>) -> Result<i64, Usage> {
    time.map_err(|problem| Usage(format!("{option}: {problem}")))
}

/// Makes a window fit for the API. `problem` is the error for one that does not start before it ends.
fn checked(window: Window, problem: &str) -> Result<Window> {
    ensure!(window.from < window.to, Usage(format!("{problem}, but they read as {window}")));
    // The API reads zero as "not set".
    Ok(Window { from: window.from.max(1), to: window.to.max(2) })
}
