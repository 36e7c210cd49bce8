//! A target for `cargo xtask fuzz`. No input may make it panic, hang or take much memory.

use super::{FilePair, read_pprof};
use crate::{
    export::write_diff_svg,
    query::{Compared, FrameView, Selection},
};

/// Reads a file with two views, which name its frames differently, and compares those.
pub fn pprof(bytes: &[u8]) {
    let view = FrameView { lines: true, no_inline: true, threads: true, ..FrameView::default() };
    let selections = [Selection::default(), Selection { view, ..Selection::default() }];
    let [Ok(base), Ok(new)] = selections.map(|selection| read_pprof(bytes, &selection)) else {
        return;
    };
    assert_eq!(base.weight, new.weight);
    let pair = FilePair::new(base, new).expect("one file measures one thing");
    Compared { profile: &pair.new, base: Some(&pair.base) }.functions(10);
    write_diff_svg(&pair.new, &pair.base, &mut std::io::sink()).ok();
}
