//! From one sample to its frames: joins the unwinder to a process's mappings, binaries and runtimes.

use std::{ops::Range, rc::Rc};

use binaries::{
    Binary, WorkBudget, arch,
    unwind::{self, Next, Position, Rule},
};
use model::{Counts, Frame, FrameKind, Reason};
use profiler_common::bound;
use runtimes::{Attach, CodeKind, Host, KindSet, Registry, Resolved, Site, UnnamedCode};
use sys::{MemoryCopy, Pending, ReadBudget};

use crate::{
    input::Sample,
    process::{Backing, Files, Mapping, Mappings, RecordLog, Sampled},
};

/// Each frame is compared with this many binaries at most, before its mapping is looked up.
const MAX_ENTERED: usize = 16;
const WORK_PER_MAPPING: usize = 200;

/// A frame of generated code that has no name yet.
#[derive(Clone)]
pub struct UnnamedFrame {
    /// Its place among the frames.
    pub index: usize,
    pub code: UnnamedCode,
}

/// The result of a walk. Its vectors are used again for each sample.
#[derive(Default)]
pub struct Stack {
    /// Leaf first.
    pub frames: Vec<Rc<Frame>>,
    pub unnamed: Vec<UnnamedFrame>,
    /// An address was in no mapping that is known to have held.
    pub missed_mapping: bool,
}

/// A sample, and what is known of its process.
pub struct Subject<'a> {
    pub sample: Sample<'a>,
    pub process: &'a mut Sampled,
    pub mappings: &'a Mappings,
    /// For a sample that has waited: the mappings as they were known when it was drained.
    pub earlier_mappings: Option<&'a Mappings>,
    pub log: &'a RecordLog,
    pub read_budget: &'a ReadBudget,
    pub work_budget: &'a WorkBudget,
    /// For losses that belong to no one sample.
    pub counts: &'a mut Counts,
    /// Whether the sample can be set aside until a worker is done.
    pub may_wait: bool,
}

impl Subject<'_> {
    /// Passes on a job that is worth waiting for. Otherwise the walk must go on without its result.
    fn wait_for<T>(&self, outcome: Result<T, Pending>) -> Result<Option<T>, Pending> {
        match outcome {
            Err(pending) if self.may_wait && pending.is_worth_waiting() => Err(pending),
            outcome => Ok(outcome.ok()),
        }
    }
}

/// A binary that the current stack has passed through.
struct Entered {
    addresses: Range<u64>,
    /// Add this to an address to get the one that the binary's tables use.
    bias: u64,
    binary: Rc<Binary>,
}

pub struct Walker {
    pub stack: Stack,
    pub files: Files,
    host: Host,
    registry: Registry,
    attach: Attach,
    entered: Vec<Entered>,
    /// For each frame that the unwinder has visited, how many of ours there were after it. A
    /// runtime can give any number for one.
    ends: Vec<usize>,
    /// The runtimes of the current process that are offered native frames.
    native_claimants: KindSet,
    /// Room for `likely_frames`.
    likely: Vec<u64>,
}

impl Stack {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.unnamed.clear();
        self.missed_mapping = false;
    }

    /// Cuts the end of a kernel chain from a switch: our own program, and what every wait has.
    pub fn drop_scheduler_frames(&mut self) {
        let is_named = |frame: &Rc<Frame>, name| &*frame.name == name;
        if let Some(last) = self.frames.iter().position(|frame| is_named(frame, "__schedule")) {
            let has_wrapper =
                self.frames.get(last + 1).is_some_and(|next| is_named(next, "schedule"));
            self.frames.drain(..=last + usize::from(has_wrapper));
        }
    }

    fn truncate(&mut self, len: usize) {
        self.frames.truncate(len);
        self.unnamed.retain(|unnamed| unnamed.index < len);
    }
}

impl Walker {
    pub fn new(files: Files, host: Host, registry: Registry, attach: Attach) -> Self {
        Self {
            stack: Stack::default(),
            files,
            host,
            registry,
            attach,
            entered: vec![],
            ends: vec![],
            native_claimants: KindSet::default(),
            likely: vec![],
        }
    }

