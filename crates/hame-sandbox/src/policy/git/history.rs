//! What a repository's commits held at some moment, asked of the host's git.
//!
//! Git never runs in the repository itself, whose config a command may be changing. It gets a folder of its own, with a
//! copy of the references and no config, and only borrows the objects.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::config::{self, Setting};
use super::folders;
use crate::policy::read_bytes;

/// After this, git is stopped, and what it has printed is used: the latest commits come first.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_VERSIONS: usize = 1_000;
const MOST_REFERENCE_FILES: usize = 20_000;
const MOST_BYTES: u64 = 64 << 20;

/// A file as one commit has it.
pub(crate) struct Version {
    pub is_link: bool,
    pub bytes: Vec<u8>,
}

pub(crate) struct History {
    /// The files that name commits, by their paths in a git folder.
    references: Vec<(PathBuf, Vec<u8>)>,
    versions: HashMap<PathBuf, Vec<Version>>,
}

/// What answering a question takes.
pub(crate) struct Access {
    pub git: PathBuf,
    /// Where the repository's objects are now.
    pub objects: PathBuf,
}

impl History {
    /// Notes which commits the git folder's branches, tags and stashes name now. It starts no program.
    pub fn record(folder: &Path) -> Self {
        let common = folders::common(folder);
        let mut format = vec![Setting::new("core", None, "repositoryformatversion", "1")];
        let settings = config::read(&common.join("config")).into_iter();
        format.extend(settings.filter(|setting| setting.is("extensions.objectformat extensions.refstorage")));
        let mut references = vec![("config".into(), config::render(&format).into_bytes())];
        references.extend(read_bytes(&folder.join("HEAD"), MOST_BYTES).map(|bytes| ("HEAD".into(), bytes)));
        let mut queue = Vec::from(["refs", "reftable", "packed-refs", "shallow", "logs/refs/stash"].map(PathBuf::from));
        for _ in 0..MOST_REFERENCE_FILES {
            let Some(name) = queue.pop() else { break };
            let path = common.join(&name);
            if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                queue.extend(
                    fs::read_dir(path).into_iter().flatten().flatten().map(|entry| name.join(entry.file_name())),
                );
            } else if let Some(bytes) = read_bytes(&path, MOST_BYTES) {
                references.push((name, bytes));
            }
        }
        Self { references, versions: HashMap::new() }
    }

    /// Every version that those commits and their ancestors have of the file at `path` in the work tree.
    pub fn versions(&mut self, access: &Access, path: &Path) -> &[Version] {
        if !self.versions.contains_key(path) {
            let versions = self.look_up(access, path).unwrap_or_default();
            self.versions.insert(path.to_owned(), versions);
        }
        &self.versions[path]
    }

    /// Whether the latest stash took the file at `path` away as an untracked one.
    pub fn has_stashed(&self, access: &Access, path: &Path) -> bool {
        self.run(access, "ls-tree refs/stash^3", Some(path), "").is_some_and(|output| !output.printed.is_empty())
    }

    /// Whether neither the current commit nor any before it has a file at `path`.
    pub fn predates(&self, access: &Access, path: &Path) -> bool {
        self.run(access, "rev-list -1 HEAD", Some(path), "")
            .is_some_and(|output| output.succeeded && output.printed.is_empty())
    }

    fn look_up(&self, access: &Access, path: &Path) -> Option<Vec<Version>> {
        let log = "log --all --reflog --ignore-missing --full-history -m --raw --no-abbrev --no-renames --format=";
        let changes = self.run(access, log, Some(path), "")?.printed;
        let mut blobs = BTreeMap::new();
        for change in String::from_utf8_lossy(&changes).lines() {
            let fields: Vec<_> = change.split(' ').take(4).collect();
            if let [_, mode @ ("100644" | "100755" | "120000"), _, id] = fields[..]
                && blobs.len() < MOST_VERSIONS
            {
                blobs.insert(id.to_owned(), mode == "120000");
            }
        }
        let wanted: String = blobs.keys().map(|id| format!("{id}\n")).collect();
        let printed = self.run(access, "cat-file --batch", None, &wanted)?.printed;

        // Each answer is `ID blob SIZE`, a line end, the content and another line end; or `ID missing`.
        let mut versions = Vec::new();
        let mut rest = &printed[..];
        for is_link in blobs.into_values() {
            let Some(end) = rest.iter().position(|byte| *byte == b'\n') else { break };
            let size = String::from_utf8_lossy(&rest[..end]).rsplit(' ').next().and_then(|size| size.parse().ok());
            rest = &rest[end + 1..];
            if let Some(size) = size {
                let Some((bytes, [_, after @ ..])) = rest.split_at_checked(size) else { break };
                versions.push(Version { is_link, bytes: bytes.to_vec() });
                rest = after;
            }
        }
        Some(versions)
    }

    fn run(&self, access: &Access, arguments: &str, path: Option<&Path>, input: &str) -> Option<Output> {
        let folder = tempfile::tempdir().ok()?;
        fs::create_dir(folder.path().join("refs")).ok()?;
        for (name, bytes) in &self.references {
            let copy = folder.path().join(name);
            fs::create_dir_all(copy.parent()?).and_then(|()| fs::write(copy, bytes)).ok()?;
        }
        // Files in place of pipes, so that neither side can wait for the other.
        let mut stdin = tempfile::tempfile().ok()?;
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).ok()?;
        let mut stdout = tempfile::tempfile().ok()?;

        let mut git = Command::new(&access.git);
        git.args(["--bare", "--literal-pathspecs", "--no-replace-objects"]).args(arguments.split(' '));
        git.args(path.into_iter().flat_map(|path| [OsStr::new("--"), path.as_os_str()]));
        git.current_dir(&folder).env_clear().env("GIT_OBJECT_DIRECTORY", &access.objects);
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_FLUSH", "1"), ("GIT_REF_PARANOIA", "0")]);
        let mut child = git.stdin(stdin).stdout(stdout.try_clone().ok()?).stderr(Stdio::null()).spawn().ok()?;
        let began = Instant::now();
        while matches!(child.try_wait(), Ok(None)) {
            if began.elapsed() > PATIENCE || stdout.metadata().is_ok_and(|metadata| metadata.len() > MOST_BYTES) {
                let _ = child.kill();
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let succeeded = child.wait().ok()?.success();
        let mut printed = Vec::new();
        stdout.rewind().and_then(|()| stdout.take(MOST_BYTES).read_to_end(&mut printed)).ok()?;
        Some(Output { succeeded, printed })
    }
}

struct Output {
    succeeded: bool,
    printed: Vec<u8>,
}
