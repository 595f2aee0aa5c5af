//! Writes what changed as a patch that `git apply` takes, forwards or in reverse.

use std::fmt::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use crate::changes::{Changes, or_dot};
use crate::tree::{Node, Reason};
use crate::{Error, Result, Skipped, Span, Store, store};

/// The largest file in a patch, and the size past which a patch takes no more files.
const LONGEST_FILE: u64 = 64 << 20;
const LONGEST_PATCH: usize = 256 << 20;
const CONTEXT_LINES: usize = 3;
/// After this long, a file's diff settles for more changed lines than it needs.
const DIFF_TIME: Duration = Duration::from_secs(1);

const LINK_MODE: &str = "120000";
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// What changed, for git.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    /// The patch. A file that is not UTF-8 is in it as a binary one.
    pub text: String,
    /// What changed and is not in it.
    pub left_out: Vec<Skipped>,
}

/// One version of a file or link.
struct Version {
    mode: &'static str,
    bytes: Vec<u8>,
}

/// The patch of the files that [`changed`](crate::changed) names.
///
/// One that would show a secret is left out: a mark in the value's place would be written when the patch is applied.
pub fn patch(store: &dyn Store, spans: &[Span], holds_secret: impl Fn(&str) -> bool) -> Result<Patch> {
    let changes = Changes::during(store, spans)?;
    let mut patch = Patch::default();
    patch.left_out.extend(changes.lost.iter().map(|path| Skipped { path: or_dot(path), reason: Reason::Lost }));
    for (path, old, new) in changes.visible() {
        let mut leave_out = |reason| patch.left_out.push(Skipped { path: path.into(), reason });
        if patch.text.len() > LONGEST_PATCH {
            leave_out(Reason::Oversized);
            continue;
        }
        let (mut old, new) = match (version(store, old)?, version(store, new)?) {
            (Ok(old), Ok(new)) => (old, new),
            (Err(reason), _) | (_, Err(reason)) => {
                leave_out(reason);
                continue;
            }
        };
        for [from, to] in &changes.paths[path].interruptions {
            let theirs = (version(store, from.as_ref())?, version(store, to.as_ref())?);
            if let (Some(old), (Ok(Some(from)), Ok(Some(to)))) = (&mut old, theirs) {
                old.bytes = with_their_change(&old.bytes, &from.bytes, to.bytes);
            }
        }
        let mut section = String::new();
        match (&old, &new) {
            (Some(before), Some(after)) if (before.mode == LINK_MODE) != (after.mode == LINK_MODE) => {
                write_section(&mut section, path, Some(before), None);
                write_section(&mut section, path, None, Some(after));
            }
            _ => write_section(&mut section, path, old.as_ref(), new.as_ref()),
        }
        let versions = [bytes_of(old.as_ref()), bytes_of(new.as_ref())];
        let is_secret = if versions.iter().all(|bytes| as_text(bytes).is_some()) {
            // A secret of several lines has a sign in front of each.
            let unsigned: String = section.split_inclusive('\n').filter_map(|line| line.get(1..)).collect();
            holds_secret(&unsigned)
        } else {
            // Without its zeros, ASCII that was saved as UTF-16 reads as itself.
            versions.iter().any(|bytes| holds_secret(&String::from_utf8_lossy(bytes).replace('\0', "")))
        };
        if is_secret {
            leave_out(Reason::Secret);
        } else {
            patch.text += &section;
        }
    }
    Ok(patch)
}

/// The inner error says why this one file cannot be in a patch.
fn version(store: &dyn Store, node: Option<&Node>) -> Result<std::result::Result<Option<Version>, Reason>> {
    Ok(match node {
        Some(Node::File { content, .. }) if content.size > LONGEST_FILE => Err(Reason::Oversized),
        Some(Node::File { mode, content, .. }) => match store::read(store, content) {
            Err(Error::Damaged(_)) => Err(Reason::Lost),
            bytes => Ok(Some(Version { mode: if mode & 0o100 == 0 { "100644" } else { "100755" }, bytes: bytes? })),
        },
        Some(Node::Link { target, .. }) => Ok(Some(Version { mode: LINK_MODE, bytes: target.as_bytes().into() })),
        Some(Node::Skipped(reason, _)) => Err(*reason),
        Some(Node::Folder { .. }) | None => Ok(None),
    })
}

/// `start`, with the change that someone else later made from `from` to `to`, so that a patch from there holds none of
/// their work. Where both touch the same lines, theirs count.
fn with_their_change(start: &[u8], from: &[u8], to: Vec<u8>) -> Vec<u8> {
    let (Some(start), Some(from), Some(their_text)) = (as_text(start), as_text(from), as_text(&to)) else { return to };
    let (start, from, theirs) = (lines(start), lines(from), lines(their_text));
    let mut edits = edits_between(&from, &theirs);
    let mut ours = edits_between(&from, &start);
    ours.retain(|(range, _)| {
        let next = edits.get(edits.partition_point(|(other, _)| other.end <= range.start));
        next.is_none_or(|(other, _)| other.start >= range.end)
    });
    edits.extend(ours);
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut merged = Vec::new();
    let mut done = 0;
    for (range, replacement) in edits {
        merged.extend_from_slice(&from[done..range.start]);
        merged.extend_from_slice(replacement);
        done = range.end;
    }
    merged.extend_from_slice(&from[done..]);
    merged.concat().into()
}

