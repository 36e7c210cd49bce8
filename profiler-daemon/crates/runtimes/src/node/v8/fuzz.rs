//! A target for `cargo xtask fuzz`.

use super::{
    layout::{Layout, RELEASES},
    positions, strings,
    walk::V8,
};
use crate::{
    memory::fuzz::{self, Repeating},
    node::names,
};

/// V8's code, functions and strings, and the names in its perf map.
pub fn v8(bytes: &[u8]) {
    let input = Repeating(bytes);
    let layout = Layout {
        release: RELEASES[input.number(0) as usize % RELEASES.len()],
        baseline_kind: 1,
        bytecode_type: 2,
        code_type: 3,
        stream_type: 4,
        interpreter_data_type: 5,
        shared_type: 6,
        scope_type: 7,
        script_type: 8,
    };
    let mut reader = V8::new(&fuzz::target(), layout);
    reader.regions = vec![(0..0x8000, false), (0x8000..1 << 47, true)];
    input.step_through(reader);
    strings::text(&input.memory(), 8);
    strings::line_starts(&input.memory(), 8);
    positions::place_at(bytes, u64::MAX);
    names::from_perf_map(&String::from_utf8_lossy(bytes));
}

#[test]
fn made_up_memory_breaks_no_reader() {
    fuzz::inputs().for_each(|bytes| v8(&bytes));
}
