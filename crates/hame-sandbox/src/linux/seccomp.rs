//! The seccomp program: a short list of calls that ordinary work never makes and that reach past the other walls.
//!
//! It is assembled here because each rule needs an error of its own, and the x32 numbers a range check.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

/// `AUDIT_ARCH_*`: the ELF machine, 64-bit, little-endian.
const MACHINE: u32 = 0xc000_0000
    | if cfg!(target_arch = "x86_64") {
        62
    } else if cfg!(target_arch = "aarch64") {
        183
    } else {
        243
    };
const X32_CALLS: u32 = 0x4000_0000;

/// Offsets in `struct seccomp_data`. The kernel ignores the upper half of each argument that is tested here.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

/// Programs fall back from these when told that the kernel lacks them. A filter cannot read `clone3`'s flags.
const MISSING: [i64; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register, libc::SYS_clone3];
const FORBIDDEN: [i64; 6] =
    [libc::SYS_bpf, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_userfaultfd, libc::SYS_setns];

#[derive(Clone, Copy)]
pub(super) enum Sockets {
    /// Any but vsock, which no network namespace contains.
    Any,
    /// Where there is no network namespace.
    Only { internet: bool, unix: bool },
}

type Instruction = [u8; 8];

pub(super) fn program(sockets: Sockets) -> Vec<u8> {
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, MACHINE, 1, 0), give(libc::SECCOMP_RET_KILL_PROCESS)];
    program.extend([load(NUMBER), jump(BPF_JGE, X32_CALLS, 0, 1), fail(libc::ENOSYS)]);
    let mut on = |call: i64, body: &[Instruction]| {
        program.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        program.extend(body);
    };
    let allow = give(libc::SECCOMP_RET_ALLOW);
    // Ends in `then` if the loaded value is one of `values`, and in `otherwise` if not.
    let among = |offset, values: &[u32], then, otherwise| {
        let tests = values.iter().flat_map(|value| [jump(BPF_JEQ, *value, 0, 1), then]);
        [load(offset)].into_iter().chain(tests).chain([otherwise]).collect::<Vec<_>>()
    };

    MISSING.into_iter().for_each(|call| on(call, &[fail(libc::ENOSYS)]));
    FORBIDDEN.into_iter().for_each(|call| on(call, &[fail(libc::EPERM)]));
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        on(call, &[load(FIRST_ARGUMENT), jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1), fail(libc::EPERM), allow]);
    }
    on(
        libc::SYS_ioctl,
        &among(SECOND_ARGUMENT, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32], fail(libc::EPERM), allow),
    );
    match sockets {
        Sockets::Any => {
            on(libc::SYS_socket, &among(FIRST_ARGUMENT, &[libc::AF_VSOCK as u32], fail(libc::EACCES), allow))
        }
        Sockets::Only { internet, unix } => {
            let families = [
                (libc::AF_NETLINK, true),
                (libc::AF_UNIX, unix),
                (libc::AF_INET, internet),
                (libc::AF_INET6, internet),
            ];
            let families: Vec<_> =
                families.iter().filter(|(_, allowed)| *allowed).map(|(family, _)| *family as u32).collect();
            on(libc::SYS_socket, &among(FIRST_ARGUMENT, &families, allow, fail(libc::EACCES)));
            if !unix {
                // One of a pair of datagram sockets can still send to any path.
                let mut connected = among(
                    SECOND_ARGUMENT,
                    &[libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32],
                    allow,
                    fail(libc::EACCES),
                );
                connected.insert(1, instruction(BPF_ALU | BPF_AND, 0, 0, 0xf));
                on(libc::SYS_socketpair, &connected);
            }
        }
    }
    program.push(allow);
    program.concat()
}

fn load(offset: u32) -> Instruction {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

/// Skips `then` instructions if the test holds, and `otherwise` if not.
fn jump(test: u32, value: u32, then: u8, otherwise: u8) -> Instruction {
    instruction(BPF_JMP | test, then, otherwise, value)
}

fn give(verdict: u32) -> Instruction {
    instruction(BPF_RET, 0, 0, verdict)
}

fn fail(errno: i32) -> Instruction {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// A `struct sock_filter`.
fn instruction(code: u32, then: u8, otherwise: u8, value: u32) -> Instruction {
    (u64::from(code) | u64::from(then) << 16 | u64::from(otherwise) << 24 | u64::from(value) << 32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;
    use crate::{LocalSandbox, Needs, Sandbox, WithEnvironment};

    /// Runs `work` on a thread of its own under the filter, which its children inherit.
    fn filtered<T: Send>(sockets: Sockets, work: impl FnOnce() -> T + Send) -> T {
        let confined = || {
            let program = program(sockets);
            let header = libc::sock_fprog { len: program.len() as u16 / 8, filter: program.as_ptr().cast_mut().cast() };
            rustix::thread::set_no_new_privs(true).unwrap();
            // SAFETY: the header describes `program`, which the kernel only reads.
            assert_eq!(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &header) }, 0);
            work()
        };
        std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
    }

    #[test]
    fn on_an_older_landlock_only_connected_pairs_of_unix_sockets_are_left() {
        let tries = || [UnixStream::pair().is_ok(), UnixDatagram::pair().is_ok(), UnixDatagram::unbound().is_ok()];
        assert_eq!(tries(), [true; 3]);
        assert_eq!(filtered(Sockets::Only { internet: false, unix: false }, tries), [true, false, false]);
    }

    /// The filter refuses user namespaces just as Docker's does.
    #[test]
    fn a_machine_that_forbids_namespaces_gets_the_landlock_rung_and_is_told() {
        let workspace = tempfile::tempdir().unwrap();
        let notices = filtered(Sockets::Any, || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let sandbox = LocalSandbox::new(workspace.path()).outside_environment(Vec::new());
            runtime.block_on(async { sandbox.start(&Needs::default()).await.unwrap().notices() })
        });
        assert!(notices[0].contains("forbids namespaces") && notices[0].contains(".git/hooks"), "{notices:?}");
    }
}
