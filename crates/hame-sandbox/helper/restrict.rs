//! Gives up privileges for good: capabilities, then Landlock, then seccomp.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use crate::call;
use crate::plan::{Plan, Ruleset};
use crate::sys::{self, address, doing, errno, number};

/// Room for the helper's own processes, and for the watchdog to see the limit passed.
const SPARE_PROCESSES: u64 = 8;
/// The cap where none is set, which keeps a fork bomb from taking every id on the machine.
const DEFAULT_PROCESSES: u64 = 16_384;

/// Has the kernel stop a burst of forks that is over before the watchdog looks. Only for a new PID namespace.
pub fn cap_processes(plan: &Plan) {
    // Once ids have passed this, the kernel never again hands out a lower one.
    const RESERVED_PIDS: u64 = 300;
    const RLIMIT_NPROC: usize = 6;
    let cap = if plan.processes == 0 { DEFAULT_PROCESSES } else { plan.processes + SPARE_PROCESSES };
    // Each of these may be missing or refused. The watchdog then holds the limit alone.
    if plan.own_pid_max {
        let _ = fs::write("/proc/sys/kernel/pid_max", (RESERVED_PIDS + cap).to_string());
        let _ = fs::write("/proc/sys/kernel/ns_last_pid", RESERVED_PIDS.to_string());
    } else {
        // SAFETY: the limit is a `struct rlimit64`, and the old one is not asked for.
        let _ = unsafe { sys::syscall(call::PRLIMIT, [0, RLIMIT_NPROC, address(&[cap, cap])]) };
    }
}

pub fn apply(ruleset: &Ruleset, program: &[u8]) -> io::Result<()> {
    // No command may trace the helper or take its descriptors.
    sys::prctl(sys::PR_SET_DUMPABLE, 0)?;
    sys::prctl(sys::PR_SET_NO_NEW_PRIVS, 1)?;
    // Before the capabilities go, since they may be needed to reach a rule's path.
    if ruleset.handled != 0 {
        doing("applying Landlock", landlock(ruleset))?;
    }
    doing("dropping capabilities", drop_capabilities())?;
    doing("applying seccomp", seccomp(program))
}

fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    // This stops after the last capability, or at once in a process that has none to lose.
    let _ = (0..64).try_for_each(|capability| sys::prctl(sys::PR_CAPBSET_DROP, capability));
    let (mut header, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the header and the two sets of three masks have the layout of version 3.
    unsafe { sys::syscall(call::CAPSET, [sys::address_mut(&mut header), address(&none)]) }.map(drop)
}

fn landlock(ruleset: &Ruleset) -> io::Result<()> {
    /// Execute, write, read, truncate, ioctl and connect: the rights that make sense for one file.
    const FILE_RIGHTS: u64 = 0b111 | 0b111 << 14;
    const PATH_BENEATH: usize = 1;
    #[repr(C, packed)]
    struct Rule(u64, i32);

    let attributes = [ruleset.handled, ruleset.network, ruleset.scoped];
    // SAFETY: `attributes` is a `struct landlock_ruleset_attr` of the stated size, and a new descriptor comes back.
    let domain = unsafe { sys::syscall_for_descriptor(call::LANDLOCK_CREATE_RULESET, [address(&attributes), 24]) }?;
    for (path, rights) in &ruleset.rules {
        // A rule that is left out only takes rights away.
        let Ok(place) = sys::open(path, sys::O_PATH, sys::RESOLVE_NO_SYMLINKS) else { continue };
        let possible = if place.metadata()?.is_dir() { u64::MAX } else { FILE_RIGHTS };
        let rule = Rule(rights & possible & ruleset.handled, place.as_raw_fd());
        // SAFETY: `rule` is a `struct landlock_path_beneath_attr`.
        let added = unsafe { sys::syscall(call::LANDLOCK_ADD_RULE, [number(&domain), PATH_BENEATH, address(&rule)]) };
        doing(path.display(), added)?;
    }
    // SAFETY: the call takes no address.
    unsafe { sys::syscall(call::LANDLOCK_RESTRICT_SELF, [number(&domain)]) }.map(drop)
}

const SET_MODE_FILTER: usize = 1;
/// Otherwise kernels before 5.16 turn off speculation for the process, which slows builds a great deal.
const SPEC_ALLOW: usize = 4;

fn seccomp(program: &[u8]) -> io::Result<()> {
    let header = [program.len() / 8, address(program)];
    // SAFETY: `header` is a `struct sock_fprog` that counts the 8-byte instructions in `program`.
    unsafe { sys::syscall(call::SECCOMP, [SET_MODE_FILTER, SPEC_ALLOW, address(&header)]) }.map(drop)
}

/// Applies a filter, and returns the listener on which the calls that it stops are received.
pub fn listen(program: &[u8]) -> io::Result<OwnedFd> {
    const NEW_LISTENER: usize = 8;
    /// No signal interrupts a call that the supervisor has begun to make. Since Linux 5.19.
    const WAIT_KILLABLE: usize = 32;
    let header = [program.len() / 8, address(program)];
    // SAFETY: `header` is a `struct sock_fprog`, and with `NEW_LISTENER` the call returns a new descriptor.
    let apply = |flags| unsafe {
        sys::syscall_for_descriptor(
            call::SECCOMP,
            [SET_MODE_FILTER, SPEC_ALLOW | NEW_LISTENER | flags, address(&header)],
        )
    };
    match apply(WAIT_KILLABLE) {
        Err(error) if error.raw_os_error() == Some(errno::EINVAL) => apply(0),
        outcome => outcome,
    }
}
