//! The frames of one sample.

use std::rc::Rc;

use model::Frame;
use runtimes::UnnamedCode;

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
    pub frames: Vec<Rc<Frame>>,
    pub unnamed: Vec<UnnamedFrame>,
    /// An address was in no mapping that is known to have held.
    pub missed_mapping: bool,
}

impl Stack {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.unnamed.clear();
        self.missed_mapping = false;
    }

    /// Cuts the end of a kernel chain from a switch: our own program, and what every wait has.
    pub fn drop_scheduler_frames(&mut self) {
        let is_named = |frame: &Rc<Frame>, name| &*frame.name == name;
        if let Some(last) = self.frames.iter().position(|frame| is_named(frame, "__schedule")) {
            let has_wrapper =
                self.frames.get(last + 1).is_some_and(|next| is_named(next, "schedule"));
            self.frames.drain(..=last + usize::from(has_wrapper));
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.frames.truncate(len);
        self.unnamed.retain(|unnamed| unnamed.index < len);
    }
}
