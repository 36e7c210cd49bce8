//! The daemon's Unix socket.

use std::{
    fs::{self, DirBuilder, File, FileType, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use rustix::{
    fs::{AtFlags, Gid},
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};
use tokio::net::UnixListener;

use crate::net::Listener;

/// Dropping this removes the socket's file.
pub struct Socket {
    pub path: PathBuf,
    pub listener: Listener,
    /// The folders that were made for it, innermost first.
    new_folders: Vec<PathBuf>,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self> {
        let shown = path.display();
        match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => bail!(
                "another daemon already answers on {shown}: stop it, or choose another --socket"
            ),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                if !fs::symlink_metadata(path)?.file_type().is_socket() {
                    bail!("{shown} exists and is not a socket: choose another --socket");
                }
                fs::remove_file(path)?;
            }
            Err(_) => {}
        }
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let new_folders = path.ancestors().skip(1).take_while(is_missing).map(Into::into).collect();
        let listener =
            listen_privately(path).with_context(|| format!("cannot listen on {shown}"))?;
        Ok(Self { path: path.into(), listener: Listener::unix(listener), new_folders })
    }

    /// Lets the members of `group` connect, and pass through the folders that were made for the
    /// socket. With `owns_folder`, its folder is opened to them even if it was there already.
    pub fn share(&self, group: u32, owns_folder: bool) -> io::Result<()> {
        give(&self.path, FileType::is_socket, group, 0o060)?;
        let own_folder = self.path.parent().filter(|_| owns_folder);
        let mut folders = self.new_folders.iter().map(PathBuf::as_path).chain(own_folder);
        folders.try_for_each(|folder| give(folder, FileType::is_dir, group, 0o010))
    }

    /// A folder on the way to the socket that, by its mode, `group` cannot pass through.
    pub fn folder_closed_to(&self, group: u32) -> Option<PathBuf> {
        let is_closed = |folder: &&Path| {
            folder.metadata().is_ok_and(|metadata| {
                let search_bit = if metadata.gid() == group { 0o010 } else { 0o001 };
                metadata.mode() & search_bit == 0
            })
        };
        self.path.canonicalize().ok()?.ancestors().skip(1).find(is_closed).map(Into::into)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// Gives a file to `group`, and adds `rights` to its mode. It is opened first, so that whoever can
/// write to its folder cannot swap it for a link to another file.
fn give(
    path: &Path,
    is_expected: fn(&FileType) -> bool,
    group: u32,
    rights: u32,
) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    let metadata = file.metadata()?;
    if !is_expected(&metadata.file_type()) {
        return Err(io::Error::other(format!("{} is a link, or was replaced", path.display())));
    }
    rustix::fs::chownat(&file, "", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)?;
    // A socket can be opened only as a path, and `fchmod` refuses such a descriptor.
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::set_permissions(opened, Permissions::from_mode(metadata.mode() | rights))
}

fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    let address = SocketAddrUnix::new(path)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(Path::new("")))?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    // Linux gives the file the mode of the socket, so there is no moment at which it is open to all.
    rustix::fs::fchmod(&socket, 0o600.into())?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 128)?;
    UnixListener::from_std(socket.into())
}
