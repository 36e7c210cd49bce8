//! Puts the methods that a runtime reports into its code map.

use std::sync::Mutex;

use foldhash::{HashMap, HashSet};
use sys::lock;

use super::{names, nettrace::Method};
use crate::{
    code_map::{CodeMap, Handover},
    name_budget::Share,
};

/// About 20,000 modules.
const MAX_MODULE_BYTES: usize = 2 << 20;
const MODULE_OVERHEAD: usize = 64;
const MAX_HEAPS: usize = 20_000;
/// Of methods whose module has not been reported yet.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// When a method's code came to be where it is.
#[derive(Clone, Copy)]
pub enum Since {
    Loaded(u64),
    /// It was there in a rundown that began at this time.
    Listed(u64),
}

/// A set of code heaps. The runtime reserves them in units of 64 KiB.
#[derive(Clone, Default)]
pub struct Heaps(HashSet<u64>);

impl Heaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, address: u64) {
        if self.0.len() < MAX_HEAPS {
            self.0.insert(address >> 16);
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.contains(&(address >> 16))
    }
}

struct Waiting {
    module: u64,
    start: u64,
    len: u32,
    is_dynamic: bool,
    since: Since,
    /// Spelled with an empty module.
    name: Box<str>,
}

pub struct Methods<'a> {
    names: &'a Mutex<CodeMap>,
    modules: HashMap<u64, Box<str>>,
    waiting: Vec<Waiting>,
    modules_share: Share,
    waiting_share: Share,
    /// From when on the live trace has told us of every load.
    watched_since: u64,
    /// Where methods have been freed.
    pub reused_heaps: Heaps,
    /// How many names have been dropped for lack of room.
    pub dropped: u64,
}

impl<'a> Methods<'a> {
    pub fn new(names: &'a Mutex<CodeMap>, watched_since: u64) -> Self {
        Self {
            names,
            modules: HashMap::default(),
            waiting: vec![],
            modules_share: Share::new(MAX_MODULE_BYTES),
            waiting_share: Share::new(MAX_WAITING_BYTES),
            watched_since,
            reused_heaps: Heaps::default(),
            dropped: 0,
        }
    }

    pub fn add_module(&mut self, id: u64, path: &str) {
        let name = names::assembly(path);
        if let Some(former) = self.modules.remove(&id) {
            self.modules_share.shrink(former.len() + MODULE_OVERHEAD);
        }
        if self.modules_share.grow(name.len() + MODULE_OVERHEAD) {
            self.modules.insert(id, name.into());
        } else {
            // The next rundown brings back those that are still loaded.
            self.modules = HashMap::default();
            self.modules_share.clear();
        }
    }

    /// A rundown lists the modules last, so the first one keeps all methods waiting.
    pub fn add(&mut self, method: &Method, since: Since) {
        let &Method { module, start, len, is_dynamic, .. } = method;
        let waiting = Waiting {
            module,
            start,
            len,
            is_dynamic,
            since,
            name: names::spell(method, "").into(),
        };
        if self.modules.contains_key(&module) && self.waiting.is_empty() {
            return self.insert(&waiting);
        }
        // The list may have twice the room that it uses.
        let has_room = self.waiting_share.grow(2 * size_of::<Waiting>() + waiting.name.len());
        self.waiting.push(waiting);
        if !has_room {
            self.flush();
        }
    }

    pub fn unload(&mut self, method: &Method, time: u64) {
        self.reused_heaps.add(method.start);
        let mut names = lock(self.names);
        // Events are in order only within a block, so its successor may be here already.
        if names.find(method.start, u64::MAX).is_some_and(|it| it.since <= time) {
            names.remove(method.start..method.start.saturating_add(method.len.into()), time);
        }
    }

    pub fn flush(&mut self) {
        self.waiting_share.clear();
        std::mem::take(&mut self.waiting).into_iter().for_each(|it| self.insert(&it));
    }

    fn insert(&mut self, method: &Waiting) {
        let module = self.modules.get(&method.module).map_or("dynamic", |name| name);
        let name = match method.name.strip_prefix("\0\0") {
            Some(rest) => format!("\0{module}\0{rest}"),
            None => method.name.to_string(),
        };
        let mut names = lock(self.names);
        let addresses = method.start..method.start.saturating_add(method.len.into());
        let known_since = names.overlapping(addresses).map(|known| known.since).max();
        let since = match (method.since, known_since) {
            (Since::Loaded(time), Some(known)) if known > time => return,
            (Since::Loaded(time), _) => time,
            // The live trace knows better.
            (Since::Listed(began), Some(known)) if known >= began => return,
            (Since::Listed(began), Some(_)) => began,
            // Where code is freed, another method may have been here before we watched.
            (Since::Listed(_), None)
                if method.is_dynamic && self.reused_heaps.contains(method.start) =>
            {
                self.watched_since
            }
            (Since::Listed(_), None) => 0,
        };
        self.dropped += names.insert(method.start, method.len.into(), &name, Handover::at(since));
    }
}
