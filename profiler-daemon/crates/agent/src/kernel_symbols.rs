//! Kernel frames, from `/proc/kallsyms` and from side-band records of BPF programs.

use std::{ops::Range, path::PathBuf, sync::Arc};

use binaries::Table;
use foldhash::HashMap;
use model::{Frame, FrameKind, Reason};
use runtimes::{CodeMap, Handover};
use sys::{Clock, Job, Pending, ProcFs, SECOND, Workers};

use crate::{
    kallsyms::{self, Kallsyms},
    kernel_modules::KernelModules,
};

const MODULE: &str = "kernel";
/// Reading kallsyms takes a tenth of a second. So an unknown address asks for it only this often.
const RELOAD_INTERVAL: u64 = 600 * SECOND;
/// And a change of the loaded modules asks only this often.
const RELOAD_INTERVAL_FOR_MODULES: u64 = 5 * SECOND;
const MAX_CACHED: usize = 100_000;

struct Loaded {
    table: Table,
    /// The addresses of the kernel's own functions, which never change.
    core: Range<u64>,
    /// What `KernelModules::fingerprint` gave while the table was read, unless that changed.
    modules: Option<u64>,
}

pub struct KernelSymbols {
    /// `None` while the symbols are hidden or not yet read.
    loaded: Option<Loaded>,
    why_missing: Reason,
    loading: Option<Job<Result<Kallsyms, Reason>>>,
    loaded_at: Option<u64>,
    has_missed: bool,
    modules: KernelModules,
    programs: CodeMap,
    frames: HashMap<u64, Arc<Frame>>,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl KernelSymbols {
    /// `modules_folder` is `/sys/module`.
    pub fn new(workers: Workers, proc_fs: ProcFs, modules_folder: PathBuf, clock: Clock) -> Self {
        Self {
            loaded: None,
            why_missing: Reason::KernelHidden,
            loading: None,
            loaded_at: None,
            has_missed: true,
            modules: KernelModules::new(modules_folder, clock),
            programs: CodeMap::default(),
            frames: HashMap::default(),
            workers,
            proc_fs,
            clock,
        }
    }

    /// Starts to read the symbols, if those for a sample from `time` are missing or out of date.
    pub fn prepare(&mut self, chain: &[[u8; 8]], time: u64) -> Result<(), Pending> {
        self.poll()?;
        let mut addresses = chain.iter().copied().map(u64::from_ne_bytes);
        let mut are_modules_stale = false;
        if let Some(loaded) = &self.loaded
            && addresses.any(|it| !loaded.core.contains(&it) && self.program(it).is_none())
        {
            are_modules_stale = loaded.modules != Some(self.modules.fingerprint_after(time));
        }
        let is_older = |interval| self.loaded_at.is_none_or(|at| self.clock.now() > at + interval);
        if self.has_missed && is_older(RELOAD_INTERVAL)
            || are_modules_stale && is_older(RELOAD_INTERVAL_FOR_MODULES)
        {
            let proc_fs = self.proc_fs.clone();
            let folder = self.modules.folder.clone();
            self.loaded_at = Some(self.clock.now());
            self.loading = Some(self.workers.run(move || kallsyms::read(&proc_fs, &folder)));
        }
        self.poll()
    }

    fn poll(&mut self) -> Result<(), Pending> {
        let Some(job) = &self.loading else { return Ok(()) };
        let outcome = job.poll()?.unwrap_or(Err(Reason::FileUnreadable));
        self.loading = None;
        self.has_missed = outcome.is_err();
        self.frames.clear();
        match outcome {
            Ok(Kallsyms { symbols, core, modules }) => {
                self.loaded = Some(Loaded { table: Table::open(&symbols), core, modules });
            }
            Err(why) => self.why_missing = why,
        }
        Ok(())
    }

    pub fn shed(&mut self) {
        self.frames = HashMap::default();
    }

    /// With no name, the program is gone.
    pub fn set_program(&mut self, start: u64, len: u64, name: Option<&str>, time: u64) {
        match name {
            Some(name) => drop(self.programs.insert(start, len, name, Handover::at(time))),
            None => self.programs.remove(start..start.saturating_add(len), time),
        }
    }

    fn program(&self, address: u64) -> Option<&str> {
        self.programs.find(address, u64::MAX).map(|code| &*code.name)
    }

    /// Appends the frames of a call chain from `time`, leaf first. Addresses are never kept in a
    /// frame: they would give away where the kernel is loaded.
    pub fn name(&mut self, chain: &[[u8; 8]], time: u64, frames: &mut Vec<Arc<Frame>>) {
        let unknown = |why| Arc::new(Frame::unknown(FrameKind::Kernel, why));
        let named = |name: &str| Arc::new(Frame::new(FrameKind::Kernel, name, MODULE, None));
        let Some(Loaded { table, core, modules }) = &self.loaded else {
            let why = if self.loading.is_some() { Reason::FileSlow } else { self.why_missing };
            return frames.push(unknown(why));
        };
        if self.frames.len() > MAX_CACHED {
            self.frames.clear();
        }
        for (depth, &address) in chain.iter().enumerate() {
            let address = u64::from_ne_bytes(address).wrapping_sub((depth > 0).into());
            if !core.contains(&address) {
                if let Some(program) = self.programs.find(address, time) {
                    frames.push(named(&program.name));
                    continue;
                }
                if !modules.is_some_and(|fingerprint| self.modules.held_at(fingerprint, time)) {
                    frames.push(unknown(Reason::NoKernelSymbol));
                    continue;
                }
            }
            let frame = self.frames.entry(address).or_insert_with(|| match table.find(address) {
                Some(symbol) => named(&binaries::demangle(symbol.name)),
                None => {
                    self.has_missed = true;
                    unknown(Reason::NoKernelSymbol)
                }
            });
            frames.push(frame.clone());
        }
    }
}
