//! Targets for `cargo xtask fuzz`.

pub use super::clr::fuzz::{assembly, clr};
use super::{
    listener, names,
    nettrace::{Event, Parser},
    readable,
};

/// An EventPipe stream, the names of its methods, and the payloads of its events.
pub fn nettrace(bytes: &[u8]) {
    names::frame(&String::from_utf8_lossy(bytes));
    listener::decode_any(bytes);
    readable::name(&String::from_utf8_lossy(bytes));
    Parser::listing(vec![143]).feed(bytes, |_, _| {}).ok();
    let mut parser = Parser::default();
    let spell = |_, event| {
        if let Event::Load(method) = event {
            names::frame(&names::spell(&method, "App"));
        }
    };
    bytes.chunks(100).try_for_each(|piece| parser.feed(piece, spell)).ok();
}
