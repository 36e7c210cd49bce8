//! Targets for `cargo xtask fuzz`. No input may make one panic, hang or take much memory.

use std::{fs::File, io::Write, path::Path};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    Binaries, CodeMiss, Exports, Linkage, WorkBudget,
    arch::{self, Code, CodeSite, MissingCode},
    elf::Elf,
    sources::GoLines,
};

/// An ELF file, with its symbols, unwind tables, Go's tables and its code.
pub fn binary(bytes: &[u8]) {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let copy = || file.try_clone().unwrap();
    Linkage::read(copy());
    let mut binaries = Binaries::default();
    let Ok(Some(loaded)) = binaries.loader.load(copy(), Path::new("a.so"), None) else { return };
    let binary = binaries.adopt(&loaded);
    let elf = Elf::parse(copy()).ok().flatten();
    let go = elf.as_ref().and_then(GoLines::read);
    if let Some(exports) = Exports::read(copy(), 0x10000, 0) {
        let _ = (exports.address("main"), exports.constant("a"), exports.text_after("b"));
        exports.initialised_data().for_each(drop);
    }
    let code =
        loaded.contents.code.iter().flat_map(|segment| segment.addresses.clone().step_by(23));
    for (index, address) in code.take(32).enumerate() {
        let budget = WorkBudget::default();
        binary.look_up(address, &budget).ok();
        // The analysis is slow, and has a target of its own.
        while index < 2
            && let Err(CodeMiss::Needs(request)) = binary.derive_rule(address, index == 0, &budget)
        {
            binary.add_code(request.read(Some(&file)));
        }
        if let Some(go) = &go {
            go.find(address);
        }
    }
}

struct Bytes<'a>(&'a [u8]);

impl Code for Bytes<'_> {
    fn at(&self, address: u64) -> Result<&[u8], MissingCode> {
        Ok(self.0.get(address as usize..).unwrap_or_default())
    }
}

/// Machine code, with a sample in its middle.
pub fn instructions(bytes: &[u8]) {
    arch::outside_own_frame(bytes);
    let len = bytes.len() as u64;
    for (is_return_address, function) in [(false, None), (true, None), (true, Some(0..len))] {
        let site = CodeSite { address: len / 2, is_return_address, function, entry_point: 1 };
        assert!(arch::derive(&Bytes(bytes), &site, &mut 0).is_ok());
    }
}
