//! Keeps ordinary commands, such as `grep -r` and `git clean`, away from hame's state when that is in a writable folder.
//!
//! Landlock cannot take a path out of a folder that it grants. The kernel reads the path again after this check, so a
//! program that means to can get past it.

use std::path::Path;

use super::notification::{Call, Reply};
use super::{Failure, Supervisor, Verdict};
use crate::sys::{self, errno};
use crate::{call, files};

impl Supervisor {
    /// Of a real path.
    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        let is_within = |folders: &[std::path::PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
        is_within(&self.rules.hidden) && !is_within(&self.rules.shown)
    }

    /// With `follow`, a link at the path's end counts as what it leads to. Without, the call removes or moves the path,
    /// so the folders above a hidden one are refused too.
    pub(super) fn refuse_hidden(&self, path: &Path, follow: bool) -> Result<(), Failure> {
        if self.rules.hidden.is_empty() {
            return Ok(());
        }
        let real = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !follow => files::resolve(folder, |_| {}).map(|folder| folder.join(name)),
            _ => files::resolve(path, |_| {}),
        };
        let Ok(real) = real else { return Ok(()) };
        if self.is_hidden(&real) || (!follow && self.rules.hidden.iter().any(|hidden| hidden.starts_with(&real))) {
            // Whatever walks the workspace meets this, so it is explained only if the program complains.
            return super::fail(errno::EACCES);
        }
        Ok(())
    }

    /// The calls that the filter passes on only when something is hidden.
    pub(super) fn keep_hidden(&self, call: &Call) -> Verdict {
        let paths = match call.number {
            call::TRUNCATE => vec![call.absolute_path(sys::AT_FDCWD, 0)],
            call::RENAME => vec![call.absolute_path(sys::AT_FDCWD, 0), call.absolute_path(sys::AT_FDCWD, 1)],
            _ => vec![call.absolute_path(call.int(0), 1), call.absolute_path(call.int(2), 3)],
        };
        for path in paths.iter().flatten() {
            self.refuse_hidden(path, call.number == call::TRUNCATE)?;
        }
        Ok(Reply::Continue)
    }
}
