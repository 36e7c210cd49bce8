//! Finds a stripped binary's separate debug file, inside the root of the process that runs it.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use sys::Root;

use crate::{
    elf::{Elf, string_at},
    file_id::FileId,
};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// What a binary says about its debug file.
pub struct DebugLink {
    build_id: Option<Vec<u8>>,
    /// The file's name and checksum, from `.gnu_debuglink`.
    named: Option<(PathBuf, u32)>,
}

/// A file that is where a debug file would be.
pub struct Candidate {
    pub id: FileId,
    pub file: File,
}

impl DebugLink {
    /// `None` for a binary that needs no debug file, or that tells of none.
    pub fn of(binary: &Elf) -> Option<Self> {
        if binary.section(".symtab").is_some() && binary.has_dwarf() {
            return None;
        }
        let link = Self { build_id: binary.build_id(), named: named_file(binary) };
        (link.build_id.is_some() || link.named.is_some()).then_some(link)
    }

    /// `path` is that of the binary.
    pub fn candidates(&self, path: &Path, root: &Root) -> Vec<Candidate> {
        let mut places = vec![];
        if let Some(id) = &self.build_id {
            let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
            let (first, rest) = hex.split_at(2);
            places.push(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into());
        }
        if let (Some((name, _)), Some(folder)) = (&self.named, path.parent()) {
            let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            places.extend([folder.join(name), folder.join(".debug").join(name), mirror.join(name)]);
        }
        let open = |place: &PathBuf| {
            let file = root.open_file(place).ok()?;
            Some(Candidate { id: FileId::of(&file).ok()?.across_mounts(), file })
        };
        places.iter().filter_map(open).collect()
    }

    /// The first that belongs to this very build, and its index. Any other would give wrong names.
    pub fn choose(&self, candidates: &[Candidate]) -> Option<(usize, Elf)> {
        candidates.iter().enumerate().find_map(|(index, candidate)| {
            let debug = Elf::parse(candidate.file.try_clone().ok()?).ok()??;
            debug.section(".symtab")?;
            let fits = match &self.build_id {
                Some(id) => debug.build_id().as_ref() == Some(id),
                None => debug.crc32()? == self.named.as_ref()?.1,
            };
            fits.then_some((index, debug))
        })
    }
}

fn named_file(binary: &Elf) -> Option<(PathBuf, u32)> {
    let link = binary.data(binary.section(".gnu_debuglink")?).ok()?;
    let name = Path::new(OsStr::from_bytes(string_at(&link, 0))).file_name()?;
    Some((name.into(), u32::from_ne_bytes(*link.last_chunk()?)))
}

/// Tells whether a debug file has been installed or changed since a binary was loaded.
pub struct DebugFileCheck {
    pub(crate) link: Arc<DebugLink>,
    pub(crate) path: PathBuf,
    pub(crate) found: Vec<FileId>,
}

impl DebugFileCheck {
    /// This can block.
    pub fn has_changed(&self, root: &Root) -> bool {
        let now = self.link.candidates(&self.path, root);
        !now.is_empty() && !now.iter().map(|candidate| &candidate.id).eq(&self.found)
    }
}
