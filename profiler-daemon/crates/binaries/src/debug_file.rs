//! Finds a stripped binary's separate debug file, inside the root of the process that runs it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use sys::Root;

use super::elf::{Elf, string_at};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub fn find(binary: &Elf, path: &Path, root: &Root) -> Option<Elf> {
    let build_id = binary.build_id();
    let link = debug_link(binary);
    let mut candidates = vec![];
    if let Some(id) = &build_id {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates
            .push(format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into());
    }
    if let (Some((name, _)), Some(folder)) = (&link, path.parent()) {
        let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder.join(name), folder.join(".debug").join(name), mirror.join(name)]);
    }
    candidates.iter().find_map(|candidate: &PathBuf| {
        let debug = Elf::parse(root.open_file(candidate).ok()?).ok()??;
        debug.section(".symtab")?;
        // A debug file of another build would give wrong names.
        let fits = match (&build_id, &link) {
            (Some(id), _) => debug.build_id().as_ref() == Some(id),
            (None, link) => debug.crc32()? == link.as_ref()?.1,
        };
        fits.then_some(debug)
    })
}

/// The debug file's name and checksum.
fn debug_link(binary: &Elf) -> Option<(PathBuf, u32)> {
    let link = binary.data(binary.section(".gnu_debuglink")?).ok()?;
    let name = Path::new(OsStr::from_bytes(string_at(&link, 0))).file_name()?;
    Some((name.into(), u32::from_ne_bytes(*link.last_chunk()?)))
}
