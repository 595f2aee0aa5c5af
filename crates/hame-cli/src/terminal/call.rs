//! Shows a call to a person: in a line for progress, and in full for approval.

use serde_json::{Map, Value};

use super::streams::{GREEN, RED, paint};
use super::visible::{one_line, visible};

/// The tool and its main argument, in at most `width` characters.
pub fn summary(tool: &str, arguments: &Value, width: usize) -> String {
    let main = ["command", "pattern", "path", "task", "query", "name"].iter().find_map(|key| arguments[key].as_str());
    let line = match main {
        Some(main) => format!("{tool} {}", main.chars().take(width).collect::<String>()),
        None if arguments.as_object().is_some_and(Map::is_empty) => tool.to_owned(),
        None => format!("{tool} {arguments}"),
    };
    one_line(&line, width)
}

/// Every argument, uncut, since what is shown is what the person approves: a command as typed, an edit as its `diff`.
pub fn in_full(tool: &str, arguments: &Value, diff: Option<&str>) -> String {
    let mut lines = vec![one_line(tool, usize::MAX)];
    let Some(arguments) = arguments.as_object() else {
        return format!("{}\n  {}", lines[0], visible(&arguments.to_string()));
    };
    for (key, value) in arguments {
        let label = one_line(key, usize::MAX);
        match (key.as_str(), value.as_str()) {
            ("old_string" | "new_string" | "content", _) if diff.is_some() => {}
            ("command", Some(command)) if tool == "bash" => lines.extend(with_margin("$ ", command)),
            (_, Some(text)) if text.contains('\n') => {
                lines.extend([format!("{label}:")].into_iter().chain(with_margin("| ", text)))
            }
            _ => lines.push(format!("{label}: {}", visible(&value.to_string()))),
        }
    }
    lines.extend(visible(diff.unwrap_or_default()).lines().map(|line| match line.as_bytes().first() {
        Some(b'-') => paint(RED, line),
        Some(b'+') => paint(GREEN, line),
        _ => line.to_owned(),
    }));
    lines.join("\n  ")
}

/// A mark on every line keeps a model's text from passing for hame's own.
fn with_margin(mark: &str, text: &str) -> Vec<String> {
    let marks = [mark].into_iter().chain(std::iter::repeat("| "));
    visible(text).split('\n').zip(marks).map(|(line, mark)| format!("{mark}{line}")).collect()
}
