//! Builds the new root. Mounts are made between descriptors opened without following links, so nothing can be
//! swapped between a check and its use.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use crate::call;
use crate::plan::{Action, OWN_FOLDER, Step};
use crate::sys::{self, address, c_path, doing, number};

/// Where the host's root is while the new one is built.
const HOST: &str = "/.host";

const MS_NOSUID: usize = 2;
const MS_NODEV: usize = 4;
const MS_NOEXEC: usize = 8;
const AT_EMPTY_PATH: usize = 0x1000;
const AT_RECURSIVE: usize = 0x8000;

/// Moves into an empty root with a `/proc` of its own. A machine that forbids namespaces fails here at the latest.
pub fn enter() -> io::Result<()> {
    const MS_REC_PRIVATE: usize = 0x4000 | 0x40000;
    doing("making mounts private", mount("", Path::new("/"), MS_REC_PRIVATE, "".as_ref()))?;
    // Any folder will do: the pivot takes the tmpfs off it again.
    doing("mounting a new root", mount("tmpfs", Path::new("/dev"), MS_NOSUID | MS_NODEV, "mode=755".as_ref()))?;
    fs::create_dir(format!("/dev{HOST}"))?;
    let (new, old) = (c_path("/dev")?, c_path(format!("/dev{HOST}"))?);
    // SAFETY: both paths end in a null.
    doing("changing the root", unsafe { sys::syscall(call::PIVOT_ROOT, [address(&*new), address(&*old)]) })?;
    std::env::set_current_dir("/")?;
    fs::create_dir("/proc")?;
    doing("mounting /proc", mount("proc", Path::new("/proc"), MS_NOSUID | MS_NODEV | MS_NOEXEC, "".as_ref()))?;
    fs::create_dir(OWN_FOLDER)?;
    DirBuilder::new().mode(0o000).create(format!("{OWN_FOLDER}/hidden-folder"))?;
    File::options().write(true).create_new(true).mode(0o000).open(format!("{OWN_FOLDER}/hidden-file")).map(drop)
}

/// Lets go of the host's root.
pub fn finish() -> io::Result<()> {
    const MNT_DETACH: usize = 2;
    let host = c_path(HOST)?;
    // SAFETY: the path ends in a null.
    doing("leaving the old root", unsafe { sys::syscall(call::UMOUNT2, [address(&*host), MNT_DETACH]) })?;
    fs::remove_dir(HOST)?;
    apply(&Step::new(Action::Seal, "/", ""))
}

