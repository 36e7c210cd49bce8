//! Finds the name and the host's id of a thread, of which an event has only the process's own id.

use foldhash::HashMap;
use sys::{ProcDir, SECOND};

use crate::event_source::ThreadIds;

/// Threads come and go and change their names, so all are forgotten after this time.
const KEPT_FOR: u64 = 60 * SECOND;
const MAX_THREADS: usize = 10_000;

#[derive(Default)]
pub struct Threads {
    by_own_id: HashMap<u32, ThreadIds>,
    /// The host's ids of those, so that each is read once.
    read: foldhash::HashSet<u32>,
    cleared_at: u64,
    listed_at: u64,
}

impl Threads {
    /// The threads are listed at most once for each `now`.
    pub fn find(&mut self, folder: &ProcDir, ns_tid: u32, now: u64) -> ThreadIds {
        if now > self.cleared_at + KEPT_FOR {
            *self = Self { cleared_at: now, ..Self::default() };
        }
        if !self.by_own_id.contains_key(&ns_tid) && self.listed_at != now {
            self.listed_at = now;
            for tid in folder.threads() {
                if self.read.len() < MAX_THREADS && self.read.insert(tid) {
                    self.by_own_id.extend(read(folder, tid).map(|ids| (ids.ns_tid, ids)));
                }
            }
        }
        self.by_own_id.get(&ns_tid).copied().unwrap_or(ThreadIds { ns_tid, ..ThreadIds::default() })
    }
}

fn read(folder: &ProcDir, tid: u32) -> Option<ThreadIds> {
    let thread = folder.thread(tid).ok()?;
    let mut ids = ThreadIds { tid, ns_tid: *thread.status_numbers("NSpid").last()?, name: [0; 16] };
    let name = thread.text("comm").ok()?;
    ids.name.iter_mut().zip(name.trim_end_matches('\n').bytes()).for_each(|(to, from)| *to = from);
    Some(ids)
}
