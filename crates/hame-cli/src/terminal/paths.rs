//! Lists of files, for a person.

use std::path::Path;

use hame::SkippedFile;

use super::streams::tell;
use super::visible::one_line;

/// Tells the first `most` of `lines` under a heading, if there are any.
pub fn list(heading: &str, lines: impl ExactSizeIterator<Item = String>, most: usize) {
    let total = lines.len();
    if total > 0 {
        tell(format_args!("{heading}:"));
    }
    lines.take(most).for_each(|line| tell(format_args!("  {line}")));
    if total > most {
        tell(format_args!("  and {} more", total - most));
    }
}

pub fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy(), usize::MAX)
}

pub fn with_reason(file: &SkippedFile) -> String {
    format!("{} ({})", shown(&file.path), one_line(&file.reason, 200))
}
