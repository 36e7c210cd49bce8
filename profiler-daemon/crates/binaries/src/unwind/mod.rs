//! Walks a copied stack. It is a pure function of registers, bytes and rules.

mod eh_frame;
mod rule;
#[cfg(test)]
mod tests;

pub use eh_frame::EhFrame;
use model::Reason;
pub use rule::{Address, RegisterRules, Rule, Saved};

use crate::{
    arch,
    arch::{BX, CloneSide, FRAME_POINTER, PROGRAM_COUNTER, REGISTER_COUNT, STACK_POINTER},
};

/// No frame is smaller than 16 bytes, so this many fill the largest copy.
const MAX_FRAMES: usize = 16_384;
/// A caller found by frame pointer counts once the walk has gone this many frames past it.
const FRAMES_TO_CONFIRM: usize = 2;

pub struct Input<'a> {
    pub registers: &'a arch::Registers,
    /// The address of `stack[0]`.
    pub stack_start: u64,
    pub stack: &'a [u8],
    /// Why the copy may stop short of the stack's end, if it may.
    pub cut_by: Option<Reason>,
    /// Where the main thread's stack began.
    pub initial_sp: u64,
    /// The kernel's walk along frame pointers, which can cross to a stack that was not copied.
    pub chain: &'a [[u8; 8]],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How many of the addresses that were looked up, from the first, are real frames.
    pub frames: usize,
    /// The stack pointer at the thread's start, or why that was not reached.
    pub end: Result<u64, Reason>,
}

/// One frame, as far as the walk knows it.
#[derive(Clone, Copy)]
pub struct Position {
    /// Inside the current instruction or, for a caller, inside its call.
    pub address: u64,
    /// `None` where the walk follows the kernel's chain, which has only addresses.
    pub sp: Option<u64>,
    /// `None` also where a callee did not preserve it.
    pub fp: Option<u64>,
}

/// The way from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Rule(Rule),
    /// The caller's registers, from someone who knows the frame's layout.
    Caller {
        return_address: u64,
        sp: u64,
        fp: Option<u64>,
    },
}

/// Calls `visit` once for each frame, leaf first. It answers `None` for an address outside all
/// code, and an error abandons the walk.
pub fn unwind<E>(
    input: &Input<'_>,
    mut visit: impl FnMut(Position) -> Result<Option<Next>, E>,
) -> Result<Outcome, E> {
    let mut frame =
        Cursor { input, values: arch::in_dwarf_order(input.registers), known: u32::MAX };
    let mut interrupted = true;
    let mut frames = 0;
    // A bit for each step so far, the latest lowest: whether it trusted the frame pointer.
    let mut guesses = 0_u32;
    let why = loop {
        let pc = frame.values[usize::from(PROGRAM_COUNTER)];
        let sp = frame.sp();
        let address = pc.wrapping_sub(u64::from(!interrupted));
        let position = Position { address, sp: Some(sp), fp: frame.get(FRAME_POINTER).ok() };
        let Some(next) = visit(position)? else {
            let why = if guesses & 1 == 0 { Reason::BadFrame } else { Reason::NoUnwindInfo };
            guesses >>= 1;
            frames = frames.max(1);
            break why;
        };
        frames += 1;
        let rule = match next {
            _ if arch::is_32_bit(input.registers) => break Reason::Compat32,
            _ if frames == MAX_FRAMES => break Reason::BadFrame,
            Next::Rule(rule) => rule,
            Next::Caller { sp: caller_sp, .. } if caller_sp <= sp => break Reason::BadFrame,
            Next::Caller { return_address, sp, fp } => {
                frame.set_caller([
                    (PROGRAM_COUNTER, Some(return_address)),
                    (STACK_POINTER, Some(sp)),
                    (FRAME_POINTER, fp),
                ]);
                interrupted = false;
                guesses <<= 1;
                continue;
            }
        };
        let rule = match (rule, arch::clone_side(input.registers)) {
            // The dynamic linker's entry point has no table.
            (Rule::FramePointer, _) if input.initial_sp.wrapping_sub(sp) <= 16 => Rule::Root,
            (Rule::FramePointer, Some(CloneSide::Child)) if frames == 1 => Rule::Root,
            (Rule::FramePointer, Some(CloneSide::Parent)) if frames == 1 => {
                Rule::Table(RegisterRules::FRAMELESS)
            }
            _ => rule,
        };
        let step = match rule {
            Rule::Root => return Ok(Outcome { frames, end: Ok(sp) }),
            Rule::Table(rules) | Rule::Interrupt(rules) => frame.follow(rules),
            Rule::Signal => frame.leave_signal_handler(),
            Rule::FramePointer => frame.follow_frame_pointer(),
            Rule::StackSwitch { has_frame } => {
                if !(has_frame && frame.follow_frame_pointer().is_ok()) {
                    // A callee that has not set up a frame of its own hides this one from the chain.
                    let is_first = has_frame && frame.get(FRAME_POINTER) == Ok(input.registers.bp);
                    let pc = if is_first { input.registers.ip } else { pc };
                    return finish_along_chain(input, pc, sp, frames, visit);
                }
                Ok(())
            }
            Rule::Stop(why) => Err(why),
        };
        if let Err(why) = step {
            break why;
        }
        interrupted = matches!(rule, Rule::Signal | Rule::Interrupt(_));
        guesses = guesses << 1 | u32::from(rule == Rule::FramePointer);
    };
    if Some(why) != input.cut_by {
        let unconfirmed = guesses & ((1 << FRAMES_TO_CONFIRM) - 1);
        frames -= (u32::BITS - unconfirmed.leading_zeros()) as usize;
    }
    Ok(Outcome { frames, end: Err(why) })
}

