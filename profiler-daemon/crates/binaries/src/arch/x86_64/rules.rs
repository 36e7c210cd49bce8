//! Where a frame keeps its caller's registers.

use super::registers::{FRAME_POINTER, STACK_POINTER};

/// DWARF's rules for the few registers that frame addresses are computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterRules {
    /// The canonical frame address: the caller's stack pointer.
    pub cfa: Address,
    pub return_address: Saved,
    pub frame_pointer: Saved,
    /// The dynamic linker's trampolines keep their frame in this register.
    pub bx: Saved,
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
    AtCfa(i16),
    AtRegister(u8, i16),
    InRegister(u8),
}

impl RegisterRules {
    /// A function that has pushed nothing yet.
    pub const FRAMELESS: Self = Self::with_frame(0, Saved::Unchanged);

    pub const FRAME_POINTER: Self = Self {
        cfa: Address { register: FRAME_POINTER, offset: 16, then_add: None },
        bx: Saved::Lost,
        ..Self::with_frame(0, Saved::AtCfa(-16))
    };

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
            bx: Saved::Unchanged,
        }
    }
}
