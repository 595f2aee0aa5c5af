//! Reads and writes git's config files, and tells the settings that could start a program from those that cannot.

use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use crate::policy::read_small;

/// Settings that start no program, whatever their value. `*` stands for a subsection, or for any name.
const HARMLESS: &str = "add.* advice.* am.* apply.* branch.autosetupmerge branch.autosetuprebase branch.sort \
    branch.*.description branch.*.merge branch.*.rebase branch.*.gh-merge-base branch.*.vscode-merge-base checkout.* \
    color.* color.*.* column.* commit.cleanup commit.gpgsign commit.verbose core.abbrev core.autocrlf core.bare \
    core.commentchar core.compression core.eol core.filemode core.ignorecase core.logallrefupdates core.longpaths \
    core.precomposeunicode core.preloadindex core.quotepath core.repositoryformatversion core.safecrlf \
    core.sparsecheckout core.sparsecheckoutcone core.symlinks core.untrackedcache core.whitespace diff.algorithm \
    diff.colormoved diff.context diff.ignoresubmodules diff.mnemonicprefix diff.noprefix diff.renamelimit diff.renames \
    diff.submodule extensions.objectformat extensions.partialclone extensions.refstorage extensions.relativeworktrees \
    extensions.worktreeconfig feature.* fetch.prune fetch.prunetags fetch.recursesubmodules gc.auto gc.autodetach grep.* \
    http.postbuffer index.* init.defaultbranch lfs.repositoryformatversion lfs.*.access lfs.*.locksverify log.date \
    log.decorate log.follow maintenance.auto merge.autostash merge.conflictstyle merge.ff merge.log merge.renamelimit \
    pack.* pull.ff pull.rebase push.autosetupremote push.default push.followtags rebase.* receive.denycurrentbranch \
    receive.denydeletes receive.denynonfastforwards remote.*.fetch remote.*.gh-resolved remote.*.mirror \
    remote.*.partialclonefilter remote.*.promisor remote.*.prune remote.*.push remote.*.tagopt rerere.* stash.* status.* \
    submodule.active submodule.recurse submodule.*.active submodule.*.branch submodule.*.ignore tag.gpgsign tag.sort \
    user.email user.name user.useconfigonly";

/// Settings whose value is a repository's address.
const ADDRESSES: &str =
    "remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote branch.*.pushremote submodule.*.url";

/// Sections that git removes or renames as a whole, with whatever else the user has put in them.
const MANAGED_SECTIONS: [&str; 3] = ["branch", "remote", "submodule"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setting {
    /// In lower case, as `name` is.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    /// None for a name that stands alone, which means true.
    pub value: Option<String>,
}

impl Setting {
    pub fn new(section: &str, subsection: Option<&str>, name: &str, value: &str) -> Self {
        Self {
            section: section.into(),
            subsection: subsection.map(Into::into),
            name: name.into(),
            value: Some(value.into()),
        }
    }

    pub fn value(&self) -> &str {
        self.value.as_deref().unwrap_or("true")
    }

    /// Whether it is one of `keys`, such as `core.bare remote.*.url color.*`.
    pub fn is(&self, keys: &str) -> bool {
        keys.split(' ').any(|key| {
            let Some((section, name)) = key.rsplit_once('.') else { return false };
            let section = if self.subsection.is_some() { section.strip_suffix(".*") } else { Some(section) };
            section == Some(self.section.as_str()) && (name == "*" || name == self.name)
        })
    }

    /// Whether it starts no program. A work tree is harmless only where `is_own_folder` says so.
    pub fn is_harmless(&self, is_own_folder: &dyn Fn(&str) -> bool) -> bool {
        let value = self.value();
        if self.is(ADDRESSES) {
            // `ext::command` and `helper::address` name a program.
            return !value.starts_with('-') && !value.split(['/', '[']).next().unwrap_or(value).contains("::");
        }
        self.is(HARMLESS)
            || self.is("core.worktree") && is_own_folder(value)
            || self.is("submodule.*.update") && !value.starts_with('!')
            || self.is("core.fsmonitor") && value == "false"
    }
}

/// The settings of a file, or none if it is missing or malformed.
pub(crate) fn read(path: &Path) -> Vec<Setting> {
    let text = read_small(path).unwrap_or_default().replace("\r\n", "\n");
    // Git puts up with these, and one of them must not cost the user every setting.
    parse(&text.replace(['\r', '\0'], " ")).unwrap_or_default()
}

/// The settings in a text, in order. None if git would refuse it, or might read it differently.
pub(crate) fn parse(text: &str) -> Option<Vec<Setting>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
    if text.contains(['\0', '\r']) {
        return None;
    }
    let mut letters = text.chars().peekable();
    let mut settings = Vec::new();
    let mut header = None;
    while let Some(&letter) = letters.peek() {
        match letter {
            ' ' | '\t' | '\n' => drop(letters.next()),
            '#' | ';' => skip_line(&mut letters),
            '[' => header = Some(parse_header(&mut letters)?),
            _ if letter.is_ascii_alphabetic() => {
                let (section, subsection) = header.clone()?;
                let name = parse_name(&mut letters, "-");
                skip_blanks(&mut letters);
                let value = match letters.next() {
                    Some('=') => Some(parse_value(&mut letters)?),
                    Some('\n') | None => None,
                    Some(_) => return None,
                };
                settings.push(Setting { section, subsection, name, value });
            }
            _ => return None,
        }
    }
    Some(settings)
}

