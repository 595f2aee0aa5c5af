//! Changes a file's mode, owner, times and extended attributes for a command. Landlock judges none of these.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::notification::{Call, Reply, link_to};
use super::{Failure, Supervisor, Verdict, fail, lock};
use crate::call;
use crate::sys::{self, address, errno};

const AT_SYMLINK_NOFOLLOW: i32 = 0x100;
const AT_EMPTY_PATH: i32 = 0x1000;
const MOST_ATTRIBUTE_BYTES: usize = 64 * 1024;

/// For the last access and the last change: seconds and nanoseconds.
type Times = [[i64; 2]; 2];

enum Change {
    Mode(u32),
    Owner(usize, usize),
    /// None means now.
    Times(Option<Times>),
    SetAttribute {
        name: CString,
        value: Vec<u8>,
        flags: usize,
    },
    RemoveAttribute(CString),
}

impl Supervisor {
    pub(super) fn change_attribute(&self, call: &Call) -> Verdict {
        let change = Change::of(call)?;
        let file = file_of(call)?;
        let link = link_to(&file);
        let path = fs::read_link(&link)?;
        let metadata = file.metadata()?;
        // Pipes, sockets and files in memory have no name that anyone else could use.
        let is_own = !path.is_absolute()
            || metadata.nlink() == 0
            || self.is_writable(&path)
            || lock(&self.shared_memory).owns(&path, &metadata)
            || lock(&self.terminals).owns(&path, &metadata);
        if !is_own {
            let fact = format!(
                "The sandbox refused to change the {} of {}, which is not in a writable folder. Work on a copy, or the \
                 user can add it to `write` in [sandbox].",
                change.name(),
                path.display()
            );
            return Err(Failure::Refused(errno::EPERM, fact));
        }
        change.apply(&link)?;
        Ok(Reply::Value(0))
    }
}

/// The file that a call is about.
fn file_of(call: &Call) -> Result<File, Failure> {
    let by_descriptor = || Ok(call.locate(call.int(0), Path::new(""), true)?);
    let (folder, path_index, flags) = match call.number {
        call::FCHMOD | call::FCHOWN | call::FSETXATTR | call::FREMOVEXATTR if call.int(0) < 0 => {
            return fail(errno::EBADF);
        }
        call::FCHMOD | call::FCHOWN | call::FSETXATTR | call::FREMOVEXATTR => return by_descriptor(),
        call::FUTIMESAT if call.arguments[1] == 0 && call.int(0) >= 0 => return by_descriptor(),
        call::FCHMODAT | call::FUTIMESAT => (call.int(0), 1, 0),
        call::FCHMODAT2 | call::UTIMENSAT => (call.int(0), 1, call.int(3)),
        call::FCHOWNAT => (call.int(0), 1, call.int(4)),
        call::LCHOWN | call::LSETXATTR | call::LREMOVEXATTR => (sys::AT_FDCWD, 0, AT_SYMLINK_NOFOLLOW),
        _ => (sys::AT_FDCWD, 0, 0),
    };
    if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
        return fail(errno::EINVAL);
    }
    let path = call.path(path_index)?;
    if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH == 0 {
        return fail(errno::ENOENT);
    }
    Ok(call.locate(folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)?)
}

impl Change {
    fn of(call: &Call) -> Result<Self, Failure> {
        let [_, second, third, fourth, fifth, _] = call.arguments;
        Ok(match call.number {
            call::CHMOD | call::FCHMOD => Self::Mode(second as u32),
            call::FCHMODAT | call::FCHMODAT2 => Self::Mode(third as u32),
            call::CHOWN | call::FCHOWN | call::LCHOWN => Self::Owner(second, third),
            call::FCHOWNAT => Self::Owner(third, fourth),
            call::UTIME => Self::Times(numbers(call, 1)?.map(|[access, change]| [[access, 0], [change, 0]])),
            call::UTIMES => Self::Times(times(call, 1, 1000)?),
            call::FUTIMESAT => Self::Times(times(call, 2, 1000)?),
            call::UTIMENSAT => Self::Times(times(call, 2, 1)?),
            call::SETXATTR | call::LSETXATTR | call::FSETXATTR if fourth > MOST_ATTRIBUTE_BYTES => {
                return fail(errno::E2BIG);
            }
            call::SETXATTR | call::LSETXATTR | call::FSETXATTR => {
                Self::SetAttribute { name: sys::c_path(call.path(1)?)?, value: call.bytes(2, fourth)?, flags: fifth }
            }
            call::REMOVEXATTR | call::LREMOVEXATTR | call::FREMOVEXATTR => {
                Self::RemoveAttribute(sys::c_path(call.path(1)?)?)
            }
            _ => return fail(errno::ENOSYS),
        })
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Mode(_) => "mode",
            Self::Owner(..) => "owner",
            Self::Times(_) => "times",
            Self::SetAttribute { .. } | Self::RemoveAttribute(_) => "attributes",
        }
    }

    /// The kernel stops at the file to which `link` leads, even if that is a symbolic link.
    fn apply(&self, link: &Path) -> io::Result<()> {
        let text = sys::c_path(link)?;
        let path = address(&*text);
        let here = sys::AT_FDCWD as usize;
        let (number, arguments) = match self {
            Self::Mode(mode) => return fs::set_permissions(link, fs::Permissions::from_mode(*mode)),
            Self::Owner(user, group) => (call::FCHOWNAT, [here, path, *user, *group, 0]),
            Self::Times(times) => (call::UTIMENSAT, [here, path, times.as_ref().map_or(0, address), 0, 0]),
            Self::SetAttribute { name, value, flags } => {
                (call::SETXATTR, [path, address(&**name), address(&**value), value.len(), *flags])
            }
            Self::RemoveAttribute(name) => (call::REMOVEXATTR, [path, address(&**name), 0, 0, 0]),
        };
        // SAFETY: the strings end in a null, `times` is two `struct timespec`, and `value` has the stated length.
        unsafe { sys::syscall(number, arguments) }.map(drop)
    }
}

/// Reads two times, whose fractions count in units of `nanoseconds`.
fn times(call: &Call, index: usize, nanoseconds: i64) -> io::Result<Option<Times>> {
    let Some([access, access_fraction, change, change_fraction]) = numbers(call, index)? else { return Ok(None) };
    Ok(Some([
        [access, access_fraction.saturating_mul(nanoseconds)],
        [change, change_fraction.saturating_mul(nanoseconds)],
    ]))
}

/// The array to which an argument points, or none for a null pointer.
fn numbers<const N: usize>(call: &Call, index: usize) -> io::Result<Option<[i64; N]>> {
    if call.arguments[index] == 0 {
        return Ok(None);
    }
    let bytes = call.bytes(index, 8 * N)?;
    let (words, _) = bytes.as_chunks::<8>();
    Ok(Some(std::array::from_fn(|index| i64::from_ne_bytes(words[index]))))
}