/// Takes the callers of the frame at `pc` from the kernel's chain.
fn finish_along_chain<E>(
    input: &Input<'_>,
    pc: u64,
    sp: u64,
    mut frames: usize,
    mut visit: impl FnMut(Position) -> Result<Option<Next>, E>,
) -> Result<Outcome, E> {
    let chain = input.chain.iter().copied().map(u64::from_ne_bytes);
    for caller in chain.skip_while(|&address| address != pc).skip(1) {
        let position = Position { address: caller.wrapping_sub(1), sp: None, fp: None };
        let Some(next) = visit(position)? else { break };
        frames += 1;
        if next == Next::Rule(Rule::Root) {
            return Ok(Outcome { frames, end: Ok(sp) });
        }
    }
    Ok(Outcome { frames, end: Err(Reason::StackSwitch) })
}

/// The registers of one frame.
struct Cursor<'a> {
    input: &'a Input<'a>,
    values: [u64; REGISTER_COUNT],
    /// A bit for each register whose value is that of this frame.
    known: u32,
}

impl Cursor<'_> {
    fn sp(&self) -> u64 {
        self.values[usize::from(STACK_POINTER)]
    }

    fn get(&self, register: u8) -> Result<u64, Reason> {
        let value =
            self.values.get(usize::from(register)).filter(|_| self.known >> register & 1 == 1);
        value.copied().ok_or(Reason::UnsupportedRule)
    }

    fn read(&self, address: u64) -> Result<u64, Reason> {
        // Further than this from the copy, an address is not in a deeper part of the same stack.
        const LARGEST_FRAME: u64 = 16 << 20;
        let offset = address.wrapping_sub(self.input.stack_start);
        match self.input.stack.get(offset as usize..).and_then(<[u8]>::first_chunk) {
            Some(word) => Ok(u64::from_ne_bytes(*word)),
            None if offset < LARGEST_FRAME => Err(self.input.cut_by.unwrap_or(Reason::BadFrame)),
            None if self.sp().wrapping_sub(self.input.stack_start) >= LARGEST_FRAME => {
                Err(Reason::StackSwitch)
            }
            None => Err(Reason::BadFrame),
        }
    }

    fn restore(&self, register: u8, saved: Saved, cfa: u64) -> Result<u64, Reason> {
        let address = match saved {
            Saved::Unchanged => return self.get(register),
            Saved::Lost => return Err(Reason::UnsupportedRule),
            Saved::InRegister(other) => return self.get(other),
            Saved::AtCfa(offset) => cfa.wrapping_add_signed(offset.into()),
            Saved::AtRegister(base, offset) => self.get(base)?.wrapping_add_signed(offset.into()),
        };
        // Compilers leave the rule in place after an epilogue has popped the register.
        if address < self.sp() && register != PROGRAM_COUNTER {
            self.get(register)
        } else {
            self.read(address)
        }
    }

    fn follow(&mut self, rules: RegisterRules) -> Result<(), Reason> {
        let Address { register, offset, then_add } = rules.cfa;
        let mut cfa = self.get(register)?.wrapping_add_signed(offset.into());
        if let Some(addend) = then_add {
            cfa = self.read(cfa)?.wrapping_add(addend.into());
        }
        // The stack must shrink, except where `vfork` holds its return address in a register.
        if cfa < self.sp()
            || cfa == self.sp() && !matches!(rules.return_address, Saved::InRegister(_))
        {
            return Err(Reason::BadFrame);
        }
        self.set_caller([
            (PROGRAM_COUNTER, Some(self.restore(PROGRAM_COUNTER, rules.return_address, cfa)?)),
            (STACK_POINTER, Some(cfa)),
            (FRAME_POINTER, self.restore(FRAME_POINTER, rules.frame_pointer, cfa).ok()),
            (BX, self.restore(BX, rules.bx, cfa).ok()),
        ]);
        Ok(())
    }

    /// Every other register becomes unknown.
    fn set_caller<const N: usize>(&mut self, registers: [(u8, Option<u64>); N]) {
        self.known = 0;
        for (register, value) in registers {
            self.values[usize::from(register)] = value.unwrap_or(0);
            self.known |= u32::from(value.is_some()) << register;
        }
    }

    fn follow_frame_pointer(&mut self) -> Result<(), Reason> {
        match self.get(FRAME_POINTER) {
            Ok(pointer) if pointer % 8 == 0 && pointer >= self.sp() => {
                let cut_by = self.input.cut_by;
                self.follow(RegisterRules::FRAME_POINTER)
                    .map_err(|why| if Some(why) == cut_by { why } else { Reason::NoUnwindInfo })
            }
            _ => Err(Reason::NoUnwindInfo),
        }
    }

    fn leave_signal_handler(&mut self) -> Result<(), Reason> {
        let mut values = arch::signal_frame_offsets();
        for value in &mut values {
            *value = self.read(self.sp().wrapping_add(*value))?;
        }
        (self.values, self.known) = (values, u32::MAX);
        Ok(())
    }
}
