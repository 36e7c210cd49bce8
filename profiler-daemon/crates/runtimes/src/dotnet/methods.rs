//! Puts the methods that a runtime reports into its code map.

use std::sync::Mutex;

use foldhash::{HashMap, HashSet};
use sys::lock;

use super::{names, nettrace::Method};
use crate::code_map::CodeMap;

const MAX_MODULES: usize = 20_000;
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
    waiting_bytes: usize,
    /// From when on the live trace has told us of every load.
    watched_since: u64,
    /// Where methods have been freed.
    pub churned: Heaps,
    pub dropped: u64,
}

impl<'a> Methods<'a> {
    pub fn new(names: &'a Mutex<CodeMap>, watched_since: u64) -> Self {
        let (modules, waiting) = Default::default();
        Self {
            names,
            modules,
            waiting,
            waiting_bytes: 0,
            watched_since,
            churned: Heaps::default(),
            dropped: 0,
        }
    }

    pub fn add_module(&mut self, id: u64, path: &str) {
        if self.modules.len() >= MAX_MODULES {
            self.modules.clear();
        }
        self.modules.insert(id, names::assembly(path).into());
    }

    /// A rundown lists the modules last, so the first one keeps all methods waiting.
    pub fn add(&mut self, method: &Method, since: Since) {
        let &Method { module, start, len, is_dynamic, .. } = method;
        let it = Waiting {
            module,
            start,
            len,
            is_dynamic,
            since,
            name: names::spell(method, "").into(),
        };
        if self.modules.contains_key(&module) && self.waiting.is_empty() {
            return self.insert(&it);
        }
        self.waiting_bytes += size_of::<Waiting>() + it.name.len();
        self.waiting.push(it);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.flush();
        }
    }

    pub fn unload(&mut self, method: &Method, time: u64) {
        self.churned.add(method.start);
        let mut names = lock(self.names);
        // Events are in order only within a block, so its successor may be here already.
        if names.find(method.start, u64::MAX).is_some_and(|it| it.since <= time) {
            names.remove(method.start, method.start.saturating_add(method.len.into()), time);
        }
    }

    pub fn flush(&mut self) {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting).into_iter().for_each(|it| self.insert(&it));
    }

    fn insert(&mut self, it: &Waiting) {
        let module = self.modules.get(&it.module).map_or("dynamic", |name| name);
        let name = match it.name.strip_prefix("\0\0") {
            Some(method) => format!("\0{module}\0{method}"),
            None => it.name.to_string(),
        };
        let mut names = lock(self.names);
        let since = match (it.since, names.find(it.start, u64::MAX).map(|known| known.since)) {
            (Since::Loaded(time), Some(known)) if known > time => return,
            (Since::Loaded(time), _) => time,
            // The live trace knows better.
            (Since::Listed(began), Some(known)) if known >= began => return,
            (Since::Listed(began), Some(_)) => began,
            // Where code is freed, another method may have been here before we watched.
            (Since::Listed(_), None) if it.is_dynamic && self.churned.contains(it.start) => {
                self.watched_since
            }
            (Since::Listed(_), None) => 0,
        };
        self.dropped += u64::from(!names.insert(it.start, it.len.into(), &name, since));
    }
}
