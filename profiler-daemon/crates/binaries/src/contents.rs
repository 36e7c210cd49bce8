//! What is kept of a binary. It is a copy, so the file can be closed, deleted or overwritten.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    path::Path,
};

use model::Reason;
use object::elf::PF_X;

use crate::{
    elf::{ENDIAN, Elf},
    functions,
    go::GoTable,
    symbol_table::{SealedTable, TableBuilder},
    unwind::{EhFrame, RegisterRules, Rule},
    work_budget::WorkBudget,
};

pub const VDSO: &str = "[vdso]";

pub struct Contents {
    pub module: Box<str>,
    /// Equal for copies of one file, so that 200 containers of one image share their tables. A build
    /// id would not do: any process can forge one.
    pub digest: u64,
    pub symbols: SealedTable,
    pub is_stripped: bool,
    /// Why an address may have no name.
    pub why_nameless: Reason,
    /// The file offsets of each executable segment, and its address.
    code: Vec<(Range<u64>, u64)>,
    plt: Vec<Range<u64>>,
    eh_frame: EhFrame,
    go: Option<GoTable>,
}

impl Contents {
    /// `digest` must have a secret key.
    pub(crate) fn read(
        elf: &Elf,
        debug: Option<&Elf>,
        module: Box<str>,
        mut digest: impl Hasher,
    ) -> Result<Self, Reason> {
        let mut names = TableBuilder::default();
        let go = GoTable::read(elf, &mut names)?;
        // Whatever is wrong with the names, the unwind tables are still of use.
        let mut why_nameless = Reason::NoSymbol;
        let all = debug.unwrap_or(elf);
        if let Err(why) = functions::add_symbols(all, ".symtab", false, &mut names) {
            why_nameless = why;
        }
        if why_nameless == Reason::FileTooLarge && go.is_none() {
            names = TableBuilder::default();
        }
        let exported = functions::add_symbols(elf, ".dynsym", &*module == VDSO, &mut names);
        if exported == Err(Reason::FileTooLarge) {
            why_nameless = Reason::FileTooLarge;
        }
        functions::add_plt(elf, &mut names).ok();
        // Every dynamic program begins here, in code that a stripped linker has no symbol or table for.
        if module.starts_with("ld-linux") {
            names
                .add_unsized(elf.entry_point, elf.entry_point.saturating_add(128), b"_start", true)
                .ok();
        }

        let (data, address) = elf.eh_frame()?;
        let code = elf.loads().filter(|segment| segment.p_flags.get(ENDIAN).contains(PF_X)).map(
            |segment| {
                let offset = segment.p_offset.get(ENDIAN);
                (
                    offset..offset.saturating_add(segment.p_filesz.get(ENDIAN)),
                    segment.p_vaddr.get(ENDIAN),
                )
            },
        );
        let code = code.collect();
        let plt = functions::plt_ranges(elf);
        let eh_frame = EhFrame::new(data, address);
        let is_stripped = debug.unwrap_or(elf).section(".symtab").is_none() && go.is_none();
        (&module, is_stripped, why_nameless, &code, &plt, address, eh_frame.data(), &go)
            .hash(&mut digest);
        let symbols = names.seal(&mut digest).map_err(|_| Reason::FileTooLarge)?;
        let digest = digest.finish();
        Ok(Self { module, digest, symbols, is_stripped, why_nameless, code, plt, eh_frame, go })
    }

    pub fn bytes(&self) -> usize {
        self.symbols.bytes() + self.eh_frame.bytes() + self.go.as_ref().map_or(0, GoTable::bytes)
    }

    pub fn is_go(&self) -> bool {
        self.go.is_some()
    }

    pub fn has_unwind_tables(&self) -> bool {
        self.eh_frame.bytes() > 0 || self.is_go()
    }

    /// What to add to a file offset in `mapped` to get the address that the tables use.
    pub fn offset_to_address(&self, mapped: Range<u64>) -> Option<u64> {
        let overlap = |range: &Range<u64>| {
            range.end.min(mapped.end).saturating_sub(range.start.max(mapped.start))
        };
        let (range, address) = self.code.iter().max_by_key(|(range, _)| overlap(range))?;
        (overlap(range) > 0).then(|| address.wrapping_sub(range.start))
    }

    /// The rule at `address`, and where the function starts if the tables say.
    pub(crate) fn rule(&self, address: u64, budget: &WorkBudget) -> (Rule, Option<u64>) {
        if let Some(rule) = self.go.as_ref().and_then(|go| go.rule(address)) {
            return (rule, None);
        }
        let in_plt = self.plt.iter().any(|range| range.contains(&address));
        match self.eh_frame.find(address, budget) {
            Some((start, rule)) => (rule, (!in_plt).then_some(start)),
            // lld writes no table for the PLT.
            None if in_plt => (Rule::Table(RegisterRules::FRAMELESS), None),
            None => (Rule::FramePointer, None),
        }
    }
}

pub fn module_name(path: &Path) -> Box<str> {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
