//! The numbers of system calls, from `asm/unistd.h`. Calls added since Linux 5.1 have one number everywhere.

const fn by_machine(x86_64: i64, generic: i64) -> i64 {
    if cfg!(target_arch = "x86_64") { x86_64 } else { generic }
}

/// Newer machines lack the old forms of many calls. There they get a negative number, which no call has.
const fn only_x86_64(number: i64) -> i64 {
    by_machine(number, -number)
}

pub const OPEN: i64 = only_x86_64(2);
pub const IOCTL: i64 = by_machine(16, 29);
pub const SHMGET: i64 = by_machine(29, 194);
pub const SHMAT: i64 = by_machine(30, 196);
pub const SHMCTL: i64 = by_machine(31, 195);
pub const SOCKET: i64 = by_machine(41, 198);
pub const CONNECT: i64 = by_machine(42, 203);
pub const SENDTO: i64 = by_machine(44, 206);
pub const SHUTDOWN: i64 = by_machine(48, 210);
pub const BIND: i64 = by_machine(49, 200);
pub const LISTEN: i64 = by_machine(50, 201);
pub const GETPEERNAME: i64 = by_machine(52, 205);
pub const SETSOCKOPT: i64 = by_machine(54, 208);
pub const KILL: i64 = by_machine(62, 129);
pub const SEMGET: i64 = by_machine(64, 190);
pub const SEMOP: i64 = by_machine(65, 193);
pub const SEMCTL: i64 = by_machine(66, 191);
pub const MSGGET: i64 = by_machine(68, 186);
pub const MSGSND: i64 = by_machine(69, 189);
pub const MSGRCV: i64 = by_machine(70, 188);
pub const MSGCTL: i64 = by_machine(71, 187);
pub const FCNTL: i64 = by_machine(72, 25);
pub const TRUNCATE: i64 = by_machine(76, 45);
pub const RENAME: i64 = only_x86_64(82);
pub const CREAT: i64 = only_x86_64(85);
pub const LINK: i64 = only_x86_64(86);
pub const UNLINK: i64 = only_x86_64(87);
pub const CHMOD: i64 = only_x86_64(90);
pub const FCHMOD: i64 = by_machine(91, 52);
pub const CHOWN: i64 = only_x86_64(92);
pub const FCHOWN: i64 = by_machine(93, 55);
pub const LCHOWN: i64 = only_x86_64(94);
pub const CAPSET: i64 = by_machine(126, 91);
pub const RT_SIGQUEUEINFO: i64 = by_machine(129, 138);
pub const UTIME: i64 = only_x86_64(132);
pub const FSTATFS: i64 = by_machine(138, 44);
pub const SETPRIORITY: i64 = by_machine(141, 140);
pub const SCHED_SETPARAM: i64 = by_machine(142, 118);
pub const SCHED_SETSCHEDULER: i64 = by_machine(144, 119);
pub const PIVOT_ROOT: i64 = by_machine(155, 41);
pub const PRCTL: i64 = by_machine(157, 167);
pub const MOUNT: i64 = by_machine(165, 40);
pub const UMOUNT2: i64 = by_machine(166, 39);
pub const SETXATTR: i64 = by_machine(188, 5);
pub const LSETXATTR: i64 = by_machine(189, 6);
pub const FSETXATTR: i64 = by_machine(190, 7);
pub const REMOVEXATTR: i64 = by_machine(197, 14);
pub const LREMOVEXATTR: i64 = by_machine(198, 15);
pub const FREMOVEXATTR: i64 = by_machine(199, 16);
pub const TKILL: i64 = by_machine(200, 130);
pub const SCHED_SETAFFINITY: i64 = by_machine(203, 122);
pub const SEMTIMEDOP: i64 = by_machine(220, 192);
pub const TGKILL: i64 = by_machine(234, 131);
pub const UTIMES: i64 = only_x86_64(235);
pub const IOPRIO_SET: i64 = by_machine(251, 30);
pub const OPENAT: i64 = by_machine(257, 56);
pub const FCHOWNAT: i64 = by_machine(260, 54);
pub const FUTIMESAT: i64 = only_x86_64(261);
pub const UNLINKAT: i64 = by_machine(263, 35);
pub const RENAMEAT: i64 = by_machine(264, 38);
pub const LINKAT: i64 = by_machine(265, 37);
pub const FCHMODAT: i64 = by_machine(268, 53);
pub const UNSHARE: i64 = by_machine(272, 97);
pub const UTIMENSAT: i64 = by_machine(280, 88);
pub const RT_TGSIGQUEUEINFO: i64 = by_machine(297, 240);
pub const PRLIMIT: i64 = by_machine(302, 261);
pub const PROCESS_VM_READV: i64 = by_machine(310, 270);
pub const SCHED_SETATTR: i64 = by_machine(314, 274);
pub const RENAMEAT2: i64 = by_machine(316, 276);
pub const SECCOMP: i64 = by_machine(317, 277);
pub const STATX: i64 = by_machine(332, 291);
pub const OPEN_TREE: i64 = 428;
pub const MOVE_MOUNT: i64 = 429;
pub const OPENAT2: i64 = 437;
pub const MOUNT_SETATTR: i64 = 442;
pub const LANDLOCK_CREATE_RULESET: i64 = 444;
pub const LANDLOCK_ADD_RULE: i64 = 445;
pub const LANDLOCK_RESTRICT_SELF: i64 = 446;
pub const FCHMODAT2: i64 = 452;
pub const SETXATTRAT: i64 = 463;
pub const REMOVEXATTRAT: i64 = 466;
pub const FILE_SETATTR: i64 = 469;
