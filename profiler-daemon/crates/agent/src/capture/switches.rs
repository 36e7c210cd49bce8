//! Attaches the programs that time waits, and runs the sweep.

use std::{io::Read, mem::offset_of};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf,
    maps::{Array, MapData},
    programs::{BtfTracePoint, Iter, tp_btf::BtfTracePointLink},
};
use profiler_common::wait::{Report, SweepOptions, Totals};

use super::plain::{Plain, read_plain};
use crate::input::OwnedSample;

/// The table of threads has room for twice those that exist at the start, within these limits.
const THREAD_LIMITS: (u32, u32) = (32 << 10, 1 << 20);

pub fn table_size() -> u32 {
    let threads = <procfs::LoadAverage as procfs::Current>::current().map_or(0, |load| load.max);
    (2 * threads).clamp(THREAD_LIMITS.0, THREAD_LIMITS.1)
}

#[derive(Default)]
pub struct Sweep {
    pub totals: Vec<Totals>,
    /// In time order. Their stack bytes are still to be read.
    pub sleepers: Vec<OwnedSample>,
}

pub struct Switches {
    _links: Vec<BtfTracePointLink>,
    options: Array<MapData, Plain<SweepOptions>>,
}

impl Switches {
    pub fn attach(bpf: &mut Ebpf) -> Result<Self> {
        let btf = Btf::from_sys_fs()?;
        iterator(bpf)?.load("task", &btf)?;
        let attach = |(name, tracepoint)| {
            let program: &mut BtfTracePoint = bpf.program_mut(name).context(name)?.try_into()?;
            program.load(tracepoint, &btf)?;
            let link = program.attach()?;
            Ok(program.take_link(link)?)
        };
        // Wake-ups first, so that no wait misses its own.
        let links = [("wakeup", "sched_wakeup"), ("switch", "sched_switch")].map(attach);
        Ok(Self {
            _links: links.into_iter().collect::<Result<_>>()?,
            options: bpf.take_map("SWEEP_OPTIONS").context("SWEEP_OPTIONS")?.try_into()?,
        })
    }

    pub fn sweep(&mut self, bpf: &mut Ebpf, options: SweepOptions) -> Result<Sweep> {
        self.options.set(0, Plain(options), 0)?;
        let program = iterator(bpf)?;
        let link = program.attach()?;
        let mut output = vec![];
        program.take_link(link)?.into_file()?.read_to_end(&mut output)?;

        let mut sweep = Sweep::default();
        let mut rest = &output[..];
        while let Some(&len) = rest.first_chunk() {
            let (report, later) = (rest.split_at_checked(u64::from_ne_bytes(len) as usize))
                .context("a report is cut short")?;
            let part = |offset| report.get(offset..).unwrap_or_default();
            sweep.totals.push(read_plain(part(offset_of!(Report, totals))).context("no totals")?);
            if let Some(header) = read_plain(part(offset_of!(Report, header))) {
                let chain = part(offset_of!(Report, kernel_chain)).as_chunks().0;
                sweep.sleepers.push(OwnedSample::without_stack(header, chain));
            }
            rest = later;
        }
        Ok(sweep)
    }
}

fn iterator(bpf: &mut Ebpf) -> Result<&mut Iter> {
    Ok(bpf.program_mut("sweep").context("sweep")?.try_into()?)
}
