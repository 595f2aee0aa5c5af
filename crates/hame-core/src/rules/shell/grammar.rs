//! Checks tokens against bash's grammar, and lists the simple commands among them.
//!
//! The lexer has bounded how deeply they nest, and has written every redirection as `<` and a word.

/// What the lexer hands over. Words go by number, so the parser never reads their text a second time, differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Operator(&'static str),
    Keyword(&'static str),
    Word(usize),
}

use Token::{Keyword, Operator, Word};

const REDIRECTION: Token = Operator("<");
const EMPTY_PARENTHESES: [Token; 2] = [Operator("("), Operator(")")];

/// The numbers of each simple command's words, or `None` if the tokens are no valid script.
pub(super) fn simple_commands(tokens: &[Token]) -> Option<Vec<Vec<usize>>> {
    let mut parser = Parser { rest: tokens, found: Vec::new() };
    parser.optional_list()?;
    parser.rest.is_empty().then_some(parser.found)
}

/// Each method that returns an `Option` reads one rule of the grammar, and gives `None` if the tokens break it.
struct Parser<'a> {
    rest: &'a [Token],
    found: Vec<Vec<usize>>,
}

impl Parser<'_> {
    fn eat(&mut self, tokens: &[Token]) -> bool {
        let Some(rest) = self.rest.strip_prefix(tokens) else { return false };
        self.rest = rest;
        true
    }

    fn eat_any(&mut self, operators: &[&'static str]) -> bool {
        operators.iter().any(|operator| self.eat(&[Operator(operator)]))
    }

    fn expect(&mut self, token: Token) -> Option<()> {
        self.eat(&[token]).then_some(())
    }

    fn word(&mut self) -> Option<usize> {
        let [Word(number), rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(*number)
    }

    fn skip_newlines(&mut self) {
        while self.eat_any(&["\n"]) {}
    }

    fn is_at_command(&self) -> bool {
        matches!(
            self.rest.first(),
            Some(Word(_) | Operator("<" | "(") | Keyword("{" | "if" | "while" | "until" | "for" | "case" | "function"))
        )
    }

    fn optional_list(&mut self) -> Option<()> {
        self.skip_newlines();
        while self.is_at_command() {
            self.command()?;
            // How commands are joined decides whether they run, and the rules judge all of them anyway.
            while self.eat_any(&["&&", "||", "|", "|&"]) {
                self.skip_newlines();
                self.command()?;
            }
            if !self.eat_any(&[";", "&", "\n"]) {
                break;
            }
            self.skip_newlines();
        }
        Some(())
    }

    /// At least one command.
    fn list(&mut self) -> Option<()> {
        self.skip_newlines();
        if self.is_at_command() { self.optional_list() } else { None }
    }

    fn list_until(&mut self, end: Token) -> Option<()> {
        self.list()?;
        self.expect(end)
    }

    fn command(&mut self) -> Option<()> {
        match self.rest {
            [Keyword("function"), Word(_), rest @ ..] => {
                self.rest = rest;
                self.eat(&EMPTY_PARENTHESES);
                self.skip_newlines();
                self.compound()
            }
            [Word(_), Operator("("), Operator(")"), rest @ ..] => {
                self.rest = rest;
                self.skip_newlines();
                self.compound()
            }
            [Word(_) | REDIRECTION, ..] => self.simple(),
            _ => self.compound(),
        }
    }

    fn simple(&mut self) -> Option<()> {
        let mut words = Vec::new();
        while self.eat(&[REDIRECTION]) || matches!(self.rest, [Word(_), ..]) {
            words.push(self.word()?);
        }
        self.found.push(words);
        Some(())
    }

    fn compound(&mut self) -> Option<()> {
        match self.rest.split_off_first()? {
            Operator("(") => self.list_until(Operator(")"))?,
            Keyword("{") => self.list_until(Keyword("}"))?,
            Keyword("while" | "until") => {
                self.list_until(Keyword("do"))?;
                self.list_until(Keyword("done"))?;
            }
            Keyword("if") => self.rest_of_if()?,
            Keyword("for") => self.rest_of_for()?,
            Keyword("case") => self.rest_of_case()?,
            _ => return None,
        }
        while self.eat(&[REDIRECTION]) {
            self.word()?;
        }
        Some(())
    }

    fn rest_of_if(&mut self) -> Option<()> {
        loop {
            self.list_until(Keyword("then"))?;
            self.list()?;
            if !self.eat(&[Keyword("elif")]) {
                break;
            }
        }
        if self.eat(&[Keyword("else")]) {
            self.list()?;
        }
        self.expect(Keyword("fi"))
    }

    fn rest_of_for(&mut self) -> Option<()> {
        self.word()?;
        if !self.eat_any(&[";"]) {
            self.skip_newlines();
            if self.eat(&[Keyword("in")]) {
                while self.word().is_some() {}
                self.eat_any(&[";", "\n"]).then_some(())?;
            }
        }
        self.skip_newlines();
        self.expect(Keyword("do"))?;
        self.list_until(Keyword("done"))
    }

    fn rest_of_case(&mut self) -> Option<()> {
        self.word()?;
        self.skip_newlines();
        self.expect(Keyword("in"))?;
        self.skip_newlines();
        while !self.eat(&[Keyword("esac")]) {
            self.eat_any(&["("]);
            self.word()?;
            while self.eat_any(&["|"]) {
                self.word()?;
            }
            self.expect(Operator(")"))?;
            self.optional_list()?;
            if !self.eat_any(&[";;", ";&", ";;&"]) {
                return self.expect(Keyword("esac"));
            }
            self.skip_newlines();
        }
        Some(())
    }
}
