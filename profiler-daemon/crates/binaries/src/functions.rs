//! Collects a binary's function names from its symbol tables and its PLT.

use std::ops::Range;

use foldhash::HashMap;
use model::Reason;
use object::{NativeEndian, elf};

use super::elf::{ENDIAN, Elf, MAX_STRING_BYTES, Section, items, string_at};
use crate::{arch, compression, sectionless, symbol_table::TableBuilder};

type Symbol = elf::Sym64<NativeEndian>;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// A string table, of which only a part need be in memory, since it can take tens of megabytes.
struct Strings<'a> {
    elf: &'a Elf,
    /// Where the table is in the file.
    offsets: Range<u64>,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Strings<'a> {
    const WINDOW_BYTES: u64 = 192 << 10;

    fn of(elf: &'a Elf, table: &Section) -> Result<Self, Reason> {
        let section = strings_section(elf, table)?;
        if section.sh_flags.get(ENDIAN).contains(elf::SHF_COMPRESSED) {
            return Ok(Self::whole(elf, elf.data(section)?));
        }
        let start = section.sh_offset.get(ENDIAN);
        let offsets = start..start.saturating_add(section.sh_size.get(ENDIAN));
        Ok(Self { elf, offsets, window: vec![], window_start: 0 })
    }

    fn whole(elf: &'a Elf, window: Vec<u8>) -> Self {
        Self { elf, offsets: 0..window.len() as u64, window, window_start: 0 }
    }

    /// No call may have a lower offset than the last.
    fn at(&mut self, offset: u32) -> Result<&[u8], Reason> {
        let (offset, len) = (u64::from(offset), self.offsets.end - self.offsets.start);
        let needed = (offset + MAX_STRING_BYTES as u64).min(len);
        if offset < len && needed > self.window_start + self.window.len() as u64 {
            let part = Self::WINDOW_BYTES.min(len - offset);
            self.window = self.elf.read(self.offsets.start + offset, part)?;
            self.window_start = offset;
        }
        Ok(string_at(&self.window, (offset - self.window_start) as u32))
    }
}

fn strings_section<'a>(elf: &'a Elf, table: &Section) -> Result<&'a Section, Reason> {
    elf.sections.get(table.sh_link.get(ENDIAN) as usize).ok_or(Reason::FileUnreadable)
}

/// The symbols that are code, in the order of their names.
fn code_symbols<'a>(elf: &Elf, symbols: &'a [u8]) -> Vec<&'a Symbol> {
    let code = items::<Symbol>(symbols).iter().filter(|it| end_of_code(elf, it).is_some());
    let mut code = Vec::from_iter(code);
    code.sort_by_key(|symbol| symbol.st_name.get(ENDIAN));
    code
}

/// Adds the functions of `.symtab` or, failing that, of the MiniDebugInfo that Fedora and its kin
/// leave in a stripped file. Says whether there is either.
pub fn add_all_symbols(elf: &Elf, out: &mut TableBuilder) -> Result<bool, Reason> {
    let mini_debug_info = || {
        let packed = elf.data(elf.section(".gnu_debugdata")?).ok()?;
        Elf::parse(compression::unpack_xz(&packed)?).ok()?
    };
    let embedded = elf.section(".symtab").is_none().then(mini_debug_info).flatten();
    let elf = embedded.as_ref().unwrap_or(elf);
    let Some(table) = elf.section(".symtab") else { return Ok(false) };
    let (symbols, mut strings) = (elf.data(table)?, Strings::of(elf, table)?);
    for symbol in code_symbols(elf, &symbols) {
        add_symbol(elf, symbol, strings.at(symbol.st_name.get(ENDIAN))?, false, out)?;
    }
    Ok(true)
}

/// In the vDSO, a function that only jumps lends its name to its target: the vDSO is stripped, and
/// exports its clocks that way. Gives the hash of each name that C could have.
pub fn add_exported(elf: &Elf, is_vdso: bool, out: &mut TableBuilder) -> Result<Vec<u32>, Reason> {
    let (symbols, mut strings) = match elf.section(".dynsym") {
        Some(table) => (elf.data(table)?, Strings::of(elf, table)?),
        None => {
            let (symbols, strings) = sectionless::dynamic_symbols(elf).unwrap_or_default();
            (symbols, Strings::whole(elf, strings))
        }
    };
    out.sort();
    let mut hashes = vec![];
    for symbol in code_symbols(elf, &symbols) {
        let name = strings.at(symbol.st_name.get(ENDIAN))?;
        hashes.extend((!name.starts_with(b"_Z")).then(|| export_hash(name)));
        add_symbol(elf, symbol, name, is_vdso, out)?;
    }
    Ok(hashes)
}

