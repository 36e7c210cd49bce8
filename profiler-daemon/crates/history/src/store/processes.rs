//! The processes and threads of a partition, added up from its blocks.

use anyhow::{Context, Result, ensure};
use model::{Labels, Process, Thread};

use super::format::Keys;

/// Takes the processes and threads out of `keys`. Each process gets the labels of `host`.
pub fn add_processes_and_threads(
    keys: &mut Keys,
    host: &Labels,
    processes: &mut Vec<Process>,
    threads: &mut Vec<(u32, Thread)>,
) -> Result<()> {
    for mut record in keys.processes.drain(..) {
        record.labels.extend(host.clone());
        let process = Process {
            id: record.id,
            pid: record.pid,
            ns_pid: record.ns_pid,
            name: record.name,
            labels: record.labels,
            advice: record.advice,
        };
        match record.number as usize {
            number if number == processes.len() => processes.push(process),
            number => *processes.get_mut(number).context("a process is out of order")? = process,
        }
    }
    for record in keys.threads.drain(..) {
        ensure!((record.process as usize) < processes.len(), "a thread has no process");
        threads.push((
            record.process,
            Thread { tid: record.tid, ns_tid: record.ns_tid, name: record.name },
        ));
    }
    Ok(())
}
