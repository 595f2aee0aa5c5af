//! The seccomp programs: one refuses a short list of calls that ordinary work never makes and that reach past the other
//! walls, and one passes calls to the supervisor.
//!
//! They are assembled here because each rule needs an error of its own, and the x32 numbers a range check.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

use super::call;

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

/// Offsets in `struct seccomp_data`. The kernel ignores the upper half of each number that is tested here.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Programs fall back from these when told that the kernel lacks them. A filter cannot read `clone3`'s flags.
const MISSING: [i64; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register, libc::SYS_clone3];
const FORBIDDEN: [i64; 6] =
    [libc::SYS_bpf, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_userfaultfd, libc::SYS_setns];

#[derive(Clone, Copy)]
pub(super) enum Sockets {
    /// Any but vsock, which no network namespace contains.
    Any,
    /// Where there is neither a network namespace nor a supervisor.
    Only { internet: bool, unix: bool },
}

/// What the supervisor must judge beyond its usual calls, and whether it must keep a loopback.
#[derive(Clone, Copy)]
pub(super) struct Supervised {
    pub open_network: bool,
    pub unix_sockets: bool,
    pub signals: bool,
    pub hidden_paths: bool,
}

type Instruction = [u8; 8];

const ALLOW: &[Instruction] = &[give(libc::SECCOMP_RET_ALLOW)];
const ASK: &[Instruction] = &[give(libc::SECCOMP_RET_USER_NOTIF)];

/// A list of rules, each of which ends in a verdict. A call with no rule is allowed.
struct Program(Vec<Instruction>);

impl Program {
    fn new() -> Self {
        let machine = [load(ARCHITECTURE), jump(BPF_JEQ, MACHINE, 1, 0), give(libc::SECCOMP_RET_KILL_PROCESS)];
        let number = [load(NUMBER), jump(BPF_JGE, X32_CALLS, 0, 1), fail(libc::ENOSYS)];
        Self([machine, number].concat())
    }

    fn on(&mut self, calls: &[i64], rule: &[Instruction]) {
        for call in calls.iter().filter(|call| **call >= 0) {
            self.0.push(jump(BPF_JEQ, *call as u32, 0, rule.len() as u8));
            self.0.extend(rule);
        }
    }

    fn finish(self) -> Vec<u8> {
        [&self.0, ALLOW].concat().concat()
    }
}

pub(super) fn program(sockets: Sockets) -> Vec<u8> {
    let mut program = Program::new();
    let forbid = &[fail(libc::EPERM)];
    let deny = &[fail(libc::EACCES)];
    program.on(&MISSING, &[fail(libc::ENOSYS)]);
    program.on(&FORBIDDEN, forbid);
    program.on(&[libc::SYS_clone, call::UNSHARE], &if_any_bit(0, libc::CLONE_NEWUSER, forbid, ALLOW));
    program.on(&[call::IOCTL], &if_among(1, &[libc::TIOCSTI as i32, libc::TIOCLINUX as i32], forbid, ALLOW));
    match sockets {
        Sockets::Any => program.on(&[call::SOCKET], &if_among(0, &[libc::AF_VSOCK], deny, ALLOW)),
        Sockets::Only { internet, unix } => {
            let mut families = vec![libc::AF_NETLINK];
            if internet {
                families.extend([libc::AF_INET, libc::AF_INET6]);
            }
            if unix {
                families.push(libc::AF_UNIX);
            } else {
                program.on(&[libc::SYS_socketpair], &only_connected_pairs());
            }
            program.on(&[call::SOCKET], &if_among(0, &families, ALLOW, deny));
        }
    }
    program.finish()
}

/// Each command's second filter, on top of [`program`]. Asking takes two switches of context, so it asks no more than it must.
pub(super) fn for_supervisor(supervised: Supervised) -> Vec<u8> {
    let mut program = Program::new();
    supervise_files(&mut program, supervised);
    supervise_sockets(&mut program, supervised);
    supervise_processes(&mut program, supervised);
    program.finish()
}

