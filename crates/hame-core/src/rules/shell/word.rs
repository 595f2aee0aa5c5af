//! A shell word once its quotes are gone, and the arguments that it expands to.

use std::fmt;

/// Brace expansion past either of these gives an unknown value.
const MAX_BRACE_WORDS: usize = 256;
const MAX_BRACE_LENGTH: usize = 1024;

/// A word of the line.
#[derive(Clone, Debug, Default)]
pub(super) struct Word {
    pub atoms: Vec<Atom>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Atom {
    Plain(char),
    Quoted(char),
    /// Where quotes open. It keeps `''` a word, and `i''f` from being a keyword.
    Quote,
    /// An expansion, which may or may not split into several words.
    Value {
        splits: bool,
    },
}

/// What a word is to its command.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Role {
    Argument,
    Assignment,
    /// A here-document or here-string on standard input.
    InputText,
    /// Any other redirection of standard input.
    InputFile,
    #[default]
    Other,
}

/// One argument of a command, as far as it is known.
#[derive(Clone, Debug)]
pub(in crate::rules) struct Argument {
    symbols: Vec<Symbol>,
    /// Whether a variable or a substitution may turn it into any number of arguments.
    pub(super) splits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::rules) enum Symbol {
    Char(char),
    /// The gap between two arguments.
    Gap,
    /// Text that is known only once the line runs.
    Unknown,
}

/// Whether a word starts with `NAME=`, `NAME+=` or `NAME[…]=`. `None` stands for anything quoted or expanded.
pub(in crate::rules) fn is_assignment(chars: impl Iterator<Item = Option<char>>) -> bool {
    let mut chars = chars.peekable();
    if chars.next_if(|c| c.is_some_and(|c| c.is_ascii_alphabetic() || c == '_')).is_none() {
        return false;
    }
    while chars.next_if(|c| c.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_')).is_some() {}
    let mut depth = usize::from(chars.next_if_eq(&Some('[')).is_some());
    while depth > 0 {
        match chars.next() {
            Some(Some('[')) => depth += 1,
            Some(Some(']')) => depth -= 1,
            Some(_) => {}
            None => return false,
        }
    }
    chars.next_if_eq(&Some('+'));
    chars.next() == Some(Some('='))
}

/// The start of some text, short enough for a reason.
pub(super) fn excerpt<'a>(symbols: impl IntoIterator<Item = &'a Symbol>) -> String {
    let mut chars = symbols.into_iter().map(|symbol| match symbol {
        Symbol::Char(c) if !c.is_control() => *c,
        Symbol::Char(_) | Symbol::Gap => ' ',
        Symbol::Unknown => '…',
    });
    let mut text: String = chars.by_ref().take(120).collect();
    text.extend(chars.next().map(|_| '…'));
    text
}

impl Word {
    fn plain_chars(&self) -> impl Iterator<Item = Option<char>> {
        self.atoms.iter().map(|atom| if let Atom::Plain(c) = atom { Some(*c) } else { None })
    }

    /// Its text, if none of it is quoted or expanded.
    pub fn plain(&self) -> Option<String> {
        self.plain_chars().collect()
    }

    pub fn is_assignment(&self) -> bool {
        is_assignment(self.plain_chars())
    }

