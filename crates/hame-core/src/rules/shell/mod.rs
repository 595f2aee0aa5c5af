//! Finds every command that a shell line would run, without running anything.
//!
//! The rules must split a line exactly as bash does or else say that they cannot, and must survive any input.

mod expansion;
mod grammar;
mod lexer;
mod word;
mod wrappers;

use std::fmt;

use lexer::Lexed;
pub(super) use word::{Argument, Symbol, is_assignment};
use word::{Role, Word};

const MAX_LINE_BYTES: usize = 1 << 20;
/// Wrappers and `bash -c` strings, one inside another.
const MAX_WRAPPING: usize = 16;
/// Wrappers and braces repeat parts of a line. This bounds the characters of all the commands found.
const MAX_EXPANDED: usize = 4 * MAX_LINE_BYTES;

/// Why a line, or a part of it, cannot be read.
type Doubt = String;

/// What a line would do.
#[derive(Debug, Default)]
pub(super) struct Line {
    /// Each command as written, followed by those that it runs in turn.
    pub commands: Vec<Command>,
    /// The first reason to think that the line may run more than `commands`.
    pub doubt: Option<Doubt>,
    /// The first thing that the line does beside its commands, which no `allow` pattern spells.
    pub side_effect: Option<String>,
    /// Whether bash will evaluate a value as arithmetic or as a variable's name. Both run any `$(…)` in a subscript.
    evaluates_values: bool,
    /// Whether any quoted text would be a substitution if it were evaluated.
    holds_code: bool,
    spent: usize,
}

/// A simple command.
#[derive(Debug)]
pub(super) struct Command {
    pub variables: Vec<Argument>,
    /// The program and its arguments.
    pub text: Vec<Symbol>,
    /// How much of `text` is the program's folder.
    pub folder_length: usize,
    pub origin: Origin,
    index: usize,
}

/// How a command was found. Later kinds are less direct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// It is written in the line.
    Spelt,
    /// A wrapper or an inner shell runs it.
    Wrapped,
    /// It is among the arguments of a wrapper whose options are not known.
    Guessed,
}

/// Where in the line a command stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    origin: Origin,
    depth: usize,
    /// Whether the shell is bash, rather than one that reads its extensions differently.
    bash: bool,
    /// Its standard input, if that is a here-document or a here-string.
    input: Option<&'a Argument>,
    /// The variables that are set for it.
    variables: &'a [Argument],
}

impl Line {
    pub fn read(text: &str) -> Self {
        let mut line = Self::default();
        if text.len() > MAX_LINE_BYTES {
            line.doubt("it is longer than 1 MiB");
            return line;
        }
        line.script(text, Place { origin: Origin::Spelt, depth: 0, bash: true, input: None, variables: &[] });
        if line.evaluates_values {
            line.side_effect.get_or_insert_with(|| "evaluating a variable's value, which can run a command".into());
            if line.holds_code {
                line.doubt("it evaluates a value that may hold a command");
            }
        }
        line
    }

    /// A command as written, and those that it runs in turn.
    pub fn through<'a>(&'a self, command: &'a Command) -> impl Iterator<Item = &'a Command> {
        let inner = self.commands[command.index + 1..].iter().take_while(|inner| inner.origin != Origin::Spelt);
        [command].into_iter().chain(inner)
    }

    fn doubt(&mut self, why: impl Into<Doubt>) {
        self.doubt.get_or_insert_with(|| why.into());
    }

    fn afford(&mut self, size: usize, place: Place) -> bool {
        self.spent += size + 16;
        let affordable = self.spent <= MAX_EXPANDED && place.depth <= MAX_WRAPPING;
        if !affordable {
            self.doubt("it nests or expands too far");
        }
        affordable
    }

    fn script(&mut self, text: &str, place: Place) {
        if !self.afford(text.len(), place) {
            return;
        }
        let mut lexed = Lexed::default();
        if let Err(why) = lexed.read(text) {
            self.doubt(why);
        }
        if lexed.bash_only && !place.bash {
            self.doubt("it gives another shell syntax that is particular to bash");
        }
        self.evaluates_values |= lexed.evaluates_values;
        self.holds_code |= lexed.words.iter().any(Word::holds_code);
        if place.origin == Origin::Spelt {
            self.side_effect = lexed.side_effect.take();
        }
        for tokens in &lexed.scripts {
            match grammar::simple_commands(tokens) {
                Some(commands) => commands.iter().for_each(|words| self.simple_command(words, &lexed.words, place)),
                None => self.doubt("it is not valid shell syntax"),
            }
        }
    }

    fn simple_command(&mut self, indices: &[usize], words: &[Word], place: Place) {
        let (mut variables, mut arguments, mut input) = (Vec::new(), Vec::new(), None);
        for word in indices.iter().filter_map(|&index| words.get(index)) {
            match word.role {
                Role::Assignment => variables.push(word.unsplit()),
                Role::InputText => input = Some(word.unsplit()),
                Role::InputFile => input = None,
                Role::Other => {}
                Role::Argument => {
                    for argument in word.expand() {
                        if !self.afford(argument.symbols().len(), place) {
                            return;
                        }
                        arguments.push(argument);
                    }
                }
            }
        }
        if !(variables.is_empty() && arguments.is_empty()) {
            self.command(&arguments, Place { input: input.as_ref(), variables: &variables, ..place });
        }
    }

    fn command(&mut self, arguments: &[Argument], place: Place) {
        let size = arguments.iter().chain(place.variables).map(|argument| argument.symbols().len() + 1).sum();
        if !self.afford(size, place) {
            return;
        }
        place.variables.iter().for_each(|variable| self.sets(variable));
        let Some(program) = arguments.first() else { return self.record(arguments, place) };
        let Some(name) = program.program_name() else {
            return self.doubt(format!("the program `{program}` is known only once it runs"));
        };
        self.record(arguments, place);
        let origin = place.origin.max(Origin::Wrapped);
        self.look_through(&name, arguments, Place { origin, depth: place.depth + 1, ..place });
    }

    fn record(&mut self, arguments: &[Argument], place: Place) {
        self.commands.push(Command {
            variables: place.variables.to_vec(),
            text: arguments.iter().map(Argument::symbols).collect::<Vec<_>>().join(&Symbol::Gap),
            folder_length: arguments.first().map_or(0, Argument::folder_length),
            origin: place.origin,
            index: self.commands.len(),
        });
    }
}

impl Command {
    pub fn is_spelt(&self) -> bool {
        self.origin == Origin::Spelt
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables = self.variables.iter().flat_map(|it| it.symbols().iter().chain(&[Symbol::Gap]));
        f.write_str(word::excerpt(variables.chain(&self.text)).trim_end())
    }
}
