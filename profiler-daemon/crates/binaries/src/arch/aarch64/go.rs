//! The frames of Go's functions, by the depth of the stack that Go's table gives.
//!
//! ```text
//! sp + depth   the caller's stack pointer
//! sp           the return address
//! sp - 8       the caller's frame pointer. The function's own points here
//! ```

use profiler_common::arch::{FRAME_POINTER, STACK_POINTER};

use crate::arch::rules::{Address, RegisterRules, Saved};

/// The room in which the runtime saves the link register before it fakes a call.
pub const GO_INJECTED_CALL_BYTES: u64 = 16;
/// On its way to C code, Go replaces the frame pointer and notes the depth of its stack instead.
pub const GO_SAVES_DEPTH_FOR_C: bool = true;

pub fn go_frame(depth: i32) -> RegisterRules {
    if depth > 0 { with_record(STACK_POINTER, -8, depth) } else { RegisterRules::FRAMELESS }
}

/// The same frame, once its function has moved the stack pointer to another stack.
pub fn go_frame_by_pointer(depth: i32) -> RegisterRules {
    with_record(FRAME_POINTER, 0, depth)
}

/// The record is `at` bytes from `register`.
fn with_record(register: u8, at: i32, depth: i32) -> RegisterRules {
    RegisterRules {
        cfa: Address { register, offset: depth.saturating_add(at + 8), then_add: None },
        return_address: Saved::AtRegister(register, at + 8),
        frame_pointer: Saved::AtRegister(register, at),
        base_pointer: Saved::Lost,
    }
}