    /// Whether it opens a subscript that it does not close. Before a command, bash reads on to the `]`.
    pub fn opens_subscript(&self) -> bool {
        let name = self.plain_chars().take_while(|c| c.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_')).count();
        let mut depth = 0;
        let closes = |atom: &Atom| {
            depth += i32::from(*atom == Atom::Plain('[')) - i32::from(*atom == Atom::Plain(']'));
            depth == 0
        };
        self.atoms.len() > 1
            && self.atoms.get(name) == Some(&Atom::Plain('['))
            && !self.atoms[name..].iter().any(closes)
    }

    /// Whether it has a literal backquote, or a literal `$` that could be made the start of a substitution.
    pub fn holds_code(&self) -> bool {
        let literal = |at: usize| match self.atoms.get(at) {
            Some(Atom::Plain(c) | Atom::Quoted(c)) => Some(*c),
            _ => None,
        };
        (0..self.atoms.len()).any(|at| match literal(at) {
            Some('$') => !literal(at + 1).is_some_and(char::is_alphanumeric),
            other => other == Some('`'),
        })
    }

    /// The word where braces and globs mean nothing, as in an assignment.
    pub fn unsplit(&self) -> Argument {
        let symbol = |atom: &Atom| match atom {
            Atom::Plain(c) | Atom::Quoted(c) => Some(Symbol::Char(*c)),
            Atom::Quote => None,
            Atom::Value { .. } => Some(Symbol::Unknown),
        };
        Argument { symbols: self.atoms.iter().filter_map(symbol).collect(), splits: false }
    }

    /// The arguments that it gives, with braces expanded and globs unknown.
    pub fn expand(&self) -> Vec<Argument> {
        let (mut done, mut pending) = (Vec::new(), vec![self.atoms.clone()]);
        while let Some(atoms) = pending.pop() {
            let may_expand = atoms.contains(&Atom::Plain('{')) && atoms.contains(&Atom::Plain('}'));
            if may_expand && (atoms.len() > MAX_BRACE_LENGTH || done.len() + pending.len() > MAX_BRACE_WORDS) {
                return vec![Argument::unknown()];
            }
            match if may_expand { expand_braces(&atoms) } else { Braces::None } {
                Braces::Words(words) => pending.extend(words.into_iter().rev()),
                Braces::Unclear => return vec![Argument::unknown()],
                Braces::None => done.push(atoms),
            }
        }
        done.iter().filter(|atoms| !atoms.is_empty()).map(|atoms| with_globs_unknown(atoms)).collect()
    }
}

enum Braces {
    None,
    Words(Vec<Vec<Atom>>),
    Unclear,
}

/// Expands the first group of braces.
fn expand_braces(atoms: &[Atom]) -> Braces {
    let Some(open) = atoms.iter().position(|atom| *atom == Atom::Plain('{')) else { return Braces::None };
    let is_range = |atoms: &[Atom]| atoms.windows(2).any(|pair| pair == [Atom::Plain('.'); 2]);
    let (mut depth, mut cuts) = (0, vec![open]);
    for (at, atom) in atoms.iter().enumerate().skip(open) {
        match atom {
            Atom::Plain('{') => depth += 1,
            Atom::Plain(',') if depth == 1 => cuts.push(at),
            Atom::Plain('}') if depth > 1 => depth -= 1,
            Atom::Plain('}') => {
                cuts.push(at);
                let with = |middle: &[Atom]| [&atoms[..open], middle, &atoms[at + 1..]].concat();
                if cuts.len() > 2 {
                    return Braces::Words(cuts.windows(2).map(|cut| with(&atoms[cut[0] + 1..cut[1]])).collect());
                }
                break;
            }
            _ => {}
        }
    }
    // Ranges are not worked out, and bash has its own ideas about which of several odd braces pair up.
    let rest = &atoms[open..];
    let last = rest.iter().rposition(|atom| *atom == Atom::Plain('}')).unwrap_or(0);
    if rest[..last].contains(&Atom::Plain(',')) || is_range(&rest[..last]) { Braces::Unclear } else { Braces::None }
}

fn with_globs_unknown(atoms: &[Atom]) -> Argument {
    let last_bracket = atoms.iter().rposition(|atom| *atom == Atom::Plain(']')).unwrap_or(0);
    let (mut symbols, mut at) = (Vec::with_capacity(atoms.len()), 0);
    while let Some(atom) = atoms.get(at) {
        match atom {
            Atom::Plain('[') if at < last_bracket => {
                symbols.push(Symbol::Unknown);
                at = last_bracket;
            }
            Atom::Plain('*' | '?') | Atom::Value { .. } => symbols.push(Symbol::Unknown),
            Atom::Plain(c) | Atom::Quoted(c) => symbols.push(Symbol::Char(*c)),
            Atom::Quote => {}
        }
        at += 1;
    }
    Argument { symbols, splits: atoms.contains(&Atom::Value { splits: true }) }
}

impl Argument {
    /// Any number of arguments, of which nothing is known.
    pub(super) fn unknown() -> Self {
        Self { symbols: vec![Symbol::Unknown], splits: true }
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// Its text, if all of it is known.
    pub(super) fn literal(&self) -> Option<String> {
        (!self.symbols.contains(&Symbol::Unknown)).then(|| self.known_start())
    }

    /// Its text up to the first unknown part.
    pub(super) fn known_start(&self) -> String {
        self.symbols.iter().map_while(|symbol| if let Symbol::Char(c) = symbol { Some(*c) } else { None }).collect()
    }

    pub(super) fn is(&self, text: &str) -> bool {
        self.symbols.iter().copied().eq(text.chars().map(Symbol::Char))
    }

    /// Its text as shell code, with a variable standing for each unknown part.
    pub(super) fn as_code(&self) -> String {
        self.symbols.iter().fold(String::new(), |mut code, symbol| {
            match symbol {
                Symbol::Char(c) => code.push(*c),
                _ => code.push_str("${_}"),
            }
            code
        })
    }

    /// The same with something unknown in place of `marker`, as `xargs -I` and `find -exec` make it.
    pub(super) fn filled_in(&self, marker: &str) -> Self {
        // No line holds a NUL, so it is free to mark the unknown parts.
        let text: String = self.symbols.iter().map(|it| if let Symbol::Char(c) = it { *c } else { '\0' }).collect();
        let symbol = |c| if c == '\0' { Symbol::Unknown } else { Symbol::Char(c) };
        Self { symbols: text.replace(marker, "\0").chars().map(symbol).collect(), splits: self.splits }
    }

    /// What follows its first `count` characters.
    pub(super) fn after(&self, count: usize) -> Self {
        Self { symbols: self.symbols.get(count..).unwrap_or_default().to_vec(), splits: self.splits }
    }

    pub(super) fn folder_length(&self) -> usize {
        self.symbols.iter().rposition(|symbol| *symbol == Symbol::Char('/')).map_or(0, |slash| slash + 1)
    }

    /// As a command's first word, the program's name without its folder, if that is known.
    pub(super) fn program_name(&self) -> Option<String> {
        self.after(self.folder_length()).literal().filter(|name| !self.splits && !name.starts_with('~'))
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&self.symbols))
    }
}
