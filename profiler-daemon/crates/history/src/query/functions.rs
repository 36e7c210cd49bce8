//! Ranks functions.

use model::{Frame, FrameKind, Node, State};

use super::{Profile, States, Weight};

pub struct Function<'a> {
    pub frame: &'a Frame,
    pub own: Weight,
    pub own_states: States,
    pub total: Weight,
}

/// By their own time, then by their total.
pub fn rank_functions(profile: &Profile) -> Vec<Function<'_>> {
    let none = Weight::default();
    let mut functions: Vec<_> = profile
        .frames
        .iter()
        .map(|frame| Function { frame, own: none, own_states: States::default(), total: none })
        .collect();
    // A recursive function counts once for each stack.
    let mut last_seen_in = vec![usize::MAX; functions.len()];
    for (stack, entry) in profile.entries.iter().enumerate() {
        let path = || Node::path(&profile.nodes, entry.node);
        let first_of = |kinds: &[FrameKind]| {
            path().find(|&it| kinds.contains(&profile.frames[it as usize].kind))
        };
        // Every wait ends in the scheduler, so it belongs to the function that entered the kernel.
        let owner = match entry.state {
            State::Running => path().next(),
            _ => first_of(&[FrameKind::Native, FrameKind::Managed])
                .or_else(|| first_of(&[FrameKind::Kernel])),
        };
        if let Some(function) = owner.map(|frame| &mut functions[frame as usize]) {
            function.own += entry.weight;
            function.own_states[entry.state as usize] += entry.weight.nanos;
        }
        for frame in path() {
            let function = &mut functions[frame as usize];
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