type Letters<'a> = Peekable<Chars<'a>>;

fn skip_line(letters: &mut Letters<'_>) {
    while letters.next_if(|letter| *letter != '\n').is_some() {}
}

fn skip_blanks(letters: &mut Letters<'_>) {
    while letters.next_if(|letter| matches!(letter, ' ' | '\t')).is_some() {}
}

fn parse_name(letters: &mut Letters<'_>, signs: &str) -> String {
    let name =
        std::iter::from_fn(|| letters.next_if(|letter| letter.is_ascii_alphanumeric() || signs.contains(*letter)));
    name.collect::<String>().to_ascii_lowercase()
}

fn parse_header(letters: &mut Letters<'_>) -> Option<(String, Option<String>)> {
    letters.next();
    let section = parse_name(letters, "-.");
    if section.is_empty() || section.starts_with('.') {
        return None;
    }
    if letters.next_if_eq(&']').is_some() {
        // `[section.subsection]` is the older spelling.
        return Some(match section.split_once('.') {
            Some((section, subsection)) => (section.into(), Some(subsection.into())),
            None => (section, None),
        });
    }
    letters.next_if(|letter| matches!(letter, ' ' | '\t')).filter(|_| !section.contains('.'))?;
    skip_blanks(letters);
    letters.next_if_eq(&'"')?;
    let mut subsection = String::new();
    loop {
        match letters.next_if(|letter| *letter != '\n')? {
            '"' => break,
            '\\' => subsection.push(letters.next_if(|letter| *letter != '\n')?),
            letter => subsection.push(letter),
        }
    }
    letters.next_if_eq(&']')?;
    Some((section, Some(subsection)))
}

fn parse_value(letters: &mut Letters<'_>) -> Option<String> {
    let mut value = String::new();
    let mut blanks = String::new();
    let mut is_quoted = false;
    while let Some(letter) = letters.next_if(|letter| *letter != '\n') {
        match letter {
            ' ' | '\t' if !is_quoted && value.is_empty() => continue,
            ' ' | '\t' if !is_quoted => {
                blanks.push(letter);
                continue;
            }
            '#' | ';' if !is_quoted => {
                skip_line(letters);
                break;
            }
            _ => value.push_str(&std::mem::take(&mut blanks)),
        }
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' => match letters.next() {
                Some('\n') | None => {}
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('b') => value.push('\u{8}'),
                Some(letter @ ('\\' | '"')) => value.push(letter),
                Some(_) => return None,
            },
            _ => value.push(letter),
        }
    }
    (!is_quoted).then_some(value)
}

pub(crate) fn render(settings: &[Setting]) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut text = String::new();
    let mut last_header = None;
    for Setting { section, subsection, name, value } in settings {
        if last_header.replace((section, subsection)) != Some((section, subsection)) {
            text += &match subsection {
                Some(subsection) => format!("[{section} \"{}\"]\n", escape(subsection)),
                None => format!("[{section}]\n"),
            };
        }
        text += &match value.as_deref().map(|value| escape(value).replace('\n', "\\n")) {
            Some(value) if value.contains([' ', '\t', '#', ';']) => format!("\t{name} = \"{value}\"\n"),
            Some(value) => format!("\t{name} = {value}\n"),
            None => format!("\t{name}\n"),
        };
    }
    text
}

