//! The frames of Go's functions, by the depth of the stack that Go's table gives.

use crate::arch::rules::{RegisterRules, Saved};

/// A call that the runtime fakes needs no more room than a real one.
pub const GO_INJECTED_CALL_BYTES: u64 = 0;
/// Here the frame pointer leads back from C code too.
pub const GO_SAVES_DEPTH_FOR_C: bool = false;

pub fn go_frame(depth: i32) -> RegisterRules {
    RegisterRules::with_frame(depth, if depth > 0 { Saved::AtCfa(-16) } else { Saved::Unchanged })
}

/// The same frame, once its function has moved the stack pointer to another stack.
pub fn go_frame_by_pointer(_depth: i32) -> RegisterRules {
    RegisterRules::FRAME_POINTER
}
