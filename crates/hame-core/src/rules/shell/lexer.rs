//! Splits a script into operators, keywords and words as bash does, and gives up where bash's reading is unclear.

use super::Doubt;
use super::expansion::Cursor;
use super::grammar::Token;
use super::word::{Atom, Role, Word};

/// The parser recurses for each compound command.
const MAX_COMPOUND_DEPTH: usize = 24;
const MAX_TOKENS: usize = 100_000;

/// Longest first, so that the first match is the right one.
const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "&>>", "<<", "<&", "<>", ">>", ">&", ">|", "&>", "<", ">"];
const OPERATORS: [&str; 12] = [";;&", ";;", ";&", "&&", "||", "|&", ";", "&", "|", "(", ")", "\n"];
const KEYWORDS: [&str; 15] =
    ["if", "then", "elif", "else", "fi", "while", "until", "for", "do", "done", "case", "esac", "{", "}", "function"];

/// All that was found in a line, at any depth.
#[derive(Debug, Default)]
pub(super) struct Lexed {
    /// The tokens of the line itself and of each substitution in it.
    pub scripts: Vec<Vec<Token>>,
    pub words: Vec<Word>,
    pub side_effect: Option<String>,
    pub evaluates_values: bool,
    /// Whether it uses syntax in which a plain POSIX shell would find other commands.
    pub bash_only: bool,
    tokens: usize,
}

impl Lexed {
    pub fn read(&mut self, text: &str) -> Result<(), Doubt> {
        if text.contains('\0') {
            return Err("it holds a NUL character".into());
        }
        Cursor::new(text, 0, self).script(false)?;
        // The line itself is finished last, but a reason should name its commands first.
        self.scripts.rotate_right(1);
        Ok(())
    }

    pub fn does(&mut self, effect: impl FnOnce() -> String) {
        self.side_effect.get_or_insert_with(effect);
    }
}

/// What the next word would be. Only some places know keywords.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Expect {
    #[default]
    Command,
    /// After an assignment or a redirection, and before the program.
    Program,
    Argument,
    FunctionName,
    LoopVariable,
    LoopIn,
    CaseSubject,
    CaseIn,
    FirstPattern,
    Pattern,
}

struct HereDocument {
    word: usize,
    end: String,
    strips_tabs: bool,
    expands: bool,
}

/// One script or substitution in the course of being read.
#[derive(Default)]
struct Script {
    tokens: Vec<Token>,
    expect: Expect,
    parentheses: usize,
    compounds: usize,
    here_documents: Vec<HereDocument>,
}

