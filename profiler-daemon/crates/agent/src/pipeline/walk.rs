//! From one sample to its frames: joins the unwinder to a process's mappings and names.

use std::{ops::Range, rc::Rc};

use binaries::{Binary, Step, arch, unwind, unwind::Rule};
use model::{Frame, FrameKind, Reason};
use profiler_common::bound;
use sys::Ticket;

use crate::{
    capture::Sample,
    process::{Backing, Mapping, Mappings, Sampled, Services},
    runtime,
    runtime::{Jit, Miss},
};

/// Generated code that has no name yet.
#[derive(Clone, Copy)]
pub struct Nameless {
    /// Its place among the frames.
    pub index: usize,
    pub miss: Miss,
}

/// Its vectors are used again for each sample.
#[derive(Default)]
pub struct Walk {
    /// Leaf first.
    pub frames: Vec<Rc<Frame>>,
    pub nameless: Vec<Nameless>,
    /// An address was in no mapping.
    pub missed_mapping: bool,
    /// The binaries that this stack has passed through, with what to add to an address in each.
    recent: Vec<(Range<u64>, u64, Rc<Binary>)>,
    /// Room for `likely_frames`.
    likely: Vec<u64>,
}

pub struct Subject<'a> {
    pub mappings: &'a Mappings,
    pub process: &'a mut Sampled,
    pub services: &'a mut Services,
    /// Whether the sample can be put aside until a file has been read.
    pub may_wait: bool,
}

