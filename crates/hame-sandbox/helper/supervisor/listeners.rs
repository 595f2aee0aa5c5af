//! Asks the kernel, by `sock_diag`, which sockets listen at an address.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::socket::{self, AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, IPPROTO_TCP, SOCK_DGRAM};
use crate::sys::errno;

/// The mask of the one state that is asked for.
const LISTENING: u32 = 1 << 10;
/// The size of `struct nlmsghdr`.
const HEADER: usize = 16;

/// The inode of each listener that could take a TCP connection to `address`.
pub fn tcp(address: SocketAddr) -> io::Result<Vec<u64>> {
    let mut found = Vec::new();
    for family in [AF_INET, AF_INET6] {
        // A `struct inet_diag_req_v2`.
        let mut request = [0; 56];
        request[0] = family as u8;
        request[1] = IPPROTO_TCP as u8;
        request[4..8].copy_from_slice(&LISTENING.to_ne_bytes());
        request[8..10].copy_from_slice(&address.port().to_be_bytes());
        let answers = match dump(&request) {
            // The kernel has no IPv6.
            Err(error) if family == AF_INET6 && error.raw_os_error() == Some(errno::ENOENT) => continue,
            answers => answers?,
        };
        // Each is a `struct inet_diag_msg`.
        for answer in answers {
            let port = u16::from_be_bytes(field(&answer, 4)?);
            let ip = match family {
                AF_INET => IpAddr::from(Ipv4Addr::from(field::<4>(&answer, 8)?)),
                _ => Ipv6Addr::from(field::<16>(&answer, 8)?).to_canonical(),
            };
            if port == address.port() && overlap(ip, address.ip()) {
                found.push(u32::from_ne_bytes(field(&answer, 68)?).into());
            }
        }
    }
    Ok(found)
}

/// An unspecified address stands for every one, and IPv6's may stand for IPv4's too.
fn overlap(listener: IpAddr, wanted: IpAddr) -> bool {
    listener == wanted
        || wanted.is_unspecified()
        || (listener.is_unspecified() && (listener.is_ipv6() || wanted.is_ipv4()))
}

/// The inode of each Unix socket that listens at an abstract name.
pub fn abstract_unix(name: &[u8]) -> io::Result<Vec<u64>> {
    const SHOW_NAME: u8 = 1;
    const NAME_ATTRIBUTE: u16 = 0;
    // A `struct unix_diag_req`.
    let mut request = [0; 24];
    request[0] = AF_UNIX as u8;
    request[4..8].copy_from_slice(&LISTENING.to_ne_bytes());
    request[12] = SHOW_NAME;
    let mut found = Vec::new();
    // Each is a `struct unix_diag_msg` of 16 bytes, and then the name as its first attribute.
    for answer in dump(&request)? {
        let end = 16 + usize::from(u16::from_ne_bytes(field(&answer, 16)?));
        if u16::from_ne_bytes(field(&answer, 18)?) == NAME_ATTRIBUTE && answer.get(20..end) == Some(name) {
            found.push(u32::from_ne_bytes(field(&answer, 4)?).into());
        }
    }
    Ok(found)
}

/// The body of each message in the answer to a request.
fn dump(request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    const NETLINK_SOCK_DIAG: i32 = 4;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_AND_DUMP: u16 = 0x301;
    const NLMSG_ERROR: u16 = 2;
    const NLMSG_DONE: u16 = 3;
    let mut kernel = socket::make(AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG)?;
    let length = (HEADER + request.len()) as u32;
    let header =
        [&length.to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &REQUEST_AND_DUMP.to_ne_bytes(), &[0; 8]];
    kernel.write_all(&[&header.concat(), request].concat())?;
    let mut bodies = Vec::new();
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let count = kernel.read(&mut buffer)?;
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let body = rest.get(HEADER..length).ok_or_else(malformed)?;
            if matches!(u16::from_ne_bytes(field(rest, 4)?), NLMSG_DONE | NLMSG_ERROR) {
                return match i32::from_ne_bytes(field(body, 0)?) {
                    0.. => Ok(bodies),
                    error => Err(io::Error::from_raw_os_error(-error)),
                };
            }
            bodies.push(body.to_vec());
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> io::Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::from_raw_os_error(errno::EINVAL)
}
