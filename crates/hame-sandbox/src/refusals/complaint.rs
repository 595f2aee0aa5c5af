//! Finds, in what a command printed, the lines that report an error which a sandbox can cause.

/// A flood of errors has few causes, and each line costs a look at the disk.
const MOST_COMPLAINTS: usize = 50;
const MOST_NAMES: usize = 12;
/// Longer lines are data, not messages.
const LONGEST_LINE: usize = 2_000;

#[derive(Debug, PartialEq)]
pub(super) enum Complaint<'a> {
    /// With the words that may name the file, the likeliest first.
    File(FileError, Vec<&'a str>),
    NoNetwork,
    NoLocalServer,
    NoPrivileges,
    NoEngine,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileError {
    Denied,
    ReadOnly,
    NotFound,
    /// It is a mount, or on another one.
    Mounted,
}

/// In lower case, as the C library, Node, Go and Java word them.
const FILE_ERRORS: [(FileError, &[&str]); 4] = [
    (FileError::Denied, &["permission denied", "operation not permitted", "accessdeniedexception"]),
    (FileError::ReadOnly, &["read-only file system"]),
    (FileError::NotFound, &["no such file or directory", "directory nonexistent", "can't cd to"]),
    (FileError::Mounted, &["device or resource busy", "resource busy or locked", "cross-device link"]),
];
const NO_NETWORK: [&str; 7] = [
    "network is unreachable",
    "enetunreach",
    "could not resolve host",
    "temporary failure in name resolution",
    "eai_again",
    "unknownhostexception",
    "could not translate host name",
];
const NO_SERVER: [&str; 4] =
    ["connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"];
const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const NO_PRIVILEGES: [&str; 4] =
    ["\"no new privileges\" flag", "sudo: effective uid", "must be owned by uid 0", "are you root?"];
const PRIVILEGED_ACTS: [&str; 6] = ["unshare", "namespace", "mount", "ownership", "setgroups", "setresuid"];
const NO_ENGINE: [&str; 2] = ["connect to the docker", "cannot connect to podman"];

pub(super) fn find(printed: &str) -> impl Iterator<Item = Complaint<'_>> {
    // Most output has no complaint, and one search of the whole is much quicker than one of each line.
    let lower = printed.to_ascii_lowercase();
    let file_errors = FILE_ERRORS.iter().flat_map(|(_, phrases)| *phrases);
    let all = file_errors.chain(&NO_NETWORK).chain(&NO_SERVER).chain(&NO_PRIVILEGES).chain(&NO_ENGINE);
    let present = Vec::from_iter(all.filter(|phrase| lower.contains(**phrase)));
    let lines = printed.lines().filter(move |line| {
        line.len() <= LONGEST_LINE && present.iter().any(|phrase| line.to_ascii_lowercase().contains(**phrase))
    });
    lines.filter_map(complaint).take(MOST_COMPLAINTS)
}

fn complaint(line: &str) -> Option<Complaint<'_>> {
    let lower = line.to_ascii_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    if has(&NO_ENGINE) {
        Some(Complaint::NoEngine)
    } else if has(&NO_PRIVILEGES) || (has(&["operation not permitted"]) && has(&PRIVILEGED_ACTS)) {
        Some(Complaint::NoPrivileges)
    } else if has(&NO_NETWORK) {
        Some(Complaint::NoNetwork)
    } else if has(&NO_SERVER) {
        has(&LOCAL_HOSTS).then_some(Complaint::NoLocalServer)
    } else {
        let (error, _) = FILE_ERRORS.iter().find(|(_, phrases)| has(phrases))?;
        Some(Complaint::File(*error, names(line)))
    }
}

/// What is in quotes, or else the words with a slash, or else the word before the error. The last comes first.
fn names(line: &str) -> Vec<&str> {
    let mut names = Vec::from_iter(QUOTES.iter().flat_map(|(open, close)| between(line, *open, *close)));
    if names.is_empty() {
        let words = line.split_whitespace().enumerate().filter(|(index, word)| *index > 0 || !is_a_program(word, line));
        names.extend(words.map(|(_, word)| word.trim_matches([':', ',', ';', '(', ')', '[', ']'])));
        names.retain(|name| name.contains('/'));
    }
    if names.is_empty() {
        names.extend(line.rsplit(": ").nth(1).and_then(|before| before.split_whitespace().next_back()));
    }
    names.retain(|name| !name.is_empty() && !name.contains("://"));
    names.reverse();
    names.truncate(MOST_NAMES);
    names
}

const QUOTES: [(char, char); 4] = [('`', '`'), ('"', '"'), ('‘', '’'), ('\'', '\'')];

/// An apostrophe, as in "can't", opens nothing.
fn between(line: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    let openings = line.match_indices(open).filter(|(at, _)| line[..*at].ends_with([' ', '(', '=']));
    openings.filter_map(move |(at, _)| Some(line[at + open.len_utf8()..].split_once(close)?.0))
}

/// In `/bin/sh: a: Permission denied` but not in `/etc/a: Permission denied`.
fn is_a_program(first_word: &str, line: &str) -> bool {
    first_word.ends_with(':') && line.matches(": ").count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_found_however_a_program_words_its_error() {
        for (line, error, name) in [
            ("/bin/bash: line 1: /tmp/log: Permission denied", FileError::Denied, "/tmp/log"),
            ("touch: cannot touch ‘/usr/a b’: Read-only file system", FileError::ReadOnly, "/usr/a b"),
            (
                "/usr/bin/python3: can't open file '/a/b.py': [Errno 2] No such file or directory",
                FileError::NotFound,
                "/a/b.py",
            ),
            ("Error: EROFS: read-only file system, mkdir '/usr/lib/x'", FileError::ReadOnly, "/usr/lib/x"),
            ("open /etc/app.conf: permission denied", FileError::Denied, "/etc/app.conf"),
            ("java.io.FileNotFoundException: /opt/x (Permission denied)", FileError::Denied, "/opt/x"),
            ("bash: line 1: .envrc: Read-only file system", FileError::ReadOnly, ".envrc"),
            ("/srv/data: Permission denied", FileError::Denied, "/srv/data"),
            (
                "error: could not write config file .git/config: Device or resource busy",
                FileError::Mounted,
                ".git/config",
            ),
        ] {
            let Some(Complaint::File(found, names)) = find(line).next() else { panic!("{line}") };
            assert_eq!((found, names), (error, vec![name]), "{line}");
        }
    }

    #[test]
    fn every_name_is_a_part_of_the_line_whatever_that_holds() {
        let pieces = ["‘", "’", "'", "\"", "`", " ", ": ", "/", "é", "(", "\0", "Permission denied"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let line = String::from_iter((0..random.usize(..20)).map(|_| pieces[random.usize(..pieces.len())]));
            assert_eq!(find(&line).count(), usize::from(line.contains("denied")));
            assert!(names(&line).iter().all(|name| !name.is_empty() && line.contains(name)));
        }
    }
}
