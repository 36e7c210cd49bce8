//! How to get from a frame to its caller, at one address.

use model::Reason;

use crate::arch::RegisterRules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Table(RegisterRules),
    /// Worked out from the instructions. The caller counts only if a call precedes its address.
    Derived(RegisterRules),
    /// As `Table`, but the "caller" made no call: it was interrupted at the return address.
    Interrupt(RegisterRules),
    /// The start of a thread, goroutine or coroutine.
    Root,
    /// The trampoline that a signal handler returns to.
    Signal,
    /// The code is of a kind that keeps a frame pointer.
    FramePointer,
    /// A function of Go's runtime that may have moved to another stack. If it has a frame, these rules
    /// count from its frame pointer.
    StackSwitch(Option<RegisterRules>),
    /// The function through which Go calls C, where it keeps no frame pointer. These rules hold once
    /// the stack pointer is back on the goroutine's stack.
    CallOfC(RegisterRules),
    /// The walk cannot go on, for this reason.
    Stop(Reason),
}

impl Rule {
    /// For code that has no table, and is not known to keep a frame pointer.
    pub const OPAQUE: Self = Self::Stop(Reason::NoUnwindInfo);

    /// Whether no table says this.
    pub(super) fn is_guess(self) -> bool {
        matches!(self, Self::Derived(_) | Self::FramePointer | Self::OPAQUE)
    }
}
