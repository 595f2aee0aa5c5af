//! The user's git settings and registry mirrors, copied by allowlist so that no token comes along.

use std::path::{Path, PathBuf};

use super::git::user::UserSettings;
use super::read_small;
use crate::outside::{Outside, Variables};

const VARIABLES: &str = "GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL PIP_INDEX_URL \
    PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST PIP_FIND_LINKS UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_INDEX \
    UV_NATIVE_TLS NPM_CONFIG_REGISTRY npm_config_registry COREPACK_NPM_REGISTRY GOPROXY GOSUMDB GOPRIVATE GONOSUMDB";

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
    let git = UserSettings::read(outside, root);
    carried.files.extend(git.files(outside));
    carried.authorities.extend(git.path("http.sslcainfo", outside));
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

/// Takes `user:password@` out of every URL in a text.
pub(super) fn without_credentials(text: &str) -> String {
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
