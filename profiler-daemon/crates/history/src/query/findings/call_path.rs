//! Finds the call path that accounts for most of an amount.
//!
//! It starts from the innermost of the application's functions that has a large part of the amount
//! in it or under it. To that it adds the usual callers, the usual call out of it, and the usual leaf.

use foldhash::HashMap;
use model::{Frame, FrameKind};

use super::service::Stack;

/// Under a half, so that of two equal causes one is named, and not their common caller.
const LARGE_PART: f64 = 0.4;
/// Beyond the nearest callers, only the first in each further module is given. So the application
/// shows however deep a library's own calls go.
const NEAREST_CALLERS: usize = 2;
const MAX_CALLERS: usize = 4;

pub struct CallPath<'a> {
    /// Outermost first. Frames between them may be left out.
    pub frames: Vec<&'a Frame>,
    /// The one of them that `share` is of.
    pub function: &'a Frame,
    pub share: f64,
}

/// A stack's part of the amount. That of a base is negative.
type Part<'a> = (Stack<'a>, f64);

pub fn of<'a>(stacks: &[Stack<'a>]) -> Option<CallPath<'a>> {
    of_change(stacks, &[])
}

/// `None` if the stacks have no functions, or are not more than those of the base.
pub fn of_change<'a>(stacks: &[Stack<'a>], base: &[Stack<'a>]) -> Option<CallPath<'a>> {
    let parts =
        stacks.iter().map(|&it| (it, it.amount)).chain(base.iter().map(|&it| (it, -it.amount)));
    let mut parts = Vec::from_iter(parts);
    let whole: f64 = parts.iter().map(|it| it.1).sum();
    if whole <= 0.0 {
        return None;
    }
    // A runtime's own threads, and the kernel's, have none of the application's frames.
    let (function, amount) = [application_frames, user_frames, function_frames]
        .into_iter()
        .find_map(|frames| innermost_large(&parts, frames, LARGE_PART * whole))
        .or_else(|| heaviest(&parts, |stack| application_frames(stack).first().copied()))?;
    let is_it = |frame: &&Frame| frame.name == function.name;
    parts.retain(|(stack, _)| function_frames(*stack).iter().any(is_it));

    let usual = |parts: &[Part<'a>], pick: &dyn Fn(Stack<'a>) -> Option<&'a Frame>| {
        heaviest(parts, pick).filter(|it| it.1 >= LARGE_PART * amount).map(|it| it.0)
    };
    let inside = |stack| {
        let frames = function_frames(stack).into_iter().take_while(|it| !is_it(it));
        Vec::from_iter(frames.filter(is_telling))
    };
    let callee = usual(&parts, &|stack| inside(stack).last().copied());
    let leaf = usual(&parts, &|stack| inside(stack).first().copied());
    let mut frames = vec![];
    for depth in 0..MAX_CALLERS {
        let caller = |stack| callers(stack, function).get(depth).copied();
        let Some(frame) = usual(&parts, &caller) else { break };
        parts.retain(|(stack, _)| caller(*stack).is_some_and(|it| it.name == frame.name));
        frames.insert(0, frame);
    }
    frames.extend([Some(function), callee, leaf].into_iter().flatten());
    frames.dedup_by(|a, b| a.name == b.name);
    Some(CallPath { frames, function, share: amount / whole })
}

/// From the leaf on.
fn function_frames(stack: Stack<'_>) -> Vec<&Frame> {
    stack.frames().map(|it| it.frame).filter(|it| it.kind != FrameKind::Marker).collect()
}

fn is_telling(frame: &&Frame) -> bool {
    frame.kind != FrameKind::Kernel && !frame.is_unnamed()
}

fn user_frames(stack: Stack<'_>) -> Vec<&Frame> {
    function_frames(stack).into_iter().filter(is_telling).collect()
}

/// Among managed frames, native ones belong to the runtime or to a driver.
fn application_frames(stack: Stack<'_>) -> Vec<&Frame> {
    let has_managed = stack.frames().any(|it| it.frame.kind == FrameKind::Managed);
    let own = stack.frames().filter(|it| it.is_application()).map(|it| it.frame);
    own.filter(|it| !it.is_unnamed() && (it.kind == FrameKind::Managed) == has_managed).collect()
}

/// The application's, nearest first. Of a recursion, those of its outermost call.
fn callers<'a>(stack: Stack<'a>, function: &Frame) -> Vec<&'a Frame> {
    let own = application_frames(stack);
    let Some(index) = own.iter().rposition(|it| it.name == function.name) else { return vec![] };
    let pairs = own[index..].windows(2).enumerate();
    let kept =
        pairs.filter(|(depth, pair)| *depth < NEAREST_CALLERS || pair[0].module != pair[1].module);
    kept.map(|(_, pair)| pair[1]).take(MAX_CALLERS).collect()
}

/// Functions go by name alone, since an upgrade can rename their file.
fn heaviest<'a>(
    parts: &[Part<'a>],
    pick: impl Fn(Stack<'a>) -> Option<&'a Frame>,
) -> Option<(&'a Frame, f64)> {
    let mut sums = HashMap::<&str, (&Frame, f64)>::default();
    for &(stack, amount) in parts {
        if let Some(frame) = pick(stack) {
            sums.entry(&frame.name).or_insert((frame, 0.0)).1 += amount;
        }
    }
    let positive = sums.into_values().filter(|it| it.1 > 0.0);
    positive.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(a.0)))
}

/// Of the functions that have at least `least` in them or under them, the one nearest to the leaves.
fn innermost_large<'a>(
    parts: &[Part<'a>],
    frames: fn(Stack<'a>) -> Vec<&'a Frame>,
    least: f64,
) -> Option<(&'a Frame, f64)> {
    struct Sum<'a> {
        frame: &'a Frame,
        amount: f64,
        /// A recursive function counts once for each stack.
        last_part: usize,
    }
    let mut sums = HashMap::<&str, Sum<'_>>::default();
    for (index, &(stack, amount)) in parts.iter().enumerate() {
        for frame in frames(stack) {
            let new = Sum { frame, amount: 0.0, last_part: usize::MAX };
            let sum = sums.entry(&frame.name).or_insert(new);
            if std::mem::replace(&mut sum.last_part, index) != index {
                sum.amount += amount;
            }
        }
    }
    sums.retain(|_, sum| sum.amount >= least);
    let first_large = |stack| frames(stack).into_iter().find(|it| sums.contains_key(&*it.name));
    let sum = &sums[&*heaviest(parts, first_large)?.0.name];
    Some((sum.frame, sum.amount))
}

/// The type that was allocated or thrown most, with its share.
pub fn usual_type<'a>(stacks: &[Stack<'a>]) -> Option<(&'a Frame, f64)> {
    let parts = Vec::from_iter(stacks.iter().map(|&it| (it, it.amount)));
    let (frame, amount) = heaviest(&parts, |stack| stack.leaf().filter(|it| it.is_type()))?;
    Some((frame, amount / parts.iter().map(|it| it.1).sum::<f64>()))
}

pub fn has_application(stack: Stack<'_>) -> bool {
    !application_frames(stack).is_empty()
}
