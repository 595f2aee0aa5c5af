//! The user's own git settings, as far as they decide what git does to a repository and hold no token.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use super::config::{self, Setting};
use super::folders;
use crate::outside::Outside;
use crate::policy::carried::without_credentials;
use crate::policy::{read_bytes, read_small, real};

/// Git's own limit.
const MOST_INCLUDE_DEPTH: usize = 10;
const LARGEST_LIST: u64 = 1 << 20;

/// Settings that are carried though they start a program, which inside does no harm.
const PROGRAMS: &str = "alias.* filter.*.* merge.*.driver merge.*.name merge.*.recursive diff.*.textconv diff.*.binary \
    diff.*.xfuncname lfs.fetchexclude lfs.fetchinclude";
/// Harmless settings that are not carried: there is no key inside to sign with, and no terminal to colour.
const LEFT_OUT: &str = "commit.gpgsign tag.gpgsign color.* color.*.* column.*";
/// Lists that git reads from a file: the setting that names it, and its name in git's folder under `~/.config`.
const LISTS: [(&str, &str); 2] = [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];
/// A file that the sandbox has set aside must not end up in the model's next commit.
const SET_ASIDE: &str = "\n*.quarantined\n*.quarantined-[0-9]*\n";

/// What the user's global config files say about the repository at some root.
pub(crate) struct UserSettings {
    settings: Vec<Setting>,
    /// The repository's own.
    local: Vec<Setting>,
    /// Git's folder under `~/.config`.
    folder: PathBuf,
}

impl UserSettings {
    pub fn read(outside: &Outside, root: &Path) -> Self {
        let home = outside.home().unwrap_or_else(|| "/nonexistent".into());
        let folder = outside.get("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from).join("git");
        let git_folder = folders::of_tree(root).unwrap_or_else(|| root.join(".git"));
        let local = config::read(&folders::common(&git_folder).join("config"));
        let files = match outside.get("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file.into()],
            None => vec![folder.join("config"), home.join(".gitconfig")],
        };
        let mut user = Self { settings: Vec::new(), local, folder };
        for file in files {
            user.add(&file, outside, &git_folder, MOST_INCLUDE_DEPTH);
        }
        user
    }

    fn add(&mut self, file: &Path, outside: &Outside, git_folder: &Path, depth: usize) {
        for setting in config::read(file) {
            let is_included = setting.is("include.path")
                || setting.is("includeif.*.path")
                    && setting.subsection.as_ref().is_some_and(|it| self.holds(it, file, outside, git_folder));
            if is_included && depth > 0 {
                let included = file.with_file_name("").join(outside.expand(Path::new(setting.value())));
                self.add(&included, outside, git_folder, depth - 1);
            } else {
                self.settings.push(setting);
            }
        }
    }

    /// Whether the condition of an `includeIf` holds, by which people keep one identity for work and one for home.
    fn holds(&self, condition: &str, file: &Path, outside: &Outside, git_folder: &Path) -> bool {
        let matches = |pattern: &str, ignores_case: bool, text: &Path| {
            let pattern = if pattern.ends_with('/') { format!("{pattern}**") } else { pattern.to_owned() };
            let glob = GlobBuilder::new(&pattern).literal_separator(true).case_insensitive(ignores_case).build();
            glob.and_then(|glob| globset::GlobSet::new([glob])).is_ok_and(|glob| glob.is_match(text))
        };
        match condition.split_once(':') {
            Some((kind @ ("gitdir" | "gitdir/i"), pattern)) => {
                let below =
                    |folder: &Path, rest: &str| format!("{}/{rest}", globset::escape(&real(folder).to_string_lossy()));
                let pattern = match pattern.split_once('/') {
                    Some(("~", rest)) => below(&outside.expand(Path::new("~")), rest),
                    Some((".", rest)) => below(&file.with_file_name(""), rest),
                    Some(("", _)) => pattern.to_owned(),
                    _ => format!("**/{pattern}"),
                };
                matches(&pattern, kind == "gitdir/i", git_folder)
            }
            Some(("onbranch", pattern)) => read_small(&git_folder.join("HEAD")).is_some_and(|head| {
                head.trim_end()
                    .strip_prefix("ref: refs/heads/")
                    .is_some_and(|name| matches(pattern, false, name.as_ref()))
            }),
            Some(("hasconfig", rest)) => rest.strip_prefix("remote.*.url:").is_some_and(|pattern| {
                self.local
                    .iter()
                    .any(|setting| setting.is("remote.*.url") && matches(pattern, false, setting.value().as_ref()))
            }),
            _ => false,
        }
    }

    /// The last value of `key`, as a path.
    pub fn path(&self, key: &str, outside: &Outside) -> Option<PathBuf> {
        let setting = self.settings.iter().rfind(|setting| setting.is(key))?;
        Some(outside.expand(Path::new(setting.value()))).filter(|path| !path.as_os_str().is_empty())
    }

    /// The files that give git in the sandbox these settings, by their paths under its home.
    pub fn files(&self, outside: &Outside) -> Vec<(PathBuf, Vec<u8>)> {
        let mut files = vec![(".gitconfig".into(), config::render(&self.carried(outside)).into_bytes())];
        for (key, name) in LISTS {
            let source = self.path(key, outside).unwrap_or_else(|| self.folder.join(name));
            let mut list = read_bytes(&source, LARGEST_LIST).unwrap_or_default();
            if name == "ignore" {
                list.extend(SET_ASIDE.as_bytes());
            }
            if !list.is_empty() {
                files.push((Path::new(".config/git").join(name), list));
            }
        }
        // A repository may name a list in the home by itself. A command could have written that setting before hame
        // guarded it, so only a file that is called like one comes along.
        for setting in self.local.iter().filter(|setting| LISTS.iter().any(|(key, _)| setting.is(key))) {
            if let Some(name) = setting.value().strip_prefix("~/").filter(|name| !name.contains(".."))
                && ["ignore", "exclude", "attributes"].iter().any(|word| name.contains(word))
                && !files.iter().any(|(taken, _)| taken == Path::new(name))
            {
                let list = read_bytes(&outside.expand(Path::new(setting.value())), LARGEST_LIST);
                files.extend(list.map(|list| (name.into(), list)));
            }
        }
        files
    }

    fn carried(&self, outside: &Outside) -> Vec<Setting> {
        let is_carried =
            |setting: &&Setting| setting.is(PROGRAMS) || setting.is_harmless(&|_| false) && !setting.is(LEFT_OUT);
        let mut carried: Vec<_> = self.settings.iter().filter(is_carried).cloned().collect();
        for setting in &mut carried {
            setting.value = setting.value.as_deref().map(without_credentials);
            setting.subsection = setting.subsection.as_deref().map(without_credentials);
        }
        // Git commits the raw file when a filter fails that is not required, and inside one may lack its key or program.
        for filter in
            self.settings.iter().chain(&self.local).filter(|setting| setting.is("filter.*.clean filter.*.process"))
        {
            let name = filter.subsection.as_deref();
            // A required filter must work both ways.
            carried.insert(0, Setting::new("filter", name, "smudge", "cat"));
            carried.push(Setting::new("filter", name, "required", "true"));
        }
        if let Some(hooks) = self.path("core.hookspath", outside) {
            carried.push(Setting::new("core", None, "hookspath", &hooks.to_string_lossy()));
        }
        carried
    }
}
