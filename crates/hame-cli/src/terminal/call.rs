//! Shows a call to a person: in a line for progress, and in full for approval.

use serde_json::Value;

use super::diff::patch_line;
use super::line::Line;

/// [`in_lines`] as one text.
pub fn in_full(tool: &str, arguments: &Value, diff: Option<&str>) -> String {
    in_lines(tool, arguments, diff).iter().map(Line::to_string).collect::<Vec<_>>().join("\n")
}

/// Every argument, uncut, since what is shown is what the person approves: a command as typed, an edit as its `diff`.
pub fn in_lines(tool: &str, arguments: &Value, diff: Option<&str>) -> Vec<Line> {
    let mut lines = vec![Line::plain(tool)];
    let Some(arguments) = arguments.as_object() else {
        lines.push(Line::plain(format!("  {arguments}")));
        return lines;
    };
    for (key, value) in arguments {
        match (key.as_str(), value.as_str()) {
            ("old_string" | "new_string" | "content", _) if diff.is_some() => {}
            ("command", Some(command)) if tool == "bash" => lines.extend(with_margin("$ ", command)),
            (_, Some(text)) if text.contains('\n') => {
                lines.push(Line::plain(format!("  {key}:")));
                lines.extend(with_margin("| ", text));
            }
            _ => lines.push(Line::plain(format!("  {key}: {value}"))),
        }
    }
    for line in diff.unwrap_or_default().split_terminator('\n') {
        lines.push(Line::plain("  ").followed_by(&patch_line(line)));
    }
    lines
}

/// A mark on every line keeps a model's text from passing for hame's own.
fn with_margin(mark: &str, text: &str) -> Vec<Line> {
    let marks = [mark].into_iter().chain(std::iter::repeat("| "));
    text.split('\n').zip(marks).map(|(line, mark)| Line::plain(format!("  {mark}{line}"))).collect()
}
