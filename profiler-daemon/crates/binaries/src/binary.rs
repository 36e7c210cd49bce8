//! The rule and the frame of each address in one executable or library.

use std::{cell::RefCell, sync::Arc};

use model::{Frame, FrameKind, Reason};

use crate::{
    address_cache::{AddressCache, AddressInfo},
    contents::Contents,
    demangle::demangle,
    symbol_table::Table,
    unwind::{RegisterRules, Rule},
    work_budget::WorkBudget,
};

/// What a new address costs besides its unwind table, and what each byte of its name does.
const WORK_PER_ADDRESS: usize = 200;
const WORK_PER_NAME_BYTE: usize = 4;

pub struct Binary {
    pub contents: Arc<Contents>,
    symbols: Table,
    cache: RefCell<AddressCache>,
}

impl Binary {
    pub(crate) fn new(contents: Arc<Contents>) -> Self {
        let symbols = Table::open(&contents.symbols);
        Self { contents, symbols, cache: RefCell::default() }
    }

    /// `address` is as in the file's tables. It fails only for a new address, once `budget` is spent.
    pub fn look_up(&self, address: u64, budget: &WorkBudget) -> Result<AddressInfo, Reason> {
        let known = self.cache.borrow().get(address);
        known.map_or_else(|| self.compute(address, budget), Ok)
    }

    /// Says which addresses may soon be looked up. `addresses` is called only if that would help.
    pub fn prefetch<'a>(&self, addresses: impl FnOnce() -> &'a [u64]) {
        let cache = self.cache.borrow();
        if cache.is_worth_prefetching() {
            cache.prefetch(addresses());
        }
    }

    #[cold]
    fn compute(&self, address: u64, budget: &WorkBudget) -> Result<AddressInfo, Reason> {
        if budget.is_spent() {
            return Err(Reason::TooMuchWork);
        }
        budget.charge(WORK_PER_ADDRESS);
        let (mut rule, table_start) = self.contents.rule(address, budget);
        // A signal trampoline is returned to at its first byte, having made no call.
        let symbol = self.symbols.find(address.wrapping_add((rule == Rule::Signal).into()));
        // A symbol with no size was stretched to the next one, perhaps over a nameless function.
        let symbol =
            symbol.filter(|it| it.is_sized || table_start.is_none_or(|start| start <= it.start));
        if rule == Rule::FramePointer
            && symbol.as_ref().is_some_and(|symbol| symbol.start == address)
        {
            rule = Rule::Table(RegisterRules::FRAMELESS);
        }
        let start = symbol.as_ref().map(|symbol| symbol.start).or(table_start).unwrap_or(address);
        let module = &self.contents.module;
        let frame = || match symbol {
            Some(symbol) => {
                let name = demangle(symbol.name);
                budget.charge(WORK_PER_NAME_BYTE * name.len());
                Frame::new(FrameKind::Native, &name, module, None)
            }
            None => Frame::at_offset(FrameKind::Native, module, start, self.contents.why_nameless),
        };
        Ok(self.cache.borrow_mut().add(address, rule, start, frame))
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cache.borrow().bytes()
    }

    pub(crate) fn clear_cache(&self) {
        self.cache.take();
    }
}
