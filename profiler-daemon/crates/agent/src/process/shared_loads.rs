//! Lets one load of a file serve all the processes that had mapped it by then.
//!
//! A file's contents are read only once in any case. But a file can be rewritten, so for each mapping
//! it must be opened again to see that it is still the same. If the mapping's path leads to its
//! inode afterwards, and that was last changed before, then it is what was mapped. One look can show
//! that for many mappings.

use std::{
    rc::{Rc, Weak},
    sync::{self, Arc},
};

use foldhash::HashMap;
use sys::Root;

use super::mapped_file::MappedFile;

/// The address of the root, which decides on debug files, the device and the inode.
type Key = (usize, (u32, u32), u64);

struct Load {
    file: Weak<MappedFile>,
    asked_at: u64,
    /// Keeps the address from being used again.
    _root: sync::Weak<Root>,
}

/// The latest load of each file, since the last `clear`.
#[derive(Default)]
pub struct SharedLoads(HashMap<Key, Load>);

impl SharedLoads {
    /// Gives the load that `file` can follow. If there is none, its own is the next to be followed.
    pub fn join(
        &mut self,
        file: &Rc<MappedFile>,
        root: &Arc<Root>,
        now: u64,
    ) -> Option<Rc<MappedFile>> {
        let key = (Arc::as_ptr(root).addr(), file.device, file.inode);
        let later = self.0.get(&key).filter(|load| file.seen_at <= load.asked_at);
        let leader = later.and_then(|load| load.file.upgrade()).filter(|it| it.path == file.path);
        if leader.is_none() {
            let load =
                Load { file: Rc::downgrade(file), asked_at: now, _root: Arc::downgrade(root) };
            self.0.insert(key, load);
        }
        leader
    }

    pub fn clear(&mut self) {
        self.0 = HashMap::default();
    }
}