/// What a change from `old` to `new` may leave: its harmless part. None if all of it is harmless.
pub(crate) fn vet(old: &[Setting], new: &[Setting], is_own_folder: &dyn Fn(&str) -> bool) -> Option<Vec<Setting>> {
    let is_managed = |setting: &Setting| setting.subsection.is_some() && MANAGED_SECTIONS.contains(&&*setting.section);
    let is_harmless = |setting: &Setting| setting.is_harmless(is_own_folder);
    let sensitive = |settings: &[Setting]| -> Vec<Setting> {
        settings.iter().filter(|setting| !is_harmless(setting) && !is_managed(setting)).cloned().collect()
    };
    // A renamed branch or remote takes the user's settings along.
    let was_there = |new: &Setting| {
        old.iter().any(|old| (&old.section, &old.name, &old.value) == (&new.section, &new.name, &new.value))
    };
    let is_allowed = |setting: &Setting| is_harmless(setting) || is_managed(setting) && was_there(setting);
    // Order counts, since the last of two values wins.
    if sensitive(old) == sensitive(new) && new.iter().filter(|setting| is_managed(setting)).all(is_allowed) {
        return None;
    }
    let key = |setting: &Setting| render(std::slice::from_ref(setting));
    let [in_old, in_new] =
        [old, new].map(|settings| settings.iter().map(key).collect::<std::collections::HashSet<_>>());
    let stays =
        old.iter().filter(|setting| in_new.contains(&key(setting)) || !is_harmless(setting) && !is_managed(setting));
    let added = new.iter().filter(|setting| !in_old.contains(&key(setting)) && is_allowed(setting));
    Some(stays.chain(added).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: &str =
        "[core]\r\n\tbare = false\r\n\tpager = less # mine\r\n[remote \"origin\"]\r\n\tproxy = mine\r\n";

    fn vetted(new: &str) -> Option<Vec<Setting>> {
        vet(&parse(USERS).unwrap(), &parse(new).unwrap(), &|folder| folder == "inside")
    }

    #[test]
    fn a_setting_that_could_start_a_program_is_taken_out() {
        for planted in [
            "[core]\nfsmonitor = evil",
            "[CORE]\nPager=evil",
            "[core] editor = evil",
            "[core]\nbare = true # \\\neditor = evil",
            "[core]\nworktree = /evil",
            "[include]\npath = evil",
            "[remote \"a\"]\nuploadpack = evil",
            "[remote.a]\nurl = ext::evil",
            "[submodule \"a\"]\nupdate = !evil",
            "[user \"a\"][core]editor = evil",
            "[core.x]\nbare = evil",
        ] {
            let left = render(&vetted(&format!("{USERS}[user]\nname = A\n{planted}")).expect(planted));
            assert!(!left.contains("evil") && left.contains("pager = less") && left.contains("name = A"), "{left}");
        }
        assert_eq!(vetted(&USERS.replace("pager", "#")), parse(USERS));
    }

    #[test]
    fn a_stray_control_character_does_not_lose_the_users_settings() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[user]\r\r\nname = A\0\n").unwrap();
        assert_eq!(read(file.path()), [Setting::new("user", None, "name", "A")]);
    }

    #[test]
    fn what_git_records_by_itself_stays() {
        for new in [
            format!("{USERS}[branch \"a\\\"b\"]\nremote = origin\nmerge = refs/heads/a\n[core]\nworktree = inside"),
            format!("{USERS}url = ssh://[::1]/a"),
            USERS.replace("origin", "upstream"),
            USERS.replace("proxy = mine", ""),
        ] {
            assert_eq!(vetted(&new), None, "{new}");
        }
    }

    #[test]
    fn a_file_is_read_as_git_reads_it_or_not_at_all_and_survives_being_written() {
        let pieces = [
            "[core]",
            "[a \"B\\\"\"]",
            "[a.B]",
            "[",
            "]",
            "\n",
            "\n",
            "\r\n",
            "\\",
            "\\n",
            "\"",
            "Bare",
            "x =",
            "x =",
            " ",
            "#",
            "é",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut compared = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let text = format!("[top]{text}");
            let Some(settings) = parse(&text) else { continue };
            assert_eq!(parse(&render(&settings)).as_ref(), Some(&settings), "{text:?}");
            if settings.len() > 1 && compared < 150 {
                compared += 1;
                std::fs::write(&file, &text).unwrap();
                let git =
                    std::process::Command::new("git").args(["config", "-lz", "-f"]).arg(file.path()).output().unwrap();
                let listed = settings.iter().map(|Setting { section, subsection, name, value }| {
                    let subsection = subsection.as_ref().map_or(String::new(), |it| format!(".{it}"));
                    let value = value.as_ref().map_or(String::new(), |it| format!("\n{it}"));
                    format!("{section}{subsection}.{name}{value}\0")
                });
                assert_eq!(String::from_utf8_lossy(&git.stdout), listed.collect::<String>(), "{text:?}");
            }
        }
        assert_eq!(compared, 150);
    }
}
