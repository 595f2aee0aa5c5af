//! Which of the host's paths a sandbox sees.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::git::folders;
use super::git::user::UserSettings;
use crate::outside::Outside;
use crate::settings::Settings;
use crate::{Needs, SandboxError, files};

/// Each hidden path is a mount, and is looked at before each command.
const MOST_HIDDEN: usize = 5_000;

/// What a path and all below it is inside, up to the next region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Region {
    /// Nothing of the host's: a folder that was hidden, or replaced with a private one.
    Empty,
    Read,
    Write,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub root: PathBuf,
    /// By real path, so a parent comes before what it holds.
    pub regions: BTreeMap<PathBuf, Region>,
    /// The links through which regions were named, with where they lead.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    /// Git folders outside the workspace that belong to it.
    pub git_folders: Vec<PathBuf>,
    /// The folders that `write` names.
    pub shared: Vec<PathBuf>,
    /// The user's global `core.hooksPath`.
    pub git_hooks: Option<PathBuf>,
    home: Option<PathBuf>,
    /// The host's `PATH`.
    search_path: OsString,
}

impl Layout {
    pub fn new(settings: &Settings, needs: &Needs, outside: &Outside) -> Result<Self, SandboxError> {
        let root = settings.root(needs, outside)?;
        let home = outside.home().map(|home| real(&home));
        if !settings.force && (root.parent().is_none() || home.is_some_and(|home| home.starts_with(&root))) {
            return Err(SandboxError::new(format!(
                "the workspace {} would put your whole home folder, keys included, inside the sandbox; \
                 work in a project's folder, or set `force = true` in [sandbox]",
                root.display()
            )));
        }
        let named = absolute(&outside.expand(&settings.workspace));
        let configured = real(&named);
        // A session on a private copy finds the workspace's files in the copy.
        let place = |path: &Path| {
            let path = absolute(&outside.expand(path));
            let inside = path.strip_prefix(&configured).or(path.strip_prefix(&named));
            inside.ok().filter(|_| !path.starts_with(&root)).map_or(path.clone(), |inside| root.join(inside))
        };

        let mut layout = Self { root: root.clone(), ..Self::default() };
        layout.show(needs.folder.as_deref().map(absolute).as_ref().unwrap_or(&named), Region::Write);
        layout.hidden = needs.hidden.iter().map(|path| real(&absolute(path))).collect();
        if layout.hidden.contains(&root) {
            return Err(SandboxError::new("the workspace is hame's own state folder; set HAME_HOME to another one"));
        }
        for (key, paths, region) in [("read", &settings.read, Region::Read), ("write", &settings.write, Region::Write)]
        {
            for path in paths.iter().map(|path| place(path)) {
                let refuse = |why| Err(SandboxError::new(format!("`{key}` names {}, which {why}", path.display())));
                if layout.hidden.iter().any(|state| real(&path).starts_with(state) && !root.starts_with(state)) {
                    return refuse("is in hame's own state folder; remove it from the list");
                }
                if !layout.show(&path, region) {
                    return refuse("does not exist; create it, or remove it from the list");
                }
                if region == Region::Write {
                    layout.shared.push(real(&path));
                }
            }
        }
        for entry in &settings.hide {
            layout.hide(&place(&root.join(outside.expand(entry))), entry.components().count() == 1)?;
        }
        for folder in needs.readable.iter().map(|folder| absolute(folder)) {
            layout.hidden.retain(|hidden| *hidden != real(&folder));
            layout.show(&folder, Region::Read);
        }
        for path in &needs.protected {
            layout.protected.push(place(&root.join(path)));
        }
        if let Some(folder) = folders::elsewhere(&root) {
            layout.show(&folder, Region::Write);
            layout.git_folders.push(folder);
        }
        layout.git_hooks = UserSettings::read(outside, &root).path("core.hookspath", outside);
        layout.home = outside.home();
        layout.search_path = outside.get("PATH").unwrap_or("/usr/bin:/bin".as_ref()).into();
        Ok(layout)
    }

    /// Adds a region if the path exists. Of two at one path, the more open wins.
    pub fn show(&mut self, path: &Path, region: Region) -> bool {
        let mut links = Vec::new();
        let Some(path) = files::resolve(path, |link| links.push(link.to_owned())).ok().filter(|path| path.exists())
        else {
            return false;
        };
        self.links.extend(links.into_iter().map(|link| (link.clone(), real(&link))));
        self.regions.entry(path).and_modify(|old| *old = region.max(*old)).or_insert(region);
        true
    }

