//! Looks for one build id in each place in turn. This blocks.

use std::{
    fs::File,
    io::{Read, Write},
    path::PathBuf,
    sync::{Mutex, atomic::Ordering},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use binaries::FileId;
use model::Build;
use sys::lock;

use super::{
    cache::{self, Cache, DebugFile, Entry, Outcome},
    folder::Folder,
    place::Place,
    server::{self, Server},
};

/// A download stops rather than leave less than this on its disk.
const MIN_FREE_BYTES: u64 = 256 << 20;

enum Finder {
    Folder(Mutex<Folder>),
    Server(Server),
}

pub struct Search {
    finders: Vec<Finder>,
    pub cache: Cache,
    /// Where downloads take their room.
    download_folder: PathBuf,
}

impl Search {
    pub fn new(places: &[Place], download_folder: PathBuf) -> Result<Self> {
        let finder = |place: &Place| match place {
            Place::Server(url) => Server::new(url.clone()).map(Finder::Server),
            Place::Folder(path) => {
                let advice = "give a folder, or a URL that starts with http:// or https://";
                path.read_dir().with_context(|| {
                    format!("cannot use {} in --symbols ({advice})", path.display())
                })?;
                Ok(Finder::Folder(Folder::new(path.clone()).into()))
            }
        };
        let finders = places.iter().map(finder).collect::<Result<_>>()?;
        Ok(Self { finders, cache: Cache::default(), download_folder })
    }

    pub fn has_server(&self) -> bool {
        self.finders.iter().any(|finder| matches!(finder, Finder::Server(_)))
    }

    /// A file with only a symbol table serves if no later place has one with DWARF.
    pub fn run(&self, build: &Build, entry: &Entry, asked: Instant) -> Outcome {
        let mut best = None;
        let mut problems = vec![];
        for finder in &self.finders {
            let found = match finder {
                Finder::Folder(folder) => {
                    let found = lock(folder).find(&build.id, asked);
                    found.and_then(|file| file.map(|file| check(file, build)).transpose())
                }
                Finder::Server(server) => {
                    let before = entry.downloaded_bytes.load(Ordering::Relaxed);
                    self.download(server, build, entry)
                        .inspect_err(|_| entry.downloaded_bytes.store(before, Ordering::Relaxed))
                        .with_context(|| format!("{} gave no debug file", server.name))
                }
            };
            match found {
                Ok(found) => best = found.or(best),
                Err(error) => problems.push(format!("{error:#}")),
            }
            if best.as_ref().is_some_and(|file| file.has_dwarf) {
                break;
            }
        }
        Outcome { file: best, problems, ended: Instant::now() }
    }

    fn download(&self, server: &Server, build: &Build, entry: &Entry) -> Result<Option<DebugFile>> {
        let Some(mut body) = server.get(&build.hex_id())? else { return Ok(None) };
        let folder = &self.download_folder;
        let mut file = tempfile::tempfile_in(folder)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        let mut piece = vec![];
        let mut len = 0;
        while body.by_ref().take(1 << 20).read_to_end(&mut piece)? > 0 {
            ensure!(len > 0 || piece.starts_with(b"\x7fELF"), "its answer is not an ELF file");
            len += piece.len() as u64;
            ensure!(len <= server::MAX_FILE_BYTES, server::too_large());
            entry.downloaded_bytes.fetch_add(piece.len() as u64, Ordering::Relaxed);
            ensure!(
                self.cache.make_room(),
                "the debug files in use take more than {} MiB",
                cache::MAX_BYTES >> 20
            );
            let disk = rustix::fs::fstatvfs(&file)?;
            ensure!(
                disk.f_bavail.saturating_mul(disk.f_frsize) > MIN_FREE_BYTES,
                "{} has too little room",
                folder.display()
            );
            file.write_all(&piece)?;
            piece.clear();
        }
        check(file, build).map(Some)
    }
}

fn check(file: File, build: &Build) -> Result<DebugFile> {
    let (id, has_dwarf) = binaries::read_identity(file.try_clone()?)
        .context("its file is damaged, or has no names")?;
    ensure!(id == build.id, "its file is of another build");
    Ok(DebugFile { id: FileId::of(&file)?, file, has_dwarf, sources: Mutex::default() })
}
