//! Tells the kinds of frame apart.

use std::ops::RangeInclusive;

use binaries::unwind::{Position, RegisterRules, Rule};
use model::{Frame, FrameKind, Reason};
use sys::ProcDir;

use super::{
    blobs::{Blobs, Kind},
    compressed::Coding,
    layout::InterpreterLayout,
    methods::Methods,
    scopes::ScopeReader,
    tables::Tables,
    unloading::Unloading,
};
use crate::{
    jvm::names,
    memory::{FrameList, Memory, Reader, Sample, Step, find_exports},
    target::Target,
};

/// The tables give offsets but not what they mean, which a later release may change.
const KNOWN_RELEASES: RangeInclusive<u64> = 8..=25;

pub struct Hotspot {
    release: u64,
    blobs: Blobs,
    pub(super) methods: Methods,
    pub(super) scopes: ScopeReader,
    pub(super) unloading: Unloading,
    /// When the greatest compile id of the earlier rounds was read, and that id.
    pub(super) earlier: (u64, i64),
    pub(super) interpreter: InterpreterLayout,
    /// For the interpreter when it is between methods.
    pub(super) interpreter_frames: FrameList,
    /// Where the outermost Java frame returns to, and the variable that says so once the JVM is up.
    call_stub_return: Option<u64>,
    call_stub_variable: u64,
}

impl Hotspot {
    pub(super) fn with_tables(
        tables: &Tables,
        release: u64,
        target: &Target,
        memory: &Memory<'_>,
    ) -> Option<Self> {
        let coding = Coding { avoids_zero: release >= 20 };
        let interpreter = Frame::new(FrameKind::Managed, "[stub] Interpreter", names::MODULE, None);
        Some(Self {
            release,
            blobs: Blobs::new(tables, memory)?,
            methods: Methods::new(tables, coding)?,
            scopes: ScopeReader::new(tables, coding)?,
            unloading: Unloading::new(tables, memory, target.start_time)?,
            earlier: (0, 0),
            interpreter: InterpreterLayout::of(release),
            interpreter_frames: [interpreter.into()].into(),
            call_stub_return: None,
            call_stub_variable: tables.address("StubRoutines::_call_stub_return_address")?,
        })
    }

    /// Whether generated code can return to `address`.
    pub(super) fn returns_to(&mut self, memory: &Memory<'_>, address: u64) -> bool {
        if !self.blobs.heaps.contains(address) {
            return false;
        }
        let Some((blob, _)) = self.blobs.find(memory, &mut self.methods, address - 1) else {
            return memory.is_gone();
        };
        match &blob.kind {
            // It pushes a return address and jumps.
            Kind::Interpreter => true,
            Kind::Compiled(code) if code.deopt_handlers.contains(&Some(address)) => true,
            _ => memory.follows_call(address).unwrap_or_else(|| memory.is_gone()),
        }
    }
}

impl Reader for Hotspot {
    fn open(target: &Target, folder: &ProcDir, memory: &Memory<'_>) -> Result<Self, String> {
        const UNKNOWN: &str = "this JVM does not describe its memory as HotSpot does";
        let exports = find_exports(target, folder, &["libjvm.so"], "gHotSpotVMStructs")?;
        let tables = Tables::read(|name| exports.address(name), memory).ok_or(UNKNOWN)?;
        // Up to JDK 8, the number is HotSpot's own.
        let release = match tables
            .address("Abstract_VM_Version::_vm_major_version")
            .and_then(|it| memory.u32(it))
        {
            Some(25) if tables.address("CodeCache::_heap").is_some() => 8,
            number => number.ok_or(UNKNOWN)?,
        };
        if !KNOWN_RELEASES.contains(&release) {
            return Err(format!("this profiler does not know the memory of JDK {release}"));
        }
        Ok(Self::with_tables(&tables, release, target, memory).ok_or(UNKNOWN)?)
    }

    fn describe(&self) -> String {
        format!("HotSpot {}", self.release)
    }

    fn begin_round(&mut self, memory: &Memory<'_>, now: u64) {
        self.earlier = self.blobs.newest;
        self.blobs.round = now;
        self.call_stub_return =
            self.call_stub_return.or_else(|| memory.pointer(self.call_stub_variable));
        self.unloading.update(memory, now);
        self.methods.begin_round(now, self.unloading.has_happened);
    }

    fn step(&mut self, memory: &Memory<'_>, sample: &Sample<'_>, at: Position) -> Option<Step> {
        if !self.blobs.heaps.contains(at.address) {
            return None;
        }
        if at.is_caller && Some(at.address + 1) == self.call_stub_return {
            return Some(Step::hidden(Rule::Table(RegisterRules::FRAME_POINTER)));
        }
        self.methods.sample_time = sample.time;
        let blob = self.blobs.find(memory, &mut self.methods, at.address);
        let round = self.blobs.round;
        // Since a blob was last seen, other methods may have come and gone at its place.
        let blob = blob.filter(|&(_, last_seen)| {
            last_seen == round
                || sample.is_soon_after(last_seen) && !self.unloading.is_frequent_after(sample.time)
        });
        let step = blob.and_then(|(blob, last_seen)| match &blob.kind {
            Kind::Interpreter => Some(self.interpreted(memory, sample, at)),
            Kind::Compiled(code) => {
                self.compiled(memory, sample, at, &blob, code, last_seen == round)
            }
            Kind::Stub { switches_stacks, .. }
                if at.is_caller
                    && (*switches_stacks || !self.returns_to(memory, at.address + 1)) =>
            {
                Some(Step::hidden(Rule::Stop(Reason::StackSwitch)))
            }
            Kind::Stub { frames, is_adapter, .. } => {
                let rule = self.stub_rule(memory, sample, at, &blob, *is_adapter);
                Some(Step::new(Some(frames.clone()), rule))
            }
        });
        Some(step.unwrap_or(Step::new(None, Rule::OPAQUE)))
    }
}
