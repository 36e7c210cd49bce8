//! The walk from the leaf to the start of the thread.

use model::Reason;

use super::{cursor::Cursor, input::Input, rule::Rule};
use crate::arch::{self, CloneSide, FRAME_POINTER, RegisterRules};

/// No frame is smaller than 16 bytes, so this many fill the largest copy.
const MAX_FRAMES: usize = 16_384;
/// A caller found by frame pointer counts once the walk has gone this many frames past it.
const FRAMES_TO_CONFIRM: usize = 2;

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How many of the addresses that were looked up, from the first, are real frames.
    pub frames: usize,
    /// The stack pointer at the thread's start, or why that was not reached.
    pub end: Result<u64, Reason>,
    /// For a signal handler on a stack of its own: where the interrupted stack pointer is saved, if
    /// the stack that it leads to was not copied.
    pub uncopied_stack_at: Option<u64>,
}

/// One frame, as far as the walk knows it.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// Inside the current instruction or, for a caller, inside its call.
    pub address: u64,
    /// `None` where the walk follows the kernel's chain, which has only addresses.
    pub sp: Option<u64>,
    /// `None` also where a callee did not preserve it.
    pub fp: Option<u64>,
    /// If not, it was running when it was interrupted.
    pub is_caller: bool,
    /// A derived rule led here, so it is a frame only if a call precedes `address + 1`.
    pub needs_check: bool,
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

/// Calls `visit` once for each frame, leaf first. It answers `None` for an address that cannot be a
/// frame, and an error abandons the walk.
pub fn unwind<E>(
    input: &Input<'_>,
    mut visit: impl FnMut(Position) -> Result<Option<Next>, E>,
) -> Result<Outcome, E> {
    let mut frame = Cursor::new(input);
    let mut is_caller = false;
    let mut needs_check = false;
    let mut frames = 0;
    let mut uncopied_stack_at = None;
    // A bit for each step so far, the latest lowest: whether it trusted the frame pointer.
    let mut guesses = 0_u32;
    let why = loop {
        let pc = frame.pc();
        let sp = frame.sp();
        let address = pc.wrapping_sub(is_caller.into());
        let fp = frame.get(FRAME_POINTER).ok();
        let Some(next) = visit(Position { address, sp: Some(sp), fp, is_caller, needs_check })?
        else {
            let was_guessed = guesses & 1 == 1 || needs_check;
            guesses >>= 1;
            frames = frames.max(1);
            break if was_guessed { Reason::NoUnwindInfo } else { Reason::BadFrame };
        };
        frames += 1;
        let rule = match next {
            _ if arch::is_32_bit(input.registers) => break Reason::Compat32,
            _ if frames == MAX_FRAMES => break Reason::BadFrame,
            _ if frames == 1 && arch::is_new_thread(input.registers) => Rule::Root,
            Next::Rule(rule) if rule.is_guess() => improve_guess(rule, input, sp, frames == 1),
            Next::Rule(rule) => rule,
            // Only a leaf can have its return address in a register, and so no frame at all.
            Next::Caller { sp: caller_sp, .. }
                if caller_sp < sp || caller_sp == sp && is_caller =>
            {
                break Reason::BadFrame;
            }
            Next::Caller { return_address, sp, fp } => {
                frame.set_caller(return_address, sp, fp);
                is_caller = true;
                needs_check = false;
                guesses <<= 1;
                continue;
            }
        };
        let step = match rule {
            Rule::Root => return Ok(Outcome { frames, end: Ok(sp), uncopied_stack_at }),
            Rule::Table(rules) | Rule::Derived(rules) => frame.follow(rules),
            Rule::Interrupt(rules) => frame.leave_injected_call(rules),
            Rule::CallOfC(rules) if is_caller => frame.leave_call_of_c(rules),
            Rule::CallOfC(_) => Err(Reason::StackSwitch),
            Rule::Signal => frame.leave_signal_handler().map(|()| {
                let saved_at = sp.wrapping_add(arch::saved_stack_pointer_offset());
                uncopied_stack_at = frame.is_elsewhere(frame.sp()).then_some(saved_at);
            }),
            Rule::FramePointer => {
                match (frames == 1).then(|| arch::outside_own_frame(input.code)) {
                    Some(Some(rules)) => frame.follow(rules),
                    _ => frame.follow_frame_record(),
                }
            }
            Rule::StackSwitch(rules) => {
                if rules.is_none_or(|rules| frame.follow_frame_pointer(rules).is_err()) {
                    // A callee that has not set up a frame of its own hides this one from the chain.
                    let is_first =
                        rules.is_some() && frame.get(FRAME_POINTER) == Ok(input.registers.fp);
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
        // An entry point that clears the link register and jumps on leaves no frame of its own.
        if frame.pc() == 0 && is_at_initial_sp(input, frame.sp()) {
            return Ok(Outcome { frames, end: Ok(frame.sp()), uncopied_stack_at });
        }
        is_caller = !matches!(rule, Rule::Signal | Rule::Interrupt(_));
        needs_check = matches!(rule, Rule::Derived(_));
        guesses = guesses << 1 | u32::from(rule == Rule::FramePointer);
    };
    if Some(why) != input.cut_by {
        let unconfirmed = guesses & ((1 << FRAMES_TO_CONFIRM) - 1);
        frames -= (u32::BITS - unconfirmed.leading_zeros()) as usize;
    }
    Ok(Outcome { frames, end: Err(why), uncopied_stack_at })
}

fn is_at_initial_sp(input: &Input<'_>, sp: u64) -> bool {
    input.initial_sp.checked_sub(sp).is_some_and(|distance| distance <= 16)
}

/// In two places that have no table, the registers tell more than the code does.
fn improve_guess(rule: Rule, input: &Input<'_>, sp: u64, is_leaf: bool) -> Rule {
    match arch::clone_side(input.registers).filter(|_| is_leaf) {
        // This is the dynamic linker's entry point.
        _ if is_at_initial_sp(input, sp) => Rule::Root,
        Some(CloneSide::Child) => Rule::Root,
        Some(CloneSide::Parent) if !matches!(rule, Rule::Derived(_)) => {
            Rule::Table(RegisterRules::FRAMELESS)
        }
        _ => rule,
    }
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
        let address = arch::without_signature(caller).wrapping_sub(1);
        let position = Position { address, is_caller: true, ..Position::default() };
        let Some(next) = visit(position)? else { break };
        frames += 1;
        if next == Next::Rule(Rule::Root) {
            return Ok(Outcome { frames, end: Ok(sp), uncopied_stack_at: None });
        }
    }
    Ok(Outcome { frames, end: Err(Reason::StackSwitch), uncopied_stack_at: None })
}
