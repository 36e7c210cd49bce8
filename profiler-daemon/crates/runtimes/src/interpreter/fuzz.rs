//! What the fuzz targets of the interpreters share.

use std::sync::Arc;

use profiler_common::walk::Program;
use sys::Clock;

use super::{
    language::CodeKey,
    layout::Layout,
    notes::{Note, Notes},
    walk::Walk,
};
use crate::memory::{Memory, fuzz::Repeating};

/// Runs the program of one release over the input, and has `read` look at each function that it notes.
pub fn walk(
    bytes: &[u8],
    layouts: &'static str,
    assemble: fn(&Layout) -> Arc<Program>,
    read: impl Fn(&Layout, &Memory<'_>, CodeKey),
) {
    let input = Repeating(bytes);
    let index = input.number(0) as usize % Layout::all(layouts).count();
    let layout = Layout::all(layouts).nth(index).unwrap();
    let walk = Walk { program: assemble(&layout), address: 8, offset: 8 };
    let notes = walk.run(&input, Clock::system(), 16, 0);
    for note in Notes::new(&notes).take(8) {
        if let Note::Code { key, .. } = note {
            read(&layout, &input.memory(), key);
        }
    }
}
