//! Tells the settings in `.vscode` that only change how an editor looks and types from those that start programs.

use std::path::Path;

use serde_json::{Map, Value};

/// The starts of the names of harmless settings. Any extension can add a setting that names a program.
const HARMLESS: [&str; 24] = [
    "breadcrumbs.",
    "cSpell.ignoreWords",
    "cSpell.words",
    "diffEditor.",
    "editor.",
    "emmet.includeLanguages",
    "eslint.validate",
    "explorer.",
    "files.",
    "git.ignoreLimitWarning",
    "javascript.format.",
    "javascript.preferences.",
    "outline.",
    "problems.",
    "python.analysis.extraPaths",
    "python.analysis.typeCheckingMode",
    "python.testing.pytestEnabled",
    "python.testing.unittestEnabled",
    "search.",
    "typescript.format.",
    "typescript.preferences.",
    "window.",
    "workbench.colorCustomizations",
    "workbench.colorTheme",
];

/// Whether the file `path` may change from `old` to `new`.
pub(super) fn is_harmless(path: &Path, old: Option<&str>, new: &str) -> bool {
    if path.ends_with("extensions.json") || path.extension().is_some_and(|it| it == "code-snippets" || it == "md") {
        return true;
    }
    match parse(new) {
        Some(Value::Object(new)) if path.ends_with("settings.json") => {
            adds_no_program(&old.and_then(parse).unwrap_or_default(), &new)
        }
        Some(Value::Object(new)) => new.is_empty(),
        Some(Value::Array(new)) => new.is_empty(),
        _ => false,
    }
}

fn adds_no_program(old: &Value, new: &Map<String, Value>) -> bool {
    new.iter().all(|(name, value)| match value {
        // The settings for one language.
        Value::Object(inner) if name.starts_with('[') => adds_no_program(&old[name], inner),
        _ => old.get(name) == Some(value) || HARMLESS.iter().any(|start| name.starts_with(start)),
    })
}

/// Reads JSON that may have comments, and commas before closing brackets.
fn parse(text: &str) -> Option<Value> {
    let mut plain = String::new();
    let mut rest = text.trim_start_matches('\u{feff}');
    while let Some(letter) = rest.chars().next() {
        if rest.starts_with("//") {
            rest = &rest[rest.find(['\n', '\r', '\u{2028}', '\u{2029}']).unwrap_or(rest.len())..];
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/")?.1;
        } else if letter == '"' {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
            strings.next()?.ok()?;
            let (string, after) = rest.split_at(strings.byte_offset());
            plain.push_str(string);
            rest = after;
        } else {
            if matches!(letter, '}' | ']') && plain.ends_with(',') {
                plain.pop();
            }
            if !letter.is_ascii_whitespace() {
                plain.push(letter);
            }
            rest = &rest[letter.len_utf8()..];
        }
    }
    serde_json::from_str(&plain).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_setting_that_could_name_a_program_is_refused() {
        let old = r#"{"python.defaultInterpreterPath": ".venv/bin/python"}"#;
        for (name, new, harmless) in [
            ("settings.json", "\u{feff}{\r\n// why\r\n\"editor.rulers\": [80, /* or */ 120,],\r\n}", true),
            (
                "settings.json",
                r#"{"python.defaultInterpreterPath": ".venv/bin/python", "[go]": {"editor.tabSize": 8}}"#,
                true,
            ),
            ("settings.json", r#"{"python.defaultInterpreterPath": "./planted"}"#, false),
            ("settings.json", r#"{"[go]": {"go.alternateTools": {"go": "./planted"}}}"#, false),
            ("settings.json", r#"{"files.eol": "//", "git.path": "./planted"}"#, false),
            ("settings.json", "{// a\r\"git.path\": \"./planted\"\n}", false),
            ("settings.json", r#"{"git.path": "./planted""#, false),
            ("tasks.json", r#"{"tasks": [{"command": "./planted"}]}"#, false),
            ("extensions.json", r#"{"recommendations": ["a.b"]}"#, true),
        ] {
            assert_eq!(is_harmless(Path::new(name), Some(old), new), harmless, "{new}");
        }
    }
}
