//! What each interpreter's module provides.

use binaries::Exports;
use model::{Frame, FrameKind};

use super::walk::Walk;
use crate::memory::{Function, Memory};

/// What a native frame is to the interpreter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It runs a stretch of interpreted frames, which take its place.
    Loop,
    /// It only carries out an instruction or passes a call on, and is left out.
    Dispatch,
    Other,
}

/// A function that the sampler has noted by its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeKey {
    pub address: u64,
    /// What the sampler read of it. Another function at the same address has another.
    pub witness: u64,
    /// The method as which it was called, if the language has that apart from the code.
    pub method: u64,
}

pub struct Code {
    pub function: Function,
    /// Each offset among its instructions at which a line begins.
    pub lines: Box<[(u32, u32)]>,
}

/// A function whose names the sampler has copied. Any of them can be empty.
pub struct Spelling<'a> {
    pub scope: &'a str,
    pub name: &'a str,
    pub file: &'a str,
}

/// The module is the script.
pub fn frame(name: &str, file: &str, language: &str) -> Frame {
    let module = file.rsplit('/').next().filter(|it| !it.is_empty()).unwrap_or(language);
    Frame::new(FrameKind::Managed, name, module, None)
}

pub trait Language: Send + Sync + Sized + 'static {
    const NAME: &str;
    /// How the names of its programs and libraries start.
    const BINARIES: &[&str];
    /// A function that only its binary exports.
    const EXPORT: &str;
    /// Whether its loop has no name in a stripped binary.
    const HIDES_LOOP: bool = false;
    /// Whether a stack counts as whole from its oldest interpreted frame on.
    const HAS_OWN_ROOTS: bool = false;

    /// Finds the layout and checks it. `None` while the interpreter is starting.
    fn open(exports: &Exports, memory: &Memory<'_>) -> Result<Option<Self>, String>;

    /// The interpreter and its version.
    fn describe(&self) -> String;

    /// `None` if this thread does not run the interpreter.
    fn locate(&self, memory: &Memory<'_>, thread_pointer: u64) -> Option<Walk>;

    fn role(frame: &Frame) -> Role;

    /// `None` unless the function is still there. The inner `None` is for one that is not shown.
    fn read(&self, _memory: &Memory<'_>, _key: CodeKey) -> Option<Option<Code>> {
        None
    }

    fn spell(spelling: &Spelling<'_>) -> Frame {
        let name = match spelling.scope {
            "" => spelling.name,
            scope => &format!("{scope}::{}", spelling.name),
        };
        frame(name, spelling.file, &Self::NAME.to_lowercase())
    }
}
