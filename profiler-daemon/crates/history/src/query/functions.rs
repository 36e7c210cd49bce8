//! The self time and total time of each function.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Frame, FrameKind, Node, ThreadState};

use super::profile::{Entry, Profile, StateTimes, Weight};

pub struct Function<'a> {
    pub frame: &'a Frame,
    pub self_weight: Weight,
    pub self_states: StateTimes,
    pub total_weight: Weight,
}

/// Sorted by self time, then by total time.
pub fn rank_functions(profile: &Profile) -> Vec<Function<'_>> {
    let functions = profile.frames.iter().map(|frame| Function {
        frame,
        self_weight: Weight::default(),
        self_states: StateTimes::default(),
        total_weight: Weight::default(),
    });
    let mut functions: Vec<_> = functions.collect();
    // A recursive function counts once for each stack.
    let mut last_stack = vec![usize::MAX; functions.len()];
    for (stack, entry) in profile.entries.iter().enumerate() {
        if let Some(frame) = self_frame(profile, entry) {
            let function = &mut functions[frame as usize];
            function.self_weight += entry.weight;
            function.self_states[entry.state as usize] += entry.weight.nanos;
        }
        for frame in Node::path(&profile.nodes, entry.node) {
            if last_stack[frame as usize] != stack {
                last_stack[frame as usize] = stack;
                functions[frame as usize].total_weight += entry.weight;
            }
        }
    }
    functions.retain(|function| function.frame.kind != FrameKind::Marker);
    functions.sort_unstable_by_key(|function| {
        (Reverse((function.self_weight.nanos, function.total_weight.nanos)), &function.frame.name)
    });
    functions
}

/// Those that were allocated or thrown, the most first.
pub fn rank_types(profile: &Profile) -> Vec<Function<'_>> {
    let mut weights = BTreeMap::<u32, Weight>::new();
    for entry in profile.entries.iter().filter(|_| profile.selection.sample_type.is_some()) {
        let leaf = Node::path(&profile.nodes, entry.node).next();
        if let Some(leaf) = leaf.filter(|&it| profile.frames[it as usize].is_type()) {
            *weights.entry(leaf).or_default() += entry.weight;
        }
    }
    let types = weights.into_iter().map(|(frame, weight)| Function {
        frame: &profile.frames[frame as usize],
        self_weight: weight,
        self_states: StateTimes::default(),
        total_weight: weight,
    });
    let mut types: Vec<_> = types.collect();
    types.sort_by_key(|it| (Reverse(it.self_weight.nanos), &it.frame.name));
    types
}

/// The frame that gets the entry's self time. For a CPU sample that is the leaf. Every wait ends in
/// the scheduler, so a wait goes to the function that entered the kernel.
fn self_frame(profile: &Profile, entry: &Entry) -> Option<u32> {
    let path = || Node::path(&profile.nodes, entry.node);
    let innermost = |kinds: &[FrameKind]| {
        path().find(|&frame| kinds.contains(&profile.frames[frame as usize].kind))
    };
    match entry.state {
        ThreadState::Running => path().find(|&frame| !profile.frames[frame as usize].is_type()),
        _ => innermost(&[FrameKind::Native, FrameKind::Managed])
            .or_else(|| innermost(&[FrameKind::Kernel])),
    }
}
