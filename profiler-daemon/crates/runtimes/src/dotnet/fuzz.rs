//! A target for `cargo xtask fuzz`.

use super::{
    names,
    nettrace::{Event, Parser},
};

/// An EventPipe stream, and the names of its methods.
pub fn nettrace(bytes: &[u8]) {
    names::frame(&String::from_utf8_lossy(bytes));
    let mut parser = Parser::default();
    let spell = |_, event| {
        if let Event::Load(method) = event {
            names::frame(&names::spell(&method, "App"));
        }
    };
    bytes.chunks(100).try_for_each(|piece| parser.feed(piece, spell)).ok();
}
