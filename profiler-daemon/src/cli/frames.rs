//! The options that decide how frames are named and shown.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::usage::Usage;
use crate::{
    api::proto,
    symbols::{DebugFiles, Place},
};

#[derive(Args)]
#[command(next_help_heading = "Frames")]
pub struct FrameArguments {
    /// Show each frame as `function file:line`, where its line is known
    #[arg(long)]
    lines: bool,
    /// Count inlined functions as part of the function that they are in
    #[arg(long)]
    no_inline: bool,
}

impl FrameArguments {
    pub fn apply(&self, selection: proto::Selection) -> proto::Selection {
        proto::Selection { lines: self.lines, no_inline: self.no_inline, ..selection }
    }
}

#[derive(Args)]
pub struct SymbolArguments {
    /// Name stripped binaries with the debug files in this folder, or on this debuginfod or symbol
    /// server; may be repeated
    #[arg(long, value_name = "DIR|URL", help_heading = "Frames")]
    symbols: Vec<Place>,
}

impl SymbolArguments {
    pub fn is_given(&self) -> bool {
        !self.symbols.is_empty()
    }

    /// Downloads take their room in `download_folder`.
    pub fn open(&self, download_folder: PathBuf) -> Result<Option<DebugFiles>> {
        Ok(DebugFiles::new(&self.symbols, download_folder)
            .map_err(|error| Usage(format!("{error:#}")))?)
    }
}
