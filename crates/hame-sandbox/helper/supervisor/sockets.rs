//! A loopback of the sandbox's own, on the host's network.
//!
//! The supervisor makes each socket and keeps a copy, on which it connects for the command: to a listener inside, or to
//! the proxy, and to nothing else. It needs no `pidfd_getfd`, which Docker forbids. A copy keeps its socket open, so it
//! is dropped as soon as the socket is connected or listens, or once the command has closed its own.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::notification::{Call, Reply, link_to};
use super::socket::{self, AF_UNIX, Address, IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
use super::{Failure, Supervisor, Verdict, fail, listeners, lock};
use crate::sys::{self, errno};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
const FEWEST_WORTH_SWEEPING: usize = 64;
const PROXY_TIME: Duration = Duration::from_secs(30);
const DNS_PORT: u16 = 53;

/// The C library tries these in every look-up of a user or a host, and goes on without them.
const NAME_SERVICES: [&str; 4] = ["/run/nscd", "/var/run/nscd", "/run/systemd", "/var/lib/sss"];

/// Sockets are known by their inodes.
#[derive(Default)]
pub struct Sockets {
    copies: HashMap<u64, Held>,
    listeners: HashSet<u64>,
    /// Copies that hold a port or a connection in the making, which must not outlast the command's own for long.
    watched: HashSet<u64>,
    next_sweep: Option<Instant>,
    /// How many copies there may be before all are looked at.
    room: usize,
}

#[derive(Clone)]
struct Held {
    socket: Arc<File>,
    /// The command's descriptor, in `/proc`.
    original: PathBuf,
    is_unix: bool,
    is_datagram: bool,
}

impl Sockets {
    /// Returns how long it is until the next one.
    pub fn sweep_if_due(&mut self) -> Option<Duration> {
        if self.next_sweep? <= Instant::now() {
            self.sweep_watched();
        }
        self.next_sweep.map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub fn sweep_all(&mut self) {
        self.copies.retain(|inode, copy| copy.is_needed(*inode));
        self.room = 2 * self.copies.len();
    }

    fn sweep_watched(&mut self) {
        let began = Instant::now();
        self.watched.retain(|inode| {
            let is_needed = self.copies.get(inode).is_some_and(|copy| copy.is_needed(*inode));
            if !is_needed {
                self.copies.remove(inode);
            }
            is_needed
        });
        self.next_sweep = (!self.watched.is_empty()).then(|| Instant::now() + SWEEP_INTERVAL.max(began.elapsed() * 20));
    }

    fn watch(&mut self, inode: u64) {
        self.watched.insert(inode);
        self.next_sweep.get_or_insert_with(|| Instant::now() + SWEEP_INTERVAL);
    }

    fn forget(&mut self, inode: u64) {
        self.copies.remove(&inode);
        self.watched.remove(&inode);
    }

    fn are_all_inside(&self, listeners: &[u64]) -> bool {
        listeners.iter().all(|inode| self.listeners.contains(inode))
    }
}

impl Held {
    fn is_needed(&self, inode: u64) -> bool {
        !self.is_settled() && fs::metadata(&self.original).is_ok_and(|original| original.ino() == inode)
    }

    /// A datagram socket may connect again.
    fn is_settled(&self) -> bool {
        !self.is_datagram && socket::is_connected(&self.socket)
    }
}

impl Supervisor {
    pub(super) fn socket(&self, call: &Call) -> Verdict {
        let (family, kind, protocol) = (call.int(0), call.int(1), call.int(2));
        let is_unix = family == AF_UNIX;
        let is_private = is_unix || !self.rules.open_network;
        let is_datagram = match (kind & socket::SOCK_TYPE_MASK, protocol) {
            (SOCK_STREAM, 0 | IPPROTO_TCP) => false,
            (SOCK_DGRAM, 0 | IPPROTO_UDP) => true,
            (SOCK_STREAM | SOCK_SEQPACKET, _) if is_unix => false,
            (other, _) if !is_private => other != SOCK_STREAM,
            _ => return fail(errno::EPROTONOSUPPORT),
        };
        let socket = socket::make(family, kind, protocol)?;
        if is_private && !is_unix {
            socket::tie_to_loopback(&socket)?;
        }
        // Programs make these to list the machine's interfaces, and some stop if they cannot.
        if is_private && is_datagram {
            socket::mute(&socket);
        }
        let (inode, process) = (socket.metadata()?.ino(), call.process()?);
        // Held, since the command runs on as soon as it has the socket.
        let mut sockets = lock(&self.sockets);
        if sockets.copies.len() > sockets.room.max(FEWEST_WORTH_SWEEPING) {
            sockets.sweep_all();
        }
        let descriptor = call.hand_in(&socket, kind as u64)?;
        let original = format!("/proc/{process}/fd/{descriptor}").into();
        sockets.copies.insert(inode, Held { socket: Arc::new(socket), original, is_unix, is_datagram });
        Ok(Reply::Handled)
    }

    pub(super) fn bind(&self, call: &Call) -> Verdict {
        let (inode, copy) = self.socket_of(call)?;
        let bytes = address_of(call, 1)?;
        let address = Address::parse(&bytes);
        let Some(copy) = copy else {
            let is_private = matches!(address, Address::Internet(_)) && !self.rules.open_network;
            return if is_private { fail(errno::EINVAL) } else { Ok(Reply::Continue) };
        };
        let mut sockets = lock(&self.sockets);
        // A program finds a free port by binding and closing, and binds it again at once.
        if !matches!(address, Address::Internet(address) if address.port() == 0) {
            sockets.sweep_watched();
        }
        sockets.watch(inode);
        if copy.is_unix || self.rules.open_network {
            return Ok(Reply::Continue);
        }
        // Binding to a link-local address would untie the socket from the loopback.
        let address = match address {
            Address::Internet(address) if is_local(address) => address,
            _ => return fail(errno::EADDRNOTAVAIL),
        };
        match socket::bind(&copy.socket, &bytes) {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && !sockets.are_all_inside(&listeners::tcp(address)?) =>
            {
                let fact = format!(
                    "Port {} is taken by a program outside the sandbox, which shares its port numbers. Use another port.",
                    address.port()
                );
                Err(Failure::Refused(errno::EADDRINUSE, fact))
            }
            outcome => Ok(outcome.map(|()| Reply::Value(0))?),
        }
    }

    pub(super) fn listen(&self, call: &Call) -> Verdict {
        let (inode, _) = self.socket_of(call)?;
        let mut sockets = lock(&self.sockets);
        sockets.forget(inode);
        sockets.listeners.insert(inode);
        Ok(Reply::Continue)
    }

    pub(super) fn connect(&'static self, call: &Call) -> Verdict {
        let (inode, copy) = self.socket_of(call)?;
        let bytes = address_of(call, 1)?;
        let address = Address::parse(&bytes);
        let Some(copy) = copy else {
            return match address {
                // Landlock then refuses TCP too, should the command swap the arguments.
                Address::Path(_) | Address::Abstract(_) if self.rules.landlock_judges_sockets => Ok(Reply::Continue),
                Address::Other => fail(errno::EACCES),
                _ => fail(errno::EISCONN),
            };
        };
        let mut dial = Dial { copy, address: bytes.clone(), _socket_file: None, password: None };
        match address {
            _ if self.rules.open_network && !dial.copy.is_unix => {}
            _ if dial.copy.is_datagram => return fail(errno::ENETUNREACH),
            Address::Internet(address) if address == (Ipv4Addr::LOCALHOST, self.rules.proxy_port).into() => {
                dial.password = Some(&self.rules.proxy_password);
            }
            Address::Internet(address) => self.admit_tcp(address)?,
            Address::Path(path) => {
                let file = self.admit_path(call, path)?;
                dial.address = socket::address_of_path(&link_to(&file));
                dial._socket_file = Some(file);
            }
            Address::Abstract(name) => self.admit_abstract(name)?,
            Address::Other => return fail(errno::EAFNOSUPPORT),
        }

        let may_wait = dial.password.is_some() || socket::is_blocking(&dial.copy.socket);
        // From here, so that this thread's next wait has an end.
        lock(&self.sockets).watch(inode);
        let call = call.clone();
        let finish = move || {
            let outcome = dial.run();
            if dial.copy.is_settled() {
                lock(&self.sockets).forget(inode);
            }
            drop(dial);
            call.answer(outcome.map(|()| Reply::Value(0)));
        };
        if may_wait {
            thread::Builder::new().spawn(finish)?;
        } else {
            finish();
        }
        Ok(Reply::Handled)
    }

    /// A muted socket would refuse this by itself, but with no word of why.
    pub(super) fn send_to(&self, call: &Call) -> Verdict {
        let is_muted = self.socket_of(call)?.1.is_some_and(|copy| copy.is_datagram);
        match Address::parse(&address_of(call, 4)?) {
            Address::Internet(address) if is_muted && address.port() == DNS_PORT => fail(errno::ENETUNREACH),
            Address::Internet(_) if is_muted => {
                let fact = "The sandbox refused a UDP packet: without namespaces it carries only TCP, even on its \
                    loopback. The user can allow UDP with `network = \"open\"` in [sandbox].";
                Err(Failure::Refused(errno::ENETUNREACH, fact.to_owned()))
            }
            _ => Ok(Reply::Continue),
        }
    }

    fn admit_tcp(&self, mut address: SocketAddr) -> Result<(), Failure> {
        // Docker leads this port on the loopback to its own resolver, whoever listens there.
        if address.port() == DNS_PORT {
            return fail(errno::ENETUNREACH);
        }
        if !is_local(address) {
            let fact = format!(
                "The sandbox refused a direct connection to {address}. Hosts in `network` are reached through the proxy \
                 that HTTPS_PROXY names; a program that ignores it needs the user to set `network = \"open\"` in [sandbox]."
            );
            return Err(Failure::Refused(errno::ENETUNREACH, fact));
        }
        let listeners = listeners::tcp(address)?;
        if listeners.is_empty() {
            return fail(errno::ECONNREFUSED);
        }
        if lock(&self.sockets).are_all_inside(&listeners) {
            return Ok(());
        }
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let fact = format!(
            "The sandbox refused a connection to {address}, where a program outside it listens. Start the server inside, \
             on another port, or the user can set `network = \"open\"` in [sandbox]."
        );
        Err(Failure::Refused(errno::ECONNREFUSED, fact))
    }

    /// Returns the socket's file, so that the one that was judged is the one that is dialled.
    fn admit_path(&self, call: &Call, path: &Path) -> Result<File, Failure> {
        let file = call.locate(sys::AT_FDCWD, path, true)?;
        let real = fs::read_link(link_to(&file))?;
        if self.is_writable(&real) {
            return Ok(file);
        }
        if NAME_SERVICES.iter().any(|folder| real.starts_with(folder)) {
            return fail(errno::EACCES);
        }
        let fact = format!(
            "The sandbox refused a connection to {}, a socket outside it. The user can allow it by adding it to `write` in [sandbox].",
            real.display()
        );
        Err(Failure::Refused(errno::EACCES, fact))
    }

    fn admit_abstract(&self, name: &[u8]) -> Result<(), Failure> {
        let listeners = listeners::abstract_unix(name)?;
        if listeners.is_empty() {
            return fail(errno::ECONNREFUSED);
        }
        if lock(&self.sockets).are_all_inside(&listeners) {
            return Ok(());
        }
        let fact = "The sandbox refused a connection to an abstract socket outside it. Start the server inside.";
        Err(Failure::Refused(errno::ECONNREFUSED, fact.to_owned()))
    }

    /// The inode of the socket that is a call's first argument, and the copy of it if there is one.
    fn socket_of(&self, call: &Call) -> Result<(u64, Option<Held>), Failure> {
        match fs::metadata(call.descriptor(call.int(0))) {
            Ok(file) if file.file_type().is_socket() => {
                Ok((file.ino(), lock(&self.sockets).copies.get(&file.ino()).cloned()))
            }
            Ok(_) => fail(errno::ENOTSOCK),
            Err(_) => fail(errno::EBADF),
        }
    }
}

/// A connection that has been allowed.
struct Dial {
    copy: Held,
    address: Vec<u8>,
    /// What `address` names.
    _socket_file: Option<File>,
    /// What the proxy must hear first, since other programs on the machine can reach it too.
    password: Option<&'static [u8]>,
}

impl Dial {
    fn run(&self) -> io::Result<()> {
        let mut socket = &*self.copy.socket;
        let outcome = socket::connect(socket, &self.address);
        let Some(password) = self.password else { return outcome };
        match outcome {
            Err(error) if error.raw_os_error() == Some(errno::EINPROGRESS) => {
                sys::poll(socket.as_fd(), sys::POLLOUT, Some(PROXY_TIME));
            }
            outcome => outcome?,
        }
        socket.write_all(password)
    }
}

/// The address to which an argument points. The next one is its length.
fn address_of(call: &Call, index: usize) -> Result<Vec<u8>, Failure> {
    match usize::try_from(call.int(index + 1)) {
        Ok(length @ ..=socket::MOST_ADDRESS_BYTES) => Ok(call.bytes(index, length)?),
        _ => fail(errno::EINVAL),
    }
}

fn is_local(address: SocketAddr) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}
