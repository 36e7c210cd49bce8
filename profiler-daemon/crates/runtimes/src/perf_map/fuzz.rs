//! A target for `cargo xtask fuzz`.

use super::{entries::Entries, reader::parse_line};
use crate::code_map::{CodeMap, Handover};

/// The lines of a perf map. Each is a read of its own, so its name must hold from then on.
pub fn perf_map(bytes: &[u8]) {
    let mut names = CodeMap::default();
    for (time, line) in (1..).zip(String::from_utf8_lossy(bytes).lines()) {
        let Some((addresses, name)) = parse_line(line) else { continue };
        Entries::new(Handover { old_until: time, new_since: time }).add(
            &mut names,
            addresses.clone(),
            name,
        );
        if let Some(found) = names.find(addresses.start, time).filter(|_| !addresses.is_empty()) {
            assert!(name.starts_with(&*found.name));
        }
    }
}
