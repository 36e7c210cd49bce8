//! Tells the kinds of frame apart, and decides whether what is in memory now held at the sample.

use std::{ops::Range, sync::Arc};

use binaries::{
    arch,
    unwind::{Position, RegisterRules, Rule},
};
use foldhash::HashMap;
use sys::ProcDir;

use super::{
    code::{self, Code, Tier},
    functions::{Functions, Shared},
    layout::{Heap, Layout, object, offset},
};
use crate::{
    memory::{Cache, FrameList, Memory, Reader, Sample, Step, find_exports, unknown_frame},
    node::{
        frame::{CONVENTION, Slots},
        names,
    },
    target::Target,
};

const MAX_INTERPRETED: usize = 4096;
const ISOLATE_EXPORT: &str = "_ZN2v87Isolate10GetCurrentEv";

/// What has been found at an address.
struct Seen<T> {
    what: T,
    first_seen: u64,
    /// The last round in which it was still there.
    checked_at: u64,
    /// That of the last frame that was known to run it.
    closure: Option<u64>,
    /// Whether other code was known at its place before.
    has_replaced: bool,
}

impl<T> Seen<T> {
    fn new(what: T, memory: &Memory<'_>, round: u64) -> Self {
        Self {
            what,
            first_seen: memory.now(),
            checked_at: round,
            closure: None,
            has_replaced: false,
        }
    }
}

pub struct V8 {
    target: Target,
    layout: Layout,
    functions: Functions,
    /// The executable mappings, each with whether it holds generated code, and when they were read.
    pub(super) regions: Vec<(Range<u64>, bool)>,
    regions_read_at: u64,
    bytecodes: Cache<u64, Seen<Arc<Shared>>>,
    codes: Cache<u64, Seen<Arc<Code>>>,
    /// The frames of optimised code, by its id and the address.
    optimised: Cache<(u32, u64), FrameList>,
    /// Those of modules' bytecode that this round has found, by its address and the offset.
    interpreted: HashMap<(u64, Option<u64>), FrameList>,
    /// When the greatest id of optimised code was read, and that id: before this round, and so far.
    earlier: (u64, u32),
    newest: (u64, u32),
    regular_expression: FrameList,
}

impl Reader for V8 {
    fn open(target: &Target, folder: &ProcDir, memory: &Memory<'_>) -> Result<Self, String> {
        let exports = find_exports(target, folder, &["libnode.so"], ISOLATE_EXPORT)?;
        Ok(Self::new(target, Layout::read(&exports, memory)?))
    }

    fn describe(&self) -> String {
        let (major, minor) = self.layout.release.version;
        format!("V8 {major}.{minor}")
    }

    fn begin_round(&mut self, _: &Memory<'_>, now: u64) {
        self.earlier = self.newest;
        self.functions.round = now;
        self.interpreted = HashMap::default();
    }

    fn step(&mut self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Option<Step> {
        let unframed = sample.registers.and_then(|_| arch::outside_own_frame(sample.code));
        let slots = Slots::new(sample.stack, at).filter(|_| unframed.is_none());
        let rule = unframed.map_or(Rule::FramePointer, Rule::Table);
        if self.is_generated(at.address)? {
            return Some(self.generated(memory, sample, at, slots, rule));
        }
        match slots {
            // Below this lies C++, which need not keep a frame pointer.
            Some(slots) if slots.is_entry() => None,
            Some(slots) if slots.closure().is_some() => {
                Some(self.builtin(memory, sample, at, slots))
            }
            _ => Some(Step::hidden(rule)),
        }
    }
}

impl V8 {
    pub(super) fn new(target: &Target, layout: Layout) -> Self {
        Self {
            target: target.clone(),
            layout,
            functions: Functions::default(),
            regions: vec![],
            regions_read_at: 0,
            bytecodes: Cache::default(),
            codes: Cache::default(),
            optimised: Cache::default(),
            interpreted: HashMap::default(),
            earlier: (0, 0),
            newest: (0, 0),
            regular_expression: [names::regular_expression().into()].into(),
        }
    }

    /// `None` if `address` is in no code at all.
    fn is_generated(&mut self, address: u64) -> Option<bool> {
        if self.region(address).is_none() && self.regions_read_at != self.functions.round {
            self.regions_read_at = self.functions.round;
            let regions = self.target.folder()?.regions().ok().filter(|all| !all.is_empty())?;
            self.regions = regions.iter().map(|it| (it.start..it.end, it.is_memory())).collect();
        }
        self.region(address)
    }

    fn region(&self, address: u64) -> Option<bool> {
        let index = self.regions.partition_point(|(addresses, _)| addresses.end <= address);
        self.regions.get(index).filter(|(addresses, _)| addresses.contains(&address)).map(|it| it.1)
    }

