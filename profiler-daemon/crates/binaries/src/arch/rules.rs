//! Where a frame keeps its caller's registers.

use profiler_common::arch::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};

/// DWARF's rules for the few registers that frame addresses are computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterRules {
    /// The canonical frame address: the caller's stack pointer.
    pub cfa: Address,
    pub return_address: Saved,
    pub frame_pointer: Saved,
    /// Some functions keep their frame in this register, as the dynamic linker's trampolines do.
    pub base_pointer: Saved,
}

/// `register + offset` or, with `then_add`, the word stored there plus that much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub register: u8,
    pub offset: i32,
    pub then_add: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    Unchanged,
    Lost,
    AtCfa(i32),
    AtRegister(u8, i32),
    InRegister(u8),
}

impl RegisterRules {
    /// A function that has pushed nothing yet.
    pub const FRAMELESS: Self = Self::after_pushes(0);

    pub const FRAME_POINTER: Self = Self {
        cfa: Address { register: FRAME_POINTER, offset: 16, then_add: None },
        base_pointer: Saved::Lost,
        ..Self::with_frame(0, Saved::AtCfa(-16))
    };

    /// A function that has pushed `bytes`, and has left its return address where the call put it.
    pub const fn after_pushes(bytes: i32) -> Self {
        let on_stack = Self::with_frame(bytes, Saved::Unchanged);
        let Some(link) = LINK_REGISTER else { return on_stack };
        Self {
            cfa: Address { offset: bytes, ..on_stack.cfa },
            return_address: Saved::InRegister(link),
            ..on_stack
        }
    }

    /// A function whose return address lies `bytes` above the stack pointer.
    pub const fn with_frame(bytes: i32, frame_pointer: Saved) -> Self {
        Self {
            cfa: Address {
                register: STACK_POINTER,
                offset: bytes.saturating_add(8),
                then_add: None,
            },
            return_address: Saved::AtCfa(-8),
            frame_pointer,
            base_pointer: Saved::Unchanged,
        }
    }
}
