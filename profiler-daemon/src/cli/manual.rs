//! Shell completions and man pages, made from the flags.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct CompletionArguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct PageArguments {
    folder: PathBuf,
}

pub fn completions(arguments: &CompletionArguments, mut root: Command) -> Result<()> {
    // The script is buffered, since the generator panics if it writes to a closed pipe.
    let mut script = vec![];
    clap_complete::generate(arguments.shell, &mut root, "profiler", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn pages(PageArguments { folder }: &PageArguments, root: Command) -> Result<()> {
    clap_mangen::generate_to(root, folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
