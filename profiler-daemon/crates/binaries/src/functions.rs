//! Collects a binary's function names from its symbol tables and its PLT.

use std::ops::Range;

use foldhash::HashMap;
use model::Reason;
use object::{NativeEndian, elf};

use super::elf::{ENDIAN, Elf, Section, items, string_at};
use crate::{arch, symbol_table::TableBuilder};

type Symbol = elf::Sym64<NativeEndian>;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

fn symbols_and_strings(elf: &Elf, table: &Section) -> Result<(Vec<u8>, Vec<u8>), Reason> {
    let strings =
        elf.sections.get(table.sh_link.get(ENDIAN) as usize).ok_or(Reason::FileUnreadable)?;
    Ok((elf.data(table)?, elf.data(strings)?))
}

/// Adds the functions of `.symtab` or `.dynsym`. In the vDSO, a function that only jumps
/// lends its name to its target: it is stripped, and exports its clocks that way.
pub fn add_symbols(
    elf: &Elf,
    table: &str,
    is_vdso: bool,
    out: &mut TableBuilder,
) -> Result<(), Reason> {
    let Some(table) = elf.section(table) else { return Ok(()) };
    let (symbols, strings) = symbols_and_strings(elf, table)?;
    for symbol in items::<Symbol>(&symbols) {
        let Some(section) = elf.sections.get(usize::from(symbol.st_shndx.get(ENDIAN).0)) else {
            continue;
        };
        let is_code = section.sh_flags.get(ENDIAN).contains(elf::SHF_EXECINSTR);
        if !is_code
            || ![elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE].contains(&symbol.st_type())
        {
            continue;
        }
        let name = string_at(&strings, symbol.st_name.get(ENDIAN));
        let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
        if is_vdso && !name.starts_with(b"__vdso_") {
            continue;
        }
        let (address, size) = (symbol.st_value.get(ENDIAN), symbol.st_size.get(ENDIAN));
        let is_local = symbol.st_bind() == elf::STB_LOCAL;
        let section_end = section.sh_addr.get(ENDIAN).saturating_add(section.sh_size.get(ENDIAN));
        match size {
            0 => out.add_unsized(address, section_end, name, is_local)?,
            _ => out.add(address, size, name, is_local)?,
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
        let size = if section.sh_entsize.get(ENDIAN) == 8 { 8 } else { 16 };
        for (index, entry) in elf.data(section)?.chunks(size).enumerate().take(MAX_ENTRIES) {
            let address = section.sh_addr.get(ENDIAN).wrapping_add((index * size) as u64);
            entries
                .extend(arch::plt_slot(entry, address).map(|slot| (slot, (address, size as u64))));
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
