//! Where a runtime puts the frames that it has named.

use std::rc::Rc;

use foldhash::HashMap;
use model::Frame;
use xxhash_rust::xxh3::xxh3_64;

use crate::code_map::Code;

const MAX_CACHED: usize = 50_000;

/// The frames that have been made from the names of one process's code, by the hash of the name.
#[derive(Default)]
pub struct FrameCache(HashMap<u64, Rc<Frame>>);

/// The stack that is being built, leaf first.
pub struct Frames<'a> {
    pub(crate) stack: &'a mut Vec<Rc<Frame>>,
    pub(crate) cache: &'a mut FrameCache,
}

impl Frames<'_> {
    pub fn push(&mut self, frame: Rc<Frame>) {
        self.stack.push(frame);
    }

    /// Pushes the frame of `code`, and says whether there was any. `spell` is called only for a name
    /// that is new.
    pub fn push_code(&mut self, code: Option<&Code>, spell: impl FnOnce(&str) -> Frame) -> bool {
        let Some(code) = code else { return false };
        let cache = &mut self.cache.0;
        if cache.len() > MAX_CACHED {
            cache.clear();
        }
        let frame = cache.entry(xxh3_64(code.name.as_bytes()));
        self.stack.push(frame.or_insert_with(|| spell(&code.name).into()).clone());
        true
    }
}
