//! The program and the libraries that it is linked with. The dynamic linker never unloads these, so
//! they can name any sample, even one from a time in which records of `mmap` were lost.

use std::{os::unix::ffi::OsStrExt, path::Path};

use binaries::Linkage;
use foldhash::HashSet;
use sys::{Clock, Job, Pending, ProcFs};

use super::{
    file_locator::{FileAccess, FileLocator},
    mappings::{Mapping, Mappings},
};

/// How many mappings are looked at, from the top. The libraries that come first lie highest.
const MAX_CANDIDATES: usize = 512;

#[derive(Default)]
pub struct Found {
    /// The start and the inode of each of their mappings.
    mappings: HashSet<(u64, u64)>,
    /// If not, looking again with newer mappings may find more.
    is_complete: bool,
}

/// They are looked for only when a sample needs them.
#[derive(Default)]
pub enum StartupFiles {
    #[default]
    Unknown,
    Reading(Job<Found>),
    Known(Found),
}

impl StartupFiles {
    pub fn contains(
        &mut self,
        mapping: &Mapping,
        start: impl FnOnce() -> Job<Found>,
    ) -> Result<bool, Pending> {
        if matches!(self, Self::Unknown) {
            *self = Self::Reading(start());
        }
        if let Self::Reading(job) = self {
            *self = Self::Known(job.poll()?.unwrap_or_default());
        }
        let key = mapping.file().map(|file| (mapping.start, file.inode));
        Ok(
            matches!((&*self, key), (Self::Known(found), Some(key)) if found.mappings.contains(&key)),
        )
    }

    /// To be called when the mappings have been read again.
    pub fn forget_if_incomplete(&mut self) {
        if matches!(self, Self::Known(found) if !found.is_complete) {
            *self = Self::Unknown;
        }
    }
}

/// The lowest mapping, which is the program's, and the highest ones.
pub fn candidates(mappings: &Mappings, clock: Clock) -> Vec<FileLocator> {
    let mut files = mappings.files().filter(|(_, file)| !file.is_precompiled);
    let lowest = files.next();
    let chosen = lowest.into_iter().chain(files.rev().take(MAX_CANDIDATES));
    chosen.map(|(mapping, file)| file.locator(mapping.start..mapping.end, clock)).collect()
}

/// Follows `DT_NEEDED` from the program. This blocks.
pub fn find(candidates: &[FileLocator], proc_fs: &ProcFs, access: &FileAccess) -> Found {
    let read =
        |locator| Some((locator, Linkage::read(FileLocator::open(locator, proc_fs, access)?)?));
    let mut unreached: Vec<(&FileLocator, Linkage)> = candidates.iter().filter_map(read).collect();
    // A program can map another as data, so only the lowest counts.
    let Some(program) = unreached.iter().position(|(_, linkage)| linkage.is_executable) else {
        return Found::default();
    };
    let mut found = Found { mappings: HashSet::default(), is_complete: true };
    let mut to_visit = vec![unreached.swap_remove(program)];
    let mut seen_names = HashSet::default();
    while let Some((locator, linkage)) = to_visit.pop() {
        found.mappings.insert((locator.start, locator.inode));
        for name in linkage.needed.into_iter().filter(|name| seen_names.insert(name.clone())) {
            let matches = |(locator, linkage): &mut (&FileLocator, Linkage)| match &linkage.soname {
                Some(soname) => *soname == name,
                None => {
                    locator.path.file_name()
                        == Path::new(std::ffi::OsStr::from_bytes(&name)).file_name()
                }
            };
            let matching: Vec<_> = unreached.extract_if(.., matches).collect();
            found.is_complete &= !matching.is_empty();
            // A second library of that name was loaded later, and there is no telling which it is.
            if matching.len() == 1 {
                to_visit.extend(matching);
            }
        }
    }
    found
}
