//! One process's folder in `/proc`. It is held open, so a reused PID cannot take its place.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::{Path, PathBuf},
};

use procfs::{FromRead, process::Stat};
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::{
    root::{Located, Root},
    target_memory::TargetMemory,
};

/// Enough for the kernel's default limit of 65,530 mappings.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// Arguments and environments may be far longer, but we need only their start.
const MAX_LIST_BYTES: u64 = 256 << 10;

const MEMORY_FILES: [&[u8]; 3] = [b"/dev/zero", b"/SYSV", b"/anon_hugepage"];
/// The segments of one binary are at most a huge page apart.
const LARGEST_SEGMENT_GAP: u64 = 2 << 20;

/// An executable mapping.
#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// The major and the minor number.
    pub device: (u32, u32),
    pub inode: u64,
    pub path: Box<[u8]>,
    /// For memory with no file: the mapping that follows it, if that is a later part of a file. The
    /// memory may then be a copy of that file's code.
    pub file_after: Option<Box<Region>>,
}

impl Region {
    /// Whether it has no file, or only one that stands for plain memory.
    pub fn is_memory(&self) -> bool {
        self.inode == 0 || MEMORY_FILES.iter().any(|prefix| self.path.starts_with(prefix))
    }
}

pub struct ProcDir(OwnedFd);

impl ProcDir {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Root::at(path).map(|folder| Self(folder.0))
    }

    fn open_at(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.0, name, flags | OFlags::CLOEXEC, Mode::empty())?)
    }

    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open_at(name, OFlags::RDONLY)?).take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name, MAX_FILE_BYTES)?).into())
    }

    /// `cmdline` or `environ`.
    pub fn list(&self, name: &str) -> Vec<String> {
        let bytes = self.read(name, MAX_LIST_BYTES).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Stat::from_read(&self.read("stat", MAX_FILE_BYTES)?[..]).map_err(io::Error::other)
    }

    /// The words on one line of `status`.
    pub fn status(&self, key: &str) -> Vec<String> {
        let status = self.text("status").unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace().map(Into::into).collect()
    }

    pub fn status_numbers(&self, key: &str) -> Vec<u32> {
        self.status(key).iter().filter_map(|word| word.parse().ok()).collect()
    }

    /// Unlike `stat`, this does not wait for an exec, which can hang on a file.
    pub fn is_running(&self) -> bool {
        let is_live = |state: &String| state != "Z" || self.status_numbers("Threads") > vec![1];
        self.status("State").first().is_some_and(is_live)
    }

    pub fn memory(&self) -> io::Result<impl TargetMemory + Send + use<>> {
        self.open_at("mem", OFlags::RDONLY).map(File::from)
    }

    /// The ids of its threads in this `/proc`.
    pub fn threads(&self) -> Vec<u32> {
        let folder = self.open_at("task", OFlags::PATH | OFlags::DIRECTORY).map(Root);
        folder.iter().flat_map(|it| it.list("/")).filter_map(|name| name.parse().ok()).collect()
    }

    pub fn thread(&self, tid: u32) -> io::Result<Self> {
        self.open_at(&format!("task/{tid}"), OFlags::PATH | OFlags::DIRECTORY).map(Self)
    }

    pub fn root(&self) -> io::Result<Root> {
        self.open_at("root", OFlags::PATH | OFlags::DIRECTORY).map(Root)
    }

    /// Follows one of the kernel's links, such as `exe`, which work even for a deleted file.
    pub fn follow(&self, link: &str) -> io::Result<Located> {
        self.open_at(link, OFlags::PATH).map(Located)
    }

    /// Where one of the kernel's links, such as `cwd`, leads within the process's own root.
    pub fn link(&self, name: &str) -> io::Result<PathBuf> {
        let path = rustix::fs::readlinkat(&self.0, name, vec![])?;
        Ok(OsString::from_vec(path.into_bytes()).into())
    }

    /// Reaches this very process, even if its PID has been reused.
    pub fn signal(&self, signal: rustix::process::Signal) -> io::Result<()> {
        Ok(rustix::process::pidfd_send_signal(self.open_at(".", OFlags::RDONLY)?, signal)?)
    }

    pub fn mount_namespace(&self) -> Option<u32> {
        rustix::fs::statat(&self.0, "ns/mnt", AtFlags::empty()).ok().map(|it| it.st_ino as u32)
    }

    /// The path of the file that is mapped at `address`.
    pub fn path_at(&self, address: u64) -> Option<Box<[u8]>> {
        let maps = self.read("maps", MAX_FILE_BYTES).ok()?;
        let mut regions = maps.split(|&byte| byte == b'\n').filter_map(|line| region(line, 'r'));
        regions
            .find(|it| (it.start..it.end).contains(&address) && !it.is_memory())
            .map(|it| it.path)
    }

    /// The executable mappings. procfs's own reader fails on a path that is not UTF-8.
    pub fn regions(&self) -> io::Result<Vec<Region>> {
        let maps = self.read("maps", MAX_FILE_BYTES)?;
        let mut lines = maps.split(|&byte| byte == b'\n');
        let mut regions = vec![];
        while let Some(line) = lines.next() {
            let Some(mut code) = region(line, 'x') else { continue };
            if code.is_memory() {
                // Changes of protection can have split the memory.
                let mut later = lines.clone().take(8).filter_map(|line| region(line, 'r'));
                let continues = |next: &Region| {
                    next.offset > 0 && next.start.wrapping_sub(code.end) <= LARGEST_SEGMENT_GAP
                };
                code.file_after = later.find(|it| !it.is_memory()).filter(continues).map(Box::new);
            }
            regions.push(code);
        }
        Ok(regions)
    }
}

/// `None` unless the line has this `permission`.
fn region(line: &[u8], permission: char) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|access| access.contains(permission))?;
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let device = (hex(major)? as u32, hex(minor)? as u32);
    let inode = text()?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start().into();
    Some(Region {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        device,
        inode,
        path,
        file_after: None,
    })
}