fn supervise_files(program: &mut Program, Supervised { hidden_paths, .. }: Supervised) {
    let open = |flags| {
        if hidden_paths {
            return if_any_bit(flags, libc::O_PATH, ALLOW, ASK);
        }
        // Archivers and compilers make new files in this way. Shared memory is opened for reading too.
        let unless_new = if_any_bit(flags, libc::O_WRONLY, &if_any_bit(flags, libc::O_EXCL, ALLOW, ASK), ASK);
        if_any_bit(flags, libc::O_PATH | libc::O_DIRECTORY, ALLOW, &unless_new)
    };
    program.on(&[call::OPENAT], &open(2));
    program.on(&[call::OPEN], &open(1));
    program.on(&[call::CREAT, call::LINK, call::LINKAT, call::UNLINK], ASK);
    if hidden_paths {
        program.on(&[call::UNLINKAT, call::RENAME, call::RENAMEAT, call::RENAMEAT2, call::TRUNCATE], ASK);
    } else {
        // Shared memory is removed by its whole path, and a tree by descriptors.
        program.on(&[call::UNLINKAT], &if_among(0, &[libc::AT_FDCWD], ASK, ALLOW));
    }
    program.on(&[call::CHMOD, call::FCHMOD, call::FCHMODAT, call::FCHMODAT2], ASK);
    program.on(&[call::CHOWN, call::FCHOWN, call::FCHOWNAT, call::LCHOWN], ASK);
    program.on(&[call::UTIME, call::UTIMES, call::FUTIMESAT], ASK);
    // With no path it sets the times of an open file, as archivers do for each one. Landlock let the command open it.
    program.on(&[call::UTIMENSAT], &if_null(1, ALLOW, ASK));
    program.on(&[call::SETXATTR, call::LSETXATTR, call::FSETXATTR], ASK);
    program.on(&[call::REMOVEXATTR, call::LREMOVEXATTR, call::FREMOVEXATTR], ASK);
    program.on(&[call::SETXATTRAT, call::REMOVEXATTRAT, call::FILE_SETATTR], &[fail(libc::ENOSYS)]);
}

fn supervise_sockets(program: &mut Program, Supervised { open_network, unix_sockets, .. }: Supervised) {
    // Where Unix sockets need judging, so does every `connect`: a filter cannot tell them apart.
    let judges_connections = unix_sockets || !open_network;
    // Other protocols carry messages between processes.
    let to_the_kernel =
        if_among(2, &[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG], ALLOW, &[fail(libc::EPROTONOSUPPORT)]);
    let mut socket = if_among(0, &[libc::AF_NETLINK], &to_the_kernel, &[fail(libc::EAFNOSUPPORT)]);
    socket = if_among(0, &[libc::AF_UNIX], if unix_sockets { ASK } else { ALLOW }, &socket);
    socket = if_among(0, &[libc::AF_INET, libc::AF_INET6], if judges_connections { ASK } else { ALLOW }, &socket);
    program.on(&[call::SOCKET], &socket);
    if judges_connections {
        program.on(&[call::BIND, call::LISTEN, call::CONNECT], ASK);
    }
    if unix_sockets {
        program.on(&[libc::SYS_socketpair], &only_connected_pairs());
    }
    if !open_network {
        // This flag connects without `connect`.
        let no_fast_open =
            |index, otherwise| if_any_bit(index, libc::MSG_FASTOPEN, &[fail(libc::EOPNOTSUPP)], otherwise);
        let if_addressed = if_among(5, &[0], ALLOW, ASK);
        program.on(&[call::SENDTO], &no_fast_open(3, &if_addressed));
        program.on(&[libc::SYS_sendmsg], &no_fast_open(2, ALLOW));
        program.on(&[libc::SYS_sendmmsg], &no_fast_open(3, ALLOW));
    }
}

fn supervise_processes(program: &mut Program, Supervised { signals, .. }: Supervised) {
    const TIOCGPTPEER: i32 = 0x5441;
    const FIOSETOWN: i32 = 0x8901;
    const SIOCSPGRP: i32 = 0x8902;
    const F_SETOWN_EX: i32 = 15;
    let forbid = &[fail(libc::EPERM)];
    let unless_the_caller = if_among(0, &[0], ALLOW, ASK);
    program.on(&[call::PRLIMIT, call::SCHED_SETAFFINITY, call::SCHED_SETATTR], &unless_the_caller);
    program.on(&[call::SCHED_SETPARAM, call::SCHED_SETSCHEDULER], &unless_the_caller);
    program.on(&[call::SETPRIORITY, call::IOPRIO_SET], ASK);
    program.on(&[call::SHMGET, call::SHMAT, call::SHMCTL, call::MSGGET, call::MSGSND, call::MSGRCV, call::MSGCTL], ASK);
    program.on(&[call::SEMGET, call::SEMOP, call::SEMTIMEDOP, call::SEMCTL], ASK);
    program.on(&[libc::SYS_mq_open, libc::SYS_mq_unlink], &[fail(libc::ENOSYS)]);
    // The supervisor could not read the arguments of a process that did this, as `gpg-agent` does. It is told that it worked.
    program.on(&[call::PRCTL], &if_among(0, &[libc::PR_SET_DUMPABLE], &[fail(0)], ALLOW));
    let mut other_requests = ALLOW.to_vec();
    if signals {
        program.on(&[call::KILL], &unless_the_caller);
        program.on(&[call::TKILL, call::TGKILL, call::RT_SIGQUEUEINFO, call::RT_TGSIGQUEUEINFO], ASK);
        // These name their target by a descriptor or in memory, either of which could change after a check.
        program.on(&[libc::SYS_pidfd_send_signal], &[fail(libc::ENOSYS)]);
        program.on(&[call::FCNTL], &if_among(1, &[libc::F_SETOWN], ASK, &if_among(1, &[F_SETOWN_EX], forbid, ALLOW)));
        other_requests = if_among(1, &[FIOSETOWN, SIOCSPGRP], forbid, ALLOW);
    }
    program.on(&[call::IOCTL], &if_among(1, &[TIOCGPTPEER], ASK, &other_requests));
}

