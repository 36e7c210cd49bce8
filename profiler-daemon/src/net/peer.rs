//! Asks the kernel which user owns the other end of a connection on loopback. See sock_diag(7).

use std::{io, net::IpAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u8 = 1;
/// Offsets in the answer, which is a `nlmsghdr` followed by an `inet_diag_msg`.
const STATE_OFFSET: usize = 17;
const USER_OFFSET: usize = 80;

pub fn user(stream: &TcpStream) -> io::Result<u32> {
    let theirs = stream.peer_addr()?;
    let ours = stream.local_addr()?;
    let family = if theirs.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let padded = |ip| match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    };
    // A `nlmsghdr` and an `inet_diag_req_v2`, for any state, interface and cookie.
    let request = [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &padded(theirs.ip()),
        &padded(ours.ip()),
        &[0; 4],
        &[0xff; 8],
    ];
    // The socket need not block, since the kernel has answered by the time that `send` returns.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let protocol = Some(netlink::SOCK_DIAG);
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    let mut answer = [0; 256];
    rustix::net::recv(&socket, &mut answer[..], RecvFlags::empty())?;
    // The kernel reports user 0 for a socket that has been closed, which must not pass for root.
    if answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || answer[STATE_OFFSET] != TCP_ESTABLISHED
    {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(u32::from_ne_bytes(std::array::from_fn(|index| answer[USER_OFFSET + index])))
}

#[tokio::test]
async fn only_an_open_socket_has_a_user() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (stream, _) = listener.accept().await.unwrap();
    assert_eq!(user(&stream).unwrap(), rustix::process::geteuid().as_raw());
    drop(client);
    stream.readable().await.unwrap();
    assert!(user(&stream).is_err());
}
