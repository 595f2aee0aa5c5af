//! The calls on a socket of any family, and socket addresses as the kernel spells them.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::call;
use crate::sys::{self, address, address_mut, number};

pub const AF_UNIX: i32 = 1;
pub const AF_INET: i32 = 2;
pub const AF_INET6: i32 = 10;
pub const AF_NETLINK: i32 = 16;
pub const SOCK_STREAM: i32 = 1;
pub const SOCK_DGRAM: i32 = 2;
pub const SOCK_SEQPACKET: i32 = 5;
/// What is left of a type without `SOCK_NONBLOCK` and `SOCK_CLOEXEC`.
pub const SOCK_TYPE_MASK: i32 = 0xf;
pub const IPPROTO_TCP: i32 = 6;
pub const IPPROTO_UDP: i32 = 17;

/// The size of `struct sockaddr_storage`.
pub const MOST_ADDRESS_BYTES: usize = 128;

#[derive(Debug, PartialEq)]
pub enum Address<'a> {
    /// An IPv4 address in IPv6's form counts as IPv4.
    Internet(SocketAddr),
    Path(&'a Path),
    /// A Unix socket's name that is in no folder, with the null that it starts with.
    Abstract(&'a [u8]),
    Other,
}

impl<'a> Address<'a> {
    pub fn parse(bytes: &'a [u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let internet = |ip: IpAddr| Self::Internet(SocketAddr::new(ip, u16::from_be_bytes([rest[0], rest[1]])));
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (AF_INET, [_, _, a, b, c, d, ..]) => internet(Ipv4Addr::new(*a, *b, *c, *d).into()),
            (AF_INET6, [_, _, _, _, _, _, rest @ ..]) => match rest.first_chunk::<16>() {
                Some(octets) => internet(Ipv6Addr::from(*octets).to_canonical()),
                None => Self::Other,
            },
            (AF_UNIX, [0, ..]) => Self::Abstract(rest),
            (AF_UNIX, [_, ..]) => {
                let end = rest.iter().position(|byte| *byte == 0).unwrap_or(rest.len());
                Self::Path(Path::new(OsStr::from_bytes(&rest[..end])))
            }
            _ => Self::Other,
        }
    }
}

pub fn address_of_path(path: &Path) -> Vec<u8> {
    [&(AF_UNIX as u16).to_ne_bytes(), path.as_os_str().as_bytes()].concat()
}

pub fn make(family: i32, kind: i32, protocol: i32) -> io::Result<File> {
    let arguments = [family as usize, kind as usize | sys::O_CLOEXEC as usize, protocol as usize];
    // SAFETY: the call takes no address, and returns a new descriptor.
    unsafe { sys::syscall_for_descriptor(call::SOCKET, arguments) }.map(File::from)
}

/// Keeps a socket's packets on the loopback, whatever address it gets. Undoing that takes a capability.
pub fn tie_to_loopback(socket: &File) -> io::Result<()> {
    const SOL_SOCKET: usize = 1;
    const SO_BINDTODEVICE: usize = 25;
    // SAFETY: the name has the stated length.
    unsafe { sys::syscall(call::SETSOCKOPT, [number(socket), SOL_SOCKET, SO_BINDTODEVICE, address(b"lo"), 2]) }
        .map(drop)
}

/// Makes every send on a datagram socket fail, for good. A filter cannot see where `sendmsg` would send.
pub fn mute(socket: &File) {
    const SHUT_WR: usize = 1;
    // SAFETY: the call takes no address. It reports that the socket is not connected, and shuts it all the same.
    let _ = unsafe { sys::syscall(call::SHUTDOWN, [number(socket), SHUT_WR]) };
}

pub fn bind(socket: &File, to: &[u8]) -> io::Result<()> {
    // SAFETY: the address has the stated length.
    unsafe { sys::syscall(call::BIND, [number(socket), address(to), to.len()]) }.map(drop)
}

pub fn connect(socket: &File, to: &[u8]) -> io::Result<()> {
    // SAFETY: the address has the stated length.
    unsafe { sys::syscall(call::CONNECT, [number(socket), address(to), to.len()]) }.map(drop)
}

pub fn is_connected(socket: &File) -> bool {
    let mut peer = [0_u8; MOST_ADDRESS_BYTES];
    let mut length = MOST_ADDRESS_BYTES as u32;
    // SAFETY: the buffer has the stated length.
    unsafe { sys::syscall(call::GETPEERNAME, [number(socket), address_mut(&mut peer), address_mut(&mut length)]) }
        .is_ok()
}

pub fn is_blocking(socket: &File) -> bool {
    const F_GETFL: usize = 3;
    // SAFETY: the request takes no address.
    unsafe { sys::syscall(call::FCNTL, [number(socket), F_GETFL]) }
        .is_ok_and(|flags| flags as u64 & sys::O_NONBLOCK == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_kernel_reads_it_however_it_is_cut_short() {
        let mapped = [&[10, 0, 0, 80, 0, 0, 0, 0][..], &Ipv4Addr::new(10, 0, 0, 1).to_ipv6_mapped().octets()].concat();
        let cases: [(&[u8], Address); 4] = [
            (&[2, 0, 1, 0, 127, 0, 0, 1], Address::Internet("127.0.0.1:256".parse().unwrap())),
            (&mapped, Address::Internet("10.0.0.1:80".parse().unwrap())),
            (b"\x01\0/run/a\0/b", Address::Path(Path::new("/run/a"))),
            (b"\x01\0\0a\0b", Address::Abstract(b"\0a\0b")),
        ];
        for (bytes, expected) in cases {
            assert_eq!(Address::parse(bytes), expected);
            for length in 0..bytes.len() {
                assert!(!matches!(Address::parse(&bytes[..length]), Address::Internet(_)));
            }
        }
    }
}
