//! What is kept of a binary. It is a copy, so the file can be closed, deleted or overwritten.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    path::Path,
};

use model::{Build, Reason};
use object::elf::PF_X;

use crate::{
    arch::{RegisterRules, start_of_page},
    code_cache::CodeSegment,
    elf::{ENDIAN, Elf},
    functions,
    go::GoTable,
    symbol_table::{SealedTable, TableBuilder},
    unwind::{FrameTable, Rule},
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
    /// Whether it or its debug file has source lines.
    pub has_sources: bool,
    build_id: Vec<u8>,
    export_hashes: Box<[u32]>,
    pub(crate) entry_point: u64,
    pub(crate) code: Vec<CodeSegment>,
    /// The file offsets of each segment, executable or not, and its address.
    segments: Vec<(Range<u64>, u64)>,
    plt: Vec<Range<u64>>,
    /// `.eh_frame`, and `.debug_frame` if there is one.
    frame_tables: Vec<FrameTable>,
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
        // An emulator maps the files of another processor, whose tables are not for our registers.
        if !elf.is_native {
            return Err(Reason::FileUnreadable);
        }
        let mut names = TableBuilder::default();
        let go = GoTable::read(elf, &mut names)?;
        // Whatever is wrong with the names, the unwind tables are still of use.
        let all_symbols = functions::add_all_symbols(debug.unwrap_or(elf), &mut names);
        let mut why_nameless = all_symbols.err().unwrap_or(Reason::NoSymbol);
        if why_nameless == Reason::FileTooLarge && go.is_none() {
            names = TableBuilder::default();
        }
        let exported = functions::add_exported(elf, &*module == VDSO, &mut names);
        if exported == Err(Reason::FileTooLarge) {
            why_nameless = Reason::FileTooLarge;
        }
        functions::add_plt(elf, &mut names).ok();
        // Every dynamic program begins here, in code that a stripped linker has no symbol or table for.
        if module.starts_with("ld-linux") {
            let end = elf.entry_point.saturating_add(128);
            names.add_unsized(elf.entry_point, end, b"_start", true).ok();
        }
        let symbols = names.seal(&mut digest).map_err(|_| Reason::FileTooLarge)?;

        let (data, address) = elf.eh_frame()?;
        let mut frame_tables = vec![FrameTable::eh_frame(data, address)];
        // Go's own table says all that its `.debug_frame` does.
        let files = [Some(elf), debug].into_iter().flatten().filter(|_| go.is_none());
        let mut debug_frames =
            files.filter_map(|file| file.data(file.section(".debug_frame")?).ok());
        frame_tables.extend(debug_frames.next().map(FrameTable::debug_frame));

        let mut code = vec![];
        let mut segments = vec![];
        for segment in elf.loads() {
            let [file_offset, address, len] =
                [segment.p_offset, segment.p_vaddr, segment.p_filesz].map(|it| it.get(ENDIAN));
            segments.push((file_offset..file_offset.saturating_add(len), address));
            if segment.p_flags.get(ENDIAN).contains(PF_X) {
                code.push(CodeSegment {
                    addresses: address..address.saturating_add(len),
                    file_offset,
                });
            }
        }
        let plt = functions::plt_ranges(elf);
        let build_id = elf.build_id().unwrap_or_default();
        let is_stripped = all_symbols == Ok(false) && go.is_none();
        let has_sources = go.is_some() || debug.unwrap_or(elf).has_dwarf();
        let entry_point = elf.entry_point;
        (&module, is_stripped, why_nameless, has_sources, &build_id).hash(&mut digest);
        (entry_point, &code, &segments, &plt, &frame_tables, &go).hash(&mut digest);
        Ok(Self {
            module,
            digest: digest.finish(),
            symbols,
            is_stripped,
            why_nameless,
            has_sources,
            build_id,
            export_hashes: exported.unwrap_or_default().into(),
            entry_point,
            code,
            segments,
            plt,
            frame_tables,
            go,
        })
    }

    pub(crate) fn build(&self, key: u64) -> Build {
        let largest = self.code.iter().max_by_key(|it| it.addresses.end - it.addresses.start);
        Build {
            key,
            id: self.build_id.clone(),
            code: largest.map_or(0..0, |segment| segment.addresses.clone()),
            code_offset: largest.map_or(0, |segment| segment.file_offset),
            has_sources: self.has_sources,
        }
    }

    pub fn bytes(&self) -> usize {
        self.symbols.bytes()
            + size_of_val(&*self.export_hashes)
            + self.frame_table_bytes()
            + self.go.as_ref().map_or(0, GoTable::bytes)
    }

    fn frame_table_bytes(&self) -> usize {
        self.frame_tables.iter().map(FrameTable::bytes).sum()
    }

    /// For a function of C. It is wrong for about one binary in a million.
    pub fn may_export(&self, function: &str) -> bool {
        self.export_hashes.contains(&functions::export_hash(function.as_bytes()))
    }

    pub fn is_go(&self) -> bool {
        self.go.is_some()
    }

    pub fn has_unwind_tables(&self) -> bool {
        self.frame_table_bytes() > 0 || self.is_go()
    }

    /// What to add to a file offset in `mapped`, which holds code, to get the address that the tables use.
    pub fn offset_to_address(&self, mapped: Range<u64>) -> Option<u64> {
        let overlap = |segment: &CodeSegment| {
            let len = segment.addresses.end - segment.addresses.start;
            let end = segment.file_offset.saturating_add(len);
            end.min(mapped.end).saturating_sub(segment.file_offset.max(mapped.start))
        };
        let segment = self.code.iter().max_by_key(|segment| overlap(segment))?;
        (overlap(segment) > 0).then(|| segment.addresses.start.wrapping_sub(segment.file_offset))
    }

    /// For code that lies `distance` bytes before a mapping that starts at `offset`: its address in
    /// the tables, and those of its whole segment.
    pub fn code_before(&self, offset: u64, distance: u64) -> Option<(u64, Range<u64>)> {
        let holds_offset =
            |offsets: &Range<u64>| (start_of_page(offsets.start)..offsets.end).contains(&offset);
        // Two segments can share a page of the file, and then that page is more likely the later one's.
        let mut segments = self.segments.iter().rev().filter(|(offsets, _)| holds_offset(offsets));
        segments.find_map(|(offsets, start)| {
            let address =
                start.wrapping_sub(offsets.start).wrapping_add(offset).wrapping_sub(distance);
            let code = self.code.iter().find(|segment| segment.addresses.contains(&address))?;
            Some((address, code.addresses.clone()))
        })
    }

    /// The rule at `address` if the tables have one, and where the function starts if they say.
    pub(crate) fn rule(&self, address: u64, budget: &WorkBudget) -> (Option<Rule>, Option<u64>) {
        if let Some(rule) = self.go.as_ref().and_then(|go| go.rule(address)) {
            return (Some(rule), None);
        }
        let in_plt = self.plt.iter().any(|range| range.contains(&address));
        match self.frame_tables.iter().find_map(|table| table.find(address, budget)) {
            Some((start, rule)) => (Some(rule), (!in_plt).then_some(start)),
            // lld writes no table for the PLT.
            None => (in_plt.then_some(Rule::Table(RegisterRules::FRAMELESS)), None),
        }
    }
}

pub fn module_name(path: &Path) -> Box<str> {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
