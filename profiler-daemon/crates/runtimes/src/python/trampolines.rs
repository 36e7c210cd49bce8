//! CPython 3.12 and later with `-X perf`.
//!
//! The interpreter then calls each Python function through a trampoline of its own, which the perf
//! map lists as `py::Cart.add:/srv/shop.py`. So a Python frame is a frame of generated code between
//! two native ones. On arm64 a trampoline keeps a frame pointer. On x86-64 it has one of two forms,
//! each of which may follow a 4-byte `endbr64`:
//!
//! ```text
//! 11 bytes:  sub $8,%rsp;                call;  add $8,%rsp;  ret
//!  8 bytes:  push %rbp; mov %rsp,%rbp;   call;  pop %rbp;     ret
//! ```

use binaries::unwind::{Next, RegisterRules, Rule, Saved};
use model::{Frame, FrameKind};
use sys::Pending;

use crate::{
    code_map::Code,
    frames::Frames,
    interface::{Interest, Resolved, Runtime, Site, by_frame_pointer},
    perf_map::PerfMapState,
};

pub const PREFIX: &str = "py::";

#[derive(Default)]
pub struct Trampolines {
    /// The rule at a trampoline's call. A forked child's map lacks the trampolines that it inherited.
    at_call: Option<Rule>,
}

impl Runtime for Trampolines {
    fn interest(&self, site: &Site<'_>) -> Interest {
        let is_trampoline = site.listed.is_some_and(|code| code.name.starts_with(PREFIX));
        Interest::in_generated_code(site, is_trampoline)
    }

    fn resolve(&mut self, site: &Site<'_>, frames: &mut Frames<'_>) -> Result<Resolved, Pending> {
        let address = site.position.address;
        let next = match site.listed {
            Some(code) if code.name.starts_with(PREFIX) => {
                Next::Rule(self.trampoline_rule(code, address))
            }
            Some(code) => by_frame_pointer(Some(code), address),
            None => Next::Rule(self.at_call.unwrap_or(Rule::FramePointer)),
        };
        Ok(Resolved { is_named: frames.push_code(site.listed, spell), next })
    }

    fn advice(&self, perf_map: PerfMapState) -> Option<String> {
        perf_map.advice("start Python 3.12 or later with -X perf, or with PYTHONPERFSUPPORT=1")
    }
}

impl Trampolines {
    fn trampoline_rule(&mut self, code: &Code, address: u64) -> Rule {
        let (body_len, first_instruction_len, frame_pointer) = match code.end - code.start {
            11 | 15 => (11, 4, Saved::Unchanged),
            8 | 12 => (8, 1, Saved::AtCfa(-16)),
            _ => return Rule::FramePointer,
        };
        let with_frame = Rule::Table(RegisterRules::with_frame(8, frame_pointer));
        self.at_call = Some(with_frame);
        let framed_code = code.end - body_len + first_instruction_len..code.end - 1;
        if framed_code.contains(&address) {
            with_frame
        } else {
            Rule::Table(RegisterRules::FRAMELESS)
        }
    }
}

fn spell(name: &str) -> Frame {
    let Some((function, path)) = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once(':'))
    else {
        return Frame::new(FrameKind::Managed, name, "jit", None);
    };
    let file = path.rsplit('/').next().unwrap_or(path);
    Frame::new(FrameKind::Managed, &format!("{PREFIX}{function}"), file, None)
}
