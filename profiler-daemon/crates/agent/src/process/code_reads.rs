//! Has workers read the instructions that the unwinder needs where there is no table.

use std::rc::Rc;

use binaries::{Binary, CodeRequest, CodeWindow, arch};
use foldhash::HashMap;
use sys::{Clock, Job, Pending, ProcFs, TargetMemory, Workers};

use super::{
    file_locator::FileAccess,
    mapped_file::series_of,
    mappings::Mapping,
    sampled::{ReturnPoint, Sampled},
};

/// For one process. With more, all are forgotten.
const MAX_RETURN_POINTS: usize = 4096;

pub struct CodeReads {
    /// By the binary's key.
    running: HashMap<(u64, CodeRequest), (Rc<Binary>, Job<CodeWindow>)>,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl CodeReads {
    pub fn new(workers: Workers, proc_fs: ProcFs, clock: Clock) -> Self {
        Self { running: HashMap::default(), workers, proc_fs, clock }
    }

    /// Once this succeeds, `binary` has the code, or knows that it cannot be had. `mapping` is one of
    /// its file.
    pub fn fetch(
        &mut self,
        binary: &Rc<Binary>,
        request: CodeRequest,
        mapping: &Mapping,
        access: &FileAccess,
    ) -> Result<(), Pending> {
        let Some(file) = mapping.file() else {
            binary.add_code(request.read(None));
            return Ok(());
        };
        let key = (binary.key(), request.clone());
        let (_, job) = self.running.entry(key.clone()).or_insert_with(|| {
            let locator = file.locator(mapping.start..mapping.end, self.clock);
            let proc_fs = self.proc_fs.clone();
            let access = access.clone();
            let id = binary.file_id;
            let job =
                self.workers.run_in_series(Some(series_of(&file.path, file.inode)), move || {
                    request.read(
                        locator.open(&proc_fs, &access).filter(|it| id.has_same_bytes(it)).as_ref(),
                    )
                });
            (binary.clone(), job)
        });
        binary.add_code(job.poll()?.unwrap_or_else(|| key.1.read(None)));
        self.running.remove(&key);
        Ok(())
    }

    /// Hands over what was read for samples that have stopped waiting.
    pub fn deliver(&mut self) {
        self.running.retain(|_, (binary, job)| {
            job.poll().map(|window| window.map(|window| binary.add_code(window))).is_err()
        });
    }

    /// Whether a call precedes `address`, which is in generated code.
    pub fn is_return_point(&self, process: &mut Sampled, address: u64) -> Result<bool, Pending> {
        let known = &mut process.return_points;
        if known.len() >= MAX_RETURN_POINTS && !known.contains_key(&address) {
            known.clear();
        }
        let point = known.entry(address).or_insert_with(|| {
            let proc_fs = self.proc_fs.clone();
            let pid = process.task.ids.pid;
            let start_time = process.task.start_time;
            let start_ticks = self.clock.ticks(start_time);
            let series = Some(start_time ^ u64::from(pid));
            ReturnPoint::Reading(self.workers.run_in_series(series, move || {
                let memory = proc_fs.same_process(pid, start_ticks)?.0.memory().ok()?;
                // The code may begin less than that far before.
                (1..=arch::CALL_BYTES).rev().find_map(|len| {
                    let before = &mut [0; arch::CALL_BYTES][..len];
                    let read = memory.read(address.checked_sub(len as u64)?, before).ok()?;
                    (read == len).then(|| arch::is_return_point(before, &[]))
                })
            }))
        });
        if let ReturnPoint::Reading(job) = point {
            *point = ReturnPoint::Known(job.poll()?.flatten().unwrap_or(false));
        }
        Ok(matches!(point, ReturnPoint::Known(true)))
    }
}
