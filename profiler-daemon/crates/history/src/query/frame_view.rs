//! How the frames that were sampled are shown.

use std::sync::Arc;

use model::{Frame, Line};

use super::symbols::Symbols;
use crate::store::{LeafDetail, Places};

#[derive(Clone, Default)]
pub struct FrameView {
    /// Whether a frame reads `function file:line`.
    pub lines: bool,
    /// Whether inlined functions are left out, so that their time counts as their caller's.
    pub no_inline: bool,
    /// Whether each address stays a frame of its own, with its location, for a format that has those.
    pub keeps_locations: bool,
    /// Whether each stack starts with the name of its thread.
    pub threads: bool,
    pub symbols: Option<Arc<dyn Symbols>>,
}

impl FrameView {
    pub fn leaf_detail(&self) -> LeafDetail {
        match self {
            Self { lines: true, .. } | Self { keeps_locations: true, .. } => LeafDetail::Address,
            Self { no_inline: true, .. } => LeafDetail::None,
            Self { symbols: Some(_), .. } => LeafDetail::AddressIfCheap,
            _ => LeafDetail::Inlined,
        }
    }

    pub fn places(&self) -> Places {
        let needs_addresses = self.lines || self.keeps_locations || self.symbols.is_some();
        if needs_addresses { Places::All } else { Places::ByInlining }
    }

    /// The functions of a frame that are shown, innermost first.
    pub fn lines_of(&self, frame: &Frame) -> Vec<Line> {
        let mut lines = frame.lines();
        if self.no_inline {
            lines.drain(..lines.len() - 1);
        }
        lines
    }

    /// The frames that stand for `frame`, outermost first. There is at least one.
    pub(super) fn expand(&self, frame: &Frame) -> Vec<Frame> {
        if frame.location.is_none() {
            return vec![frame.clone()];
        }
        let lines = self.lines_of(frame);
        let name = &lines[lines.len() - 1].function;
        // Debug information may have a name that the symbols lacked.
        let flaw = frame.flaw.filter(|_| *name == frame.name);
        if self.keeps_locations {
            return vec![Frame { name: name.clone(), flaw, ..frame.clone() }];
        }
        let show = |(depth, Line { function, file, line, .. }): (usize, &Line)| {
            let flaw = flaw.filter(|_| depth == 0);
            let shown = if self.lines && *line != 0 {
                let file = file.rsplit('/').next().unwrap_or(file);
                Frame::new(frame.kind, &format!("{function} {file}:{line}"), &frame.module, flaw)
            } else {
                Frame::of_shared(frame.kind, function.clone(), frame.module.clone(), flaw)
            };
            Frame { is_inlined: depth > 0, ..shown }
        };
        lines.iter().rev().enumerate().map(show).collect()
    }
}
