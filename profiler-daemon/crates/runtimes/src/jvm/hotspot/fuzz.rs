//! A target for `cargo xtask fuzz`.

use super::{
    compressed::{self, Coding},
    tables::Tables,
    walk::Hotspot,
};
use crate::{
    jvm::names,
    memory::fuzz::{self, Repeating},
};

/// The files that ask the tables for something.
const SOURCES: [&str; 6] = [
    include_str!("blobs.rs"),
    include_str!("code_heaps.rs"),
    include_str!("methods.rs"),
    include_str!("scopes.rs"),
    include_str!("unloading.rs"),
    include_str!("walk.rs"),
];

/// Says whether the reader could be opened.
fn step_through(input: &Repeating<'_>) -> bool {
    let quoted = SOURCES.iter().flat_map(|source| source.split('"').skip(1).step_by(2));
    // Releases differ in which members they have, so the input leaves some out.
    let missing = input.number(0) >> 8;
    let names = quoted.enumerate().filter(|(index, _)| missing >> (index % 56) & 1 == 0);
    let tables = Tables::made_up(names.map(|(_, name)| name));
    let release = 8 + input.number(0) % 256 % 18;
    let reader = Hotspot::with_tables(&tables, release, &fuzz::target(), &input.memory());
    reader.map(|reader| input.step_through(reader)).is_some()
}

fn read_tables(input: &Repeating<'_>) {
    let address_of = |name: &str| Some(8 * (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) % 128));
    Tables::read(address_of, &input.memory());
}

/// The JVM's tables, code, methods and scopes, and the names in its perf map.
pub fn hotspot(bytes: &[u8]) {
    read_tables(&Repeating(bytes));
    step_through(&Repeating(bytes));
    compressed::line_table(bytes, Coding { avoids_zero: bytes.len() % 2 == 1 });
    let text = String::from_utf8_lossy(bytes);
    names::from_perf_map(&text);
    names::from_descriptor("a/B", "c", &text);
}

#[test]
fn made_up_memory_opens_a_reader_and_breaks_none() {
    let mut opened = 0;
    for mut bytes in fuzz::inputs() {
        bytes[1..8].fill(0);
        hotspot(&bytes);
        opened += usize::from(step_through(&Repeating(&bytes)));
    }
    assert!(opened > 100, "{opened}");
}
