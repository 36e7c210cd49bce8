//! Finds the binary that holds a runtime, and what it exports.

use std::{cmp::Reverse, ffi::OsStr, os::unix::ffi::OsStrExt};

use binaries::Exports;
use sys::{Located, ProcDir, Region};

use crate::target::Target;

const MAX_TRIES: usize = 16;

/// The exports of the first binary that has `symbol`: the program, or else a library whose name starts
/// with one of `libraries`.
pub fn find_exports(
    target: &Target,
    folder: &ProcDir,
    libraries: &[&str],
    symbol: &str,
) -> Result<Exports, String> {
    let mut regions =
        folder.regions().map_err(|error| format!("its mappings are closed: {error}"))?;
    // V8 maps a small part of its code a second time.
    regions.sort_by_key(|region| Reverse(region.end - region.start));
    let read = |region: &Region, file: &Located| {
        Exports::read(file.open_file().ok()?, region.start, region.offset)
    };
    let program = folder.follow("exe").ok().and_then(|file| {
        // A single-file app of .NET also maps its assemblies from there.
        let own = regions.iter().filter(|region| is_mapped_at(&file, region));
        own.take(MAX_TRIES).find_map(|region| read(region, &file))
    });
    let libraries = regions
        .iter()
        .filter(|region| name_starts_with(&region.path, libraries))
        .take(MAX_TRIES)
        .filter_map(|region| read(region, &locate(target, folder, region)?));
    (program.into_iter().chain(libraries).find(|exports| exports.address(symbol).is_some()))
        .ok_or_else(|| "its runtime's binary cannot be read".into())
}

pub fn name_starts_with(path: &[u8], prefixes: &[&str]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn locate(target: &Target, folder: &ProcDir, region: &Region) -> Option<Located> {
    // `map_files` needs a capability that the daemon may lack.
    folder.follow(&format!("map_files/{:x}-{:x}", region.start, region.end)).ok().or_else(|| {
        let file = target.root.locate(OsStr::from_bytes(&region.path).as_ref()).ok()?;
        is_mapped_at(&file, region).then_some(file)
    })
}

/// overlayfs may put the number of the layer in the high bits.
fn is_mapped_at(file: &Located, region: &Region) -> bool {
    file.stat().is_ok_and(|about| about.st_ino as u32 == region.inode as u32)
}
