//! One interpreter in one process, on the pipeline's side.

use std::sync::Arc;

use model::{Frame, FrameKind, Reason};
use profiler_common::walk::status;
use sys::{Pending, SECOND};

use super::{
    language::{Language, Role},
    merge::{self, Piece, Segment, Sides},
    names::Names,
    notes::{Note, Notes},
    opening::{self, Opening},
    walk::Walk,
};
use crate::{memory::unknown_frame, target::Target};

/// A stack with more functions than the cache holds would otherwise wait for ever.
const LONGEST_WAIT: u64 = 15 * SECOND;

/// The user frames of a sample, leaf first, with what the sampler noted.
pub struct NativeStack<'a> {
    pub frames: &'a [Arc<Frame>],
    pub stack_pointers: &'a [u64],
    pub is_whole: bool,
    pub notes: &'a [u8],
    pub time: u64,
    /// Whether the sample can be set aside until a worker is done.
    pub may_wait: bool,
}

/// No method may block, apart from `diagnose`.
pub trait Interpreter {
    /// What the sampler is to run, once a thread has shown where the interpreter keeps its state.
    fn walk(&mut self, thread_pointer: u64, time: u64) -> Result<Option<&Walk>, Pending>;

    /// The whole user stack, unless it stays as it is.
    fn merge(&mut self, stack: &NativeStack<'_>) -> Result<Option<Vec<Piece>>, Pending>;

    /// Why it has been seen to run and cannot be read, and what to do: `PROBLEM: FIX`.
    fn advice(&self) -> Option<String>;

    /// For `doctor`: how names would come, or else the advice.
    fn diagnose(&mut self) -> Result<String, String>;
}

pub type StartInterpreter = fn(&Target) -> Box<dyn Interpreter>;

pub struct Driver<L> {
    target: Target,
    opening: Opening<L>,
    names: Names,
    has_run: bool,
    /// What the user can do if the interpreter cannot be read.
    fix: &'static str,
}

impl<L: Language> Driver<L> {
    pub fn start(target: &Target, fix: &'static str) -> Box<dyn Interpreter> {
        Box::new(Self {
            target: target.clone(),
            opening: Opening::default(),
            names: Names::default(),
            has_run: false,
            fix,
        })
    }

    fn advice_for(&self, why: &str) -> String {
        format!("{} functions are not shown, because {why}: {}", L::NAME, self.fix)
    }

    fn segments(
        &mut self,
        notes: Notes<'_>,
        stack: &NativeStack<'_>,
    ) -> Result<Vec<Segment>, Pending> {
        self.names.collect();
        let mut segments = vec![];
        let mut current = Segment::default();
        let mut lacks_names = false;
        for note in notes {
            if let Note::Entry { anchor } = note {
                segments.push(Segment { anchor, ..std::mem::take(&mut current) });
            }
            let frame = self.names.frame::<L>(&note).unwrap_or_else(|()| {
                lacks_names = true;
                Some(unknown_frame())
            });
            current.frames.extend(frame);
        }
        segments.extend((!current.frames.is_empty()).then_some(current));
        if lacks_names && let Some(opened) = self.opening.opened() {
            let job = self.names.request(&self.target, opened);
            if stack.may_wait
                && job.is_worth_waiting()
                && self.target.now() < stack.time + LONGEST_WAIT
            {
                return Err(job);
            }
        }
        Ok(segments)
    }
}

fn is_own<L: Language>(frame: &Frame) -> bool {
    L::BINARIES.iter().any(|it| frame.module.starts_with(it))
}

/// In a stripped interpreter, what the loop calls is taken to carry out an instruction.
fn roles<L: Language>(frames: &[Arc<Frame>]) -> Vec<Role> {
    let mut roles = Vec::from_iter(frames.iter().map(|frame| L::role(frame)));
    for (index, frame) in frames.iter().enumerate() {
        if roles.get(index + 1) == Some(&Role::Loop) && frame.is_unnamed() && is_own::<L>(frame) {
            roles[index] = Role::Dispatch;
        }
    }
    roles
}

/// With no loop to go by, the order of the two sides is unknown. So of the interpreter's own frames
/// only the innermost is kept, and all interpreted frames stand for the others.
fn without_loops<L: Language>(frames: &[Arc<Frame>], segments: &[Segment]) -> Option<Vec<Piece>> {
    let is_hidden = |frame: &Arc<Frame>| is_own::<L>(frame) && frame.is_unnamed();
    let first = frames.iter().position(|frame| is_own::<L>(frame))?;
    let last = frames.iter().rposition(is_hidden)?;
    let inner =
        (0..=first).filter(|&it| !is_hidden(&frames[it]) && L::role(&frames[it]) == Role::Other);
    let interpreted = segments.iter().flat_map(|it| &it.frames).cloned().map(Piece::Interpreted);
    let outer = (last + 1..frames.len()).map(Piece::Native);
    Some(inner.map(Piece::Native).chain(interpreted).chain(outer).collect())
}

impl<L: Language> Interpreter for Driver<L> {
    fn walk(&mut self, thread_pointer: u64, time: u64) -> Result<Option<&Walk>, Pending> {
        self.opening.advance(&self.target, thread_pointer, time)?;
        Ok(self.opening.opened().map(|opened| &opened.walk))
    }

