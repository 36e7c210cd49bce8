//! The callers and callees of one function.

use std::cmp::Reverse;

use foldhash::HashMap;
use model::{Frame, Node};

use super::{Compared, Label, Pair, flame_view::identity};

pub struct Call<'a> {
    pub label: Label<'a>,
    pub weight: Pair,
    /// With recursion, a stack can hold the same call many times.
    last_seen_in: usize,
}

/// The callers, then the callees, each with the busiest first.
pub fn calls<'a>(compared: Compared<'a>, is_wanted: impl Fn(&Frame) -> bool) -> [Vec<Call<'a>>; 2] {
    let (mut callers, mut callees) = (HashMap::default(), HashMap::default());
    let mut stack = 0;
    for side in compared.sides() {
        let profile = side.profile;
        let Some(wanted) = profile.frames.iter().position(&is_wanted) else { continue };
        let frame = |frame: u32| Label::Frame(&profile.frames[frame as usize]);
        for entry in &profile.entries {
            stack += 1;
            let count = |calls: &mut HashMap<_, Call<'a>>, label| {
                let new = Call { label, weight: Pair::default(), last_seen_in: 0 };
                let call = calls.entry(identity(label)).or_insert(new);
                if std::mem::replace(&mut call.last_seen_in, stack) != stack {
                    call.weight += side.pair(entry.weight);
                }
            };
            let process = Label::Process(&profile.processes[entry.process as usize].process.name);
            let (mut path, mut callee) = (Node::path(&profile.nodes, entry.node).peekable(), None);
            while let Some(current) = path.next() {
                if current as usize == wanted {
                    count(&mut callers, path.peek().map_or(process, |&it| frame(it)));
                    callee.into_iter().for_each(|it| count(&mut callees, frame(it)));
                }
                callee = Some(current);
            }
        }
    }
    [callers, callees].map(|calls| {
        let mut calls: Vec<_> = calls.into_values().collect();
        calls.sort_unstable_by_key(|it| (Reverse(it.weight.both_nanos()), identity(it.label)));
        calls
    })
}
