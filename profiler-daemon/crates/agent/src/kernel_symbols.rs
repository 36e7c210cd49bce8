//! Kernel frames, from `/proc/kallsyms` and from side-band records of BPF programs.

use std::{
    io::{BufRead, BufReader},
    rc::Rc,
};

use binaries::{SealedTable, Table, TableBuilder};
use foldhash::HashMap;
use model::{Frame, FrameKind, Reason};
use runtimes::CodeMap;
use sys::{Clock, Job, Pending, ProcFs, SECOND, Workers};

const MODULE: &str = "kernel";
/// kallsyms gives no sizes. No kernel function is larger than this.
const LARGEST_FUNCTION: u64 = 128 << 10;
/// Reading kallsyms takes a tenth of a second, so an unknown address asks for it only this often.
const RELOAD_INTERVAL: u64 = 600 * SECOND;
const MAX_REMEMBERED: usize = 100_000;

pub struct KernelSymbols {
    /// `None` while the symbols are hidden or not yet read.
    table: Option<Table>,
    why_missing: Reason,
    loading: Option<Job<Result<SealedTable, Reason>>>,
    loaded_at: Option<u64>,
    missed: bool,
    programs: CodeMap,
    frames: HashMap<u64, Rc<Frame>>,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl KernelSymbols {
    pub fn new(workers: Workers, proc_fs: ProcFs, clock: Clock) -> Self {
        Self {
            table: None,
            why_missing: Reason::KernelHidden,
            loading: None,
            loaded_at: None,
            missed: true,
            programs: CodeMap::default(),
            frames: HashMap::default(),
            workers,
            proc_fs,
            clock,
        }
    }

    /// Starts to read the symbols, if they are missing or out of date.
    pub fn prepare(&mut self) -> Result<(), Pending> {
        if self.missed && self.loaded_at.is_none_or(|at| self.clock.now() > at + RELOAD_INTERVAL) {
            let proc_fs = self.proc_fs.clone();
            self.loaded_at = Some(self.clock.now());
            self.loading = Some(self.workers.run(move || read_kallsyms(&proc_fs)));
        }
        if let Some(job) = &self.loading {
            let sealed = job.poll()?.unwrap_or(Err(Reason::FileUnreadable));
            let table =
                sealed.inspect_err(|why| self.why_missing = *why).ok().as_ref().map(Table::open);
            (self.loading, self.missed) = (None, table.is_none());
            self.table = table.or(self.table.take());
            self.frames.clear();
        }
        Ok(())
    }

    pub fn shed(&mut self) {
        self.frames = HashMap::default();
    }

    /// With no name, the program is gone.
    pub fn set_program(&mut self, start: u64, len: u64, name: Option<&str>) {
        match name {
            Some(name) => drop(self.programs.insert(start, len, name, 0)),
            None => self.programs.remove(start, start.saturating_add(len), 0),
        }
        self.frames.retain(|address, _| address.wrapping_sub(start) >= len);
    }

    /// Appends the frames of a call chain, leaf first. Addresses are never kept in a frame:
    /// they would give away where the kernel is loaded.
    pub fn name(&mut self, chain: &[[u8; 8]], frames: &mut Vec<Rc<Frame>>) {
        let Some(table) = &self.table else {
            let why = if self.loading.is_some() { Reason::FileSlow } else { self.why_missing };
            return frames.push(Rc::new(Frame::unknown(FrameKind::Kernel, why)));
        };
        if self.frames.len() > MAX_REMEMBERED {
            self.frames.clear();
        }
        for (depth, &address) in chain.iter().enumerate() {
            let address = u64::from_ne_bytes(address).wrapping_sub((depth > 0).into());
            let frame = self.frames.entry(address).or_insert_with(|| {
                let program = self.programs.find(address, u64::MAX).map(|code| &*code.name);
                let name = program.or_else(|| table.find(address).map(|symbol| symbol.name));
                self.missed |= name.is_none();
                Rc::new(match name {
                    Some(name) => {
                        Frame::new(FrameKind::Kernel, &binaries::demangle(name), MODULE, None)
                    }
                    None => Frame::unknown(FrameKind::Kernel, Reason::NoKernelSymbol),
                })
            });
            frames.push(frame.clone());
        }
    }
}

/// Calls `visit` with the address and name of each function until it returns false.
fn each_function(proc_fs: &ProcFs, mut visit: impl FnMut(u64, &str) -> bool) -> Option<()> {
    let mut file = BufReader::with_capacity(64 << 10, proc_fs.open("kallsyms").ok()?);
    let mut line = String::new();
    while file.read_line(&mut line).ok()? > 0 {
        let mut words = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
            (words.next(), words.next(), words.next())
            && !visit(u64::from_str_radix(address, 16).ok()?, name)
        {
            break;
        }
        line.clear();
    }
    Some(())
}

pub fn kernel_symbols_are_visible(proc_fs: &ProcFs) -> bool {
    let mut visible = false;
    each_function(proc_fs, |address, _| {
        visible = address != 0;
        false
    });
    visible
}

fn read_kallsyms(proc_fs: &ProcFs) -> Result<SealedTable, Reason> {
    if !kernel_symbols_are_visible(proc_fs) {
        return Err(Reason::KernelHidden);
    }
    let (mut table, mut added) = (TableBuilder::default(), Ok(()));
    each_function(proc_fs, |address, name| {
        // Padding before a function has a symbol of its own, which doubles the table.
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        // Marks such as `__entry_text_start` share their address with a function.
        let is_mark = name.ends_with("_text_start") || name.ends_with("_text_end");
        let limit = address.saturating_add(LARGEST_FUNCTION);
        if !is_padding {
            added = table.add_unsized(address, limit, name.as_bytes(), is_mark);
        }
        added.is_ok()
    })
    .ok_or(Reason::FileUnreadable)?;
    // With a part of the names, the last would be stretched over others.
    added?;
    table.seal(&mut xxhash_rust::xxh3::Xxh3::new()).map_err(|_| Reason::FileTooLarge)
}
