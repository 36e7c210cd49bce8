//! Finds the code at an address, and decides whether it was there at the sample.

use std::{ops::Range, sync::Arc};

use binaries::{
    arch,
    unwind::{Position, RegisterRules, Rule},
};
use model::Reason;
use sys::{MILLISECOND, ProcDir, SECOND};

use super::{
    code::{self, Found, Part},
    layout::{self, Release},
    methods::{Method, Methods},
    sections::{Content, Section},
};
use crate::{
    dotnet::names,
    memory::{Cache, FrameList, Memory, Reader, Sample, Step},
    target::Target,
};

/// Code that can be freed has no serial number. It is named once it has stayed the same for this long,
/// or for longer in a process that has been seen to replace such code.
const SETTLED: u64 = 900 * MILLISECOND;
const SETTLED_AMID_REUSE: u64 = 8 * SECOND;

struct Known {
    part: Part,
    method: Option<Method>,
    /// For code that can be freed: the first and the last round in which it was there.
    seen: Option<(u64, u64)>,
}

impl Known {
    fn is_same(&self, other: &Self) -> bool {
        let name = |known: &Self| known.method.as_ref().map(|it| it.function.name().to_owned());
        (&self.part.code.addresses, self.part.method, name(self))
            == (&other.part.code.addresses, other.part.method, name(other))
    }
}

pub struct Clr {
    release: Release,
    ranges: u64,
    methods: Methods,
    parts: Cache<u64, Known>,
    round: u64,
    has_replaced_code: bool,
    stub: FrameList,
}

impl Reader for Clr {
    fn open(target: &Target, folder: &ProcDir, memory: &Memory<'_>) -> Result<Self, String> {
        let (release, ranges) = layout::find(&layout::runtime_exports(target, folder)?, memory)?;
        Ok(Self::new(target, release, ranges))
    }

    fn describe(&self) -> String {
        format!(".NET {}", self.release.major)
    }

    fn begin_round(&mut self, _: &Memory<'_>, now: u64) {
        self.round = now;
    }

    fn step(&mut self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Option<Step> {
        let address = at.address;
        let round = self.round;
        let is_current = |known: &&mut Known| {
            address < known.part.code.addresses.end
                && known.seen.is_none_or(|(_, last)| last == round)
        };
        if self.parts.last_up_to(address).filter(is_current).is_none() {
            match self.read(memory, address) {
                Some(Some(known)) => self.keep(known),
                Some(None) => return Some(self.in_stub(memory, sample, at)),
                None if self.is_unlisted_stub(memory, sample, address) => {
                    return Some(Step { is_lasting: false, ..self.in_stub(memory, sample, at) });
                }
                None => self.note_loss(memory, address),
            }
        }
        let known = self
            .parts
            .last_up_to(address)
            .filter(|known| address < known.part.code.addresses.end)?;
        let Known { part, method, seen } = &*known;

        let rules = part.code.rules(address, sample.code);
        let held = seen.is_none_or(|(first, last)| match self.has_replaced_code {
            true => last >= first + SETTLED_AMID_REUSE && (first..=last).contains(&sample.time),
            false => last >= first + SETTLED && sample.is_soon_after(last),
        });
        let frames = method.as_ref().filter(|_| held).map(|Method { function, lines }| {
            let after = lines.partition_point(|&(start, _)| {
                u64::from(start) <= address.wrapping_sub(part.method_start)
            });
            [function.at_line(lines[..after].last().map_or(0, |&(_, line)| line))].into()
        });
        let rule = match rules {
            Some(rules) if held => Rule::Table(rules),
            Some(rules) => Rule::Derived(rules),
            None => Rule::Stop(Reason::UnsupportedRule),
        };
        let has_code = at.is_caller || !sample.code.is_empty();
        Some(Step { is_lasting: seen.is_none() && has_code, ..Step::new(frames, rule) })
    }
}

impl Clr {
    pub(super) fn new(target: &Target, release: Release, ranges: u64) -> Self {
        Self {
            release,
            ranges,
            methods: Methods::new(target, release),
            parts: Cache::default(),
            round: 0,
            has_replaced_code: false,
            stub: Arc::new([names::stub().into()]),
        }
    }

    /// The runtime lists some stubs in no section. They are still there, and only jump on.
    fn is_unlisted_stub(&self, memory: &Memory<'_>, sample: &Sample<'_>, address: u64) -> bool {
        !self.has_replaced_code
            && arch::in_epilogue(sample.code, address, &(0..0)) == Some(RegisterRules::FRAMELESS)
            && memory.bytes(address, sample.code.len()).is_some_and(|code| code == sample.code)
            && Section::find(&self.release, memory, self.ranges, address).is_none()
            && memory.reads_left() > 0
    }

    /// Stubs have no unwind data. Most only jump on, and some push a register or two first.
    fn in_stub(&self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Step {
        let returns_to_code = |rules: &RegisterRules| {
            let address = sample.return_address(at, rules).flatten();
            address.and_then(|address| memory.follows_call(address)) == Some(true)
        };
        let rule = match at.is_caller {
            true => Some(Rule::FramePointer),
            false => {
                ([0, 8, 16].map(RegisterRules::after_pushes).into_iter().find(returns_to_code))
                    .map(Rule::Derived)
            }
        };
        let step = Step::new(Some(self.stub.clone()), rule.unwrap_or(Rule::OPAQUE));
        Step { is_lasting: rule.is_some(), ..step }
    }

    /// The inner `None` is for a stub.
    fn read(&mut self, memory: &Memory<'_>, address: u64) -> Option<Option<Known>> {
        let section = Section::find(&self.release, memory, self.ranges, address)?;
        let found = match section.content {
            Content::CodeHeap { heap } => code::in_code_heap(memory, section.start, heap, address)?,
            Content::ReadyToRun { module } => {
                code::in_ready_to_run(&self.release, memory, section.start, module, address)?
            }
            Content::Stubs => Found::Stub,
        };
        // Where code can be freed, what is left of a method can look like a stub.
        let Found::Part(part) = found else { return (!section.is_collectible).then_some(None) };
        let method = self.methods.read(memory, &part);
        let seen = section.is_collectible.then(|| (memory.now(), self.round));
        (method.is_some() || memory.reads_left() > 0).then_some(Some(Known { part, method, seen }))
    }

    fn keep(&mut self, mut new: Known) {
        let Range { start, end } = new.part.code.addresses;
        if let Some(former) = self.parts.get(&start).filter(|former| former.is_same(&new)) {
            new.seen = former.seen.map(|(first, _)| (first, self.round));
        } else {
            self.has_replaced_code |=
                self.parts.remove_overlapping(start, end, |it| it.part.code.addresses.end);
        }
        let method_bytes =
            new.method.as_ref().map_or(0, |it| it.function.bytes() + size_of_val(&*it.lines));
        let bytes = new.part.code.unwind_info.len() + method_bytes;
        self.parts.insert(start, new, bytes);
    }

    /// Nothing is at `address` now. Unless the process has ended, what was there has been freed.
    fn note_loss(&mut self, memory: &Memory<'_>, address: u64) {
        if !memory.is_gone() && memory.reads_left() > 0 {
            self.has_replaced_code |=
                self.parts.remove_overlapping(address, address.saturating_add(1), |it| {
                    it.part.code.addresses.end
                });
        }
    }
}
