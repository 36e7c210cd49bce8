//! Targets for `cargo xtask fuzz`.

use sys::{Clock, MemoryCopy};

use super::{
    bounds,
    image::Image,
    layout::RELEASES,
    metadata::{METHOD_DEF, Metadata},
    pdb::Pdb,
    signature,
    walk::Clr,
};
use crate::memory::{
    Memory,
    fuzz::{self, Repeating},
};

/// The runtime's own structures, from an address to its method and its unwind data.
pub fn clr(bytes: &[u8]) {
    let input = Repeating(bytes);
    let release = RELEASES[input.number(0) as usize % RELEASES.len()];
    input.step_through(Clr::new(&fuzz::target(), release, 32));
    bounds::read(&release, &input.memory(), 8);
}

/// A PE file, or the metadata of an assembly or of a portable PDB.
pub fn assembly(bytes: &[u8]) {
    let file = MemoryCopy { start: 0, bytes };
    let memory = &Memory::new(&file, Clock::system(), 400);
    let image = Image::read(memory, 0);
    if let Some((image, _)) = &image {
        Pdb::find(&fuzz::target(), memory, image);
    }
    signature::parameters(memory, None, bytes);
    let Some(metadata) = Metadata::read(memory, image.map_or(0, |(_, root)| root)) else { return };
    let pdb = Pdb::of_bytes(bytes.into());
    for row in 1..4 {
        metadata.nested_name(memory, row);
        if let Some(blob) = metadata.blob(memory, METHOD_DEF, row, 2) {
            signature::parameters(memory, Some(&metadata), &blob);
        }
        pdb.as_ref().and_then(|pdb| pdb.source(row));
    }
}

#[test]
fn made_up_memory_breaks_no_reader() {
    for bytes in fuzz::inputs() {
        clr(&bytes);
        assembly(&bytes);
    }
}
