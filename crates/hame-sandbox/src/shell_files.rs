//! File access for a sandbox that offers nothing but commands. The scripts need only a POSIX `sh` and its utilities.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Command, Entry, EntryKind, Stream, Workspace};

/// Leaves in `$done` the path to which `$1` leads. The `x` keeps a final newline of a link's target.
const RESOLVE: &str = r#"
done= rest=${1#/}/ links=0
while [ -n "$rest" ]; do
  name=${rest%%/*} rest=${rest#*/}
  case $name in
    '' | .) ;;
    ..) done=${done%/*} ;;
    *) if [ -L "$done/$name" ]; then
         links=$((links + 1)); [ $links -le 40 ] || { echo 'too many levels of symbolic links' >&2; exit 1; }
         target=$(readlink "$done/$name" && echo x) || exit 1
         case $target in /*) done= ;; esac
         rest=${target%?x}/$rest
       else done=$done/$name; fi ;;
  esac
done
"#;

const READ: &str = r#"
[ -e "$1" ] || exit 70; [ -d "$1" ] && exit 71; [ -f "$1" ] || exit 72; [ -r "$1" ] || exit 73
[ "$2" = 0 ] || exec head -c "$2" "$1"
"#;

const WRITE: &str = r#"
[ -d "$done/" ] && exit 71
temporary=${done%/*}/.hame-$$
if [ -e "$done" ]; then
  [ -f "$done" ] || exit 72; [ -w "$done" ] || exit 73
  cp -p "$done" "$temporary"
else mkdir -p "${done%/*}/"; fi && cat > "$temporary" && mv -f "$temporary" "$done" && exit
rm -f "$temporary"; exit 1
"#;

const LIST: &str = r#"
[ -e "$1" ] || exit 70; [ -d "$1" ] || exit 74; [ -r "$1" ] && cd "$1" || exit 73
for name in * .[!.]* ..?*; do
  if [ -L "$name" ]; then kind=l; elif [ -d "$name" ]; then kind=d; elif [ -f "$name" ]; then kind=f
  elif [ -e "$name" ]; then kind=o; else continue; fi
  printf '%s%s\000' $kind "$name"
done
"#;

pub(crate) async fn read(inside: &(impl Workspace + ?Sized), path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    run(inside, READ, path, limit.min(i32::MAX as usize), &[]).await
}

pub(crate) async fn write(inside: &(impl Workspace + ?Sized), path: &Path, content: &[u8]) -> io::Result<()> {
    run(inside, &format!("{RESOLVE}{WRITE}"), path, 0, content).await.map(drop)
}

pub(crate) async fn resolve(inside: &(impl Workspace + ?Sized), path: &Path) -> io::Result<PathBuf> {
    let printed = run(inside, &format!("{RESOLVE}printf %s \"${{done:-/}}\""), path, 0, &[]).await?;
    String::from_utf8(printed).map(PathBuf::from).map_err(|_| not_utf8())
}

pub(crate) async fn list(inside: &(impl Workspace + ?Sized), folder: &Path) -> io::Result<Vec<Entry>> {
    let printed = run(inside, LIST, folder, 0, &[]).await?;
    let entries = printed.split(|byte| *byte == 0).filter_map(<[u8]>::split_first).map(|(kind, name)| {
        let kind = match kind {
            b'f' => EntryKind::File,
            b'd' => EntryKind::Folder,
            b'l' => EntryKind::Link,
            _ => EntryKind::Other,
        };
        Entry::new(String::from_utf8_lossy(name).into_owned(), kind)
    });
    Ok(entries.collect())
}

async fn run(
    inside: &(impl Workspace + ?Sized),
    script: &str,
    path: &Path,
    number: usize,
    input: &[u8],
) -> io::Result<Vec<u8>> {
    let path = inside.root().join(path);
    let argv = ["sh", "-c", script, "sh", path.to_str().ok_or_else(not_utf8)?, &number.to_string()];
    let (mut printed, mut complaint) = (Vec::new(), Vec::new());
    let mut collect = |stream, bytes: &[u8]| match stream {
        Stream::Stdout => printed.extend_from_slice(bytes),
        Stream::Stderr => complaint.extend_from_slice(bytes),
    };
    let ending = inside.exec(Command::new(argv).stdin(input), &mut collect).await.map_err(io::Error::other)?;
    Err(match ending.code {
        0 => return Ok(printed),
        70 => io::Error::new(ErrorKind::NotFound, "no such file or folder"),
        71 => ErrorKind::IsADirectory.into(),
        72 => io::Error::new(ErrorKind::InvalidInput, "not a regular file"),
        73 => ErrorKind::PermissionDenied.into(),
        74 => ErrorKind::NotADirectory.into(),
        _ => io::Error::other(String::from_utf8_lossy(&complaint).trim().to_owned()),
    })
}

fn not_utf8() -> io::Error {
    io::Error::new(ErrorKind::InvalidFilename, "this kind of sandbox takes only paths that are valid UTF-8")
}
