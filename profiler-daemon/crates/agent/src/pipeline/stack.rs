//! The frames of one sample.

use std::sync::Arc;

use model::{Effect, Frame};
use runtimes::{Piece, UnnamedCode};

/// A frame of generated code that has no name yet.
#[derive(Clone)]
pub struct UnnamedFrame {
    /// Its place among the frames.
    pub index: usize,
    pub code: UnnamedCode,
}

/// The result of a walk. Its vectors are used again for each sample.
#[derive(Default)]
pub struct Stack {
    /// Leaf first.
    pub frames: Vec<Arc<Frame>>,
    pub unnamed: Vec<UnnamedFrame>,
    /// An address was in no mapping that is known to have held.
    pub missed_mapping: bool,
    /// The walk needed a file that `Files::is_installed` does not vouch for.
    pub has_new_file: bool,
}

impl Stack {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.unnamed.clear();
        self.missed_mapping = false;
        self.has_new_file = false;
    }

    /// Cuts the end of a kernel chain from a switch: our own program, and what every wait has.
    pub fn drop_scheduler_frames(&mut self) {
        let is_named = |frame: &Arc<Frame>, name| &*frame.name == name;
        if let Some(last) = self.frames.iter().position(|frame| is_named(frame, "__schedule")) {
            let has_wrapper =
                self.frames.get(last + 1).is_some_and(|next| is_named(next, "schedule"));
            self.frames.drain(..=last + usize::from(has_wrapper));
        }
    }

    /// Puts `pieces` in place of the frames from `first` on.
    pub fn replace(&mut self, first: usize, pieces: Vec<Piece>) {
        let native = self.frames.split_off(first);
        let mut unnamed = std::mem::take(&mut self.unnamed).into_iter().peekable();
        for piece in pieces {
            self.frames.push(match piece {
                Piece::Native(index) => {
                    while let Some(frame) = unnamed.next_if(|it| it.index <= first + index) {
                        let is_kept = frame.index == first + index;
                        self.unnamed.extend(
                            is_kept.then(|| UnnamedFrame { index: self.frames.len(), ..frame }),
                        );
                    }
                    native[index].clone()
                }
                Piece::Interpreted(frame) => frame,
            });
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.frames
            .last()
            .and_then(|frame| frame.flaw)
            .is_some_and(|it| it.effect() == Effect::Truncated)
    }

    pub fn truncate(&mut self, len: usize) {
        self.frames.truncate(len);
        self.unnamed.retain(|unnamed| unnamed.index < len);
    }
}
