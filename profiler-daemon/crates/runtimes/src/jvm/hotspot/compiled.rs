//! The frames of compiled methods and of stubs. Most have a fixed size, and keep no frame pointer.

use binaries::{
    arch,
    unwind::{Address, Position, RegisterRules, Rule, Saved},
};
use sys::TargetMemory;

use super::{
    blobs::{Blob, Compiled},
    walk::Hotspot,
};
use crate::memory::{FrameList, Memory, Sample, Step, unknown_frame};

const MAX_PROLOGUE_BYTES: u64 = 512;
/// If the frame pointer is further away than this, it is not a stub's own.
const MAX_STUB_FRAME_BYTES: u64 = 4096;

/// On x86-64, the stub that a compiled method calls on entry pushes a word before its frame pointer.
const ENTRY_BARRIER: RegisterRules = RegisterRules {
    cfa: Address { register: arch::FRAME_POINTER, offset: 24, then_add: None },
    frame_pointer: Saved::AtCfa(-24),
    ..RegisterRules::FRAME_POINTER
};

fn fixed_frame(bytes: i32) -> RegisterRules {
    match bytes {
        ..16 => RegisterRules::FRAMELESS,
        _ => RegisterRules::with_frame(bytes - 8, Saved::AtCfa(-16)),
    }
}

impl Hotspot {
    pub(super) fn compiled(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        blob: &Blob,
        code: &Compiled,
        is_there: bool,
    ) -> Option<Step> {
        let mut end = at.address + 1;
        if at.is_caller && code.deopt_handlers.contains(&Some(end)) {
            end = sample.stack.word(at.sp?.checked_add_signed(code.original_pc_offset)?)?;
        }
        let offset = end.checked_sub(blob.code.start).filter(|_| end <= blob.code.end)?;
        let was_there = blob.first_seen <= sample.time
            || self.earlier.0 <= sample.time && code.id <= self.earlier.1;
        // A call of the JVM's own code can come with words of its own. Such a caller starts the copy.
        let calls_native_code = at.is_caller && at.sp == Some(sample.stack.start);
        let after = calls_native_code.then(|| memory.array::<4>(at.address + 1)).flatten();
        let pushed = after.map_or(0, |code| arch::pushed_for_call(&code));
        let whole_frame = fixed_frame(blob.frame_bytes.saturating_add(pushed));
        let (rules, is_in_body) = match at.is_caller {
            true => (Some(whole_frame), true),
            false => match outside_body(memory, sample, at.address, blob, code) {
                Some(rules) => (rules, false),
                None => (Some(whole_frame), true),
            },
        };
        let scopes = is_in_body.then(|| match is_there {
            true => self.scopes.get(memory, &mut self.methods, code, offset),
            false => self.scopes.known(code, offset),
        });
        let is_exact = scopes.as_ref().is_some_and(|it| it.as_ref().is_some_and(|it| it.is_exact));
        let frames: FrameList = match scopes {
            Some(Some(scopes)) => scopes.frames,
            // The methods that are inlined here cannot be read any more.
            Some(None) => [unknown_frame(), code.method.frame_without_line()].into(),
            None => [code.method.frame(0)].into(),
        };

        let rules = if at.is_caller {
            // Code that is new to us must at least fit the stack.
            (was_there || is_exact || self.returns_to(memory, end)).then_some(rules?)?
        } else {
            // Compiled code sometimes pushes a register or two for a moment.
            let pushed = [8, 16].map(|bytes| fixed_frame(blob.frame_bytes.saturating_add(bytes)));
            match self.first_that_fits(memory, sample, at, rules.into_iter().chain(pushed)) {
                Some(rules) => rules,
                None => return Some(Step::new(was_there.then_some(frames), Rule::OPAQUE)),
            }
        };
        let is_likely = !blob.has_replaced || at.is_caller && is_exact;
        let held = was_there || is_likely && !self.unloading.is_frequent_after(sample.time);
        Some(Step::new(held.then_some(frames), Rule::Table(rules)))
    }

    pub(super) fn stub_rule(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        blob: &Blob,
        is_adapter: bool,
    ) -> Rule {
        let has_fixed_frame = blob.frame_bytes > 0;
        if at.is_caller && has_fixed_frame {
            return Rule::Table(fixed_frame(blob.frame_bytes));
        }
        let frame_bytes = at.fp.zip(at.sp).and_then(|(fp, sp)| fp.checked_sub(sp));
        let may_keep_pointer =
            !is_adapter && frame_bytes.is_some_and(|it| it < MAX_STUB_FRAME_BYTES);
        // A stub that has made a call has its own address in the link register.
        let link = arch::LINK_REGISTER.and_then(|number| sample.register(number));
        let has_frame = at.is_caller
            || may_keep_pointer && sample.has_saved_link(at)
            || link.is_some_and(|address| blob.code.contains(&address));
        let candidates = [
            arch::outside_own_frame(sample.code),
            (!has_frame).then_some(RegisterRules::FRAMELESS),
            has_fixed_frame.then(|| fixed_frame(blob.frame_bytes)),
            may_keep_pointer.then_some(RegisterRules::FRAME_POINTER),
            may_keep_pointer.then_some(ENTRY_BARRIER),
        ];
        match self.first_that_fits(memory, sample, at, candidates.into_iter().flatten()) {
            Some(rules) => Rule::Table(rules),
            None if has_frame || is_adapter => Rule::OPAQUE,
            // The JVM's own C++ calls a few stubs too. The unwinder checks such a caller.
            None => Rule::Derived(RegisterRules::FRAMELESS),
        }
    }

    /// The first of the rules that leads to a return address.
    fn first_that_fits(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        mut candidates: impl Iterator<Item = RegisterRules>,
    ) -> Option<RegisterRules> {
        candidates.find(|rules| {
            // Past the end of the copy, the rule fails and gives the reason for that.
            (sample.return_address(at, rules))
                .is_some_and(|address| address.is_none_or(|it| self.returns_to(memory, it)))
        })
    }
}

/// In a prologue or an epilogue: its rules, if they can be worked out.
fn outside_body(
    memory: &Memory<'_>,
    sample: &Sample<'_>,
    address: u64,
    blob: &Blob,
    code: &Compiled,
) -> Option<Option<RegisterRules>> {
    if address >= blob.frame_complete {
        // Compiled code also jumps out to stubs with its frame whole, so only a return counts.
        return arch::in_epilogue(sample.code, address, &(0..u64::MAX)).map(Some);
    }
    let len = address.saturating_sub(code.entry).min(MAX_PROLOGUE_BYTES);
    Some(memory.bytes(code.entry, len as usize).and_then(|done| arch::after_prologue(&done)))
}
