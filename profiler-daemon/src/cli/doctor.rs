//! `profiler doctor`

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::report;
use crate::{doctor, doctor::Verdict};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Also explain how well this process can be unwound and named
    #[arg(long)]
    pid: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut checks = doctor::host();
    checks.extend(arguments.pid.map(doctor::process).unwrap_or_default());
    let failures = checks.iter().filter(|check| check.verdict == Verdict::Fail).count();
    if arguments.json {
        report::print_json(&json!({"ok": failures == 0, "checks": checks}))?;
    } else {
        checks
            .iter()
            .try_for_each(|check| check.to_string().lines().try_for_each(report::print))?;
    }
    ensure!(failures == 0, "{failures} of {} checks failed", checks.len());
    Ok(())
}
