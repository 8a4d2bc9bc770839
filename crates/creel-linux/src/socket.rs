//! Who is at the other end of a TCP connection within this machine.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

use crate::error::if_present;
use crate::kernel_file;

/// The kernel's listing can skip a row when other sockets close during the read.
const MAX_LISTINGS: usize = 3;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
/// `struct nlmsghdr`.
const HEADER_BYTES: usize = 16;
/// The header and a `struct inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;

/// The owner of the socket at `peer` that is connected to `local`.
///
/// This is one look-up in the kernel's table, which waits for nothing. It fails if no process holds
/// such a socket, and also on a kernel without `sock_diag`; [`listed_peer_uid`] tells the two apart.
pub fn peer_uid(local: SocketAddr, peer: SocketAddr) -> io::Result<u32> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    // The kernel has queued its answer by the time that `send` returns.
    send(&kernel, &diag_request(peer, local), SendFlags::empty())?;
    let mut reply = [0; 1024];
    recv(&kernel, &mut reply, RecvFlags::empty())?;

    let (header, message) = reply.split_at(HEADER_BYTES);
    let word = |index: usize| u32::from_ne_bytes(message.as_chunks().0[index]);
    if header[4..6] == NLMSG_ERROR.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(-word(0).cast_signed()));
    }
    // `struct inet_diag_msg` has the state in its second byte, and ends with the uid and the inode.
    let (state, uid, inode) = (message[1], word(16), word(17));
    // Where no connection matches, the kernel offers a listener on the same port. A closed socket
    // lingers without an inode, and is shown as root's whoever owned it.
    if state == TCP_LISTEN || inode == 0 { Err(Errno::NOENT.into()) } else { Ok(uid) }
}

fn diag_request(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    const ANY_STATE: [u8; 4] = [0xff; 4];
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    // The IPv6 sockets from which Java dials IPv4 addresses are found under IPv4 too.
    let [source, destination] = [from, to].map(|address| address.ip().to_canonical());
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let padded = |address| match address {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let (sequence_and_sender, any_interface) = ([0; 8], [0; 4]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.to_le_bytes()[0], TCP, 0, 0],
        &ANY_STATE,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(source),
        &padded(destination),
        &any_interface,
        &ANY_COOKIE,
    ]
    .concat()
}

/// [`peer_uid`] from the listing of all sockets, or `None` if no process on this machine holds
/// such a socket. It blocks for as long as the listing takes.
pub fn listed_peer_uid(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    let canonical = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let (local, peer) = (canonical(local), canonical(peer));
    for _ in 0..MAX_LISTINGS {
        // Java dials IPv4 addresses from IPv6 sockets.
        for table in ["/proc/net/tcp6", "/proc/net/tcp"] {
            let rows = if_present(kernel_file::read(table))?.unwrap_or_default();
            if let Some(uid) = rows.lines().find_map(|row| owner(row, peer, local)) {
                return Ok(Some(uid));
            }
        }
    }
    Ok(None)
}

pub(crate) fn owner(row: &str, from: (IpAddr, u16), to: (IpAddr, u16)) -> Option<u32> {
    let mut columns = row.split_ascii_whitespace().skip(1);
    if endpoint(columns.next()?)? != from || endpoint(columns.next()?)? != to {
        return None;
    }
    let (uid, inode) = (columns.nth(4)?, columns.nth(1)?);
    // A closed socket lingers without an inode, and is shown as root's whoever owned it.
    uid.parse().ok().filter(|_| inode != "0")
}

/// Reads `0100007F:1F90`. The address is printed as 32-bit words in the machine's byte order.
fn endpoint(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut octets = Vec::with_capacity(16);
    for start in (0..address.len()).step_by(8) {
        octets.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(octets.as_slice()) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_has_an_owner_only_until_it_closes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        let me = rustix::process::geteuid().as_raw();
        assert_eq!(peer_uid(local, peer).unwrap(), me);
        assert_eq!(listed_peer_uid(local, peer).unwrap(), Some(me));

        drop(client);
        // A child that another test is forking holds a copy of the socket until it execs.
        let ownerless = (0..1000).any(|_| listed_peer_uid(local, peer).unwrap().is_none());
        assert!(ownerless);
        assert_eq!(peer_uid(local, peer).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn a_listener_on_the_peers_port_is_not_taken_for_the_peer() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [local, peer] = listeners.each_ref().map(|it| it.local_addr().unwrap());
        assert_eq!(peer_uid(local, peer).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn a_mapped_address_equals_its_ipv4_form() {
        let expected = Some((IpAddr::from([127, 0, 0, 1]), 8080));
        assert_eq!(endpoint("0100007F:1F90"), expected);
        assert_eq!(endpoint("0000000000000000FFFF00000100007F:1F90"), expected);
    }
}