/// One of a pair of datagram sockets can still send to any path.
fn only_connected_pairs() -> Vec<Instruction> {
    let mut rule = if_among(1, &[libc::SOCK_STREAM, libc::SOCK_SEQPACKET], ALLOW, &[fail(libc::EACCES)]);
    // After the load, leave the type without its flags.
    rule.insert(1, instruction(BPF_ALU | BPF_AND, 0, 0, 0xf));
    rule
}

fn if_among(argument: u32, values: &[i32], then: &[Instruction], otherwise: &[Instruction]) -> Vec<Instruction> {
    let mut rule = vec![load(ARGUMENTS + 8 * argument)];
    for value in values {
        rule.push(jump(BPF_JEQ, *value as u32, 0, then.len() as u8));
        rule.extend(then);
    }
    rule.extend(otherwise);
    rule
}

/// For a pointer, of which both halves count.
fn if_null(argument: u32, then: &[Instruction], otherwise: &[Instruction]) -> Vec<Instruction> {
    let upper_half = [load(ARGUMENTS + 8 * argument + 4), jump(BPF_JEQ, 0, 0, then.len() as u8)];
    if_among(argument, &[0], &[&upper_half, then, otherwise].concat(), otherwise)
}

fn if_any_bit(argument: u32, bits: i32, then: &[Instruction], otherwise: &[Instruction]) -> Vec<Instruction> {
    [&[load(ARGUMENTS + 8 * argument), jump(BPF_JSET, bits as u32, 0, then.len() as u8)], then, otherwise].concat()
}

fn load(offset: u32) -> Instruction {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

/// Skips `then` instructions if the test holds, and `otherwise` if not.
fn jump(test: u32, value: u32, then: u8, otherwise: u8) -> Instruction {
    instruction(BPF_JMP | test, then, otherwise, value)
}

const fn give(verdict: u32) -> Instruction {
    instruction(BPF_RET, 0, 0, verdict)
}

fn fail(errno: i32) -> Instruction {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// A `struct sock_filter`.
const fn instruction(code: u32, then: u8, otherwise: u8, value: u32) -> Instruction {
    (code as u64 | (then as u64) << 16 | (otherwise as u64) << 24 | (value as u64) << 32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixStream};

    use super::*;
    use crate::{Command, LocalSandbox, Needs, Sandbox, SandboxError, WithEnvironment};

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

    fn start(network: &[&str]) -> Result<(Vec<String>, i32), SandboxError> {
        let workspace = tempfile::tempdir().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let sandbox = LocalSandbox::new(workspace.path()).network(network.to_vec()).outside_environment(Vec::new());
        runtime.block_on(async {
            let inside = sandbox.start(&Needs::default()).await?;
            let ending = inside.exec(Command::new(["sh", "-c", "cat /proc/self/stat > a"]), &mut |_, _| {}).await?;
            Ok((inside.notices(), ending.code))
        })
    }

    /// The filter refuses user namespaces just as Docker's does.
    #[test]
    fn a_machine_that_forbids_namespaces_gets_a_supervisor() {
        assert_eq!(filtered(Sockets::Any, || start(&["example.com"])).unwrap(), (Vec::new(), 0));
    }

    /// A process can be under only one listener, and some containers and WSL's mirrored network bring their own.
    #[test]
    fn a_machine_that_forbids_a_supervisor_too_gets_landlock_alone_and_is_told() {
        filtered(Sockets::Any, || {
            let header = libc::sock_fprog { len: 1, filter: ALLOW.as_ptr().cast_mut().cast() };
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            // SAFETY: the header describes `ALLOW`, which the kernel only reads.
            assert!(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) } > 0);
            let (notices, code) = start(&[]).unwrap();
            assert!(code == 0 && notices[0].contains("no supervisor can run"), "{notices:?}");
            assert!(start(&["example.com"]).unwrap_err().to_string().contains("cannot enforce a list of hosts"));
        });
    }
}