impl Walk {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.nameless.clear();
        self.recent.clear();
        self.missed_mapping = false;
    }

    /// Cuts the end of a kernel chain from a switch: our own program, and what every wait has.
    pub fn drop_own_frames(&mut self) {
        if let Some(scheduler) = self.frames.iter().position(|it| &*it.name == "__schedule") {
            let has_wrapper =
                self.frames.get(scheduler + 1).is_some_and(|it| &*it.name == "schedule");
            self.frames.drain(..=scheduler + usize::from(has_wrapper));
        }
    }

    /// Appends the user frames. Gives the stack pointer at the thread's start if it was reached.
    pub fn user_stack(
        &mut self,
        sample: Sample<'_>,
        subject: &mut Subject<'_>,
    ) -> Result<Option<u64>, Ticket> {
        let header = sample.header;
        // Kernel threads, io_uring workers and exiting tasks have no user side.
        if header.task.start_stack == 0 || header.registers.sp == 0 {
            return Ok(None);
        }
        let input = unwind::Input {
            registers: &header.registers,
            stack_start: header.stack_start,
            stack: sample.stack,
            cut_by: match header.bound {
                bound::CAP => Some(Reason::CopyCap),
                bound::HINT => Some(Reason::StaleHint),
                _ => None,
            },
            initial_sp: header.task.start_stack,
            chain: sample.user_chain,
        };
        let kernel_frames = self.frames.len();
        let outcome = unwind::unwind(&input, |address| self.visit(address, &sample, subject))?;
        self.recent.clear();
        // Midway through an exec, the registers are the old program's and the memory is the new one's.
        let is_between_programs =
            outcome.end.is_err() && outcome.frames == 1 && arch::is_in_exec(&header.registers);
        let kept = kernel_frames + if is_between_programs { 0 } else { outcome.frames };
        self.frames.truncate(kept);
        self.nameless.retain(|nameless| nameless.index < kept);
        if is_between_programs {
            self.missed_mapping = false;
        } else if let Err(why) = outcome.end {
            if self.frames.len() < kept {
                self.frames.push(Frame::unknown(FrameKind::Native, Reason::NoMapping).into());
            }
            self.frames.push(Frame::truncated(why).into());
        }
        Ok(outcome.end.ok())
    }

    fn visit(
        &mut self,
        address: u64,
        sample: &Sample<'_>,
        subject: &mut Subject<'_>,
    ) -> Result<Option<Rule>, Ticket> {
        let step = match self.recent.iter().find(|(range, ..)| range.contains(&address)) {
            Some((_, bias, binary)) => binary.step(address.wrapping_add(*bias)),
            None => match subject.mappings.find(address, sample.header.time) {
                Some(mapping) => self.enter(mapping, address, sample, subject)?,
                None => {
                    self.missed_mapping = true;
                    return Ok(None);
                }
            },
        };
        self.frames.push(step.frame);
        Ok(Some(step.rule))
    }

    fn enter(
        &mut self,
        mapping: &Mapping,
        address: u64,
        sample: &Sample<'_>,
        subject: &mut Subject<'_>,
    ) -> Result<Step, Ticket> {
        let time = sample.header.time;
        let binary = match &mapping.backing {
            Backing::Anonymous => Ok(None),
            // A 32-bit process has another vDSO than ours.
            Backing::Vdso => subject
                .services
                .binaries
                .vdso
                .clone()
                .filter(|_| mapping.start >> 32 != 0)
                .map(Some)
                .ok_or(Reason::FileUnreadable),
            Backing::File(file) => {
                match file.binary(mapping, &subject.process.access, subject.services) {
                    Err(ticket) if subject.may_wait && ticket.is_worth_waiting() => {
                        return Err(ticket);
                    }
                    outcome => outcome.unwrap_or(Err(Reason::FileSlow)),
                }
            }
        };
        let to_offset = |address: u64| address.wrapping_add(mapping.to_offset);
        let by_offset = |kind, why| match &mapping.backing {
            Backing::File(file) => Frame::at_offset(kind, &file.module(), to_offset(address), why),
            _ => Frame::unknown(kind, why),
        };
        let is_assembly = matches!(&mapping.backing, Backing::File(file) if file.path.extension().is_some_and(|it| it == "dll"));
        match binary {
            Ok(Some(binary))
                if let Some(to_address) = binary
                    .contents
                    .offset_to_address(to_offset(mapping.start)..to_offset(mapping.end)) =>
            {
                subject.process.is_go |= binary.contents.is_go();
                let bias = mapping.to_offset.wrapping_add(to_address);
                binary.expect(|| {
                    likely_frames(address, sample.stack, mapping, bias, &mut self.likely)
                });
                let step = binary.step(address.wrapping_add(bias));
                self.recent.push((mapping.start..mapping.end, bias, binary));
                Ok(step)
            }
            // The file may well have had tables and no frame pointers, so a guess could skip callers.
            Err(why) if !is_assembly => {
                Ok(Step { rule: Rule::Opaque, frame: by_offset(FrameKind::Native, why).into() })
            }
            // Generated or precompiled code, which a single-file .NET app has after its ELF segments.
            _ => {
                let callee = self.frames.last().filter(|it| it.kind == FrameKind::Native);
                let calls_library =
                    callee.is_some_and(|it| !runtime::is_runtime_module(&it.module));
                let miss = Miss {
                    address,
                    time,
                    is_anonymous: matches!(mapping.backing, Backing::Anonymous),
                    calls_library,
                };
                let (rule, frame) = match subject.jit(time)? {
                    Some(jit) => jit.step(address, time),
                    None => (Rule::FramePointer, None),
                };
                let frame = frame.unwrap_or_else(|| {
                    self.nameless.push(Nameless { index: self.frames.len(), miss });
                    by_offset(FrameKind::Managed, Reason::NoJitName).into()
                });
                Ok(Step { rule, frame })
            }
        }
    }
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

impl Subject<'_> {
    fn jit(&mut self, time: u64) -> Result<Option<&mut Jit>, Ticket> {
        if self.process.jit.is_none() {
            self.process.jit = Jit::new(self.process, self.mappings, self.services).map(Box::new);
        }
        let Some(jit) = &mut self.process.jit else { return Ok(None) };
        match jit.prepare(time, self.services) {
            Err(ticket) if self.may_wait && ticket.is_worth_waiting() => Err(ticket),
            _ => Ok(Some(jit)),
        }
    }
}