    /// A builtin runs, and the frame pointer is that of a function: its own, its caller's, or that of
    /// the function that it interprets.
    fn builtin(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        slots: Slots<'_>,
    ) -> Step {
        let is_own = |closure| {
            let shared = memory.object(closure + self.layout.release.closure_shared)?;
            let script = memory.object(shared + self.layout.release.shared_script)?;
            Some(
                memory.type_of(shared)? == self.layout.shared_type
                    && memory.type_of(script)? != self.layout.script_type,
            )
        };
        if !at.is_caller && slots.closure().and_then(is_own) != Some(true) {
            let pushed = |words| {
                let rules = RegisterRules::after_pushes(8 * words);
                Some((rules, self.region(sample.return_address(at, &rules)??)?))
            };
            if let Some((rules, true)) = (0..=CONVENTION.max_pushed_words).find_map(pushed)
                && !sample.has_saved_link(at)
            {
                return Step::hidden(Rule::Derived(rules));
            }
            return Step::new(self.unoptimised(memory, sample, slots), Rule::FramePointer);
        }
        let frames = self.unoptimised(memory, sample, slots).unwrap_or_default();
        Step::new(Some(frames), Rule::FramePointer)
    }

    fn generated(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        slots: Option<Slots<'_>>,
        rule: Rule,
    ) -> Step {
        // An interpreted frame has a copy of the interpreter's entry, if Node was asked for that.
        let is_interpreted = at.is_caller && slots.is_some_and(|it| it.bytecode_offset().is_some());
        let Some(code) = self.code_at(memory, at.address) else {
            let frames = slots
                .filter(|_| is_interpreted)
                .and_then(|it| self.unoptimised(memory, sample, it));
            return Step::new(frames, rule);
        };
        let called_closure = sample.register(CONVENTION.closure_register).and_then(object);
        let frames = match &code.tier {
            Tier::RegularExpression => Some(self.regular_expression.clone()),
            Tier::Baseline { bytecode } => {
                match slots.filter(|it| it.bytecode() == Some(*bytecode)) {
                    Some(slots) => self.unoptimised(memory, sample, slots),
                    None if at.address - code.addresses.start
                        < CONVENTION.baseline_prologue_bytes =>
                    {
                        let function =
                            self.function_of(memory, sample, *bytecode, called_closure, [None; 2]);
                        let frames = function.map(|function| [function.frame(None)].into());
                        let frameless = Rule::Derived(RegisterRules::FRAMELESS);
                        let rule = if CONVENTION.baseline_sets_pointer { rule } else { frameless };
                        return Step::new(frames.or(Some(Arc::default())), rule);
                    }
                    None => slots.and_then(|slots| self.unoptimised(memory, sample, slots)),
                }
            }
            Tier::Optimised { function, id } => {
                let closure = slots.and_then(Slots::closure).or(called_closure);
                self.held(memory, sample, at, &code, closure)
                    .then(|| self.optimised_frames(memory, &code, function, *id, at.address))
            }
        };
        Step::new(frames, rule)
    }

    /// The code that holds `address` now or, if none does, that which was last seen there.
    fn code_at(&mut self, memory: &Memory<'_>, address: u64) -> Option<Arc<Code>> {
        let now = self.functions.round;
        let mut former = None;
        if let Some(seen) =
            self.codes.last_up_to(address).filter(|it| address < it.what.addresses.end)
        {
            if seen.checked_at == now || seen.what.is_there(&self.layout, memory) {
                seen.checked_at = now;
                return Some(seen.what.clone());
            }
            former = Some(seen.what.clone());
        }
        let Some(code) = Code::search(&self.layout, memory, &mut self.functions, address) else {
            return former;
        };
        let Range { start, end } = code.addresses;
        if let Tier::Optimised { id, .. } = code.tier
            && id > self.newest.1
        {
            self.newest = (memory.now(), id);
        }
        let code = Arc::new(code);
        let has_replaced = self.codes.remove_overlapping(start, end, |it| it.what.addresses.end);
        let seen = Seen { has_replaced, ..Seen::new(code.clone(), memory, now) };
        self.codes.insert(start, seen, size_of::<Code>());
        Some(code)
    }

    /// Whether the sample ran this optimised code, and not other code at its address.
    fn held(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        at: Position,
        code: &Code,
        closure: Option<u64>,
    ) -> bool {
        let Tier::Optimised { function, id } = &code.tier else { return false };
        let Some(seen) = self.codes.get_mut(&code.addresses.start) else { return false };
        let is_permanent = self.functions.is_permanent(&function.script);
        let held = if seen.checked_at != self.functions.round {
            is_permanent && is_last_known(seen, memory, sample, closure)
        } else if seen.first_seen <= sample.time
            || self.earlier.0 <= sample.time && *id <= self.earlier.1
        {
            true
        } else {
            // A closure that has moved leaves this member behind, until its place is used again.
            let shared =
                closure.and_then(|it| memory.object(it + self.layout.release.closure_shared));
            let is_witnessed = shared == Some(function.address);
            is_witnessed && self.functions.was_loaded(&function.script, sample.time)
                || is_permanent
                    && at.is_caller
                    && !seen.has_replaced
                    && memory.follows_call(at.address + 1) == Some(true)
        };
        seen.closure = if held { closure } else { seen.closure };
        held
    }

