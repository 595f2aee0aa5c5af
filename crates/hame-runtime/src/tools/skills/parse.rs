//! Reads a `SKILL.md` as people write it: the YAML need be right only where it matters.

use serde::Deserialize;

/// How many characters at the start of a file tell whether it is binary.
const SNIFFED: usize = 1024;

/// What a `SKILL.md` says.
#[derive(Debug, PartialEq)]
pub(super) struct Document {
    pub name: Option<String>,
    /// On one line.
    pub description: String,
    pub body: String,
    /// Whether it says `disable-model-invocation: true`, which keeps it for a person to choose.
    pub opts_out: bool,
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
}

/// The text of a file in UTF-8, UTF-16 or Windows-1252, or nothing if it is binary.
pub(super) fn text_of(bytes: &[u8]) -> Option<String> {
    let text = crate::text::decode::decode(bytes);
    // A stray NUL far into a text does not make it binary.
    text.chars().take(SNIFFED).all(|character| character != '\0').then(|| text.replace('\0', "\u{FFFD}"))
}

/// The error says what to put right.
pub(super) fn parse(bytes: &[u8]) -> Result<Document, String> {
    let text = text_of(bytes).ok_or("it is not text")?;
    let (yaml, body) = split(&text)?;
    let front = match serde_saphyr::from_str::<FrontMatter>(yaml) {
        Ok(front) if front.description.is_some() => front,
        _ => FrontMatter { name: field(yaml, "name")?, description: field(yaml, "description")? },
    };
    let one_line = |text: String| Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|t| !t.is_empty());
    let description = front.description.and_then(one_line).ok_or("its front matter has no description")?;
    let opt_out = field(yaml, "disable-model-invocation")?.unwrap_or_default();
    let opts_out = ["true", "yes", "on"].iter().any(|word| opt_out.eq_ignore_ascii_case(word));
    let body = body.trim_matches('\n').trim_end().into();
    Ok(Document { name: front.name.and_then(one_line), description, body, opts_out })
}

/// The front matter and the body. Blank lines and a licence in a comment may come first.
fn split(text: &str) -> Result<(&str, &str), String> {
    let mut text = text.trim_start_matches(|character: char| character.is_whitespace() || character == '\u{FEFF}');
    while let Some((_, rest)) = text.strip_prefix("<!--").and_then(|comment| comment.split_once("-->")) {
        text = rest.trim_start();
    }
    let is_fence = |line: &str| line.starts_with("---") && line.trim_end().bytes().all(|byte| byte == b'-');
    let (_, rest) = (text.split_once('\n').filter(|(first, _)| is_fence(first)))
        .ok_or("it does not start with front matter: a line of ---, name and description, and --- again")?;
    let mut length = 0;
    for line in rest.split_inclusive('\n') {
        if is_fence(line) || line.trim_end() == "..." {
            return Ok((&rest[..length], &rest[length + line.len()..]));
        }
        length += line.len();
    }
    Err("its front matter has no closing line of ---".into())
}

/// One key's value, whatever is wrong with the others. Unless it is valid YAML, it is taken as it stands.
fn field(yaml: &str, key: &str) -> Result<Option<String>, String> {
    let mut lines = yaml.lines();
    let value_of = |line: &str| {
        let (name, value) = line.split_once(':')?;
        name.trim_end().eq_ignore_ascii_case(key).then(|| value.trim().to_owned())
    };
    let Some(mut value) = lines.find_map(value_of) else { return Ok(None) };
    for line in lines.take_while(|line| line.is_empty() || line.starts_with(char::is_whitespace)) {
        value += "\n  ";
        value += line.trim();
    }
    if let Ok(FrontMatter { name, .. }) = serde_saphyr::from_str(&format!("name: {value}\n")) {
        return Ok(name);
    }
    let value = value.trim();
    let (open, close) = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => (quote, quote),
        Some('[') => ('[', ']'),
        Some('{') => ('{', '}'),
        _ => return Ok(Some(value.into())),
    };
    match value[1..].strip_suffix(close) {
        Some(quoted) if open == close => Ok(Some(quoted.into())),
        _ if value[1..].contains(close) => Ok(Some(value.into())),
        _ => Err(format!("its front matter is not YAML: the {open} that opens its {key} is never closed")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_as_its_author_meant_it() {
        for (yaml, description) in [
            ("description: Plan: steps\n  and risks", "Plan: steps and risks"),
            ("description: >-\n  steps\n\n  risks\nversion: 1.0", "steps risks"),
            ("description: |\n\tsteps\n\trisks", "steps risks"),
            ("description: \"a\\tb\"\nargument-hint: [a] [b]", "a b"),
            ("description: 'It's \"here\"'", "It's \"here\""),
            ("description: [beta] Plans", "[beta] Plans"),
            ("description: `plan` it", "`plan` it"),
            ("description: 42\ndescription: again", "42"),
            ("Description:Plans", "Plans"),
        ] {
            let document = parse(format!("---\nname: 7\n{yaml}\n---\nBody\n---\n").as_bytes()).unwrap();
            assert_eq!(
                document,
                Document {
                    name: Some("7".into()),
                    description: description.into(),
                    body: "Body\n---".into(),
                    opts_out: false
                }
            );
        }
    }

    #[test]
    fn opting_out_is_understood_however_it_is_spelt() {
        for (value, opts_out) in
            [("true", true), ("True # risky", true), ("\"true\"", true), ("false", false), ("", false)]
        {
            let text = format!("---\ndescription: Ships: all\ndisable-model-invocation: {value}\n---\n");
            assert_eq!(parse(text.as_bytes()).unwrap().opts_out, opts_out, "{value}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "---\ndescription: Café\n---\nBody\n";
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [
            format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            format!("\n<!-- Licence -->\n{}", text.replace("---", "---  ")).into_bytes(),
            utf16(&format!("\u{FEFF}{text}"), u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            b"---\ndescription: Caf\xe9\n---\nBody\n".to_vec(),
        ] {
            assert_eq!(parse(&bytes), parse(text.as_bytes()));
        }
        assert!(parse(format!("{text}{}\0", "x".repeat(SNIFFED)).as_bytes()).unwrap().body.ends_with("x\u{FFFD}"));
    }

    #[test]
    fn a_broken_file_is_told_what_it_lacks() {
        for (text, says) in [
            ("", "does not start"),
            ("# Title", "does not start"),
            ("---\ndescription: a", "no closing line"),
            ("---\nname: a\ndescription:\n---", "no description"),
            ("---\n- a\n---", "no description"),
            ("---\ndescription: [a\n---", "never closed"),
            ("\0\0\0", "not text"),
        ] {
            assert!(parse(text.as_bytes()).unwrap_err().contains(says), "{text:?}");
        }
    }

    #[test]
    fn whatever_loads_has_a_description_on_one_line() {
        let pieces =
            ["---\n", "description:", "name:", " ", "\n", "\t", "é", "'", "\"", "[", "{", "|", "&a", "*a", ":", "#"];
        let (mut random, mut loaded) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..3000 {
            let noise: String = (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(document) = parse(format!("---\ndescription:{noise}\n---\n").as_bytes()) {
                assert!(!document.description.is_empty() && !document.description.contains('\n'), "{noise:?}");
                loaded += 1;
            }
        }
        assert!(loaded > 1000);
    }
}
