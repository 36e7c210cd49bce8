//! Ranks functions.

use super::{Profile, Weight};
use crate::{
    profile::{Frame, FrameKind},
    store::Node,
};

pub struct Function<'a> {
    pub frame: &'a Frame,
    pub own: Weight,
    pub total: Weight,
}

/// By their own time, then by their total.
pub fn rank_functions(profile: &Profile) -> Vec<Function<'_>> {
    let none = Weight::default();
    let mut functions: Vec<_> =
        profile.frames.iter().map(|frame| Function { frame, own: none, total: none }).collect();
    // A recursive function counts once for each stack.
    let mut last_seen_in = vec![usize::MAX; functions.len()];
    for (stack, entry) in profile.entries.iter().enumerate() {
        for (depth, frame) in Node::path(&profile.nodes, entry.node).enumerate() {
            let function = &mut functions[frame as usize];
            if depth == 0 {
                function.own += entry.weight;
            }
            if std::mem::replace(&mut last_seen_in[frame as usize], stack) != stack {
                function.total += entry.weight;
            }
        }
    }
    functions.retain(|function| function.frame.kind != FrameKind::Marker);
    functions.sort_unstable_by_key(|it| {
        (std::cmp::Reverse((it.own.nanos, it.total.nanos)), &it.frame.name)
    });
    functions
}
