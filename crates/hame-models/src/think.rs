//! Parts reasoning from the answer where a server sends both as text, with the reasoning between tags.

/// The opening and closing tags of Qwen, DeepSeek and most others; of Magistral; and of Gemma.
const TAGS: [Tags; 3] = [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<thought>", "</thought>")];

pub type Tags = (&'static str, &'static str);

/// The tags that open so.
pub fn tags_of(opening: &str) -> Option<Tags> {
    TAGS.into_iter().find(|tags| tags.0 == opening)
}

/// Splits text as it arrives. Only a tag at the very start counts, so an answer may speak of tags.
#[derive(Default)]
pub struct Splitter {
    state: State,
    /// What may be the start of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Thinking(Tags),
    /// In the white space after the closing tag.
    Closed,
    Answering,
}

/// What a piece of text turned out to hold.
#[derive(Default)]
pub struct Split {
    pub reasoning: Option<(Tags, String)>,
    pub text: String,
}

impl Splitter {
    /// Whether all that follows is the answer, and need not be fed.
    pub fn is_done(&self) -> bool {
        self.state == State::Answering
    }

    pub fn feed(&mut self, piece: &str) -> Split {
        let mut split = Split::default();
        // No tag follows this much white space, and holding more would take quadratic time.
        let is_more_space = self.state == State::Start && piece.trim_start().is_empty() && self.held.len() > 64;
        self.held.push_str(piece);
        if self.state == State::Start {
            let start = self.held.trim_start();
            if let Some(tags) = TAGS.into_iter().find(|tags| start.starts_with(tags.0)) {
                self.held = start[tags.0.len()..].into();
                self.state = State::Thinking(tags);
            } else if is_more_space || !TAGS.iter().any(|tags| tags.0.starts_with(start)) {
                self.state = State::Answering;
            }
        }
        if let State::Thinking(tags) = self.state {
            let rest = match self.held.find(tags.1) {
                Some(end) => {
                    self.state = State::Closed;
                    self.held.split_off(end).split_off(tags.1.len())
                }
                None => {
                    let begun = (1..tags.1.len()).rev().find(|&length| self.held.ends_with(&tags.1[..length]));
                    self.held.split_off(self.held.len() - begun.unwrap_or(0))
                }
            };
            split.reasoning = Some((tags, std::mem::replace(&mut self.held, rest)));
        }
        if self.state == State::Closed {
            self.held = self.held.trim_start().into();
            if !self.held.is_empty() {
                self.state = State::Answering;
            }
        }
        if self.state == State::Answering {
            split.text = std::mem::take(&mut self.held);
        }
        split
    }

    /// What was still held when the stream ended.
    pub fn finish(&mut self) -> Split {
        let held = std::mem::take(&mut self.held);
        match self.state {
            State::Thinking(tags) => Split { reasoning: Some((tags, held)), text: String::new() },
            _ => Split { reasoning: None, text: held },
        }
    }
}

/// The reasoning and the answer, where the server's template wrote the opening tag into the prompt, so that the text
/// has only the closing one, on a line of its own.
pub fn split_unopened(text: &str) -> Option<(Tags, &str, &str)> {
    let tags = TAGS[0];
    let (reasoning, answer) = text.split_once(tags.1)?;
    let is_alone = reasoning.ends_with('\n') && (answer.is_empty() || answer.starts_with('\n'));
    let is_quoted = reasoning.contains(tags.0) || reasoning.matches("```").count() % 2 == 1;
    (is_alone && !is_quoted).then(|| (tags, reasoning, answer.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_is_the_same_wherever_the_stream_breaks() {
        let mut random = fastrand::Rng::with_seed(1);
        for (whole, reasoning, text) in [
            ("\n<think>é < </t</think>\n\nFour <think>.", "é < </t", "Four <think>."),
            ("[THINK]Hm[/THINK]Four", "Hm", "Four"),
            ("<think>never closed </thi", "never closed </thi", ""),
            (" <thin> é</think>", "", " <thin> é</think>"),
            ("<th", "", "<th"),
        ] {
            for _ in 0..200 {
                let (mut splitter, mut rest, mut splits) = (Splitter::default(), whole, Vec::new());
                while !rest.is_empty() {
                    let (piece, later) = rest.split_at(rest.ceil_char_boundary(random.usize(1..12)));
                    splits.push(splitter.feed(piece));
                    rest = later;
                }
                splits.push(splitter.finish());
                let thought: String = splits.iter().flat_map(|it| &it.reasoning).map(|(_, text)| &**text).collect();
                let said: String = splits.iter().map(|split| &*split.text).collect();
                assert_eq!((&*thought, &*said), (reasoning, text));
            }
        }
    }
}
