//! Who is at the other end of a TCP connection within this machine.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::error::if_present;
use crate::kernel_file;

/// The kernel's listing can skip a row when other sockets close during the read.
const MAX_LISTINGS: usize = 3;

/// The owner of the socket at `peer` that is connected to `local`, or `None` if no process on this
/// machine holds such a socket.
pub fn loopback_peer_uid(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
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

fn owner(row: &str, from: (IpAddr, u16), to: (IpAddr, u16)) -> Option<u32> {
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
        assert_eq!(loopback_peer_uid(local, peer).unwrap(), Some(me));

        drop(client);
        // A child that another test is forking holds a copy of the socket until it execs.
        let ownerless = (0..1000).any(|_| loopback_peer_uid(local, peer).unwrap().is_none());
        assert!(ownerless);
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn a_mapped_address_equals_its_ipv4_form() {
        let expected = Some((IpAddr::from([127, 0, 0, 1]), 8080));
        assert_eq!(endpoint("0100007F:1F90"), expected);
        assert_eq!(endpoint("0000000000000000FFFF00000100007F:1F90"), expected);
    }
}
