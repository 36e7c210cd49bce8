//! CPython 3.12 and later with `-X perf`: each Python function is called through a trampoline of
//! its own, which the perf map lists.

use binaries::unwind::{Recipe, Rule, Saved};
use model::{Frame, FrameKind};

use super::{Runtime, by_frame_pointer, perf_map_advice};
use crate::symbolize::{Code, PerfMapState};

const PREFIX: &str = "py::";

#[derive(Default)]
pub struct Python {
    /// The rule at a trampoline's call. A forked child's map lacks the trampolines that it inherited.
    at_call: Option<Rule>,
}

impl Runtime for Python {
    /// From `py::Cart.add:/srv/shop.py`.
    fn frame(&self, name: &str) -> Frame {
        match name.strip_prefix(PREFIX).and_then(|it| it.split_once(':')) {
            Some((function, path)) => Frame::new(
                FrameKind::Managed,
                &format!("{PREFIX}{function}"),
                path.rsplit('/').next().unwrap_or(path),
                None,
            ),
            None => Frame::new(FrameKind::Managed, name, "jit", None),
        }
    }

    /// A trampoline is `sub $8,%rsp; call; add $8,%rsp; ret` in 11 bytes or, in some releases,
    /// `push %rbp; mov %rsp,%rbp; call; pop %rbp; ret` in 8. Either may follow a 4-byte `endbr64`.
    fn rule(&mut self, code: Option<&Code>, address: u64) -> Rule {
        let Some(code) = code else { return self.at_call.unwrap_or(Rule::FramePointer) };
        let (body, first_instruction, frame_pointer) = match code.end - code.start {
            _ if !code.name.starts_with(PREFIX) => return by_frame_pointer(Some(code), address),
            11 | 15 => (11, 4, Saved::Unchanged),
            8 | 12 => (8, 1, Saved::AtCfa(-16)),
            _ => return Rule::FramePointer,
        };
        let with_frame = *self.at_call.insert(Rule::Table(Recipe::with_frame(8, frame_pointer)));
        let has_frame = (code.end - body + first_instruction..code.end - 1).contains(&address);
        if has_frame { with_frame } else { Rule::Table(Recipe::FRAMELESS) }
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map_advice(
            perf_map,
            "start Python 3.12 or later with -X perf, or with PYTHONPERFSUPPORT=1",
        )
    }
}