pub fn apply(step: &Step) -> io::Result<()> {
    let Step { action, path, detail } = step;
    let outcome = match action {
        Action::Tmpfs => make(path, true).and_then(|_| mount("tmpfs", path, MS_NOSUID | MS_NODEV, detail)),
        Action::Terminals => make(path, true)
            .and_then(|_| mount("devpts", path, MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=666,mode=620".as_ref())),
        Action::Read | Action::Write => show(Path::new(detail), path, *action == Action::Read),
        Action::Link => match make_parent(path).and_then(|()| symlink(detail, path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        },
        Action::File => make_parent(path).and_then(|()| fs::write(path, detail.as_bytes())),
        Action::Seal => locate(path).and_then(|place| make_read_only(&place, 0)),
        Action::Pin | Action::Protect | Action::Hide => cover(path, *action),
    };
    doing(format_args!("mounting {}", path.display()), outcome)
}

fn show(source: &Path, target: &Path, read_only: bool) -> io::Result<()> {
    let source = locate(&Path::new(HOST).join(source.strip_prefix("/").unwrap_or(source)))?;
    bind(&source, &make(target, source.metadata()?.is_dir())?, read_only)
}

/// Does nothing to a path that is covered already, so it can be asked for again.
fn cover(path: &Path, action: Action) -> io::Result<()> {
    let place = match locate(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        place => place?,
    };
    let metadata = place.metadata()?;
    match action {
        Action::Pin if is_mount(&place)? => Ok(()),
        Action::Protect if is_mount(&place)? && is_read_only(&place)? => Ok(()),
        Action::Hide if metadata.dev() == fs::metadata(OWN_FOLDER)?.dev() => Ok(()),
        Action::Hide => {
            let mask = if metadata.is_dir() { "hidden-folder" } else { "hidden-file" };
            bind(&locate(&Path::new(OWN_FOLDER).join(mask))?, &place, true)
        }
        _ => bind(&place, &place, action == Action::Protect),
    }
}

fn locate(path: &Path) -> io::Result<File> {
    sys::open(path, sys::O_PATH | sys::O_NOFOLLOW, sys::RESOLVE_NO_SYMLINKS)
}

/// Finds a place to mount on, making it if need be.
fn make(path: &Path, folder: bool) -> io::Result<File> {
    match locate(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            if folder { fs::create_dir_all(path) } else { make_parent(path).and_then(|()| fs::write(path, "")) }?;
            locate(path)
        }
        found => found,
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn mount(kind: &str, target: &Path, flags: usize, options: &OsStr) -> io::Result<()> {
    let (kind, target, options) = (c_path(kind)?, c_path(target)?, c_path(options)?);
    let arguments = [address(&*kind), address(&*target), address(&*kind), flags, address(&*options)];
    // SAFETY: all the strings end in a null.
    unsafe { sys::syscall(call::MOUNT, arguments) }.map(drop)
}

fn bind(source: &File, target: &File, read_only: bool) -> io::Result<()> {
    const OPEN_TREE_CLONE: usize = 1;
    const BOTH_PATHS_EMPTY: usize = 0x4 | 0x40;
    let flags = OPEN_TREE_CLONE | sys::O_CLOEXEC as usize | AT_EMPTY_PATH | AT_RECURSIVE;
    // SAFETY: the path is an empty C string, and the call returns a new descriptor.
    let copy =
        File::from(unsafe { sys::syscall_for_descriptor(call::OPEN_TREE, [number(source), address(c""), flags]) }?);
    if read_only {
        make_read_only(&copy, AT_RECURSIVE)?;
    }
    let arguments = [number(&copy), address(c""), number(target), address(c""), BOTH_PATHS_EMPTY];
    // SAFETY: both paths are empty C strings.
    unsafe { sys::syscall(call::MOVE_MOUNT, arguments) }.map(drop)
}

fn make_read_only(mount: &File, flags: usize) -> io::Result<()> {
    const MOUNT_ATTR_RDONLY: u64 = 1;
    let attributes = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let arguments = [number(mount), address(c""), AT_EMPTY_PATH | flags, address(&attributes), 32];
    // SAFETY: the path is an empty C string, and `attributes` is a `struct mount_attr` of the stated size.
    doing("making it read-only, which needs Linux 5.12", unsafe { sys::syscall(call::MOUNT_SETATTR, arguments) })
        .map(drop)
}

fn is_mount(place: &File) -> io::Result<bool> {
    const STATX_ATTR_MOUNT_ROOT: u64 = 0x2000;
    let mut statx = [0_u64; 32];
    // SAFETY: the path is an empty C string, and the buffer is as large as a `struct statx`.
    unsafe {
        sys::syscall(call::STATX, [number(place), address(c""), AT_EMPTY_PATH, 0, sys::address_mut(&mut statx)])
    }?;
    let attributes = statx[1];
    Ok(attributes & STATX_ATTR_MOUNT_ROOT != 0)
}

fn is_read_only(place: &File) -> io::Result<bool> {
    const ST_RDONLY: u64 = 1;
    let mut statfs = [0_u64; 15];
    // SAFETY: the buffer is as large as a `struct statfs`.
    unsafe { sys::syscall(call::FSTATFS, [number(place), sys::address_mut(&mut statfs)]) }?;
    let flags = statfs[10];
    Ok(flags & ST_RDONLY != 0)
}
