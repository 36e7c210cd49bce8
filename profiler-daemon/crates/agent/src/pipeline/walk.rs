//! From one sample to its frames: joins the unwinder to a process's mappings, binaries and runtimes.

use std::{rc::Rc, sync::Arc};

use binaries::{
    Binary, arch,
    unwind::{self, Next, Outcome, Position, Rule},
};
use model::{Frame, FrameKind, Reason};
use profiler_common::{bound, policy};
use runtimes::{Attach, CodeKind, Host, KindSet, Leaf, Registry, Resolved, Site, UnnamedCode};
use sys::{MemoryCopy, Pending};

use super::{
    entered::Entered,
    frequent,
    stack::{Stack, UnnamedFrame},
    subject::Subject,
};
use crate::{
    input::Sample,
    process::{self, Backing, Files, MappedFile, Mapping, Mappings, Sampled},
};

/// Each frame is compared with this many binaries at most, before its mapping is looked up.
const MAX_ENTERED: usize = 16;
const WORK_PER_MAPPING: usize = 200;

pub struct Walker {
    pub stack: Stack,
    pub files: Files,
    /// When the youngest process started whose names are in its memory.
    pub youngest_in_memory: Option<u64>,
    pub(super) host: Host,
    pub(super) registry: Registry,
    pub(super) attach: Attach,
    entered: Vec<Entered>,
    /// For each frame that the unwinder has visited, how many of ours there were after it. A
    /// runtime can give any number for one.
    ends: Vec<usize>,
    /// Of each of our user frames, if the process has an interpreter.
    pub(super) stack_pointers: Vec<u64>,
    /// The runtimes of the current process that are offered native frames.
    native_claimants: KindSet,
    /// Room for `Entered::prefetch`.
    likely: Vec<u64>,
}

impl Walker {
    pub fn new(files: Files, host: Host, registry: Registry, attach: Attach) -> Self {
        Self {
            stack: Stack::default(),
            files,
            youngest_in_memory: None,
            host,
            registry,
            attach,
            entered: vec![],
            ends: vec![],
            stack_pointers: vec![],
            native_claimants: KindSet::default(),
            likely: vec![],
        }
    }

