//! The user's git identity and registry mirrors, copied by allowlist so that no token comes along.

use std::path::{Path, PathBuf};

use super::git::{self, Line, read_small};
use crate::outside::{Outside, Variables};

const VARIABLES: &str = "GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL PIP_INDEX_URL \
    PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST PIP_FIND_LINKS UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_INDEX \
    UV_NATIVE_TLS NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY GOPROXY GOSUMDB GOPRIVATE GONOSUMDB";

const GIT_KEYS: [&str; 5] = ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "pull.rebase"];

/// A file of `key = value` lines under optional `[section]` lines.
struct Format {
    /// Under the home. The first is also where the copy goes.
    paths: &'static [&'static str],
    /// The starts of the sections that are kept. The empty one is the top of the file.
    sections: &'static [&'static str],
    keys: &'static [&'static str],
}

const CARGO: Format = Format {
    paths: &[".cargo/config.toml", ".cargo/config"],
    sections: &["source.", "registries.", "http"],
    keys: &["replace-with", "registry", "index", "protocol"],
};

const FORMATS: [Format; 4] = [
    CARGO,
    Format { paths: &[".npmrc"], sections: &[""], keys: &["registry", "strict-ssl"] },
    Format {
        paths: &[".config/pip/pip.conf", ".pip/pip.conf"],
        sections: &["global", "install"],
        keys: &["index-url", "extra-index-url", "trusted-host"],
    },
    Format {
        paths: &[".config/uv/uv.toml"],
        sections: &["", "[index]"],
        keys: &["index-url", "native-tls", "name", "url", "default"],
    },
];

/// The keys by which those files name a bundle of certificate authorities.
const AUTHORITY_KEYS: [&str; 3] = ["cainfo", "cafile", "cert"];

#[derive(Default)]
pub(super) struct Carried {
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Variables,
    pub authorities: Vec<PathBuf>,
}

pub(super) fn settings(outside: &Outside, root: &Path) -> Carried {
    let mut carried = Carried::default();
    for (name, value) in outside.pick(VARIABLES.split(' ')) {
        carried.variables.insert(name, without_credentials(&value.to_string_lossy()).into());
    }
    let Some(home) = outside.home() else { return carried };
    for format in FORMATS {
        let elsewhere = outside.get("CARGO_HOME").filter(|_| format.paths == CARGO.paths);
        let elsewhere = elsewhere.map(|cargo| Path::new(cargo).join("config.toml"));
        let mut sources = elsewhere.into_iter().chain(format.paths.iter().map(|path| home.join(path)));
        if let Some(text) = sources.find_map(|source| read_small(&source)) {
            let kept = filter(&format, &text, &mut carried.authorities);
            carried.files.push((format.paths[0].into(), kept.into_bytes()));
        }
    }
    let folder = outside.get("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let mut identity = String::new();
    for file in
        [folder.join("git/config"), outside.get("GIT_CONFIG_GLOBAL").map_or(home.join(".gitconfig"), PathBuf::from)]
    {
        add_git_settings(&file, outside, root, 3, &mut identity, &mut carried.authorities);
    }
    if !identity.is_empty() {
        carried.files.push((".gitconfig".into(), identity.into_bytes()));
    }
    carried
}

fn filter(format: &Format, text: &str, authorities: &mut Vec<PathBuf>) -> String {
    let (mut kept, mut wanted) = (String::new(), format.sections.contains(&""));
    for line in text.lines().map(str::trim) {
        let keep = if let Some(section) = line.strip_prefix('[') {
            wanted = format.sections.iter().any(|start| !start.is_empty() && section.starts_with(start));
            wanted
        } else if let Some((key, value)) = line.split_once('=').filter(|_| wanted && !line.starts_with(['#', ';'])) {
            let key = key.trim();
            if AUTHORITY_KEYS.contains(&key) {
                authorities.push(value.trim().trim_matches(['"', '\'']).into());
            }
            // npm also has one registry for each scope: `@scope:registry`.
            format.keys.contains(&key.split_once(':').filter(|_| key.starts_with('@')).map_or(key, |(_, key)| key))
        } else {
            false
        };
        if keep {
            kept += &without_credentials(line.split(" #").next().unwrap_or(line));
            kept.push('\n');
        }
    }
    kept
}

fn add_git_settings(
    file: &Path,
    outside: &Outside,
    root: &Path,
    depth: u8,
    kept: &mut String,
    authorities: &mut Vec<PathBuf>,
) {
    let Some(text) = read_small(file).filter(|_| depth > 0) else { return };
    let path = |value: &str| file.with_file_name("").join(outside.expand(Path::new(value.trim_matches('"'))));
    let mut applies = false;
    for (raw, line) in git::lines(&text) {
        let Line::Setting { key, value } = line else {
            // People keep one identity for work and one for home with `[includeIf "gitdir:~/work/"]`.
            if let Some(header) = raw.trim().strip_prefix('[') {
                let folder = header.split_once("\"gitdir:").map(|(_, rest)| rest.trim_end_matches([']', '"', '*']));
                applies = folder.is_some_and(|folder| root.starts_with(outside.expand(Path::new(folder))));
            }
            continue;
        };
        if key == "include.path" || key == "includeif.*.path" && applies {
            add_git_settings(&path(value), outside, root, depth - 1, kept, authorities);
        } else if key == "http.sslcainfo" {
            authorities.push(path(value));
        } else if let Some((section, name)) = key.split_once('.').filter(|_| GIT_KEYS.contains(&key.as_str())) {
            kept.push_str(&format!("[{section}]\n\t{name} = {value}\n"));
        }
    }
}

/// Takes `user:password@` out of every URL in a text.
fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let url = piece.split(char::is_whitespace).next().unwrap_or(piece);
        // A password may hold a slash. An `@` straight after one starts a scope's name.
        let at = url.rmatch_indices('@').map(|(at, _)| at).find(|at| !url[..*at].ends_with('/'));
        clean.extend(["://", &piece[at.map_or(0, |at| at + 1)..]]);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_kept_and_tokens_are_not() {
        let cases = [
            (
                0,
                "[registries.own]\nindex = \"sparse+https://u:TOKEN@mirror/\"\ntoken = \"TOKEN\"\n[env]\nindex = \"TOKEN\"",
            ),
            (1, "@own:registry=https://mirror/\r\n//mirror/:_authToken=TOKEN\r\n_auth=TOKEN\r\n"),
            (2, "[global]\nindex-url = https://u:T/O@TOKEN@mirror/simple\nproxy = http://TOKEN"),
            (3, "[[index]]\nurl = \"https://TOKEN@mirror/simple\" # TOKEN\n[pip]\nname = \"TOKEN\""),
        ];
        for (format, text) in cases {
            let kept = filter(&FORMATS[format], text, &mut Vec::new());
            assert!(kept.contains("https://mirror/") && !kept.contains("TOKEN"), "{kept}");
        }
    }
}