    /// Appends the user frames. Gives the stack pointer at the thread's start if that was reached.
    pub fn user_stack(&mut self, subject: &mut Subject<'_>) -> Result<Option<u64>, Pending> {
        let Sample { header, stack, user_chain, .. } = subject.sample;
        // Kernel threads, io_uring workers and exiting tasks have no user side.
        if header.task.start_stack == 0 || header.registers.sp == 0 {
            return Ok(None);
        }
        let input = unwind::Input {
            registers: &header.registers,
            stack_start: header.stack_start,
            stack,
            cut_by: match header.bound {
                bound::CAP => Some(Reason::CopyCap),
                bound::HINT => Some(Reason::StaleHint),
                _ => None,
            },
            initial_sp: header.task.start_stack,
            chain: user_chain,
        };
        let kernel_frames = self.stack.frames.len();
        self.ends.clear();
        self.note_runtimes(subject.mappings.runtimes, subject.process);
        let outcome = unwind::unwind(&input, |position| {
            let next = self.visit(position, subject)?;
            if next.is_some() {
                self.ends.push(self.stack.frames.len());
            }
            Ok(next)
        });
        self.entered.clear();
        let outcome = outcome?;

        // Midway through an exec, the registers are the old program's and the memory is the new one's.
        if outcome.end.is_err() && outcome.frames == 1 && arch::is_in_exec(&header.registers) {
            self.stack.truncate(kernel_frames);
            self.stack.missed_mapping = false;
            return Ok(None);
        }
        match self.ends.get(outcome.frames - 1) {
            Some(&end) => self.stack.truncate(end),
            None => {
                self.stack.frames.push(Frame::unknown(FrameKind::Native, Reason::NoMapping).into())
            }
        }
        if let Err(why) = outcome.end {
            self.stack.frames.push(Frame::truncated(why).into());
        }
        Ok(outcome.end.ok())
    }

    fn note_runtimes(&mut self, found: KindSet, process: &mut Sampled) {
        process.kinds.add(found);
        self.native_claimants = self.registry.claiming_native_code(process.kinds);
    }

