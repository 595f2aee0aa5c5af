//! The pattern of a shell rule, such as `cargo test *`, and how it meets words that are only partly known.

use super::shell::{Argument, Command, Origin, Symbol, is_assignment};

/// Whether a command matches, where it may hold values that are known only once it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    Maybe,
    Yes,
}

#[derive(Clone, Debug)]
pub(super) struct CommandPattern {
    /// Leading `NAME=value` words. Each meets one of the command's, so that its `*` cannot swallow a program.
    variables: Vec<Vec<Step>>,
    /// The rest; and if that ends in ` *`, also the same without it.
    forms: Vec<Vec<Step>>,
    /// How much of each form is the program's folder.
    folder_length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Char(char),
    /// The gap between two words.
    Gap,
    Star,
}

/// How generously a pattern is matched.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// Words must end where the pattern's do.
    Exact,
    /// A space inside a word counts as a gap.
    Loose,
    /// Also, an unknown value is whatever the pattern needs.
    Possible,
}

impl CommandPattern {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let mut words = split(pattern)?;
        let assigns = |word: &&Vec<Step>| {
            is_assignment(word.iter().map(|step| if let Step::Char(c) = step { Some(*c) } else { None }))
        };
        let leading = words.iter().take_while(assigns).count();
        let variables = words.drain(..leading).collect();
        let mut forms = vec![words.join(&Step::Gap)];
        if let [rest @ .., last] = &words[..]
            && last == &[Step::Star]
        {
            forms.push(rest.join(&Step::Gap));
        }
        let program = words.first().map_or(&[][..], Vec::as_slice);
        let folder_length = program.iter().rposition(|step| *step == Step::Char('/')).map_or(0, |slash| slash + 1);
        Ok(Self { variables, forms, folder_length })
    }

    /// Whether an `allow` rule covers the command, exactly as it is written.
    pub fn spells(&self, command: &Command) -> bool {
        self.variables.len() == command.variables.len()
            && self.variables.iter().zip(&command.variables).all(|(steps, it)| run(steps, it.symbols(), Reading::Exact))
            && self.forms.iter().any(|form| run(form, &command.text, Reading::Exact))
    }

    /// Whether a restricting rule covers the command, whatever its folder and its other variables.
    pub fn catches(&self, command: &Command) -> Fit {
        let fits = |reading| {
            let is_set = |steps| command.variables.iter().any(|it: &Argument| run(steps, it.symbols(), reading));
            let by_name = |form: &[Step]| {
                let name = &form[self.folder_length..];
                // `scripts/*` is about the folder, and without it would match everything.
                (self.folder_length == 0 || name.first() != Some(&Step::Star))
                    && run(name, &command.text[command.folder_length..], reading)
            };
            // An unknown folder is part of one word, and cannot make the program another one.
            let whole = if self.folder_length == 0 && command.folder_length > 0 { Reading::Loose } else { reading };
            self.variables.iter().all(|steps| is_set(steps))
                && self.forms.iter().any(|form| by_name(form) || run(form, &command.text, whole))
        };
        if !fits(Reading::Possible) {
            Fit::No
        } else if command.origin != Origin::Guessed && fits(Reading::Loose) {
            Fit::Yes
        } else {
            Fit::Maybe
        }
    }
}

/// Splits a pattern into words as a shell would. A quoted `*` is literal.
fn split(pattern: &str) -> Result<Vec<Vec<Step>>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<Step>>, None);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        let step = match (c, quote) {
            (_, Some(open)) if c == open => {
                quote = None;
                continue;
            }
            ('\'' | '"', None) => {
                quote = Some(c);
                word.get_or_insert_default();
                continue;
            }
            (_, None) if c.is_whitespace() => {
                words.extend(word.take());
                continue;
            }
            ('|' | '&' | ';' | '<' | '>', None) => {
                return Err(format!(
                    "a pattern is matched against one command's words, which never hold an unquoted `{c}`; \
                     write a rule for each command"
                ));
            }
            ('\\', None) => Step::Char(chars.next().unwrap_or('\\')),
            ('*', None) => Step::Star,
            _ => Step::Char(c),
        };
        word.get_or_insert_default().push(step);
    }
    if let Some(open) = quote {
        return Err(format!("its {open} is never closed"));
    }
    words.extend(word);
    Ok(words)
}

/// Runs the pattern as an automaton, so that the time is the product of the two lengths at worst.
fn run(steps: &[Step], text: &[Symbol], reading: Reading) -> bool {
    let end = steps.len();
    let mut live = vec![false; end + 1];
    let mut next = live.clone();
    // The states before a word that may expand to nothing, which are still live after it.
    let mut before_word = live.clone();
    live[0] = true;
    for at in 0..=text.len() {
        for state in 0..end {
            live[state + 1] |= live[state] && steps[state] == Step::Star;
        }
        let Some(&symbol) = text.get(at) else { break };
        if live[end] && steps.last() == Some(&Step::Star) {
            return true;
        }
        next.fill(false);
        if symbol == Symbol::Unknown && reading == Reading::Possible {
            let first = live.iter().position(|&state| state).unwrap_or(end + 1);
            next[first..].fill(true);
            if at > 0 && text[at - 1] == Symbol::Gap {
                next.iter_mut().zip(&before_word).for_each(|(next, before)| *next |= before);
            }
        }
        for state in (0..end).filter(|&state| live[state]) {
            match (steps[state], symbol) {
                (Step::Star, _) => next[state] = true,
                (Step::Gap, Symbol::Gap) => next[state + 1] = true,
                (Step::Char(wanted), Symbol::Char(c)) if wanted == c => next[state + 1] = true,
                (Step::Gap, Symbol::Char(' ')) if reading != Reading::Exact => next[state + 1] = true,
                _ => {}
            }
        }
        if symbol == Symbol::Gap {
            before_word.copy_from_slice(&live);
        } else if !next.contains(&true) {
            return false;
        }
        std::mem::swap(&mut live, &mut next);
    }
    live[end]
}