impl Cursor<'_> {
    /// Reads to the end of the text or, in a substitution, past its `)`.
    pub fn script(&mut self, in_substitution: bool) -> Result<(), Doubt> {
        let mut script = Script::default();
        loop {
            self.skip_blanks_and_comment();
            self.found.tokens += 1;
            if self.found.tokens > MAX_TOKENS {
                return Err(format!("it has more than {MAX_TOKENS} words"));
            }
            if script.compounds + script.parentheses > MAX_COMPOUND_DEPTH {
                return Err("it nests too deeply".into());
            }
            let in_pattern = matches!(script.expect, Expect::FirstPattern | Expect::Pattern);
            match self.peek() {
                None if in_substitution => return Err("a `(` is never closed".into()),
                None => break,
                Some(')') if in_substitution && script.parentheses == 0 && !in_pattern => {
                    self.next();
                    break;
                }
                Some(_) => {}
            }
            if matches!(script.expect, Expect::Command | Expect::LoopVariable) && self.eat("((") {
                self.found.bash_only = true;
                self.arithmetic('(', ')')?;
                self.commandless(&mut script);
            } else if self.at_word() {
                self.word_token(&mut script)?;
            } else if let Some(operator) = self.eat_any(&REDIRECTIONS) {
                self.redirection(operator, None, &mut script)?;
            } else if let Some(operator) = self.eat_any(&OPERATORS) {
                script.operator(operator);
                if operator == "\n" {
                    for document in std::mem::take(&mut script.here_documents) {
                        self.here_document(&document, in_substitution)?;
                    }
                }
            }
        }
        if !script.here_documents.is_empty() {
            return Err("a here-document has no body".into());
        }
        self.found.scripts.push(script.tokens);
        Ok(())
    }

    fn store(&mut self, mut word: Word, role: Role) -> Token {
        word.role = role;
        self.found.words.push(word);
        Token::Word(self.found.words.len() - 1)
    }

    /// Stands in for `((…))` or `[[…]]`, whose substitutions have been found and which run nothing else.
    fn commandless(&mut self, script: &mut Script) {
        let nothing = self.store(Word::default(), Role::Other);
        if script.expect == Expect::LoopVariable {
            script.tokens.push(nothing);
            script.expect = Expect::LoopIn;
        } else {
            script.tokens.extend([Token::Operator("("), nothing, Token::Operator(")")]);
        }
    }

    fn word_token(&mut self, script: &mut Script) -> Result<(), Doubt> {
        let start = self.rest;
        let word = self.word()?;
        if !script.here_documents.is_empty() && self.since(start).contains('\n') {
            return Err("a word spans lines before a here-document's body".into());
        }
        let plain = word.plain().unwrap_or_default();
        if matches!(self.peek(), Some('<' | '>')) {
            let is_variable =
                word.atoms.first() == Some(&Atom::Plain('{')) && word.atoms.ends_with(&[Atom::Plain('}')]);
            if is_variable {
                return Err("it keeps a file descriptor in a variable".into());
            }
            if let Some(descriptor) =
                plain.parse::<i32>().ok().filter(|_| plain.starts_with(|c: char| c.is_ascii_digit()))
                && let Some(operator) = self.eat_any(&REDIRECTIONS)
            {
                return self.redirection(operator, Some(descriptor), script);
            }
        }
        if self.keyword(&plain, script)? {
            return Ok(());
        }
        let before_program = matches!(script.expect, Expect::Command | Expect::Program);
        if before_program && word.opens_subscript() {
            return Err("a subscript spans words".into());
        }
        let (role, expect) = match script.expect {
            _ if before_program && word.is_assignment() => (Role::Assignment, Expect::Program),
            Expect::Command | Expect::Program | Expect::Argument => (Role::Argument, Expect::Argument),
            Expect::FunctionName => (Role::Other, Expect::Command),
            Expect::LoopVariable => {
                // The variables that change what a command does, such as PATH, are in capitals.
                if !plain.contains(|c: char| c.is_ascii_lowercase()) {
                    self.found.does(|| format!("setting {}", word.unsplit()));
                }
                (Role::Other, Expect::LoopIn)
            }
            Expect::CaseSubject => (Role::Other, Expect::CaseIn),
            Expect::FirstPattern | Expect::Pattern => (Role::Other, Expect::Pattern),
            Expect::LoopIn | Expect::CaseIn => return Err("it is not valid shell syntax".into()),
        };
        script.expect = expect;
        script.tokens.push(self.store(word, role));
        Ok(())
    }

    /// Takes `text` as a keyword, if it is one in this place.
    fn keyword(&mut self, text: &str, script: &mut Script) -> Result<bool, Doubt> {
        let keyword = match (script.expect, text) {
            (Expect::LoopIn | Expect::CaseIn, "in") => "in",
            (Expect::LoopIn, "do") => "do",
            (Expect::FirstPattern, "esac") => "esac",
            (Expect::Command, "select") => "for",
            // These change how the next command runs, but not what it is.
            (Expect::Command, "!" | "coproc") => return Ok(true),
            (Expect::Command, "time") => {
                self.skip_blanks_and_comment();
                // With options, it is left to be looked through like the program of the same name.
                return Ok(self.eat("-p ") && !self.rest.trim_start().starts_with('-') || self.peek() != Some('-'));
            }
            (Expect::Command, "[[") => {
                self.conditional()?;
                self.commandless(script);
                return Ok(true);
            }
            (Expect::Command, _) => match KEYWORDS.iter().find(|keyword| **keyword == text) {
                Some(keyword) => keyword,
                None => return Ok(false),
            },
            _ => return Ok(false),
        };
        script.keyword(keyword);
        Ok(true)
    }

    /// Reads the rest of `[[ … ]]`.
    fn conditional(&mut self) -> Result<(), Doubt> {
        self.found.bash_only = true;
        let mut depth = 0;
        loop {
            while self.eat_any(&[" ", "\t"]).is_some() {}
            if self.at_word() && self.peek() != Some('#') {
                let word = self.word()?;
                match word.plain().as_deref() {
                    Some("]]") if depth == 0 => return Ok(()),
                    Some("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" | "-v") => self.found.evaluates_values = true,
                    _ => {}
                }
                self.store(word, Role::Other);
                continue;
            }
            match self.eat_any(&["&&\n", "||\n", "&&", "|", "<", ">", "(", ")"]) {
                Some("(") => depth += 1,
                Some(")") => depth -= 1,
                Some(_) => {}
                None => return Err("a `[[` test is not closed in a way that the rules can follow".into()),
            }
        }
    }

    fn redirection(&mut self, operator: &str, descriptor: Option<i32>, script: &mut Script) -> Result<(), Doubt> {
        self.found.bash_only |= operator.starts_with('&') || descriptor.is_some_and(|number| number > 9);
        self.skip_blanks_and_comment();
        if !self.at_word() {
            return Err(format!("`{operator}` has nothing after it"));
        }
        let start = self.rest;
        // After `>&`, a dash is a word by itself, and what follows it may be the program.
        let closes = operator.ends_with('&') && self.eat("-");
        let word = if closes { Word { atoms: vec![Atom::Plain('-')], role: Role::Other } } else { self.word()? };
        let target = word.unsplit();
        let literal = target.literal();
        if matches!(operator, "<<" | "<<-") {
            let end = literal.filter(|_| !self.since(start).contains(['$', '\n']));
            script.here_documents.push(HereDocument {
                word: self.found.words.len(),
                end: end.ok_or("a here-document's end marker is not plain text")?,
                strips_tabs: operator == "<<-",
                expands: word.plain().is_some(),
            });
        } else if operator != "<<<" {
            let text = literal.as_deref().unwrap_or("?");
            let is_descriptor = operator.ends_with('&') && text.chars().all(|c| c.is_ascii_digit() || c == '-');
            let is_harmless = is_descriptor || matches!(text, "/dev/null" | "/dev/stdout" | "/dev/stderr");
            // Bash expands the target of `>&` a second time.
            self.found.evaluates_values |= operator == ">&" && !is_harmless;
            if !is_harmless && (operator.contains('>') || target.known_start().starts_with("/dev/")) {
                self.found.does(|| format!("the redirection `{operator} {target}`"));
            }
        }
        let role = match descriptor.unwrap_or(i32::from(!operator.starts_with('<'))) {
            0 if operator.starts_with("<<") => Role::InputText,
            0 => Role::InputFile,
            _ => Role::Other,
        };
        script.tokens.extend([Token::Operator("<"), self.store(word, role)]);
        if script.expect == Expect::Command {
            script.expect = Expect::Program;
        }
        Ok(())
    }

    fn here_document(&mut self, document: &HereDocument, in_substitution: bool) -> Result<(), Doubt> {
        let mut body = String::new();
        loop {
            if self.rest.is_empty() {
                return Err("a here-document never ends".into());
            }
            let mut whole = self.raw_line().to_owned();
            let mut backslashes = whole.len() - whole.trim_end_matches('\\').len();
            while document.expands && backslashes % 2 == 1 {
                whole.pop();
                let more = self.raw_line();
                backslashes = more.len() - more.trim_end_matches('\\').len();
                whole.push_str(more);
            }
            let line = if document.strips_tabs { whole.trim_start_matches('\t') } else { &whole };
            if line == document.end || whole == document.end {
                break;
            }
            if in_substitution && line.strip_prefix(&document.end).is_some_and(|rest| rest.contains(')')) {
                return Err("a here-document ends on the same line as its substitution".into());
            }
            body.extend([line, "\n"]);
        }
        self.found.words[document.word].atoms =
            if document.expands { self.expanded_text(&body)? } else { body.chars().map(Atom::Quoted).collect() };
        Ok(())
    }
}