    /// Pushes the frames at `position`. Gives `None` if it is in no mapping.
    fn visit(
        &mut self,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Next>, Pending> {
        let address = position.address;
        if let Some(index) = self.entered.iter().position(|it| it.addresses.contains(&address)) {
            return self.visit_native(index, position, subject).map(Some);
        }
        if subject.work_budget.is_spent() {
            return Ok(Some(Next::Rule(Rule::Stop(Reason::TooMuchWork))));
        }
        let time = subject.sample.header.time;
        let mut versions = subject.earlier_mappings.into_iter().chain([subject.mappings]);
        let certain = versions.find_map(|mappings| {
            mappings.find(address).filter(|mapping| mappings.holds_at(mapping, time, subject.log))
        });
        if let Some(mapping) = certain {
            return self.enter(mapping, position, subject).map(Some);
        }
        let Some(mapping) = subject.mappings.find(address) else {
            self.stack.missed_mapping = true;
            return Ok(None);
        };
        let Sampled { startup_files, access, .. } = subject.process;
        let from_startup =
            self.files.is_from_startup(mapping, subject.mappings, startup_files, access);
        if subject.wait_for(from_startup)? == Some(true) {
            return self.enter(mapping, position, subject).map(Some);
        }
        self.stack.missed_mapping = true;
        self.stack.frames.push(Frame::unknown(FrameKind::Native, Reason::MappingUncertain).into());
        Ok(Some(Next::Rule(Rule::OPAQUE)))
    }

    fn enter(
        &mut self,
        mapping: &Mapping,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Next, Pending> {
        let binary = match &mapping.backing {
            Backing::Anonymous => Ok(None),
            // A 32-bit process has another vDSO than ours.
            Backing::Vdso if mapping.start >> 32 == 0 => Err(Reason::FileUnreadable),
            Backing::Vdso => {
                self.files.binaries.vdso.clone().map(Some).ok_or(Reason::FileUnreadable)
            }
            Backing::File(file) => {
                let loaded = self.files.binary(
                    mapping,
                    file,
                    &subject.process.access,
                    subject.sample.header.time,
                );
                if !file.runtimes.get().is_empty() {
                    self.note_runtimes(file.runtimes.get(), subject.process);
                }
                subject.wait_for(loaded)?.unwrap_or(Err(Reason::FileSlow))
            }
        };
        let offsets = mapping.start.wrapping_add(mapping.to_offset)
            ..mapping.end.wrapping_add(mapping.to_offset);
        match binary {
            Ok(Some(binary))
                if let Some(to_address) = binary.contents.offset_to_address(offsets) =>
            {
                let bias = mapping.to_offset.wrapping_add(to_address);
                let stack = subject.sample.stack;
                binary.prefetch(|| {
                    likely_frames(position.address, stack, mapping, bias, &mut self.likely)
                });
                subject.work_budget.charge(WORK_PER_MAPPING);
                if self.entered.len() == MAX_ENTERED {
                    self.entered.clear();
                }
                self.entered.push(Entered { addresses: mapping.start..mapping.end, bias, binary });
                self.visit_native(self.entered.len() - 1, position, subject)
            }
            // The file may well have had tables and no frame pointers, so a guess could skip callers.
            Err(why) if !mapping.file().is_some_and(|file| file.is_precompiled) => {
                self.stack.frames.push(by_offset(
                    mapping,
                    position.address,
                    FrameKind::Native,
                    why,
                ));
                Ok(Next::Rule(Rule::OPAQUE))
            }
            // This includes precompiled code that a bundled app has after its ELF segments.
            _ => self.visit_generated(mapping, position, subject),
        }
    }

    /// `index` is the binary's place in `entered`.
    fn visit_native(
        &mut self,
        index: usize,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Next, Pending> {
        let Entered { bias, binary, .. } = &self.entered[index];
        let info = match binary.look_up(position.address.wrapping_add(*bias), subject.work_budget) {
            Ok(info) => info,
            Err(why) => return Ok(Next::Rule(Rule::Stop(why))),
        };
        let mut next = Next::Rule(info.rule);
        if !self.native_claimants.is_empty()
            && let Some(resolved) =
                self.offer(self.native_claimants, CodeKind::Native(&info), position, subject)?
        {
            if resolved.is_named {
                return Ok(resolved.next);
            }
            next = resolved.next;
        }
        self.stack.frames.push(info.frame);
        Ok(next)
    }

    fn visit_generated(
        &mut self,
        mapping: &Mapping,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Next, Pending> {
        let is_anonymous = mapping.is_anonymous();
        let code = if is_anonymous { CodeKind::Anonymous } else { CodeKind::Precompiled };
        let resolved = self.offer(subject.process.kinds, code, position, subject)?;
        if !resolved.is_some_and(|resolved| resolved.is_named) {
            let Stack { frames, unnamed, .. } = &mut self.stack;
            let code = UnnamedCode {
                address: position.address,
                time: subject.sample.header.time,
                is_anonymous,
                callee: frames.last().cloned(),
            };
            unnamed.push(UnnamedFrame { index: frames.len(), code });
            frames.push(by_offset(
                mapping,
                position.address,
                FrameKind::Managed,
                Reason::NoJitName,
            ));
        }
        Ok(resolved.map_or(Next::Rule(Rule::FramePointer), |resolved| resolved.next))
    }

    /// Offers a frame to the process's runtimes, after starting those of `kinds`.
    fn offer(
        &mut self,
        kinds: KindSet,
        code: CodeKind<'_>,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Resolved>, Pending> {
        let Sample { header, stack, runtime_block, .. } = subject.sample;
        let is_worth_waiting = |pending: &Pending| subject.may_wait && pending.is_worth_waiting();
        let Some(runtimes) = subject.process.runtimes_or_new(&self.host) else { return Ok(None) };
        runtimes.start(kinds, self.registry, &self.attach);
        let is_native = matches!(code, CodeKind::Native(_));
        if !is_native
            && let Err(pending) = runtimes.refresh(header.time, subject.counts)
            && is_worth_waiting(&pending)
        {
            return Err(pending);
        }
        let callee = self.stack.frames.last().cloned();
        let site = Site {
            position,
            time: header.time,
            code,
            listed: None,
            callee: callee.as_ref(),
            stack: MemoryCopy { start: header.stack_start, bytes: stack },
            block: runtime_block,
            budget: subject.read_budget,
        };
        match runtimes.resolve(&site, &mut self.stack.frames) {
            Err(pending) if is_worth_waiting(&pending) => Err(pending),
            Err(_) if is_native => Ok(None),
            // Only the runtime knows the layout of its frame, so a guess could skip callers.
            Err(_) => Ok(Some(Resolved { is_named: false, next: Next::Rule(Rule::OPAQUE) })),
            resolved => resolved,
        }
    }
}

/// A frame for code that has no name.
fn by_offset(mapping: &Mapping, address: u64, kind: FrameKind, why: Reason) -> Rc<Frame> {
    Rc::new(match mapping.file() {
        Some(file) => {
            Frame::at_offset(kind, &file.module(), address.wrapping_add(mapping.to_offset), why)
        }
        None => Frame::unknown(kind, why),
    })
}

/// `first`, and each word near the top of the stack that could be a return into `mapping`, as the
/// walk would look them up.
fn likely_frames<'a>(
    first: u64,
    stack: &[u8],
    mapping: &Mapping,
    bias: u64,
    room: &'a mut Vec<u64>,
) -> &'a [u64] {
    const MAX_WORDS: usize = 1024;
    room.resize(1 + MAX_WORDS, 0);
    room[0] = first.wrapping_add(bias);
    let mut len = 1;
    // A branch here could not be predicted.
    for word in stack.as_chunks().0.iter().take(MAX_WORDS) {
        let call = u64::from_ne_bytes(*word).wrapping_sub(1);
        room[len] = call.wrapping_add(bias);
        len += usize::from(call.wrapping_sub(mapping.start) < mapping.end - mapping.start);
    }
    &room[..len]
}
