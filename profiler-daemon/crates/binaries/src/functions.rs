//! Collects a binary's function names from its symbol tables and its PLT.

use std::ops::Range;

use foldhash::HashMap;
use model::Reason;
use object::{NativeEndian, elf};

use super::elf::{ENDIAN, Elf, Section, items, string_at};
use crate::{arch, compression, sectionless, symbol_table::TableBuilder};

type Symbol = elf::Sym64<NativeEndian>;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

fn symbols_and_strings(elf: &Elf, table: &Section) -> Result<(Vec<u8>, Vec<u8>), Reason> {
    let strings =
        elf.sections.get(table.sh_link.get(ENDIAN) as usize).ok_or(Reason::FileUnreadable)?;
    Ok((elf.data(table)?, elf.data(strings)?))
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
    add_symbols(elf, symbols_and_strings(elf, table)?, false, out).map(|()| true)
}

/// In the vDSO, a function that only jumps lends its name to its target: the vDSO is stripped, and
/// exports its clocks that way. Gives the hash of each name that C could have.
pub fn add_exported(elf: &Elf, is_vdso: bool, out: &mut TableBuilder) -> Result<Vec<u32>, Reason> {
    let table = match elf.section(".dynsym") {
        Some(table) => Some(symbols_and_strings(elf, table)?),
        None => sectionless::dynamic_symbols(elf),
    };
    let Some(table) = table else { return Ok(vec![]) };
    let code = items::<Symbol>(&table.0).iter().filter(|it| end_of_code(elf, it).is_some());
    let names = code.map(|symbol| string_at(&table.1, symbol.st_name.get(ENDIAN)));
    let hashes = names.filter(|name| !name.starts_with(b"_Z")).map(export_hash).collect();
    add_symbols(elf, table, is_vdso, out).map(|()| hashes)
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

fn add_symbols(
    elf: &Elf,
    (symbols, strings): (Vec<u8>, Vec<u8>),
    is_vdso: bool,
    out: &mut TableBuilder,
) -> Result<(), Reason> {
    for symbol in items::<Symbol>(&symbols) {
        let Some(section_end) = end_of_code(elf, symbol) else { continue };
        let name = string_at(&strings, symbol.st_name.get(ENDIAN));
        let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
        // arm64's assemblers mark where code and data begin, with `$x` and `$d`.
        let is_mark = symbol.st_type() == elf::STT_NOTYPE && name.starts_with(b"$");
        if is_mark || is_vdso && !name.starts_with(arch::VDSO_PREFIX) {
            continue;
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
            && let Some(target) = elf
                .loaded_bytes(address, size)
                .and_then(|code| arch::jump_target(&code.ok()?, address))
        {
            out.add_unsized(target, section_end, name, true)?;
        }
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
    let tables = elf.section(".dynsym").map(|table| symbols_and_strings(elf, table)).transpose()?;
    let (symbols, strings) = tables.unwrap_or_default();
    for section in [".rela.plt", ".rela.dyn"].iter().filter_map(|name| elf.section(name)) {
        if entries.is_empty() {
            break;
        }
        for relocation in items::<elf::Rela64<NativeEndian>>(&elf.data(section)?) {
            let symbol = items::<Symbol>(&symbols).get(relocation.r_sym(ENDIAN, false) as usize);
            let name =
                symbol.map_or(&[][..], |symbol| string_at(&strings, symbol.st_name.get(ENDIAN)));
            if !name.is_empty()
                && let Some((address, size)) = entries.remove(&relocation.r_offset.get(ENDIAN))
            {
                out.add(address, size, &[name, b"@plt"].concat(), true)?;
            }
        }
    }
    // What is left leads to a function of this binary that is chosen when it loads.
    entries.into_values().try_for_each(|(address, size)| out.add(address, size, b"[plt]", true))
}
