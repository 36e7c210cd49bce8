//! Executables and libraries: their unwind rules and their names.

mod cache;
mod contents;
mod debug_file;
mod elf;
mod functions;
mod go;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, rc::Rc, sync::Arc};

pub use cache::{Binaries, Loaded, Loader};
pub use contents::{Contents, module_name};
use foldhash::HashMap;

use crate::{
    profile::{Frame, FrameKind},
    symbolize::{Table, demangle},
    unwind::{Recipe, Rule},
};

/// All that a walk needs of one address, from one look-up.
#[derive(Clone)]
pub struct Step {
    pub rule: Rule,
    pub frame: Rc<Frame>,
}

pub struct Binary {
    pub contents: Arc<Contents>,
    symbols: Table,
    steps: RefCell<HashMap<u64, Step>>,
    /// By the address of the function.
    frames: RefCell<HashMap<u64, Rc<Frame>>>,
}

impl Binary {
    fn new(contents: Arc<Contents>) -> Self {
        let symbols = Table::open(&contents.symbols);
        Self { contents, symbols, steps: RefCell::default(), frames: RefCell::default() }
    }

    /// `address` is as in the file's tables.
    pub fn step(&self, address: u64) -> Step {
        let mut steps = self.steps.borrow_mut();
        steps.entry(address).or_insert_with(|| self.compute(address)).clone()
    }

    #[cold]
    fn compute(&self, address: u64) -> Step {
        let (mut rule, table_start) = self.contents.rule(address);
        // A signal trampoline is returned to at its first byte, having made no call.
        let symbol = self.symbols.find(address.wrapping_add((rule == Rule::Signal).into()));
        // A symbol with no size was stretched to the next one, perhaps over a nameless function.
        let symbol =
            symbol.filter(|it| it.is_sized || table_start.is_none_or(|start| start <= it.start));
        if rule == Rule::FramePointer
            && symbol.as_ref().is_some_and(|symbol| symbol.start == address)
        {
            rule = Rule::Table(Recipe::FRAMELESS);
        }
        let start = symbol.as_ref().map(|symbol| symbol.start).or(table_start).unwrap_or(address);
        let module = &self.contents.module;
        let frame = || match symbol {
            Some(symbol) => Frame::new(FrameKind::Native, &demangle(symbol.name), module, None),
            None => Frame::at_offset(FrameKind::Native, module, start, self.contents.why_nameless),
        };
        let frame = self.frames.borrow_mut().entry(start).or_insert_with(|| frame().into()).clone();
        Step { rule, frame }
    }

    fn remembered(&self) -> usize {
        self.steps.borrow().len()
    }

    fn forget(&self) {
        self.steps.take();
        self.frames.take();
    }
}
