//! Connects to a runtime's socket. The process controls the path, and could point it at any other
//! socket in its file system, so nothing is sent until the listener proves to be that process.

use std::{io, os::unix::net::UnixStream, path::Path, time::Duration};

use rustix::{
    fs::FileType,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};
use sys::Located;

use crate::target::Target;

/// The longest wait for any one read or write.
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn find(target: &Target, path: &Path) -> io::Result<Located> {
    let found = target.root.locate(path)?;
    let about = found.stat()?;
    let is_its_socket = FileType::from_raw_mode(about.st_mode) == FileType::Socket
        && target.owners.contains(&about.st_uid);
    if is_its_socket {
        Ok(found)
    } else {
        Err(io::Error::other("it is not the process's own socket"))
    }
}

pub fn connect(target: &Target, found: &Located) -> io::Result<UnixStream> {
    if target.local_pid == 0 {
        return Err(io::Error::other("it is outside the profiler's PID namespace"));
    }
    // Not blocking, in case the listener's queue is full.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(found.path())?)?;
    let stream = UnixStream::from(socket);
    if peer_pid(&stream)? != target.local_pid {
        return Err(io::Error::other("another process listens on it"));
    }
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// Zero for a peer outside our PID namespace, which rustix's type for this cannot hold.
fn peer_pid(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(stream);
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `peer`.
    match unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    } {
        0 => Ok(peer.pid as u32),
        _ => Err(io::Error::last_os_error()),
    }
}
