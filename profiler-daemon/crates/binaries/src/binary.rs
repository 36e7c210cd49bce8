//! Executables and libraries: their unwind rules and their names.

use std::{cell::RefCell, sync::Arc};

use model::{Frame, FrameKind};

use crate::{
    contents::Contents,
    demangle::demangle,
    steps::{Step, Steps},
    symbol_table::Table,
    unwind::{Recipe, Rule},
};

pub struct Binary {
    pub contents: Arc<Contents>,
    symbols: Table,
    steps: RefCell<Steps>,
}

impl Binary {
    pub(crate) fn new(contents: Arc<Contents>) -> Self {
        let symbols = Table::open(&contents.symbols);
        Self { contents, symbols, steps: RefCell::default() }
    }

    /// `address` is as in the file's tables.
    pub fn step(&self, address: u64) -> Step {
        let known = self.steps.borrow().get(address);
        known.unwrap_or_else(|| self.compute(address))
    }

    /// Says which steps may soon be asked for. `addresses` is called only if that would help.
    pub fn expect<'a>(&self, addresses: impl FnOnce() -> &'a [u64]) {
        let steps = self.steps.borrow();
        if steps.is_worth_fetching() {
            steps.fetch(addresses());
        }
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
        self.steps.borrow_mut().add(address, rule, start, frame)
    }

    pub(crate) fn remembered(&self) -> usize {
        self.steps.borrow().len()
    }

    pub(crate) fn forget(&self) {
        self.steps.take();
    }
}
