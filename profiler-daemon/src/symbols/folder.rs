//! A folder of debug files in any layout. Each is known by the build id that it holds.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

const MAX_ENTRIES: usize = 200_000;
/// A large folder is listed again only after this many times as long as the last listing took.
const REST_FACTOR: u32 = 10;
const QUICK_LISTING_MILLIS: u128 = 100;

struct Listed {
    /// Its inode, its length and when it last changed.
    stamp: (u64, u64, i64, i64),
    /// Its build id, and whether it has DWARF. `None` for a file that names no function.
    identity: Option<(Vec<u8>, bool)>,
}

pub struct Folder {
    path: PathBuf,
    files: HashMap<PathBuf, Listed>,
    /// When the last listing began, and until when no other may.
    listed: Option<(Instant, Instant)>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, files: HashMap::new(), listed: None }
    }

    /// The best file for a build id, of those that were there at the time `asked`.
    pub fn find(&mut self, id: &[u8], asked: Instant) -> Result<Option<File>> {
        let mut listing = Ok(());
        if self
            .listed
            .is_none_or(|(began, rests_until)| began < asked && rests_until <= Instant::now())
        {
            let began = Instant::now();
            listing =
                self.list().with_context(|| format!("cannot list all of {}", self.path.display()));
            let took = began.elapsed();
            let rests = if took.as_millis() > QUICK_LISTING_MILLIS { REST_FACTOR } else { 0 };
            self.listed = Some((began, began + rests * took));
        }
        let matching = self.files.iter().filter_map(|(path, listed)| {
            let (own_id, has_dwarf) = listed.identity.as_ref()?;
            (own_id == id).then_some((has_dwarf, path))
        });
        match matching.max() {
            Some((_, path)) => File::open(path)
                .map(Some)
                .with_context(|| format!("cannot open {}", path.display())),
            None => listing.map(|()| None),
        }
    }

    /// Links to files are followed. Links to folders are not, since they can go round in a circle.
    fn list(&mut self) -> Result<()> {
        let mut known = std::mem::take(&mut self.files);
        let mut folders = vec![self.path.clone()];
        let mut count = 0;
        let mut outcome = Ok(());
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(folder).map_err(|error| outcome = Err(error));
            for entry in entries.into_iter().flatten().flatten() {
                count += 1;
                ensure!(count <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if let Some(about) = path.metadata().ok().filter(Metadata::is_file) {
                    let stamp = (about.ino(), about.len(), about.ctime(), about.ctime_nsec());
                    let listed = known.remove(&path).filter(|listed| listed.stamp == stamp);
                    let read = || Listed {
                        stamp,
                        identity: File::open(&path).ok().and_then(binaries::read_identity),
                    };
                    self.files.insert(path.clone(), listed.unwrap_or_else(read));
                }
            }
        }
        Ok(outcome?)
    }
}
