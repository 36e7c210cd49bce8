//! Shell completions and man pages, made from the flags.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap_complete::Shell;

use super::settings;

#[derive(Args)]
pub struct CompletionArguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct PageArguments {
    folder: PathBuf,
}

pub fn completions(arguments: &CompletionArguments) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = vec![];
    clap_complete::generate(arguments.shell, &mut settings::command(), "profiler", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn pages(PageArguments { folder }: &PageArguments) -> Result<()> {
    clap_mangen::generate_to(settings::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
