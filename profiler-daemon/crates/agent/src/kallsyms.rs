//! Reads `/proc/kallsyms` into a symbol table.

use std::{
    io::{BufRead, BufReader},
    ops::Range,
    path::Path,
};

use binaries::{SealedTable, TableBuilder};
use foldhash::HashMap;
use model::Reason;
use sys::ProcFs;

use crate::kernel_modules;

/// kallsyms gives no sizes. No kernel function is larger than this.
const LARGEST_FUNCTION: u64 = 128 << 10;

pub struct Kallsyms {
    pub symbols: SealedTable,
    /// The addresses of the kernel's own functions, apart from those of modules and BPF programs.
    pub core: Range<u64>,
    /// The fingerprint of the loaded modules, unless they changed during the read.
    pub modules: Option<u64>,
}

struct Function<'a> {
    address: u64,
    name: &'a str,
    /// In brackets. BPF programs count as the module `[bpf]`.
    module: Option<&'a str>,
}

/// Calls `visit` for each function until it returns false.
fn each_function(proc_fs: &ProcFs, mut visit: impl FnMut(Function<'_>) -> bool) -> Option<()> {
    let mut file = BufReader::with_capacity(64 << 10, proc_fs.open("kallsyms").ok()?);
    let mut line = String::new();
    while file.read_line(&mut line).ok()? > 0 {
        let mut words = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
            (words.next(), words.next(), words.next())
        {
            let address = u64::from_str_radix(address, 16).ok()?;
            if !visit(Function { address, name, module: words.next() }) {
                break;
            }
        }
        line.clear();
    }
    Some(())
}

pub fn kernel_symbols_are_visible(proc_fs: &ProcFs) -> bool {
    let mut is_visible = false;
    each_function(proc_fs, |function| {
        is_visible = function.address != 0;
        false
    });
    is_visible
}

pub fn read(proc_fs: &ProcFs, modules_folder: &Path) -> Result<Kallsyms, Reason> {
    if !kernel_symbols_are_visible(proc_fs) {
        return Err(Reason::KernelHidden);
    }
    let modules_before = kernel_modules::fingerprint(modules_folder);
    let mut table = TableBuilder::default();
    let mut added = Ok(());
    let mut core = Range { start: u64::MAX, end: 0 };
    let mut last_of_module = HashMap::<String, u64>::default();
    let read = each_function(proc_fs, |Function { address, name, module }| {
        match module {
            None => core = core.start.min(address)..core.end.max(address),
            Some(module) => {
                let last = last_of_module.entry(module.into()).or_default();
                *last = address.max(*last);
            }
        }
        // Padding before a function has a symbol of its own, which doubles the table.
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        // Marks such as `__entry_text_start` share their address with a function.
        let is_mark = name.ends_with("_text_start") || name.ends_with("_text_end");
        let limit = address.saturating_add(LARGEST_FUNCTION);
        if !is_padding {
            added = table.add_unsized(address, limit, name.as_bytes(), is_mark);
        }
        added.is_ok()
    });
    read.ok_or(Reason::FileUnreadable)?;
    // With a part of the names, the last would be stretched over others.
    added?;
    // Another module can come and go on the page after a module's last function.
    for last in last_of_module.into_values() {
        table.add_gap((last | (rustix::param::page_size() as u64 - 1)).saturating_add(1));
    }
    let symbols = table.seal(&mut std::hash::DefaultHasher::new());
    let modules = Some(modules_before);
    Ok(Kallsyms {
        symbols: symbols.map_err(|_| Reason::FileTooLarge)?,
        core,
        modules: modules.filter(|&it| it == kernel_modules::fingerprint(modules_folder)),
    })
}
