//! What a runtime's reader is asked, and what it answers.

use std::sync::Arc;

use binaries::{
    arch::{self, Registers},
    unwind::{Next, Position, RegisterRules, Rule, Saved},
};
use model::Frame;
use sys::{MILLISECOND, MemoryCopy, ProcDir, TargetMemory};

use super::view::Memory;
use crate::target::Target;

/// Innermost first.
pub type FrameList = Arc<[Arc<Frame>]>;

/// What was copied when the sample was taken. The process's memory has moved on since.
pub struct Sample<'a> {
    pub time: u64,
    pub stack: MemoryCopy<'a>,
    /// These two are there only for the frame that was running.
    pub registers: Option<&'a Registers>,
    pub code: &'a [u8],
}

impl Sample<'_> {
    /// By DWARF's number.
    pub fn register(&self, number: u8) -> Option<u64> {
        arch::in_dwarf_order(self.registers?).get(usize::from(number)).copied()
    }

    /// Where the frame returns to if `rules` hold for it. The inner `None` is for a place on the stack
    /// that was not copied.
    pub fn return_address(&self, at: Position, rules: &RegisterRules) -> Option<Option<u64>> {
        let word = match rules.return_address {
            Saved::InRegister(number) => Some(self.register(number)?),
            Saved::AtCfa(offset) => {
                let base = if rules.cfa.register == arch::FRAME_POINTER { at.fp } else { at.sp };
                let offset = i64::from(rules.cfa.offset) + i64::from(offset);
                self.stack.word(base?.checked_add_signed(offset)?)
            }
            _ => return None,
        };
        Some(word.map(arch::without_signature))
    }

    /// Whether the link register, if there is one, has been saved in the record at the frame pointer.
    /// It is then that frame's return address, and not that of a function with no frame.
    pub fn has_saved_link(&self, at: Position) -> bool {
        let link = arch::LINK_REGISTER.and_then(|number| self.register(number));
        link.is_some() && link == at.fp.and_then(|fp| self.stack.word(fp.wrapping_add(8)))
    }

    /// For code that is gone: whether it was last seen so shortly before that nothing else is likely
    /// to have been in its place. That is about one drain.
    pub fn is_soon_after(&self, last_seen: u64) -> bool {
        self.time < last_seen + 1300 * MILLISECOND
    }
}

/// The answer for one frame.
#[derive(Clone)]
pub struct Step {
    /// `None` if the code has no name that is known to have held at the time.
    pub frames: Option<FrameList>,
    pub next: Next,
    /// Whether it holds for this address in all samples.
    pub is_lasting: bool,
}

impl Step {
    pub fn new(frames: Option<FrameList>, rule: Rule) -> Self {
        Self { frames, next: Next::Rule(rule), is_lasting: false }
    }

    /// For a frame that stands for no function.
    pub fn hidden(rule: Rule) -> Self {
        Self::new(Some(Arc::default()), rule)
    }
}

pub trait Reader: Send + Sized + 'static {
    /// Learns the layout. An error says why this process cannot be read.
    fn open(target: &Target, folder: &ProcDir, memory: &Memory<'_>) -> Result<Self, String>;

    /// The runtime and its version.
    fn describe(&self) -> String;

    /// Called before samples that are newer than all earlier reads. Whatever is read from here on
    /// is from after them and after `now`, though it may be long after.
    fn begin_round(&mut self, memory: &Memory<'_>, now: u64);

    /// `None` if the frame is not this runtime's.
    fn step(&mut self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Option<Step>;
}
