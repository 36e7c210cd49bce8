//! Interpreted frames. They keep a frame pointer, and their method and bytecode in slots below it.

use binaries::{
    arch::{FRAME_POINTER, Registers},
    unwind::{Address, Next, Position, RegisterRules, Rule, Saved},
};
use sys::TargetMemory;

use super::walk::Hotspot;
use crate::memory::{Memory, Sample, Step};

const SENDER_SP_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;
/// The fixed slots, and room for locks and for the arguments of a call into the JVM.
const OTHER_WORDS: u64 = 64;

/// The interpreter extends its caller's frame, so it keeps that frame's own stack pointer in a slot.
const RULES: RegisterRules = RegisterRules {
    cfa: Address { register: FRAME_POINTER, offset: -8, then_add: Some(0) },
    return_address: Saved::AtRegister(FRAME_POINTER, 8),
    frame_pointer: Saved::AtRegister(FRAME_POINTER, 0),
    bx: Saved::Lost,
};

impl Hotspot {
    pub(super) fn interpreted(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
    ) -> Step {
        if let Some(registers) = sample.registers
            && let Some(step) = self.entering(memory, sample, registers)
        {
            return step;
        }
        let is_copied = at.fp.and_then(|fp| sample.stack.word(fp)).is_some();
        // Past the end of the copy, the rule fails and gives the reason for that.
        let failure = if is_copied || !at.is_caller { Rule::OPAQUE } else { Rule::Table(RULES) };
        self.in_method(memory, sample, at).unwrap_or(Step::new(None, failure))
    }

    fn in_method(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
    ) -> Option<Step> {
        let fp = at.fp?;
        let slot = |index: u64| sample.stack.word(fp.checked_sub(8 * index)?);
        let address = slot(METHOD_SLOT)?;
        // The slot is written only before a call, and until then the register is ahead of it.
        let pointers = [sample.registers.map(|registers| registers.r13), slot(self.bytecode_slot)];
        let found = self.methods.get(memory, address).and_then(|(method, first_seen)| {
            let index = match pointers.iter().flatten().find(|it| method.bytecodes.contains(it)) {
                Some(pointer) => pointer - method.bytecodes.start,
                // It is written in C.
                None if method.bytecodes.is_empty() => 0,
                None => return None,
            };
            Some((method, index, first_seen))
        });
        let Some((method, index, first_seen)) = found else {
            self.methods.get_checked(memory, address);
            return at.is_caller.then(|| Step::new(None, Rule::Table(RULES)));
        };
        // While a method returns, the register is that of an older frame, which may not be the next.
        if !at.is_caller && fp.checked_sub(at.sp?)? > 8 * (method.max_stack + OTHER_WORDS) {
            return None;
        }
        let held = first_seen <= sample.time || !self.unloading.is_frequent_after(sample.time);
        Some(Step::new(held.then(|| [method.frame(index as i64)].into()), Rule::Table(RULES)))
    }

    /// Until a method's frame is whole, `rbx` holds the method and `r13` its caller's stack pointer.
    fn entering(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        registers: &Registers,
    ) -> Option<Step> {
        let Registers { ax, bx, bp, sp, r13: sender_sp, .. } = *registers;
        let word = |address| sample.stack.word(address);
        // At other times it points to a bytecode, and not into the stack.
        word(sender_sp)?;
        let has_entered = bp == sp || word(bp.wrapping_sub(8 * SENDER_SP_SLOT)) == Some(sender_sp);
        let (candidates, fp) = match has_entered {
            true => ([word(bp.wrapping_add(8)), None, None], word(bp)),
            false => ([word(sp), word(sp.wrapping_add(8)), Some(ax)], Some(bp)),
        };
        let return_address =
            candidates.into_iter().flatten().find(|&it| self.returns_to(memory, it))?;
        let method =
            self.methods.get(memory, bx).filter(|_| !self.unloading.is_frequent_after(sample.time));
        let frames =
            method.map_or_else(|| self.interpreter_frames.clone(), |(it, _)| [it.frame(0)].into());
        let next = Next::Caller { return_address, sp: sender_sp, fp };
        Some(Step { frames: Some(frames), next, is_lasting: false })
    }
}
