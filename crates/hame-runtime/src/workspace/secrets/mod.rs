//! The secrets that lie in a workspace's own files: `.env`, private keys and tokens in git's config.
//!
//! Programs in the sandbox still load those files. Only what they print is redacted, so this stops accidents, and not
//! a command that encodes a value on purpose.

mod files;
mod recognise;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::lock;
use crate::text::redact::{MARK, json_escaped};
use files::SecretFiles;
#[cfg(feature = "store")]
pub(crate) use files::{LARGEST_SETTINGS_FILE, may_hold_secrets};
use recognise::Secret;

/// A search that takes longer than this is not repeated after every call.
const QUICK_SEARCH: Duration = Duration::from_millis(5);
/// How many times as long as a slow search took the next one waits.
const PAUSE_FACTOR: u32 = 20;

/// The secrets of one session's workspace. A value stays known after its file has gone, until the session is dropped.
#[derive(Default)]
pub(crate) struct WorkspaceSecrets {
    search: Mutex<Option<SecretFiles>>,
    next_search: Mutex<Option<Instant>>,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    secrets: BTreeSet<Secret>,
    matcher: Option<AhoCorasick>,
    /// What takes the place of each of the matcher's patterns.
    replacements: Vec<String>,
}

impl WorkspaceSecrets {
    /// The secrets that `folder` holds now. It blocks while it searches.
    #[cfg(any(test, feature = "store"))]
    pub fn find(folder: &Path) -> Self {
        let secrets = Self::default();
        secrets.search(folder);
        secrets
    }

    /// Adds the secrets of a file that may no longer be on the disk, such as an earlier version of `.env`.
    #[cfg(feature = "store")]
    pub fn learn(&self, path: &Path, content: &[u8]) {
        if let Some(format) = path.file_name().and_then(files::format_of) {
            self.add(recognise::secrets_in(&crate::text::decode::decode(content), format));
        }
    }

    /// `text` without the secrets' values. No value spans lines, so each line keeps its number.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.known();
        match &known.matcher {
            Some(matcher) if matcher.is_match(text) => matcher.replace_all(text, &known.replacements).into(),
            _ => text.into(),
        }
    }

    /// The texts by which a file that holds one of the secrets is known.
    #[cfg(feature = "store")]
    pub fn patterns(&self) -> Vec<String> {
        self.known().secrets.iter().map(Secret::pattern).collect()
    }

    /// The name of a secret to which `command` gives the mark as its value, as in `API_KEY=[redacted]`.
    pub fn overwritten_by(&self, command: &str) -> Option<String> {
        if !command.contains(MARK) {
            return None;
        }
        let known = self.known();
        let mut labels = known.secrets.iter().map(|secret| &secret.label).filter(|label| !label.is_empty());
        labels.find(|label| command.contains(&format!("{label}{MARK}"))).cloned()
    }

    /// Learns what the folder holds now.
    pub async fn refresh(self: &Arc<Self>, folder: &Path) {
        let (secrets, folder) = (Arc::clone(self), folder.to_owned());
        // It fails only when the runtime is shutting down.
        let _ = tokio::task::spawn_blocking(move || secrets.search(&folder)).await;
    }

    pub fn has_searched(&self) -> bool {
        lock(&self.next_search).is_some()
    }

    /// Whether another search is affordable, which in a small workspace is always.
    pub fn is_due(&self) -> bool {
        lock(&self.next_search).is_none_or(|next| Instant::now() >= next)
    }

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, found: Vec<Secret>) {
        if !found.is_empty() {
            self.known.write().unwrap_or_else(PoisonError::into_inner).add(found);
        }
    }

    fn search(&self, folder: &Path) {
        let mut search = lock(&self.search);
        let is_first = search.is_none();
        let began = Instant::now();
        let found = search.get_or_insert_with(|| SecretFiles::new(folder)).read_changed();
        let took = began.elapsed();
        self.add(found);
        // The first search reads every folder, so it says little about the next.
        let pause = if is_first || took < QUICK_SEARCH { Duration::ZERO } else { took * PAUSE_FACTOR };
        *lock(&self.next_search) = Some(Instant::now() + pause);
    }
}

