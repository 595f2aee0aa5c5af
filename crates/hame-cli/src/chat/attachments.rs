//! `@FILE` in a prompt, which attaches that file.

use std::io::Read;
use std::path::{Path, PathBuf};

use hame::{Part, size};

use crate::exit::Failure;

/// A longer text is left for the model to read in parts, since a slip of the finger should not fill its context.
const LONGEST_TEXT: usize = 256 * 1024;
const MEDIA_ENDINGS: [&str; 6] = ["gif", "jpeg", "jpg", "pdf", "png", "webp"];

/// The files of a prompt, and a sentence on each.
#[derive(Default)]
pub struct Attachments {
    pub parts: Vec<Part>,
    pub notes: Vec<String>,
}

impl Attachments {
    /// Reads the files that `text` mentions. A word that names no file is only a word.
    ///
    /// A relative path starts at `workspace`, or else at `start` inside it. Any other is followed only with `outside`:
    /// for a person, not for a pipe.
    pub fn of(text: &str, workspace: &Path, start: &Path, outside: bool) -> Self {
        let mut attachments = Self::default();
        let mut seen = std::collections::HashSet::new();
        for written in mentions(text) {
            let names = [written, written.trim_end_matches(['.', ',', ';', ':', '!', '?', ')'])];
            let mut names =
                names.into_iter().flat_map(|name| [name.to_owned(), start.join(name).display().to_string()]);
            let Some(name) = names.find(|name| locate(name, workspace).is_file()) else { continue };
            if !seen.insert(name.clone()) {
                continue;
            }
            match read_mentioned(&name, workspace, outside) {
                Ok(part) => {
                    attachments.parts.push(part);
                    attachments.notes.push(format!("attached {name}"));
                }
                Err(failure) => attachments.notes.push(format!("not attached: {}", failure.message)),
            }
        }
        attachments
    }
}

/// A file as a part of a prompt.
pub fn read(path: &Path, name: &str) -> Result<Part, Failure> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(size::PDF as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
    Part::from_file(name, &bytes).map_err(|error| Failure::usage(error.to_string()))
}

fn read_mentioned(name: &str, workspace: &Path, outside: bool) -> Result<Part, Failure> {
    let path = locate(name, workspace);
    let is_outside = !path.starts_with(workspace) || Path::new(name).components().any(|part| part.as_os_str() == "..");
    if is_outside && !outside {
        return Err(Failure::usage(format!("{name} is outside the workspace")));
    }
    // The model can make links in the workspace, and hame reads with the person's rights.
    let unlinked =
        path.strip_prefix(workspace).ok().zip(workspace.canonicalize().ok()).map(|(name, root)| root.join(name));
    if !is_outside && path.canonicalize().ok() != unlinked {
        return Err(Failure::usage(format!("{name} leads through a link; name the file itself")));
    }
    match read(&path, name)? {
        Part::TextFile { text, .. } if text.len() > LONGEST_TEXT => {
            Err(Failure::usage(format!("{name} is over 256 KB; the model can read it in parts")))
        }
        part => Ok(part),
    }
}

fn locate(name: &str, workspace: &Path) -> PathBuf {
    let in_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| workspace.join(name))
}

/// What follows each `@` that begins a word: that word, or a text in double quotes.
fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let begins_word = |(at, _): &(usize, &str)| text[..*at].chars().next_back().is_none_or(char::is_whitespace);
    text.match_indices('@').filter(begins_word).filter_map(|(at, _)| match text[at + 1..].strip_prefix('"') {
        Some(quoted) => quoted.split(['"', '\n']).next(),
        None => text[at + 1..].split(char::is_whitespace).next(),
    })
}

/// How a prompt mentions the file at `path`.
pub fn mention(path: &str) -> String {
    if path.contains(char::is_whitespace) { format!("@\"{path}\"") } else { format!("@{path}") }
}

/// The mention of an image or a PDF that was dropped on the terminal, which pastes its path as a shell would need it.
pub fn dropped_file(pasted: &str) -> Option<String> {
    let path = pasted.trim().trim_matches(['\'', '"']).replace("\\ ", " ");
    let ending = Path::new(&path).extension()?.to_str()?.to_lowercase();
    let is_media = path.starts_with('/') && MEDIA_ENDINGS.contains(&ending.as_str()) && Path::new(&path).is_file();
    is_media.then(|| mention(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_attached_once_and_links_other_words_and_outsiders_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let workspace = folder.path().join("workspace");
        std::fs::create_dir(&workspace).unwrap();
        for name in ["a.txt", "two words", "../key"] {
            std::fs::write(workspace.join(name), "text").unwrap();
        }
        std::os::unix::fs::symlink("../key", workspace.join("link")).unwrap();
        let text = "@a.txt, @./a.txt me@a.txt @a.txt @\"two words\" @nobody @ @link @../key";
        let attachments = Attachments::of(text, &workspace, Path::new(""), false);
        let refused = ["link leads through a link; name the file itself", "../key is outside the workspace"];
        assert_eq!(attachments.notes[..3], ["attached a.txt", "attached ./a.txt", "attached two words"]);
        assert_eq!(attachments.notes[3..], refused.map(|why| format!("not attached: {why}")));
        assert_eq!(attachments.parts.len(), 3);
        assert_eq!(Attachments::of("@../key @link", &workspace, Path::new(""), true).parts.len(), 1);
        assert_eq!(
            Attachments::of("@a.txt", folder.path(), Path::new("workspace"), false).notes,
            ["attached workspace/a.txt"]
        );
    }
}