    fn merge(&mut self, stack: &NativeStack<'_>) -> Result<Option<Vec<Piece>>, Pending> {
        let roles = roles::<L>(stack.frames);
        let has_loop = roles.contains(&Role::Loop);
        self.has_run |= has_loop;
        let notes = Notes::new(stack.notes);
        let cut_by = match notes.status {
            status::WHOLE => None,
            status::UNREADABLE => Some(Reason::BadFrame),
            _ => Some(Reason::InterpreterDepth),
        };
        let segments = self.segments(notes, stack)?;
        if segments.iter().all(|segment| segment.frames.is_empty()) {
            let is_refused = self.opening.problem().is_some();
            let has_own_names = stack.frames.iter().any(|frame| frame.kind == FrameKind::Managed);
            let piece = |(index, frame): (usize, &Arc<Frame>)| match roles[index] {
                // It keeps its name, and its flaw brings the advice into a result's notes.
                Role::Loop if is_refused => {
                    let flaw = Some(Reason::InterpreterUnread);
                    Piece::Interpreted(
                        Frame::new(frame.kind, &frame.name, &frame.module, flaw).into(),
                    )
                }
                Role::Loop => Piece::Interpreted(merge::unread()),
                _ => Piece::Native(index),
            };
            let is_unread = has_loop && !has_own_names;
            return Ok(is_unread.then(|| stack.frames.iter().enumerate().map(piece).collect()));
        }
        let loops = roles.iter().filter(|&&role| role == Role::Loop).count();
        let is_hidden = L::HIDES_LOOP && !has_loop;
        let has_root =
            L::HAS_OWN_ROOTS && cut_by.is_none() && (is_hidden || loops + 1 >= segments.len());
        let len = roles.len() - usize::from(has_root && !stack.is_whole);
        if is_hidden
            && has_root
            && let Some(pieces) = without_loops::<L>(&stack.frames[..len], &segments)
        {
            return Ok(Some(pieces));
        }
        let is_whole = stack.is_whole || has_root && has_loop;
        let roles = if is_whole { &roles[..len] } else { &roles };
        Ok(Sides { roles, stack_pointers: stack.stack_pointers, is_whole, segments, cut_by }
            .merge())
    }

    fn advice(&self) -> Option<String> {
        let why = self.opening.problem()?;
        (self.has_run || L::HIDES_LOOP).then(|| self.advice_for(why))
    }

    fn diagnose(&mut self) -> Result<String, String> {
        match opening::read_layout::<L>(&self.target) {
            Ok(Some((language, _))) => {
                Ok(format!("its frames are read from the memory of {}", language.describe()))
            }
            Ok(None) => Err(format!("{} has not started in it: try again", L::NAME)),
            Err(why) => Err(self.advice_for(&why)),
        }
    }
}
