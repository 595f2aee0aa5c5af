//! Reads which files git's index lists, in versions 2 to 4 of its format.

use std::ops::Range;

use crate::tree::Reader;

/// The largest index that is read.
pub(crate) const LONGEST: u64 = 256 << 20;
/// The lengths of a SHA-1 and a SHA-256. Only the repository's config says which one an index holds.
const HASH_LENGTHS: [usize; 2] = [20, 32];

const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;

/// What is staged, without the times and sizes that a mere `git status` rewrites.
#[derive(Default, PartialEq)]
pub(crate) struct Index {
    /// The mode, object, stage and path of each entry.
    staged: Vec<u8>,
    /// Where each path lies in `staged`, in order.
    paths: Vec<Range<usize>>,
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        HASH_LENGTHS.into_iter().find_map(|hash_length| Self::parse_with(bytes, hash_length))
    }

    fn parse_with(bytes: &[u8], hash_length: usize) -> Option<Self> {
        let mut reader = Reader(bytes.strip_prefix(b"DIRC")?);
        let version = reader.array().map(u32::from_be_bytes).filter(|version| (2..=4).contains(version))?;
        let mut index = Self::default();
        let mut path = Vec::new();
        for _ in 0..reader.array().map(u32::from_be_bytes)? {
            let left_at_start = reader.0.len();
            let status = reader.0.split_off(..40)?;
            let object = reader.0.split_off(..hash_length)?;
            let flags = u16::from_be_bytes(reader.array()?);
            if flags & EXTENDED != 0 {
                reader.array::<2>()?;
            }
            // Version 4 says how much to cut from the end of the path before, and what to add.
            let cut = if version == 4 { varint(&mut reader)? } else { path.len() };
            path.truncate(path.len().checked_sub(cut)?);
            path.extend_from_slice(reader.0.split_off(..memchr::memchr(0, reader.0)?)?);
            let padding = if version == 4 { 1 } else { 8 - (left_at_start - reader.0.len()) % 8 };
            reader.0.split_off(..padding)?;
            let is_sound = path.len().min(NAME_LENGTH.into()) == usize::from(flags & NAME_LENGTH);
            if !is_sound || index.staged.len() as u64 > LONGEST {
                return None;
            }
            for part in [&status[24..28], object, &(flags & STAGE).to_be_bytes(), &path] {
                index.staged.extend_from_slice(part);
            }
            index.paths.push(index.staged.len() - path.len()..index.staged.len());
        }
        Some(index)
    }

    /// Whether `path` is listed or, for a folder, anything below it.
    pub fn tracks(&self, path: &[u8], folder: bool) -> bool {
        let first_from = |wanted: &[u8]| {
            let at = self.paths.partition_point(|range| &self.staged[range.clone()] < wanted);
            self.paths.get(at).map(|range| &self.staged[range.clone()])
        };
        if first_from(path) == Some(path) {
            return true;
        }
        let prefix = [path, b"/"].concat();
        folder && first_from(&prefix).is_some_and(|found| found.starts_with(&prefix))
    }
}

fn varint(reader: &mut Reader<'_>) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let [byte] = reader.array()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_version_and_hash_is_read_and_a_mangled_one_does_no_harm() {
        let mut random = fastrand::Rng::with_seed(1);
        for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 3), ("sha256", 4)] {
            let top = tempfile::tempdir().unwrap();
            let long = "n".repeat(200);
            let script = format!(
                "git init -q --object-format={hash}; mkdir -p a/b; touch a.c a/b/{long} a/c z; git add a a.c
                 git add -N z; git update-index --index-version {version}"
            );
            assert!(Command::new("sh").args(["-ec", &script]).current_dir(&top).status().unwrap().success());
            let bytes = std::fs::read(top.path().join(".git/index")).unwrap();
            let index = Index::parse(&bytes).unwrap();
            assert!(index.tracks(b"a", true) && index.tracks(b"a/c", false) && index.tracks(b"z", false));
            assert!(!index.tracks(b"a", false) && !index.tracks(b"a/d", true));
            for _ in 0..500 {
                let mut mangled = bytes.clone();
                mangled[random.usize(..bytes.len())] = random.u8(..);
                if let Some(index) = Index::parse(&mangled[..random.usize(..=bytes.len())]) {
                    assert!(!index.tracks(b"never listed", true));
                }
            }
        }
    }
}