/// Each range of `old` that differs, in order, with the lines that `new` has in its place.
fn edits_between<'a>(old: &[&str], new: &'a [&'a str]) -> Vec<(Range<usize>, &'a [&'a str])> {
    let mut edits = Vec::new();
    let (mut in_old, mut in_new) = (0, 0);
    for step in steps_between(old, new) {
        let (old_end, new_end) = (in_old + step.old_range().len(), in_new + step.new_range().len());
        if step.tag() != DiffTag::Equal {
            edits.push((in_old..old_end, &new[in_new..new_end]));
        }
        in_old = old_end;
        in_new = new_end;
    }
    edits
}

fn steps_between(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + DIFF_TIME))
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

fn bytes_of(version: Option<&Version>) -> &[u8] {
    version.map_or(&[], |version| &version.bytes)
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| memchr::memchr(0, bytes).is_none())
}

fn write_section(out: &mut String, path: &Path, old: Option<&Version>, new: Option<&Version>) {
    let (before, after) = (bytes_of(old), bytes_of(new));
    let (modes, lasting_mode) = match (old, new) {
        (None, Some(new)) => (format!("new file mode {}\n", new.mode), String::new()),
        (Some(old), None) => (format!("deleted file mode {}\n", old.mode), String::new()),
        (Some(old), Some(new)) if old.mode != new.mode => {
            (format!("old mode {}\nnew mode {}\n", old.mode, new.mode), String::new())
        }
        (Some(old), Some(_)) if before != after => (String::new(), format!(" {}", old.mode)),
        // Only permissions that git does not record have changed.
        _ => return,
    };
    let (old_name, new_name) = (quoted("a/", path), quoted("b/", path));
    let _ = write!(out, "diff --git {old_name} {new_name}\n{modes}");
    if before == after {
        return;
    }
    let (old_id, new_id) = (blob_id(old), blob_id(new));
    let Some((before, after)) = as_text(before).zip(as_text(after)) else {
        let _ = write!(out, "index {old_id}..{new_id}{lasting_mode}\nGIT binary patch\n");
        write_literal(out, after);
        write_literal(out, before);
        return;
    };
    let _ = writeln!(out, "index {old_id:.7}..{new_id:.7}{lasting_mode}");
    for (sign, name, version) in [("---", &old_name, old), ("+++", &new_name, new)] {
        let name = if version.is_some() { name } else { "/dev/null" };
        // The tab tells `patch` where a name with a space ends.
        let _ = writeln!(out, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" });
    }
    write_hunks(out, before, after);
}

/// The library's own writer is not used, since it ends a line at a lone carriage return and git does not.
fn write_hunks(out: &mut String, before: &str, after: &str) {
    let (old, new) = (lines(before), lines(after));
    let steps = steps_between(&old, &new);
    // Lines are counted here: the library's position on the side that a step does not touch is not always exact.
    let (mut old_lines_before, mut added) = (0, 0);
    for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
        if let Some(first) = hunk.first().filter(|step| step.tag() == DiffTag::Equal) {
            old_lines_before = first.old_range().start;
        }
        let old_length: usize = hunk.iter().map(|step| step.old_range().len()).sum();
        let new_length: usize = hunk.iter().map(|step| step.new_range().len()).sum();
        let range = |before: usize, length: usize| match length {
            0 => format!("{before},0"),
            1 => format!("{}", before + 1),
            _ => format!("{},{length}", before + 1),
        };
        let new_lines_before = old_lines_before.saturating_add_signed(added);
        let _ =
            writeln!(out, "@@ -{} +{} @@", range(old_lines_before, old_length), range(new_lines_before, new_length));
        added += new_length.cast_signed() - old_length.cast_signed();
        for step in hunk {
            if step.tag() == DiffTag::Equal {
                write_lines(out, ' ', &old[step.old_range()]);
            } else {
                write_lines(out, '-', old.get(step.old_range()).unwrap_or_default());
                write_lines(out, '+', new.get(step.new_range()).unwrap_or_default());
            }
        }
    }
}

fn write_lines(out: &mut String, sign: char, lines: &[&str]) {
    for line in lines {
        out.push(sign);
        out.push_str(line);
        if !line.ends_with('\n') {
            out.push_str("\n\\ No newline at end of file\n");
        }
    }
}

/// A whole file, deflated, in lines of base 85 that each start with a letter for their length.
fn write_literal(out: &mut String, bytes: &[u8]) {
    let _ = writeln!(out, "literal {}", bytes.len());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        let length = line.len() as u8;
        out.push(char::from(if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 }));
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            for place in (0..5).rev() {
                out.push(char::from(BASE85[(value / 85_u32.pow(place) % 85) as usize]));
            }
        }
        out.push('\n');
    }
    out.push('\n');
}

/// The name under which git would store it.
fn blob_id(version: Option<&Version>) -> String {
    let Some(version) = version else { return "0".repeat(40) };
    let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", version.bytes.len()));
    hash.update(&version.bytes);
    hash.digest().to_string()
}

/// A path as git writes it: in quotes and with escapes, if it has any byte that is not plain ASCII.
fn quoted(prefix: &str, path: &Path) -> String {
    let mut text = String::from(prefix);
    for &byte in path.as_os_str().as_bytes() {
        let _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", char::from(byte)),
            b' '..=b'~' => write!(text, "{}", char::from(byte)),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    if text.contains('\\') { format!("\"{text}\"") } else { text }
}
