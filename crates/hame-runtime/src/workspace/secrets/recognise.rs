//! Tells the secret values in a file from its ordinary ones.

use crate::text::redact::{MARK, SHORTEST, is_stand_in};

/// A name with one of these words, or that ends in one of the longer ones, is a secret's.
const SECRET_WORDS: [&str; 19] = [
    "secret",
    "secrets",
    "token",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "extraheader",
    "key",
    "keys",
    "pass",
    "pwd",
    "pw",
    "pat",
    "salt",
    "auth",
];
/// A name that ends in one of these says something about a secret, or is public.
const PLAIN_ENDINGS: [&str; 37] = [
    "url",
    "uri",
    "endpoint",
    "host",
    "domain",
    "port",
    "path",
    "file",
    "dir",
    "name",
    "user",
    "username",
    "email",
    "id",
    "type",
    "mode",
    "method",
    "provider",
    "driver",
    "algorithm",
    "header",
    "prefix",
    "region",
    "issuer",
    "audience",
    "scope",
    "scopes",
    "enabled",
    "ttl",
    "expiry",
    "expiration",
    "in",
    "length",
    "sha",
    "commit",
    "revision",
    "version",
];
/// So many letters and digits in a row, well mixed, are no word.
const SHORTEST_RANDOM: usize = 20;

/// What is looked for in a file, besides private keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// `.env`: values that have a secret's name, or look random.
    Variables,
    /// Git's config, `.npmrc` and the like: values that have a secret's name.
    Settings,
    /// `.env.example`: values that have a secret's name and look random.
    Template,
    /// Nothing else.
    Key,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Secret {
    /// What stands before the value in its file, such as `API_KEY="`.
    pub label: String,
    value: String,
}

impl Secret {
    /// The text to look for. A short value or a plain word also occurs by chance, so it counts only after its label.
    pub fn pattern(&self) -> String {
        format!("{}{}", self.needed_label(), self.value)
    }

    pub fn replacement(&self) -> String {
        format!("{}{MARK}", self.needed_label())
    }

    fn needed_label(&self) -> &str {
        let is_word =
            self.value.len() < 16 && self.value.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-.".contains(&byte));
        if is_word || self.value.len() < SHORTEST { &self.label } else { "" }
    }
}

pub(super) fn secrets_in(text: &str, format: Format) -> Vec<Secret> {
    let mut found = Found(Vec::new());
    found.add_private_keys(text);
    if format == Format::Key {
        return found.0;
    }
    // The quote that closes a secret value of several lines.
    let mut open_quote = None;
    for line in text.lines() {
        if let Some(quote) = open_quote {
            let (part, is_last) = line.split_once(quote).map_or((line, false), |(part, _)| (part, true));
            if part.trim().len() >= SHORTEST && !part.starts_with("-----") {
                found.add("", part.trim());
            }
            open_quote = open_quote.filter(|_| !is_last);
            continue;
        }
        found.add_urls(line);
        open_quote = found.add_assignments(line, format);
    }
    if format == Format::Template {
        found.0.retain(|secret| looks_random(&secret.value));
    }
    found.0
}

struct Found(Vec<Secret>);

impl Found {
    fn add(&mut self, label: &str, value: &str) {
        let is_reference = value.starts_with("${") || value.starts_with("$(") || is_variable(value);
        if value.len() >= 4 && !is_reference && !is_stand_in(value) && value != MARK {
            self.0.push(Secret { label: label.into(), value: value.into() });
        }
    }

    /// Adds each line of each key, since a search prints single lines.
    fn add_private_keys(&mut self, text: &str) {
        for block in text.split("-----BEGIN ").skip(1) {
            let mut parts = block.split("-----");
            if !parts.next().is_some_and(|kind| kind.contains("PRIVATE KEY")) {
                continue;
            }
            // In JSON and in `.env` the ends of lines are escaped.
            let body = parts.next().unwrap_or_default().replace("\\r", "\n").replace("\\n", "\n");
            let is_base64 =
                |line: &&str| line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
            let lines = body.split_whitespace().filter(is_base64);
            for line in lines.skip_while(|line| line.len() < 40).filter(|line| line.len() >= SHORTEST) {
                self.add("", line);
            }
        }
    }

    /// Adds the password of each URL, or the token that stands in its user's place.
    fn add_urls(&mut self, line: &str) {
        for rest in line.split("://").skip(1) {
            let url = rest.split([' ', '\t', '"', '\'']).next().unwrap_or(rest);
            // A password may hold a slash. An `@` straight after one starts a scope's name.
            let Some((credentials, _)) = url.rsplit_once('@').filter(|(before, _)| !before.ends_with('/')) else {
                continue;
            };
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            if user.contains('/') {
                continue;
            }
            self.add(&format!("://{user}:"), password);
            if user.len() >= SHORTEST_RANDOM && user.contains(|letter: char| letter.is_ascii_digit()) {
                self.add("://", user);
            }
        }
    }

