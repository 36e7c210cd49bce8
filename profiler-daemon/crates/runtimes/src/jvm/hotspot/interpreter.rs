//! Interpreted frames. They keep a frame pointer, and their method and bytecode in slots below it.

use binaries::{
    arch::{self, FRAME_POINTER},
    unwind::{Address, Next, Position, RegisterRules, Rule, Saved},
};
use sys::TargetMemory;

use super::{layout::InterpreterLayout, walk::Hotspot};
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
    base_pointer: Saved::Lost,
};

/// A frame can lie in the unused part of an interpreted caller's, and so above its stack pointer.
fn caller(sample: &Sample<'_>, fp: u64) -> Next {
    let word = |offset| sample.stack.word(fp.wrapping_add_signed(offset));
    match word(8).zip(word(-8 * SENDER_SP_SLOT as i64)) {
        Some((return_address, sp)) => {
            Next::Caller { return_address, sp: sp.max(fp.saturating_add(16)), fp: word(0) }
        }
        None => Next::Rule(Rule::Table(RULES)),
    }
}

impl Hotspot {
    pub(super) fn interpreted(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
    ) -> Step {
        if let Some(step) = self.entering(memory, sample, at) {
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
        let InterpreterLayout { bytecode_register, bytecode_slot, .. } = self.interpreter;
        let pointers = [sample.register(bytecode_register), slot(bytecode_slot)];
        let step = |frames| Step { frames, next: caller(sample, fp), is_lasting: false };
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
            return at.is_caller.then(|| step(None));
        };
        // While a method returns, the register is that of an older frame, which may not be the next.
        if !at.is_caller && fp.checked_sub(at.sp?)? > 8 * (method.max_stack + OTHER_WORDS) {
            return None;
        }
        let held = first_seen <= sample.time || !self.unloading.is_frequent_after(sample.time);
        Some(step(held.then(|| [method.frame(index as i64)].into())))
    }

    /// For a method that is running, and whose frame is not whole yet.
    fn entering(&mut self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Option<Step> {
        let layout = self.interpreter;
        let (sender_sp, sp, fp) = (sample.register(layout.sender_sp_register)?, at.sp?, at.fp?);
        let word = |address| sample.stack.word(address);
        // At other times the register points to a bytecode, or the register for that does.
        word(sender_sp)?;
        let bytecode = sample.register(layout.bytecode_register)?;
        let current =
            word(fp.wrapping_sub(8 * METHOD_SLOT)).and_then(|it| self.methods.get(memory, it));
        if current.is_some_and(|(method, _)| method.bytecodes.contains(&bytecode)) {
            return None;
        }
        let has_entered = (sp..sender_sp).contains(&fp)
            || word(fp.wrapping_sub(8 * SENDER_SP_SLOT)) == Some(sender_sp);
        let (candidates, fp) = match has_entered {
            true => (vec![word(fp.wrapping_add(8))], word(fp)),
            false => {
                let on_stack =
                    (0..layout.return_words).map(|index| word(sp.wrapping_add(8 * index)));
                (on_stack.chain([sample.register(layout.return_register)]).collect(), Some(fp))
            }
        };
        let mut candidates = candidates.into_iter().flatten().map(arch::without_signature);
        let return_address = candidates.find(|&it| self.returns_to(memory, it))?;
        let method = self.methods.get(memory, sample.register(layout.method_register)?);
        let method = method.filter(|_| !self.unloading.is_frequent_after(sample.time));
        let frames =
            method.map_or_else(|| self.interpreter_frames.clone(), |(it, _)| [it.frame(0)].into());
        let next = Next::Caller { return_address, sp: sender_sp, fp };
        Some(Step { frames: Some(frames), next, is_lasting: false })
    }
}