impl Known {
    fn add(&mut self, found: Vec<Secret>) {
        self.secrets.extend(found);
        let mut forms = BTreeMap::new();
        for secret in &self.secrets {
            let (pattern, replacement) = (secret.pattern(), secret.replacement());
            forms.insert(json_escaped(&pattern), json_escaped(&replacement));
            forms.insert(pattern, replacement);
        }
        // Building fails only past two thousand million states, far more than the limits on files allow.
        if let Ok(matcher) = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms.keys()) {
            self.matcher = Some(matcher);
            self.replacements = forms.into_values().collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const TOKEN: &str = "tok-7c1e9a4b2f8d6035e1a7";

    fn put(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The file as the model would see it.
    fn shown(name: &str, content: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        // Submodules are looked for only in a repository, which is known by its config.
        put(folder.path(), ".git/config", "[core]\n");
        put(folder.path(), name, content);
        WorkspaceSecrets::find(folder.path()).redact(content).into_owned()
    }

    #[test]
    fn secret_values_are_redacted_and_the_rest_of_their_line_stays() {
        // What is secret stands between < and >.
        let cases = [
            (".env", "STRIPE_SECRET_KEY=<TOKEN>\r\nSITE_NAME=corner-shop-of-books\r\n"),
            (".env", "\u{feff}API_KEY=<TOKEN>"),
            ("apps/web/.env.local", "export apiKey = \"<TOKEN>\" # live\n# OLD_TOKEN='<old 4b2f8d60#35e1a7>'"),
            ("prod.env", "DB_PASS=<hunter2>\nNOTE=hunter2"),
            (".env", "DATABASE_URL=postgres://app:<s3c/r@t>@db:5432/app"),
            (".env", "REDIS_URL=redis://:<TOKEN>@cache\nMAPS=https://maps.example.com/?v=2&api_key=<a1b2c3d4e5>&z=3"),
            (".env", "SLACK=https://hooks.example.com/services/T01/<Xy7Kq2Lm9Np4Rs6Tu8Vw1Za3>"),
            (".env", "DB=Server=db;User=app;Password=<Tr0ub4dor>;\nSORT_KEY=<created_at>\nORDER=created_at"),
            (".env", "OPENAI=<sk-Xy7Kq2Lm9Np4Rs6Tu8Vw1Za3>"),
            (".env", "JWT_SECRET=<correct horse battery staple>"),
            (".env", "SIGNING_SECRET=\"<first-line-12345>\n<second-line-6789>\"\nA=b"),
            (".envrc", "export GITHUB_TOKEN=<TOKEN>"),
            (".npmrc", "//registry.example.com/:_authToken=<TOKEN>"),
            (".netrc", "machine example.com login me password <TOKEN>"),
            ("config/secrets.yml", "production:\n  secret_key_base: <TOKEN>\n"),
            ("credentials.json", "{\"client_id\": \"shop\", \"client_secret\": \"<TOKEN>\"}"),
            (".git/config", "[remote \"origin\"]\n\turl = https://ci:<TOKEN>@example.com/a.git"),
            ("libs/a/.git/config", "[url \"https://<TOKEN>@example.com/\"]\n\tinsteadOf = https://example.com/"),
            (".git/modules/libs/a/config", "[http]\n\textraheader = AUTHORIZATION: basic <eC1hY2Nlc3MtdG9rZW46Z2hz>"),
            ("deploy_key", "-----BEGIN PRIVATE KEY-----\n<LINE>\n<LINEb>\n<c2hvcnQgZW5k>\n-----END PRIVATE KEY-----"),
            ("shop-1a2b.json", r#"{"a": "-----BEGIN PRIVATE KEY-----\n<LINE>\n<LINEb>\n-----END PRIVATE KEY-----\n"}"#),
        ];
        for (name, marked) in cases {
            let marked = marked.replace("TOKEN>", &format!("{TOKEN}>")).replace("LINE", &"TUlJRXZRSUJBREFO".repeat(4));
            let pieces = marked.split(['<', '>']).enumerate();
            let expected: String = pieces.map(|(at, piece)| if at % 2 == 1 { MARK } else { piece }).collect();
            assert_eq!(shown(name, &marked.replace(['<', '>'], "")), expected, "{name}");
        }
    }

    #[test]
    fn ordinary_values_stay_readable() {
        let cases = [
            (".env", "AUTH_ENABLED=true\nTOKEN_TTL=86400\nAPI_KEY=\nPOSTGRES_PASSWORD=postgres\nKEYBOARD=programmers"),
            (".env", "API_KEY=your-api-key-here\nTOKEN=${OTHER_TOKEN}\nSSL_KEY=./certs/server.key\nKEY=not-needed"),
            (".env", "AUTH_URL=https://login.example.com/oauth2\nAUTH_PROVIDER=keycloak-2\nAUTHOR=ada-lovelace-1815"),
            (".env", "COMMIT_SHA=52cd1ac0b1e8bef5127e8604a180241a2a71e000\nDB=postgres://postgres:postgres@db/app"),
            (".env.example", "SECRET_KEY=django-insecure-development"),
            (".git/config", "[remote \"a\"]\nurl = ssh://git@example.com/a\n[user]\nsigningkey = 3AA5C34371567BD2"),
            (
                "server.pem",
                "-----BEGIN CERTIFICATE-----\nTUlJRXZRSUJBREFOTUlJRXZRSUJBREFOTUlJRXZRSUJBREFOTUlJRXZRSUJBREFO\n",
            ),
            ("settings.py", "PASSWORD = read_password_from_vault2"),
        ];
        for (name, content) in cases {
            assert_eq!(shown(name, content), content, "{name}");
        }
    }

    #[test]
    fn a_new_value_is_learned_and_an_old_one_is_not_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), ".env", "API_KEY=first-0123456789");
        let secrets = WorkspaceSecrets::find(folder.path());
        put(folder.path(), ".env", "API_KEY=other-0123456789");
        let wide: Vec<u8> = "\u{feff}TOKEN=third-0123456789".encode_utf16().flat_map(u16::to_le_bytes).collect();
        put(folder.path(), "deep/er/.env", wide);
        secrets.search(folder.path());
        assert_eq!(secrets.redact("first-0123456789 other-0123456789 third-0123456789"), [MARK; 3].join(" "));
        assert_eq!(secrets.overwritten_by("echo API_KEY=[redacted] > .env").as_deref(), Some("API_KEY="));
        assert_eq!(secrets.overwritten_by("grep -F '[redacted]' log"), None);
    }

    #[test]
    fn any_text_can_be_searched_and_keeps_its_lines() {
        let mut random = fastrand::Rng::with_seed(16);
        let pieces = [
            "KEY",
            "password",
            "=",
            ":",
            " ",
            "\n",
            "\r",
            "\"",
            "'",
            "\\",
            "#",
            "é",
            "://",
            "@",
            "/",
            "?",
            "&",
            ",",
            TOKEN,
            "-----BEGIN PRIVATE KEY-----",
        ];
        for _ in 0..3_000 {
            let text: String = (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for secret in recognise::secrets_in(&text, recognise::Format::Variables) {
                assert!(text.contains(&secret.pattern()) && !secret.pattern().contains('\n'), "{text:?}");
            }
        }
    }
}
