//! The rule and the frame of each address in one executable or library.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use model::{Build, Frame, FrameKind, Location, Reason};

use crate::{
    address_cache::{AddressCache, AddressInfo},
    arch::{self, CALL_BYTES, Code, CodeSite, Derived, MissingCode},
    code_cache::{CachedCode, CodeCache, CodeRequest, CodeWindow},
    contents::Contents,
    demangle::demangle,
    file_id::FileId,
    symbol_table::Table,
    unwind::Rule,
    work_budget::WorkBudget,
};

/// What a new address costs besides its unwind table, and what each byte of its name does.
const WORK_PER_ADDRESS: usize = 200;
const WORK_PER_NAME_BYTE: usize = 4;
const WORK_PER_INSTRUCTION: usize = 15;
/// Further addresses get no source lines until the cache has been cleared.
const MAX_WITHOUT_SOURCE: usize = 100_000;

/// Why something cannot be worked out from a binary's code just now.
pub enum CodeMiss {
    /// Have a worker read this, pass it to `add_code`, and ask again.
    Needs(CodeRequest),
    Stop(Reason),
}

/// Files with equal tables share their contents. But their code and their debug information may still
/// differ, so each file has a binary of its own.
pub struct Binary {
    pub contents: Arc<Contents>,
    pub file_id: FileId,
    build: Arc<Build>,
    symbols: Rc<Table>,
    cache: RefCell<AddressCache>,
    code: RefCell<CodeCache>,
    /// The locations whose source lines have yet to be asked for.
    without_source: RefCell<Vec<Arc<Location>>>,
    has_new_locations: Cell<bool>,
    samples_without_source: Cell<u64>,
}

impl Binary {
    pub(crate) fn new(
        contents: Arc<Contents>,
        file_id: FileId,
        key: u64,
        symbols: Rc<Table>,
    ) -> Self {
        Self {
            build: Arc::new(contents.build(key)),
            contents,
            file_id,
            symbols,
            cache: RefCell::default(),
            code: RefCell::default(),
            without_source: RefCell::default(),
            has_new_locations: Cell::new(false),
            samples_without_source: Cell::new(0),
        }
    }

    pub fn key(&self) -> u64 {
        self.build.key
    }

    /// `address` is as in the file's tables. It fails only for a new address, once `budget` is spent.
    #[inline]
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
        let (rule, table_start) = self.contents.rule(address, budget);
        // A signal trampoline is returned to at its first byte, having made no call.
        let named_address = address.wrapping_add((rule == Some(Rule::Signal)).into());
        // A symbol with no size was stretched to the next one, perhaps over a nameless function.
        let symbol = self.symbols.find(named_address);
        let symbol =
            symbol.filter(|it| it.is_sized || table_start.is_none_or(|start| start <= it.start));
        let start = symbol.as_ref().map(|symbol| symbol.start).or(table_start).unwrap_or(address);