    /// Adds the secrets among a line's `name = value` and `name: value`. Returns the quote that a secret leaves open.
    fn add_assignments(&mut self, line: &str, format: Format) -> Option<char> {
        let mut rest = line;
        while let Some(assignment) = Assignment::first_in(rest) {
            let Assignment { name, label, value, open_quote, after } = assignment;
            let words = words_of(name);
            let is_plain = words.last().is_some_and(|last| PLAIN_ENDINGS.contains(&last.as_str()));
            if value.contains("://") {
                self.add_url_parts(value, format);
            } else if value.contains("-----BEGIN ") {
                return None;
            } else if !is_plain && is_secret_name(&words) && !is_ordinary(value) {
                self.add_named(label, value);
                if open_quote.is_some() {
                    return open_quote;
                }
            } else if value.contains(';') && value.contains('=') {
                self.add_parameters(value);
            } else if !is_plain && format == Format::Variables && looks_random(value) && !is_ordinary(value) {
                self.add(label, value);
            }
            rest = after;
        }
        // `.netrc` has no sign between a name and its value.
        if let Some((_, rest)) = line.split_once("password ").filter(|_| format == Format::Settings)
            && let Some(value) = rest.split_whitespace().next().filter(|value| !value.starts_with(['=', ':']))
            && (line.trim_start().starts_with("machine ") || line.split_whitespace().count() == 2)
        {
            self.add("password ", value);
        }
        None
    }

    fn add_named(&mut self, label: &str, value: &str) {
        let lower = value.to_ascii_lowercase();
        let scheme_end = ["bearer ", "basic ", "token ", "token: "]
            .iter()
            .find_map(|scheme| lower.find(scheme).map(|at| at + scheme.len()))
            .filter(|end| !value[*end..].contains(' '));
        match scheme_end {
            Some(end) => self.add(&format!("{label}{}", &value[..end]), &value[end..]),
            None => self.add(label, value),
        }
    }

    /// Adds the parameters of a URL or a connection string that have a secret's name.
    fn add_parameters(&mut self, parameters: &str) {
        for (name, value) in parameters.split(['&', ';']).filter_map(|parameter| parameter.split_once('=')) {
            if (name == "sig" || is_secret_name(&words_of(name))) && !is_ordinary(value) {
                self.add(&format!("{name}="), value);
            }
        }
    }

    /// Adds a URL's secret parameters, and the random part of a webhook's path.
    fn add_url_parts(&mut self, url: &str, format: Format) {
        let (path, query) = url.split_once(['?', ';']).unwrap_or((url, ""));
        self.add_parameters(query);
        if format == Format::Variables {
            for part in path.split('/').skip(3).filter(|part| looks_random(part) && !part.contains('@')) {
                self.add("", part);
            }
        }
    }
}

struct Assignment<'a> {
    name: &'a str,
    /// From the start of the name to the start of the value.
    label: &'a str,
    value: &'a str,
    open_quote: Option<char>,
    /// Where another assignment may follow, as in JSON.
    after: &'a str,
}

impl<'a> Assignment<'a> {
    fn first_in(text: &'a str) -> Option<Self> {
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        let mut signs = text.match_indices(['=', ':']).map(|(at, _)| at);
        let (start, name, sign) = signs.find_map(|sign| {
            let before = text[..sign].trim_end().trim_end_matches(['"', '\'']);
            let start = before.trim_end_matches(is_name).len();
            (start < before.len()).then(|| (start, &before[start..], sign))
        })?;
        let rest = text[sign + 1..].trim_start();
        let (mut open_quote, mut after) = (None, "");
        let (from, value) = match rest.chars().next() {
            Some(quote @ ('"' | '\'' | '`')) => {
                let inside = &rest[1..];
                let mut ends = inside.match_indices(quote).map(|(at, _)| at);
                match ends.find(|end| !inside[..*end].ends_with('\\')) {
                    Some(end) => {
                        after = &inside[end + 1..];
                        (inside, &inside[..end])
                    }
                    None => {
                        open_quote = Some(quote);
                        (inside, inside.trim_end())
                    }
                }
            }
            // A value of JSON that is no string, or a registry's port as in `//host:8080/:_authToken=…`.
            _ if text[sign..].starts_with(':') && (text.starts_with("//") || text[..sign].ends_with('"')) => {
                after = rest;
                (rest, "")
            }
            _ => (rest, rest.split(" #").next().unwrap_or(rest).trim_end()),
        };
        Some(Self { name, label: &text[start..text.len() - from.len()], value, open_quote, after })
    }
}

/// The words of `API_KEY`, `api-key` or `apiKey`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_ascii_uppercase() {
            spaced.push('_');
        }
        follows_lower_case = letter.is_ascii_lowercase();
        spaced.push(letter.to_ascii_lowercase());
    }
    spaced.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()).map(Into::into).collect()
}

fn is_secret_name(words: &[String]) -> bool {
    let is_secret = |word: &String| SECRET_WORDS.iter().any(|it| word == it || it.len() > 4 && word.ends_with(it));
    words.iter().any(is_secret)
}

/// A switch, a small number or a path.
fn is_ordinary(value: &str) -> bool {
    let is_switch = ["true", "false", "null", "on", "off", "yes", "no"].contains(&value.to_ascii_lowercase().as_str());
    let is_number = value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit());
    // Base64 may start with a slash too.
    let is_path = ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/')
            && (value.contains('.') || !value.contains(|letter: char| letter.is_ascii_uppercase()));
    is_switch || is_number || is_path
}

fn is_variable(value: &str) -> bool {
    value.strip_prefix('$').is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
}

fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| {
        let changes = run.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        changes.count() >= 3
    };
    let mut runs = value.split(|letter: char| !letter.is_ascii_alphanumeric());
    !value.contains(' ') && runs.any(|run| run.len() >= SHORTEST_RANDOM && is_mixed(run))
}
