//! The callers and callees of one function.

use std::cmp::Reverse;

use foldhash::HashMap;
use model::{Frame, Node};

use super::{
    compare::{Compared, ComparedWeight},
    label::Label,
};

pub struct Call<'a> {
    pub label: Label<'a>,
    pub weight: ComparedWeight,
    /// A recursive stack can hold the same call many times, and must count once.
    last_stack: usize,
}

#[derive(Default)]
struct Calls<'a>(HashMap<(&'a str, Option<&'a Frame>), Call<'a>>);

/// The callers, then the callees, each with the busiest first.
pub fn calls<'a>(compared: Compared<'a>, is_wanted: impl Fn(&Frame) -> bool) -> [Vec<Call<'a>>; 2] {
    let mut callers = Calls::default();
    let mut callees = Calls::default();
    let mut stack = 0;
    for side in compared.sides() {
        let profile = side.profile;
        let Some(wanted) = profile.frames.iter().position(&is_wanted) else { continue };
        let label = |frame: u32| Label::Frame(&profile.frames[frame as usize]);
        for entry in &profile.entries {
            stack += 1;
            let weight = side.weigh(entry.weight);
            let process = Label::Process(&profile.processes[entry.process as usize].process.name);
            let mut path = Node::path(&profile.nodes, entry.node).peekable();
            let mut callee = None;
            while let Some(frame) = path.next() {
                if frame as usize == wanted {
                    let caller = path.peek().copied().map_or(process, label);
                    callers.add(caller, stack, weight);
                    if let Some(callee) = callee {
                        callees.add(label(callee), stack, weight);
                    }
                }
                callee = Some(frame);
            }
        }
    }
    [callers.busiest_first(), callees.busiest_first()]
}

impl<'a> Calls<'a> {
    fn add(&mut self, label: Label<'a>, stack: usize, weight: ComparedWeight) {
        let new = Call { label, weight: ComparedWeight::default(), last_stack: 0 };
        let call = self.0.entry(label.key()).or_insert(new);
        if call.last_stack != stack {
            call.last_stack = stack;
            call.weight += weight;
        }
    }

    fn busiest_first(self) -> Vec<Call<'a>> {
        let mut calls: Vec<_> = self.0.into_values().collect();
        calls.sort_unstable_by_key(|call| (Reverse(call.weight.width()), call.label.key()));
        calls
    }
}