        let module = &self.contents.module;
        let function = || {
            let frame = match symbol {
                Some(symbol) => {
                    let name = demangle(symbol.name);
                    budget.charge(WORK_PER_NAME_BYTE * name.len());
                    Frame::new(FrameKind::Native, &name, module, None)
                }
                None => {
                    Frame::at_offset(FrameKind::Native, module, start, self.contents.why_nameless)
                }
            };
            frame.in_build(self.build.clone(), start)
        };
        let mut cache = self.cache.borrow_mut();
        let frame = cache.function(start, function).at_address(named_address);
        let mut without_source = self.without_source.borrow_mut();
        if self.build.has_sources && without_source.len() < MAX_WITHOUT_SOURCE {
            without_source.extend(frame.location.clone());
            self.has_new_locations.set(true);
        }
        Ok(cache.add(address, rule, frame))
    }

    /// The rule for an address that has none in the tables. For a caller, that is inside its call.
    pub fn derive_rule(
        &self,
        address: u64,
        is_caller: bool,
        budget: &WorkBudget,
    ) -> Result<Rule, CodeMiss> {
        if let Some(&rule) = self.code.borrow().rules.get(&address) {
            return Ok(rule);
        }
        // A cold part of a function is jumped to, and runs in the frame of the rest.
        let symbol = self.symbols.find(address);
        let function = symbol.filter(|symbol| symbol.is_sized && !symbol.name.contains(".cold"));
        let site = CodeSite {
            address: address.wrapping_add(is_caller.into()),
            is_return_address: is_caller,
            function: function.map(|symbol| symbol.start..symbol.end),
            entry_point: self.contents.entry_point,
        };
        let rule = match self.with_code(budget, |code, work| arch::derive(code, &site, work))? {
            Derived::Rules(rules) => Rule::Derived(rules),
            Derived::Root => Rule::Root,
            Derived::SignalTrampoline => Rule::Signal,
            Derived::Unknown => Rule::OPAQUE,
        };
        self.code.borrow_mut().rules.insert(address, rule);
        Ok(rule)
    }

    /// Whether a function can return to this address.
    pub fn is_return_point(&self, address: u64, budget: &WorkBudget) -> Result<bool, CodeMiss> {
        if let Some(&answer) = self.code.borrow().return_points.get(&address) {
            return Ok(answer);
        }
        let answer = self.with_code(budget, |code, work| {
            *work += CALL_BYTES;
            // The code may begin less than that far before.
            for len in (1..=CALL_BYTES).rev() {
                if let Some(before) = code.at(address.wrapping_sub(len as u64))?.get(..len) {
                    return Ok(arch::is_return_point(before, code.at(address)?));
                }
            }
            Ok(false)
        })?;
        self.code.borrow_mut().return_points.insert(address, answer);
        Ok(answer)
    }

    fn with_code<T>(
        &self,
        budget: &WorkBudget,
        analyse: impl FnOnce(&CachedCode<'_>, &mut usize) -> Result<T, MissingCode>,
    ) -> Result<T, CodeMiss> {
        if budget.is_spent() {
            return Err(CodeMiss::Stop(Reason::TooMuchWork));
        }
        let code = CachedCode { cache: &self.code.borrow(), segments: &self.contents.code };
        let mut instructions = 0;
        let outcome = analyse(&code, &mut instructions);
        budget.charge(WORK_PER_ADDRESS + WORK_PER_INSTRUCTION * instructions);
        outcome.map_err(|missing| match code.request(missing) {
            Some(request) => CodeMiss::Needs(request),
            None => CodeMiss::Stop(Reason::NoUnwindInfo),
        })
    }

    pub fn add_code(&self, window: CodeWindow) {
        self.code.borrow_mut().add(window);
    }

    /// Whether `take_without_source` has more to give than when this was last called.
    pub fn take_has_new_locations(&self) -> bool {
        self.has_new_locations.take()
    }

    /// Counts a sample that was running at `frame`, if that had been seen before and has no source.
    #[inline]
    pub fn note_sample(&self, frame: &Frame) {
        let is_repeat = self.build.has_sources && !self.has_new_locations.get();
        if is_repeat && frame.source().is_none() {
            self.samples_without_source.update(|count| count + 1);
        }
    }

    /// How many were counted since `take_without_source`.
    pub fn samples_without_source(&self) -> u64 {
        self.samples_without_source.get()
    }

    /// The caller is to set the source of each.
    pub fn take_without_source(&self) -> Vec<Arc<Location>> {
        self.samples_without_source.set(0);
        self.without_source.take()
    }

    /// Drops what has not been needed for a while, and gives the size of the rest.
    pub(crate) fn trim_caches(&self) -> usize {
        let mut code = self.code.borrow_mut();
        code.drop_old_windows();
        code.bytes() + self.cache.borrow().bytes()
    }

    /// An address with source lines is kept, since only the helper could look those up again.
    pub(crate) fn forget_unused_addresses(&self) {
        if !self.build.has_sources {
            self.cache.borrow_mut().forget_unused();
        }
    }

    pub(crate) fn clear_caches(&self) {
        self.cache.take();
        self.code.take();
    }
}
