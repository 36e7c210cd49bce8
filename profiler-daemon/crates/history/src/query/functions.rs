//! The self time and total time of each function.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Frame, FrameKind, Node, ThreadState};

use super::{
    profile::{Entry, Profile, StateTimes, Weight},
    waiters::{Classified, application, idle_frame, runtime_frame},
};

pub struct Function<'a> {
    pub frame: &'a Frame,
    pub self_weight: Weight,
    pub self_states: StateTimes,
    pub total_weight: Weight,
}

impl<'a> Function<'a> {
    fn new(frame: &'a Frame) -> Self {
        let none = Weight::default();
        Self { frame, self_weight: none, self_states: StateTimes::default(), total_weight: none }
    }

    fn add_self(&mut self, entry: &Entry) {
        self.self_weight += entry.weight;
        self.self_states[entry.state as usize] += entry.weight.nanos;
    }
}

/// Sorted by self time, then by total time.
pub fn rank_functions(profile: &Profile) -> Vec<Function<'_>> {
    rank_entries(profile, profile.entries.iter().map(|entry| (entry, self_frame(profile, entry))))
}

/// With thread time: the functions again, but without idle threads, and with each wait as the self
/// time of the application's function.
pub fn rank_waiters(profile: &Profile) -> Vec<Function<'_>> {
    if !profile.selection.thread_time {
        return vec![];
    }
    let frames = Vec::from_iter(profile.frames.iter().map(Classified::new));
    let entries = profile.entries.iter().filter_map(|entry| {
        if entry.state == ThreadState::Running {
            return Some((entry, self_frame(profile, entry)));
        }
        let (path, stack) = classified(profile, &frames, entry);
        let waiter = application(&stack).or_else(|| runtime_frame(&stack)).map(|index| path[index]);
        idle_frame(&stack).is_none().then(|| (entry, waiter.or(self_frame(profile, entry))))
    });
    let mut functions = rank_entries(profile, entries);
    functions.retain(|function| function.total_weight.nanos > 0);
    functions
}

/// The time that `rank_waiters` leaves out, by the function in which it is spent.
pub fn rank_idle(profile: &Profile) -> Vec<Function<'_>> {
    if !profile.selection.thread_time {
        return vec![];
    }
    let frames = Vec::from_iter(profile.frames.iter().map(Classified::new));
    rank_by(profile, |entry| {
        let (path, stack) = classified(profile, &frames, entry);
        idle_frame(&stack).map(|index| path[index])
    })
}

/// The entry's stack from its leaf, as numbers and as items of `frames`.
fn classified<'a>(
    profile: &Profile,
    frames: &[Classified<'a>],
    entry: &Entry,
) -> (Vec<u32>, Vec<Classified<'a>>) {
    Node::path(&profile.nodes, entry.node).map(|frame| (frame, frames[frame as usize])).unzip()
}

/// Each entry comes with the frame that gets its self time.
fn rank_entries<'a>(
    profile: &'a Profile,
    entries: impl Iterator<Item = (&'a Entry, Option<u32>)>,
) -> Vec<Function<'a>> {
    let mut functions: Vec<_> = profile.frames.iter().map(Function::new).collect();
    // A recursive function counts once for each stack.
    let mut last_stack = vec![usize::MAX; functions.len()];
    for (stack, (entry, own)) in entries.enumerate() {
        if let Some(frame) = own {
            functions[frame as usize].add_self(entry);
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
    if profile.selection.sample_type.is_none() {
        return vec![];
    }
    rank_by(profile, |entry| {
        let leaf = Node::path(&profile.nodes, entry.node).next();
        leaf.filter(|&it| profile.frames[it as usize].is_type())
    })
}

/// The names of threads, if the stacks start with those. The busiest comes first.
pub fn rank_threads(profile: &Profile) -> Vec<Function<'_>> {
    if !profile.selection.view.threads {
        return vec![];
    }
    rank_by(profile, |entry| Node::path(&profile.nodes, entry.node).last())
}

/// Gives all the time of each entry to one of its frames.
fn rank_by(profile: &Profile, owner: impl Fn(&Entry) -> Option<u32>) -> Vec<Function<'_>> {
    let mut owners = BTreeMap::new();
    for entry in &profile.entries {
        let Some(frame) = owner(entry) else { continue };
        let new = || Function::new(&profile.frames[frame as usize]);
        let function = owners.entry(frame).or_insert_with(new);
        function.add_self(entry);
        function.total_weight += entry.weight;
    }
    let mut owners = Vec::from_iter(owners.into_values());
    owners.sort_by_key(|it| (Reverse(it.self_weight.nanos), &it.frame.name));
    owners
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
