//! The pattern of a rule on a file tool, such as `migrations/**`.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use super::rule::compile_glob;

#[derive(Clone, Debug)]
pub(super) struct PathPattern {
    glob: GlobMatcher,
    /// For `folder/**`, the folder itself, which is what `grep` and `list_files` are given.
    folder: Option<GlobMatcher>,
    anchor: Anchor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Anchor {
    FileSystem,
    Workspace,
    /// A bare name, or a pattern that starts with `**`. As a restriction it applies in every folder.
    Anywhere,
}

impl PathPattern {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let pattern = match pattern.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => {
                let home = std::env::home_dir().ok_or("there is no home folder for `~`; write the whole path")?;
                format!("{}{rest}", globset::escape(&home.to_string_lossy()))
            }
            None => pattern.to_owned(),
        };
        let mut parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err("paths are matched once `..` is resolved; outside the workspace, write the whole path".into());
        }
        if pattern.ends_with('/') || parts.is_empty() {
            parts.push("**");
        }
        let (anchor, root) = if pattern.starts_with('/') {
            (Anchor::FileSystem, "/")
        } else if !pattern.starts_with("./") && (parts.len() == 1 || parts[0] == "**") {
            (Anchor::Anywhere, "")
        } else {
            (Anchor::Workspace, "")
        };
        let text = format!("{root}{}", parts.join("/"));
        let compile = |text: &str| compile_glob(GlobBuilder::new(text).literal_separator(true).build());
        Ok(Self { glob: compile(&text)?, folder: text.strip_suffix("/**").map(compile).transpose()?, anchor })
    }

    /// Whether an `allow` rule covers the path: only as spelt, and a relative pattern only inside the workspace.
    pub fn spells(&self, absolute: &str, relative: Option<&str>) -> bool {
        let path = if self.anchor == Anchor::FileSystem { Some(absolute) } else { relative };
        path.is_some_and(|path| self.matches(Path::new(path)))
    }

    /// Whether a restricting rule covers the path or a folder that holds it.
    pub fn catches(&self, absolute: &str, relative: Option<&str>) -> bool {
        let path = match (self.anchor, relative) {
            (Anchor::FileSystem, _) | (Anchor::Anywhere, None) => absolute,
            (_, Some(relative)) => relative,
            (Anchor::Workspace, None) => return false,
        };
        let by_name = |path: &Path| path.file_name().is_some_and(|name| self.matches(Path::new(name)));
        // The empty path is the workspace itself, which is no folder that a pattern names.
        let folders = Path::new(path).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        let mut paths = [Path::new(path)].into_iter().chain(folders);
        paths.any(|path| self.matches(path) || (self.anchor == Anchor::Anywhere && by_name(path)))
    }

    fn matches(&self, path: &Path) -> bool {
        self.glob.is_match(path) || self.folder.as_ref().is_some_and(|folder| folder.is_match(path))
    }
}