    /// Shows a folder of programs, unless that would add nothing or take away the right to write.
    pub fn show_programs(&mut self, path: &Path) {
        if !self.is_writable(path) && !self.is_writable(&real(path)) && self.show(path, Region::Read) {
            let path = real(path);
            if path.parent().is_some_and(|parent| self.region(parent) == Region::Read) {
                self.regions.remove(&path);
            }
        }
    }

    pub fn region(&self, path: &Path) -> Region {
        path.ancestors().find_map(|ancestor| self.regions.get(ancestor)).copied().unwrap_or(Region::Empty)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.region(path) == Region::Write
    }

    /// Whether a real path is hidden, and is not in a folder that is shown all the same.
    pub fn is_hidden(&self, path: &Path) -> bool {
        let region = path.ancestors().find(|ancestor| self.regions.contains_key(*ancestor));
        self.hidden.iter().map(|hidden| real(hidden)).any(|hidden| {
            path.starts_with(&hidden) && region.is_none_or(|region| region == hidden || !region.starts_with(&hidden))
        })
    }

    /// Whether commands can change what is at a real path.
    pub fn is_exposed(&self, path: &Path) -> bool {
        let is_hidden = |hidden: &PathBuf| path.starts_with(hidden) && !self.root.starts_with(hidden);
        self.is_writable(path) && !self.hidden.iter().any(is_hidden)
    }

    /// A path as git reads one from its config.
    pub fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").zip(self.home.as_ref()).map_or(path.into(), |(rest, home)| home.join(rest))
    }

    /// Finds a program on the host's `PATH` that no command can have put there.
    pub fn host_program(&self, name: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(&self.search_path).filter(|folder| folder.is_absolute());
        let folders = folders.filter(|folder| !self.is_writable(folder) && !self.is_writable(&real(folder)));
        folders.map(|folder| folder.join(name)).find(|path| path.is_file() && !self.is_writable(&real(path)))
    }

    /// Whether a region starts at or under `path`.
    pub fn has_region_within(&self, path: &Path) -> bool {
        self.regions.range(path.to_owned()..).next().is_some_and(|(first, _)| first.starts_with(path))
    }

    /// Turns each hidden folder that holds a region, such as a skill, into an empty one around it. Returns them.
    pub fn hollow_out(&mut self) -> Vec<PathBuf> {
        let hidden = self.hidden.iter().map(|path| real(path));
        let around: Vec<_> =
            hidden.filter(|path| self.region(path) != Region::Empty && self.has_region_within(path)).collect();
        self.regions.extend(around.iter().map(|path| (path.clone(), Region::Empty)));
        around
    }

    /// Hides those of `paths` that lie in no folder or file that was granted below `/etc`.
    pub fn hide_unless_granted(&mut self, paths: Vec<PathBuf>) {
        let etc = real(Path::new("/etc"));
        let is_granted =
            |path: &Path| path.ancestors().take_while(|it| *it != etc).any(|it| self.regions.contains_key(it));
        self.hidden.extend(paths.into_iter().filter(|path| !is_granted(path)));
    }

    fn hide(&mut self, path: &Path, at_any_depth: bool) -> Result<(), SandboxError> {
        let is_glob = |path: &Path| path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte));
        let base = path.ancestors().find(|base| !is_glob(base) || base.exists()).unwrap_or(path);
        let pattern = path.strip_prefix(base).unwrap_or(path).to_string_lossy();
        if base == path {
            if self.root == real(path) {
                return Err(SandboxError::new("`hide` names the workspace itself; name what is in it"));
            }
            self.hidden.push(path.to_owned());
            return Ok(());
        }
        let pattern = if at_any_depth { format!("**/{pattern}") } else { pattern.into_owned() };
        // A set reports a glob that is too large to compile, where a matcher would panic.
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build().and_then(|glob| GlobSet::new([glob]));
        let glob = glob.map_err(|error| SandboxError::new(format!("`hide` has a bad glob: {}", error.kind())))?;
        let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
        let mut folders = vec![(base.to_owned(), 1)];
        while let Some((folder, level)) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let found = entry.path();
                if found.strip_prefix(base).is_ok_and(|relative| glob.is_match(relative)) {
                    self.hidden.push(found);
                } else if level < depth
                    && entry.file_name() != ".git"
                    && entry.file_type().is_ok_and(|kind| kind.is_dir())
                {
                    folders.push((found, level + 1));
                }
            }
        }
        if self.hidden.len() > MOST_HIDDEN {
            return Err(SandboxError::new(format!(
                "`hide` matches over {MOST_HIDDEN} paths; hide their folders instead"
            )));
        }
        Ok(())
    }
}

/// Where a path leads, whether or not it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    files::resolve(path, |_| {}).unwrap_or_else(|_| path.to_owned())
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