/// A crafted name can be very long, and be that of every symbol.
pub fn export_hash(name: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(&name[..name.len().min(64)]) as u32
}

/// Where the section that holds a symbol ends, if the symbol is code.
fn end_of_code(elf: &Elf, symbol: &Symbol) -> Option<u64> {
    let index = usize::from(symbol.st_shndx.get(ENDIAN).0);
    let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type());
    if elf.sections.is_empty() {
        return (is_function && index != 0).then(|| symbol.st_value.get(ENDIAN));
    }
    let section = elf.sections.get(index)?;
    let is_code = section.sh_flags.get(ENDIAN).contains(elf::SHF_EXECINSTR)
        && (is_function || symbol.st_type() == elf::STT_NOTYPE);
    is_code.then(|| section.sh_addr.get(ENDIAN).saturating_add(section.sh_size.get(ENDIAN)))
}

fn add_symbol(
    elf: &Elf,
    symbol: &Symbol,
    name: &[u8],
    is_vdso: bool,
    out: &mut TableBuilder,
) -> Result<(), Reason> {
    let Some(section_end) = end_of_code(elf, symbol) else { return Ok(()) };
    let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
    // arm64's assemblers mark where code and data begin, with `$x` and `$d`.
    let is_mark = symbol.st_type() == elf::STT_NOTYPE && name.starts_with(b"$");
    if is_mark || is_vdso && !name.starts_with(arch::VDSO_PREFIX) {
        return Ok(());
    }
    let address = symbol.st_value.get(ENDIAN);
    let size = symbol.st_size.get(ENDIAN);
    let is_local = symbol.st_bind() == elf::STB_LOCAL;
    match size {
        0 => out.add_unsized(address, section_end, name, is_local)?,
        _ => out.add(address, size, name, is_local)?,
    }
    // A handler returns to its first instruction, and a caller is looked up just before that.
    if is_vdso && name.ends_with(b"_sigreturn") {
        out.add(address.saturating_sub(1), 1, name, true)?;
    }
    if is_vdso
        && let Some(target) =
            elf.loaded_bytes(address, size).and_then(|code| arch::jump_target(&code.ok()?, address))
    {
        out.add_unsized(target, section_end, name, true)?;
    }
    Ok(())
}

pub fn plt_ranges(elf: &Elf) -> Vec<Range<u64>> {
    let range = |section: &Section| {
        let start = section.sh_addr.get(ENDIAN);
        start..start.saturating_add(section.sh_size.get(ENDIAN))
    };
    PLT_SECTIONS.iter().filter_map(|name| elf.section(name)).map(range).collect()
}

/// Names each PLT entry after the function that it leads to: `memcpy@plt`.
pub fn add_plt(elf: &Elf, out: &mut TableBuilder) -> Result<(), Reason> {
    /// No real PLT comes near this many entries.
    const MAX_ENTRIES: usize = 1 << 20;
    let mut entries = HashMap::default();
    for section in PLT_SECTIONS.iter().filter_map(|name| elf.section(name)) {
        let code = elf.data(section)?;
        let (start, entry_size) = (section.sh_addr.get(ENDIAN), section.sh_entsize.get(ENDIAN));
        for entry in arch::plt_entries(&code, start, entry_size).take(MAX_ENTRIES) {
            let Range { start, end } = entry.addresses;
            entries.insert(entry.slot, (start, end - start));
        }
    }
    let dynamic = elf.section(".dynsym").filter(|_| !entries.is_empty());
    if let Some(table) = dynamic {
        let (symbols, mut strings) = (elf.data(table)?, Strings::of(elf, table)?);
        let mut named = vec![];
        for section in [".rela.plt", ".rela.dyn"].iter().filter_map(|name| elf.section(name)) {
            if entries.is_empty() {
                break;
            }
            for relocation in items::<elf::Rela64<NativeEndian>>(&elf.data(section)?) {
                let index = relocation.r_sym(ENDIAN, false) as usize;
                let name = items::<Symbol>(&symbols).get(index).map(|it| it.st_name.get(ENDIAN));
                if let Some(name @ 1..) = name
                    && let Some(entry) = entries.remove(&relocation.r_offset.get(ENDIAN))
                {
                    named.push((name, entry));
                }
            }
        }
        named.sort_unstable();
        for (name, (address, size)) in named {
            out.add(address, size, &[strings.at(name)?, b"@plt"].concat(), true)?;
        }
    }
    // What is left leads to a function of this binary that is chosen when it loads.
    let mut others = Vec::from_iter(entries.into_values());
    // Copies of one file must give the same table.
    others.sort_unstable();
    others.into_iter().try_for_each(|(address, size)| out.add(address, size, b"[plt]", true))
}