impl Script {
    fn operator(&mut self, operator: &'static str) {
        self.expect = match (operator, self.expect) {
            ("\n", waiting @ (Expect::LoopIn | Expect::CaseIn | Expect::FirstPattern)) => waiting,
            ("(" | "|", Expect::FirstPattern | Expect::Pattern) => Expect::Pattern,
            (")", Expect::FirstPattern | Expect::Pattern) => Expect::Command,
            (";;" | ";&" | ";;&", _) => Expect::FirstPattern,
            ("(", _) => {
                self.parentheses += 1;
                Expect::Command
            }
            (")", _) => {
                self.parentheses = self.parentheses.saturating_sub(1);
                Expect::Command
            }
            _ => Expect::Command,
        };
        self.tokens.push(Token::Operator(operator));
    }

    fn keyword(&mut self, keyword: &'static str) {
        match keyword {
            "if" | "while" | "until" | "for" | "case" | "{" => self.compounds += 1,
            "fi" | "done" | "esac" | "}" => self.compounds = self.compounds.saturating_sub(1),
            _ => {}
        }
        self.expect = match keyword {
            "for" => Expect::LoopVariable,
            "case" => Expect::CaseSubject,
            "function" => Expect::FunctionName,
            "in" if self.expect == Expect::CaseIn => Expect::FirstPattern,
            "in" => Expect::Argument,
            _ => Expect::Command,
        };
        self.tokens.push(Token::Keyword(keyword));
    }
}
