//! Finds credentials by their shape in the text of an error, where libraries put URLs, headers and settings.

use std::ops::Range;

use super::redact::MARK;

/// How the names of settings end whose values are credentials.
const NAME_ENDINGS: [&str; 12] = [
    "password",
    "passwd",
    "pwd",
    "secret",
    "token",
    "api_key",
    "api-key",
    "apikey",
    "access_key",
    "secret_key",
    "accountkey",
    "signature",
];
const SCHEMES: [&str; 2] = ["bearer ", "basic "];
/// After a scheme, or a colon in prose, anything shorter is taken for a word.
const SHORTEST_TOKEN: usize = 12;

/// `text` without a URL's password, an `Authorization` header's token, or the value of a setting such as `password`.
pub fn without_credentials(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let mut kept = String::new();
    let mut copied = 0;
    for (at, _) in lower.char_indices() {
        if at < copied {
            continue;
        }
        let (before, rest) = lower.split_at(at);
        if let Some(found) = in_url(rest).or_else(|| after_scheme(rest)).or_else(|| in_setting(before, rest)) {
            kept += &text[copied..at + found.start];
            kept += MARK;
            copied = at + found.end;
        }
    }
    kept + &text[copied..]
}

/// How far `text` goes before a space or one of `stops`.
fn length_until(text: &str, stops: &str) -> usize {
    text.find(|it: char| it.is_whitespace() || stops.contains(it)).unwrap_or(text.len())
}

/// People leave `@` and `/` in passwords as they are, so it reaches to the last `@` of the URL.
fn in_url(text: &str) -> Option<Range<usize>> {
    const START: usize = "://".len();
    let rest = text.strip_prefix("://")?;
    let next = rest.find("://").unwrap_or(rest.len());
    let url = &rest[..length_until(&rest[..next], "\"")];
    let (user, after_user) = url.split_at(url.find([':', '/', '@'])?);
    if after_user.starts_with('@') {
        return is_token(user).then_some(START..START + user.len());
    }
    let password = after_user.strip_prefix(':')?;
    let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    let end = password.rfind('@').filter(|_| !is_port)?;
    let start = START + user.len() + 1;
    Some(start..start + end)
}

fn after_scheme(text: &str) -> Option<Range<usize>> {
    let start = SCHEMES.iter().find(|scheme| text.starts_with(**scheme))?.len();
    let token = &text[start..start + length_until(&text[start..], "\"',;)}")];
    is_token(token).then_some(start..start + token.len())
}

fn is_token(word: &str) -> bool {
    word.len() >= 2 * SHORTEST_TOKEN || (word.len() >= SHORTEST_TOKEN && !word.chars().all(char::is_alphabetic))
}

/// `text` begins with the `=` or `:` of a setting, and `before` ends with its name.
fn in_setting(before: &str, text: &str) -> Option<Range<usize>> {
    let value = text.strip_prefix(['=', ':'])?.trim_start_matches(' ');
    let name = before.trim_end_matches([' ', '"', '\'']);
    if !NAME_ENDINGS.iter().chain(&["?key", "&key", "&sig"]).any(|ending| name.ends_with(ending)) {
        return None;
    }
    let start = text.len() - value.len();
    // The bytes of a header, as Python shows them.
    let quoted = value.strip_prefix('b').unwrap_or(value);
    if let Some(quote) = quoted.chars().next().filter(|it| matches!(it, '"' | '\'')) {
        let start = text.len() - quoted.len() + 1;
        let length = text[start..].find([quote, '\n']).unwrap_or(text.len() - start);
        return (length > 0).then_some(start..start + length);
    }
    let value = &value[..length_until(value, "&;\"'")];
    let is_prose = text.starts_with(':') && value.trim_end_matches(['.', ',']).chars().all(char::is_alphabetic);
    (!value.is_empty() && !is_prose).then_some(start..start + value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        for (text, expected) in [
            ("cannot reach postgres://desk:hunter2@db:5432/shop", "cannot reach postgres://desk:*@db:5432/shop"),
            ("'redis://:p@ss/w@cache' is down", "'redis://:*@cache' is down"),
            ("https://ghp_0123456789abcdef@example.com/a", "https://*@example.com/a"),
            ("GET /v1?q=é&api_key=Abc123&page=2 gave 401", "GET /v1?q=é&api_key=*&page=2 gave 401"),
            ("host=db password=hunter user=desk", "host=db password=* user=desk"),
            ("Server=db;Pwd=hunter2;", "Server=db;Pwd=*;"),
            ("{'password': 'two words', 'user': 'desk'}", "{'password': '*', 'user': 'desk'}"),
            ("X-Api-Key: sk-1234", "X-Api-Key: *"),
            ("Authorization: Bearer abc.def.123456", "Authorization: Bearer *"),
            ("invalid token: expired. Use basic authentication", "invalid token: expired. Use basic authentication"),
            ("https://example.com:8080/@desk and ssh://git@host", "https://example.com:8080/@desk and ssh://git@host"),
        ] {
            assert_eq!(without_credentials(text), expected.replace('*', MARK));
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces =
            ["://", ":", "@", "/", "=", "'", "\"", " ", "\n", "é", "İ", "b", "token", "Bearer ", "0123456789ab"];
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let shown = without_credentials(&text);
            assert!(shown == text || shown.contains(MARK), "{text:?}");
        }
    }
}
