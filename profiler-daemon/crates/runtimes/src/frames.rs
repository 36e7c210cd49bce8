//! Where a runtime puts the frames that it has named.

use std::sync::Arc;

use foldhash::HashMap;
use model::Frame;
use xxhash_rust::xxh3::xxh3_64;

use crate::{code_map::Code, name_budget::Share};

/// About 50,000 frames.
const MAX_CACHED_BYTES: usize = 12 << 20;

/// The frames that have been made from the names of one process's code, by the hash of the name.
pub struct FrameCache {
    frames: HashMap<u64, Arc<Frame>>,
    share: Share,
}

impl Default for FrameCache {
    fn default() -> Self {
        Self { frames: HashMap::default(), share: Share::new(MAX_CACHED_BYTES) }
    }
}

impl FrameCache {
    fn get(&mut self, key: u64, make: impl FnOnce() -> Frame) -> Arc<Frame> {
        if let Some(frame) = self.frames.get(&key) {
            return frame.clone();
        }
        let frame = Arc::new(make());
        if self.share.grow(frame.bytes()) {
            self.frames.insert(key, frame.clone());
        } else {
            *self = Self::default();
        }
        frame
    }
}

/// The stack that is being built, leaf first.
pub struct Frames<'a> {
    pub(crate) stack: &'a mut Vec<Arc<Frame>>,
    pub(crate) cache: &'a mut FrameCache,
}

impl Frames<'_> {
    pub fn push(&mut self, frame: Arc<Frame>) {
        self.stack.push(frame);
    }

    /// Pushes frames that a worker has made.
    pub(crate) fn push_shared(&mut self, frames: &[Arc<Frame>]) {
        self.stack.extend_from_slice(frames);
    }

    /// Pushes the frame of `code`, and says whether there was any. `spell` is called only for a name
    /// that is new.
    pub fn push_code(&mut self, code: Option<&Code>, spell: impl FnOnce(&str) -> Frame) -> bool {
        let frame =
            |code: &Code| self.cache.get(xxh3_64(code.name.as_bytes()), || spell(&code.name));
        self.stack.extend(code.map(frame));
        code.is_some()
    }
}