    fn optimised_frames(
        &mut self,
        memory: &Memory<'_>,
        code: &Code,
        function: &Shared,
        id: u32,
        address: u64,
    ) -> FrameList {
        if let Some(known) = self.optimised.get(&(id, address)) {
            return known.clone();
        }
        let is_there = code.is_there(&self.layout, memory);
        match is_there
            .then(|| code.frames(&self.layout, memory, &mut self.functions, function, address))
            .flatten()
        {
            Some(frames) => {
                self.optimised.insert((id, address), frames.clone(), 16 + size_of_val(&*frames));
                frames
            }
            // The functions that are inlined here cannot be read any more.
            None => [unknown_frame(), function.frame(None)].into(),
        }
    }

    /// An interpreted frame, or one of baseline code.
    fn unoptimised(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        slots: Slots<'_>,
    ) -> Option<FrameList> {
        let bytecode = slots.bytecode()?;
        let key = (bytecode, slots.bytecode_offset());
        if let Some(frames) = self.interpreted.get(&key) {
            return Some(frames.clone());
        }
        let function =
            self.function_of(memory, sample, bytecode, slots.closure(), slots.feedback())?;
        // The slot counts from the tagged pointer to the array.
        let offset = slots
            .bytecode_offset()
            .and_then(|it| (it + 1).checked_sub(self.layout.release.bytecode_start));
        let position =
            offset.and_then(|it| code::bytecode_position(&self.layout, memory, bytecode, it));
        let frames: FrameList = [function.frame(position)].into();
        let is_there =
            self.bytecodes.get(&bytecode).is_some_and(|it| it.checked_at == self.functions.round);
        if is_there
            && self.functions.is_permanent(&function.script)
            && self.interpreted.len() < MAX_INTERPRETED
        {
            self.interpreted.insert(key, frames.clone());
        }
        Some(frames)
    }

    /// The function whose bytecode this was at the time of the sample.
    fn function_of(
        &mut self,
        memory: &Memory<'_>,
        sample: &Sample<'_>,
        bytecode: u64,
        closure: Option<u64>,
        feedback: [Option<u64>; 2],
    ) -> Option<Arc<Shared>> {
        let Self { layout, functions, bytecodes, .. } = self;
        let now = functions.round;
        let owns = |shared| code::bytecode_of_function(layout, memory, shared) == Some(bytecode);
        let is_settled = bytecodes.get(&bytecode).is_some_and(|seen| {
            seen.checked_at == now && functions.is_permanent(&seen.what.script)
        });
        if !is_settled {
            let vectors = feedback.map(|vector| (vector, offset::FEEDBACK_SHARED));
            let members = [(closure, layout.release.closure_shared), vectors[0], vectors[1]];
            let mut witnessed =
                members.into_iter().filter_map(|(object, offset)| memory.object(object? + offset));
            // A function that is dead can look alive, so the frame's own objects come first.
            let former = bytecodes.get(&bytecode).map(|seen| seen.what.clone());
            let former = former.filter(|function| functions.is_permanent(&function.script));
            let owner = match witnessed.find(|&shared| owns(shared)) {
                Some(shared) => Some(functions.get(layout, memory, shared)?),
                None => {
                    former.filter(|it| Functions::is_there(layout, memory, it) && owns(it.address))
                }
            };
            match (owner, bytecodes.get_mut(&bytecode)) {
                (Some(owner), Some(seen)) if owner.is_same(&seen.what) => seen.checked_at = now,
                (Some(owner), _) => bytecodes.insert(bytecode, Seen::new(owner, memory, now), 0),
                (None, Some(seen)) if functions.is_permanent(&seen.what.script) => {}
                (None, _) => return None,
            }
        }
        let seen = bytecodes.get_mut(&bytecode)?;
        let function = seen.what.clone();
        let held = match seen.checked_at == now {
            // Bytecode moves only in a full collection, and other bytecode hardly ever starts just there.
            true => seen.first_seen <= sample.time || functions.is_permanent(&function.script),
            false => {
                functions.is_permanent(&function.script)
                    && is_last_known(seen, memory, sample, closure)
            }
        };
        seen.closure = if held { closure } else { seen.closure };
        held.then_some(function)
    }
}

/// For code that is gone: whether it was there before the sample, and nothing suggests that other
/// code was there at the sample.
fn is_last_known<T>(
    seen: &Seen<T>,
    memory: &Memory<'_>,
    sample: &Sample<'_>,
    closure: Option<u64>,
) -> bool {
    seen.first_seen <= sample.time
        && sample.is_soon_after(seen.checked_at)
        && (memory.is_gone() || closure.is_some() && seen.closure == closure)
}