    /// Appends the user frames. Gives `None` if the sample has none.
    pub fn user_stack(&mut self, subject: &mut Subject<'_>) -> Result<Option<Outcome>, Pending> {
        let Sample { header, stack, other_stack, user_chain, .. } = subject.sample;
        // Kernel threads, io_uring workers and exiting tasks have no user side.
        let has_registers = header.registers.sp != 0 || arch::is_32_bit(&header.registers);
        if header.task.start_stack == 0 || !has_registers {
            return Ok(None);
        }
        let input = unwind::Input {
            registers: &header.registers,
            code: header.code.get(..header.code_len.into()).unwrap_or_default(),
            stack: MemoryCopy { start: header.stack_start, bytes: stack },
            other_stack: MemoryCopy { start: header.other_stack_start, bytes: other_stack },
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
        self.stack_pointers.clear();
        let has_interpreter = subject.process.interpreter().is_some();
        self.note_runtimes(subject.mappings.runtimes, subject.process);
        let outcome = unwind::unwind(&input, |position| {
            let mut next = self.visit(position, subject)?;
            // Only the instructions tell whether the frame pointer is that of the leaf or of its caller.
            if !position.is_caller
                && header.task.slot.policy == policy::NO_CODE
                && next == Some(Next::Rule(Rule::FramePointer))
            {
                next = Some(Next::Rule(Rule::OPAQUE));
            }
            if next.is_some() {
                self.ends.push(self.stack.frames.len());
                if has_interpreter {
                    let len = self.stack.frames.len() - kernel_frames;
                    self.stack_pointers.resize(len, position.sp.unwrap_or(0));
                }
            }
            Ok(next)
        });
        self.leave_binaries(subject);
        if self.registry.reads_memory(subject.process.kinds) {
            self.youngest_in_memory = self.youngest_in_memory.max(Some(header.task.start_time));
        }
        let mut outcome = outcome?;

        // Midway through an exec, the registers are the old program's and the memory is the new one's.
        if outcome.end.is_err() && outcome.frames == 1 && arch::is_in_exec(&header.registers) {
            self.stack.truncate(kernel_frames);
            self.stack.missed_mapping = false;
            return Ok(None);
        }
        match self.ends.get(outcome.frames - 1) {
            Some(&end) => self.stack.truncate(end),
            None => {
                // If the process outlived the sample, it was the code that had gone.
                let was_unmapped = subject.mappings.was_read_after(header.time);
                let why = if was_unmapped { Reason::MappingUncertain } else { Reason::NoMapping };
                self.stack.frames.push(Frame::unknown(FrameKind::Native, why).into());
            }
        }
        if let Err(why) = outcome.end {
            self.stack.frames.push(Frame::truncated(why).into());
        }
        if has_interpreter {
            self.merge_interpreted(subject, kernel_frames, &mut outcome)?;
        }
        Ok(Some(outcome))
    }

    fn leave_binaries(&mut self, subject: &Subject<'_>) {
        for Entered { binary, mapping, .. } in self.entered.drain(..) {
            if binary.take_has_new_locations() {
                self.files.sources.add(&binary, &mapping, &subject.process.access);
            }
        }
    }

    fn note_runtimes(&mut self, found: KindSet, process: &mut Sampled) {
        process.kinds.add(found);
        self.native_claimants = self.registry.claiming_native_code(process.kinds);
    }

    /// Pushes the frames at `position`. Gives `None` if it cannot be a frame.
    fn visit(
        &mut self,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Next>, Pending> {
        let address = position.address;
        if let Some(index) = self.entered.iter().position(|it| it.addresses.contains(&address)) {
            return self.visit_native(index, position, subject);
        }
        if subject.work_budget.is_spent() {
            return Ok(Some(Next::Rule(Rule::Stop(Reason::TooMuchWork))));
        }
        let time = subject.sample.header.time;
        // The sample may have waited to learn just what that memory is.
        let is_settled = |mappings: &&Mappings| {
            !mappings.find(address).is_some_and(|it| matches!(it.backing, Backing::InPlaceOfFile))
        };
        let mut versions =
            subject.earlier_mappings.filter(is_settled).into_iter().chain([subject.mappings]);
        let certain = versions.find_map(|mappings| {
            mappings.find(address).filter(|mapping| mappings.holds_at(mapping, time, subject.log))
        });
        if let Some(mapping) = certain {
            return self.enter(mapping, position, subject);
        }
        let Some(mapping) = subject.mappings.find(address) else {
            self.stack.missed_mapping = true;
            return Ok(None);
        };
        let Sampled { startup_files, access, .. } = subject.process;
        let from_startup =
            self.files.is_from_startup(mapping, subject.mappings, startup_files, access);
        if subject.wait_for(from_startup)? == Some(true) {
            return self.enter(mapping, position, subject);
        }
        self.stack.missed_mapping = true;
        Ok(self
            .end_with(Frame::unknown(FrameKind::Native, Reason::MappingUncertain).into(), position))
    }

    /// For code that cannot be read. It may have tables and no frame pointers, so a guess could skip callers.
    fn end_with(&mut self, frame: Arc<Frame>, position: Position) -> Option<Next> {
        if position.needs_check {
            return None;
        }
        self.stack.frames.push(frame);
        Some(Next::Rule(Rule::OPAQUE))
    }

    fn binary(
        &mut self,
        mapping: &Mapping,
        subject: &mut Subject<'_>,
    ) -> Result<process::Outcome, Pending> {
        let file = match &mapping.backing {
            Backing::File(file) => file,
            // A 32-bit process has another vDSO than ours.
            Backing::Vdso => {
                let vdso = self.files.binaries.vdso.clone().filter(|_| mapping.start >> 32 != 0);
                return Ok(vdso.map(Some).ok_or(Reason::FileUnreadable));
            }
            _ => return Ok(Ok(None)),
        };
        let time = subject.sample.header.time;
        let loaded = self.files.binary(mapping, file, &subject.process.access, time);
        if frequent::is_new(&subject.sample.header.task) {
            self.stack.has_new_file |= !self.files.is_installed(file);
        }
        if !file.runtimes.get().is_empty() {
            self.note_runtimes(file.runtimes.get(), subject.process);
        }
        Ok(subject.wait_for(loaded)?.unwrap_or(Err(Reason::FileSlow)))
    }

    fn enter(
        &mut self,
        mapping: &Mapping,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Next>, Pending> {
        let address = position.address;
        self.stack.missed_mapping |= matches!(mapping.backing, Backing::InPlaceOfFile);
        let entered = match &mapping.backing {
            Backing::BeforeFile(next) => {
                let binary = self.binary(next, subject)?.ok().flatten();
                binary.and_then(|binary| Entered::in_copy(mapping, address, next, binary))
            }
            _ => match self.binary(mapping, subject)? {
                Err(why) if !mapping.file().is_some_and(|file| file.is_precompiled) => {
                    return Ok(self
                        .end_with(by_offset(mapping, address, FrameKind::Native, why), position));
                }
                binary => {
                    binary.ok().flatten().and_then(|binary| Entered::in_file(mapping, binary))
                }
            },
        };
        // This includes precompiled code that a bundled app has after its ELF segments.
        let Some(entered) = entered else {
            return self.visit_generated(mapping, position, subject);
        };
        entered.prefetch(address, subject.sample.stack, &mut self.likely);
        subject.work_budget.charge(WORK_PER_MAPPING);
        if self.entered.len() == MAX_ENTERED {
            self.leave_binaries(subject);
        }
        self.entered.push(entered);
        self.visit_native(self.entered.len() - 1, position, subject)
    }

    /// `index` is the binary's place in `entered`.
    fn visit_native(
        &mut self,
        index: usize,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Next>, Pending> {
        let entered = &self.entered[index];
        let address = position.address.wrapping_add(entered.bias);
        let budget = subject.work_budget;
        if position.needs_check {
            let check = |binary: &Binary| binary.is_return_point(address.wrapping_add(1), budget);
            if entered.with_code(&mut self.files, subject, check)? != Ok(true) {
                return Ok(None);
            }
        }
        let info = match entered.binary.look_up(address, budget) {
            Ok(info) => info,
            Err(why) => return Ok(Some(Next::Rule(Rule::Stop(why)))),
        };
        if !position.is_caller {
            entered.binary.note_sample(&info.frame);
        }
        let is_generated =
            |file: &Rc<MappedFile>| self.registry.embeds_generated_code(file.runtimes.get());
        let mut next = Next::Rule(match info.rule {
            Some(rule) => rule,
            None if entered.mapping.file().is_some_and(is_generated) => Rule::FramePointer,
            None => {
                let derive =
                    |binary: &Binary| binary.derive_rule(address, position.is_caller, budget);
                entered.with_code(&mut self.files, subject, derive)?.unwrap_or_else(Rule::Stop)
            }
        });
        if !self.native_claimants.is_empty()
            && let Some(resolved) =
                self.offer(self.native_claimants, CodeKind::Native(&info), position, subject)?
        {
            if resolved.is_named {
                return Ok(Some(resolved.next));
            }
            next = resolved.next;
        }
        self.stack.frames.push(info.frame);
        Ok(Some(next))
    }

    fn visit_generated(
        &mut self,
        mapping: &Mapping,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Next>, Pending> {
        if position.needs_check {
            let checked =
                self.files.code.is_return_point(subject.process, position.address.wrapping_add(1));
            if subject.wait_for(checked)? != Some(true) {
                return Ok(None);
            }
        }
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
                is_caller: false,
            };
            unnamed.push(UnnamedFrame { index: frames.len(), code });
            frames.push(by_offset(
                mapping,
                position.address,
                FrameKind::Managed,
                Reason::NoJitName,
            ));
        }
        Ok(Some(resolved.map_or(Next::Rule(Rule::FramePointer), |resolved| resolved.next)))
    }

    /// Offers a frame to the process's runtimes, after starting those of `kinds`.
    fn offer(
        &mut self,
        kinds: KindSet,
        code: CodeKind<'_>,
        position: Position,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Resolved>, Pending> {
        let Sample { header, stack, .. } = subject.sample;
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
            leaf: self.ends.is_empty().then(|| Leaf {
                registers: &header.registers,
                code: header.code.get(..header.code_len.into()).unwrap_or_default(),
            }),
            stack: MemoryCopy { start: header.stack_start, bytes: stack },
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
fn by_offset(mapping: &Mapping, address: u64, kind: FrameKind, why: Reason) -> Arc<Frame> {
    Arc::new(match mapping.file() {
        Some(file) => {
            Frame::at_offset(kind, &file.module(), address.wrapping_add(mapping.to_offset), why)
        }
        None => Frame::unknown(kind, why),
    })
}
