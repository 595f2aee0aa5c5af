//! Reads one word: its quotes, and the expansions in it, any of which may hold further scripts.

use super::Doubt;
use super::lexer::Lexed;
use super::word::{Atom, Role, Word};

/// Substitutions and expansions, one inside another.
const MAX_DEPTH: usize = 24;

/// A position in some shell text.
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    pub found: &'a mut Lexed,
    depth: usize,
}

/// What surrounds an expansion.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Word,
    DoubleQuotes,
    /// A here-document, `${…}` or arithmetic.
    Other,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, depth: usize, found: &'a mut Lexed) -> Self {
        Self { rest: text, found, depth }
    }

    /// The next character. Bash drops a backslash and newline before it looks for any token.
    pub fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches("\\\n");
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek();
        self.next_raw()
    }

    fn next_raw(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    pub fn raw_line(&mut self) -> &'a str {
        let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
        self.rest = rest;
        line
    }

    pub fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.peek();
        let start = self.rest;
        let found = text.chars().all(|wanted| self.next() == Some(wanted));
        if !found {
            self.rest = start;
        }
        found
    }

    pub fn eat_any(&mut self, options: &[&'static str]) -> Option<&'static str> {
        options.iter().copied().find(|option| self.eat(option))
    }

    fn eat_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|c| wanted(*c)).and_then(|_| self.next())).collect()
    }

    pub fn skip_blanks_and_comment(&mut self) {
        self.eat_while(|c| c == ' ' || c == '\t');
        if self.peek() == Some('#') {
            self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
        }
    }

    pub fn at_word(&mut self) -> bool {
        match self.peek() {
            Some('<' | '>') => self.rest[1..].trim_start_matches("\\\n").starts_with('('),
            Some(' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')') | None => false,
            Some(_) => true,
        }
    }

    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Doubt>) -> Result<T, Doubt> {
        if self.depth >= MAX_DEPTH {
            return Err("it nests too deeply".into());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn word(&mut self) -> Result<Word, Doubt> {
        let mut word = Word::default();
        while self.at_word() {
            match self.next() {
                Some('\\') => word.atoms.push(Atom::Quoted(self.next_raw().unwrap_or('\\'))),
                Some('\'') => {
                    word.atoms.push(Atom::Quote);
                    word.atoms.extend(self.single_quoted()?.chars().map(Atom::Quoted));
                }
                Some('"') => self.double_quoted(&mut word.atoms)?,
                Some('<' | '>') => {
                    self.next();
                    self.deeper(|inner| inner.script(true))?;
                    word.atoms.push(Atom::Value { splits: false });
                }
                Some(c @ ('$' | '`')) => self.expansion(c, Within::Word, &mut word.atoms)?,
                Some('=') => {
                    word.atoms.push(Atom::Plain('='));
                    if self.peek() == Some('(') && word.is_assignment() {
                        self.deeper(Self::array)?;
                        word.atoms.push(Atom::Value { splits: false });
                    }
                }
                other => word.atoms.extend(other.map(Atom::Plain)),
            }
        }
        Ok(word)
    }

    /// Reads the `(…)` of an array's assignment.
    fn array(&mut self) -> Result<(), Doubt> {
        self.next();
        loop {
            self.skip_blanks_and_comment();
            if self.at_word() {
                let word = self.word()?;
                if word.opens_subscript() || word.atoms == [Atom::Plain('[')] {
                    return Err("a subscript spans words".into());
                }
                self.found.evaluates_values |= word.atoms.first() == Some(&Atom::Plain('['));
                self.found.words.push(Word { role: Role::Other, ..word });
            } else if self.eat(")") && !self.at_word() {
                return Ok(());
            } else if !self.eat("\n") {
                return Err("an array is not closed in a way that the rules can follow".into());
            }
        }
    }

    fn single_quoted(&mut self) -> Result<&'a str, Doubt> {
        let (text, rest) = self.rest.split_once('\'').ok_or("a ' is never closed")?;
        self.rest = rest;
        Ok(text)
    }

    fn double_quoted(&mut self, atoms: &mut Vec<Atom>) -> Result<(), Doubt> {
        atoms.push(Atom::Quote);
        loop {
            match self.next().ok_or("a \" is never closed")? {
                '"' => return Ok(()),
                '\\' if self.rest.starts_with(['$', '`', '"', '\\']) => atoms.extend(self.next_raw().map(Atom::Quoted)),
                c @ ('$' | '`') => self.expansion(c, Within::DoubleQuotes, atoms)?,
                c => atoms.push(Atom::Quoted(c)),
            }
        }
    }

    /// Reads the body of a here-document in which expansions happen.
    pub fn expanded_text(&mut self, text: &str) -> Result<Vec<Atom>, Doubt> {
        let mut body = Cursor::new(text, self.depth, self.found);
        let mut atoms = Vec::new();
        while let Some(c) = body.next() {
            match c {
                '\\' if body.rest.starts_with(['$', '`', '\\']) => atoms.extend(body.next_raw().map(Atom::Quoted)),
                '$' | '`' => body.expansion(c, Within::Other, &mut atoms)?,
                c => atoms.push(Atom::Quoted(c)),
            }
        }
        Ok(atoms)
    }

    /// Reads what follows a `$` or a backquote.
    fn expansion(&mut self, opener: char, within: Within, atoms: &mut Vec<Atom>) -> Result<(), Doubt> {
        let start = self.rest;
        // Even in quotes, `$@` and `${list[@]}` give several words.
        let mut splits = within == Within::Word;
        if opener == '`' {
            self.deeper(|inner| inner.backquoted(within))?;
        } else if self.eat("((") {
            self.deeper(|inner| inner.arithmetic('(', ')'))?;
        } else if self.eat("[") {
            self.found.bash_only = true;
            self.deeper(|inner| inner.arithmetic('[', ']'))?;
        } else if self.eat("(") {
            self.deeper(|inner| inner.script(true))?;
        } else if self.eat("{") {
            self.deeper(Self::parameter)?;
            splits |= self.since(start).contains(['@', '!']);
        } else if within == Within::Word && self.eat("'") {
            atoms.push(Atom::Quote);
            atoms.extend(self.ansi_c_quoted()?.chars().map(Atom::Quoted));
            return Ok(());
        } else if within == Within::Word && self.eat("\"") {
            return self.double_quoted(atoms);
        } else if self.peek().is_some_and(|c| c.is_ascii_digit() || "@*#?-$!".contains(c)) {
            splits |= self.next() == Some('@');
            if within != Within::Word && self.since(start) == "$" && matches!(self.peek(), Some('(' | '{' | '[')) {
                return Err("`$$` runs into a bracket".into());
            }
        } else if self.eat_while(|c| c.is_ascii_alphanumeric() || c == '_').is_empty() {
            atoms.push(Atom::Quoted('$'));
            return Ok(());
        }
        atoms.push(Atom::Value { splits });
        Ok(())
    }

    fn backquoted(&mut self, within: Within) -> Result<(), Doubt> {
        let mut script = String::new();
        loop {
            match self.next().ok_or("a ` is never closed")? {
                '`' => return Cursor::new(&script, self.depth, self.found).script(false),
                '\\' => match (self.next_raw(), within) {
                    (Some(c @ ('$' | '`' | '\\')), _) | (Some(c @ '"'), Within::DoubleQuotes) => script.push(c),
                    (Some('"'), Within::Other) => return Err("it nests quotes in backquotes".into()),
                    (other, _) => script.extend(['\\'].into_iter().chain(other)),
                },
                c => script.push(c),
            }
        }
    }

    /// Reads the rest of `${…}`.
    fn parameter(&mut self) -> Result<(), Doubt> {
        let indirect = self.eat("!");
        let length = self.eat("#");
        let name = self.eat_while(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.is_empty() && self.eat_any(&["@", "*", "?", "-", "$", "!"]).is_none() && !indirect && !length {
            return Err("a `${` has no variable's name".into());
        }
        let whole_array = self.eat_any(&["[@]", "[*]"]).is_some();
        let head: String = self.rest.chars().take_while(|c| *c != '}').take(64).collect();
        if head.starts_with("@P") || head.contains("]@P") || head.contains("\\\n") {
            return Err("it expands a value as a prompt, which can run a command".into());
        }
        let is_slice = head.starts_with(':') && !head[1..].starts_with(['-', '=', '?', '+']);
        let has_operands = head.len() >= 64 || head.contains(|c: char| !c.is_ascii_digit() && !"[]: -".contains(c));
        self.found.evaluates_values |=
            (indirect && !whole_array) || ((is_slice || head.starts_with('[')) && has_operands);
        if head.starts_with('=') || head.starts_with(":=") {
            self.found.does(|| format!("setting {name}"));
        }
        let mut word = Word::default();
        loop {
            let quoted = match self.next().ok_or("a `${` is never closed")? {
                '}' => break,
                '\'' => self.single_quoted()?.to_owned(),
                '$' if self.eat("'") => self.ansi_c_quoted()?,
                '<' | '>' if self.peek() == Some('(') => return Err("a `${…}` holds a process substitution".into()),
                c => {
                    self.inner_piece(c, &mut word.atoms)?;
                    continue;
                }
            };
            // Whether these quotes quote depends on the operator, on outer quotes and on the version of bash.
            if quoted.contains(['$', '`', '"', '\'', '}', '\\', '(']) {
                return Err("it nests quotes in a `${…}`".into());
            }
        }
        self.found.words.push(word);
        Ok(())
    }

    /// Reads what starts with `c` inside `${…}` or arithmetic.
    fn inner_piece(&mut self, c: char, atoms: &mut Vec<Atom>) -> Result<(), Doubt> {
        match c {
            '\\' => atoms.extend(self.next_raw().map(Atom::Quoted)),
            '"' => {
                let start = self.rest;
                self.double_quoted(atoms)?;
                // Inside outer quotes, bash removes these and a backslash before it looks for substitutions.
                let text = self.since(start);
                if text.contains("$\\") || text.ends_with("$\"") || (text.contains('`') && text.contains('\\')) {
                    return Err("it nests quotes in an expansion".into());
                }
            }
            '$' if self.peek() == Some('"') => return Err("it nests quotes in an expansion".into()),
            '$' | '`' => self.expansion(c, Within::Other, atoms)?,
            c => atoms.push(Atom::Quoted(c)),
        }
        Ok(())
    }

    /// Reads the rest of `((…))`, `$((…))` or `$[…]`.
    pub fn arithmetic(&mut self, open: char, close: char) -> Result<(), Doubt> {
        let unclear = || Doubt::from("a `((` may be arithmetic or a subshell");
        let (start, mut word, mut depth) = (self.rest, Word::default(), 1);
        while depth > 0 {
            match self.next().ok_or_else(unclear)? {
                '\'' | '\\' => return Err(unclear()),
                c if c == open => depth += 1,
                c if c == close => depth -= 1,
                c => self.inner_piece(c, &mut word.atoms)?,
            }
        }
        // Bash decides by counting brackets, even those inside a substitution.
        let text = self.since(start);
        if text.matches(open).count() + 1 != text.matches(close).count() || (open == '(' && !self.eat(")")) {
            return Err(unclear());
        }
        self.found.evaluates_values |= text.contains(|c: char| c.is_alphabetic() || "_$`".contains(c));
        self.found.words.push(word);
        Ok(())
    }

    /// Reads and decodes the rest of `$'…'`.
    fn ansi_c_quoted(&mut self) -> Result<String, Doubt> {
        self.found.bash_only = true;
        let mut text = String::new();
        loop {
            match self.next_raw().ok_or("a ' is never closed")? {
                '\'' => return Ok(text),
                '\\' => text.push(self.escape().ok_or("a `$'…'` holds an unusual escape")?),
                c => text.push(c),
            }
        }
    }

    /// Decodes one escape. A NUL would cut the word short, and a byte past ASCII is no character.
    fn escape(&mut self) -> Option<char> {
        let (radix, most) = match self.rest.chars().next()? {
            '0'..='7' => (8, 3),
            _ => match self.next_raw()? {
                'x' => (16, 2),
                'u' => (16, 4),
                'U' => (16, 8),
                c => {
                    return "abeEfnrtv\\'\"?".find(c).map(|at| char::from(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[at]));
                }
            },
        };
        let (digits, rest) = self.rest.split_at(self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|code| *code > 0 && (*code < 128 || most > 3))?.try_into().ok()
    }
}
