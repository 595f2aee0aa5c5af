//! Parses tokens with `brush-parser`, and lists the simple commands in the tree.

use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, IoFileRedirectTarget, IoRedirect,
    SimpleCommand, Word,
};
use brush_parser::{ParserOptions, SourceSpan};

/// What the lexer hands over. Words go by number, so the parser never reads their text a second time, differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Operator(&'static str),
    Keyword(&'static str),
    Word(usize),
}

/// The numbers of each simple command's words, or `None` if the tokens are no valid script.
pub(super) fn simple_commands(tokens: &[Token]) -> Option<Vec<Vec<usize>>> {
    let span = SourceSpan::default();
    let mut converted = Vec::with_capacity(tokens.len());
    for (at, token) in tokens.iter().enumerate() {
        converted.push(match token {
            Token::Operator(text) => brush_parser::Token::Operator((*text).into(), span.clone()),
            Token::Keyword(text) => brush_parser::Token::Word((*text).into(), span.clone()),
            Token::Word(index) => brush_parser::Token::Word(format!("#{index}"), span.clone()),
        });
        // The parser would take `( (a) )` for arithmetic, where bash runs `a`.
        if tokens[at..].starts_with(&[Token::Operator("("); 2]) {
            converted.push(brush_parser::Token::Operator("\n".into(), span.clone()));
        }
    }
    let program = brush_parser::parse_tokens(&converted, &ParserOptions::default()).ok()?;
    let mut found = Vec::new();
    program.complete_commands.iter().try_for_each(|each| list(each, &mut found))?;
    Some(found)
}

fn list(list: &CompoundList, found: &mut Vec<Vec<usize>>) -> Option<()> {
    for command in list.0.iter().flat_map(|item| item.0.iter()).flat_map(|(_, pipeline)| &pipeline.seq) {
        match command {
            Command::Simple(command) => found.push(simple(command)?),
            Command::Compound(command, _) => compound(command, found)?,
            Command::Function(function) => compound(&function.body.0, found)?,
            Command::ExtendedTest(..) => return None,
        }
    }
    Some(())
}

fn compound(command: &CompoundCommand, found: &mut Vec<Vec<usize>>) -> Option<()> {
    let lists = match command {
        CompoundCommand::BraceGroup(group) => vec![&group.list],
        CompoundCommand::Subshell(subshell) => vec![&subshell.list],
        CompoundCommand::ForClause(clause) => vec![&clause.body.list],
        CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => vec![&clause.0, &clause.1.list],
        CompoundCommand::CaseClause(clause) => clause.cases.iter().filter_map(|case| case.cmd.as_ref()).collect(),
        CompoundCommand::IfClause(clause) => {
            let elses = clause.elses.iter().flatten().flat_map(|each| each.condition.iter().chain([&each.body]));
            [&clause.condition, &clause.then].into_iter().chain(elses).collect()
        }
        // The lexer reads these itself, so here they can only be a misreading.
        CompoundCommand::Arithmetic(_) | CompoundCommand::ArithmeticForClause(_) | CompoundCommand::Coprocess(_) => {
            return None;
        }
    };
    lists.into_iter().try_for_each(|each| list(each, found))
}

fn simple(command: &SimpleCommand) -> Option<Vec<usize>> {
    fn word(item: &Item) -> Option<&Word> {
        match item {
            Item::Word(word) | Item::IoRedirect(IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word))) => {
                Some(word)
            }
            _ => None,
        }
    }
    let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(word);
    // `|&` adds a redirection of the parser's own, which has no word.
    let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(word).map(Some);
    let words = prefix.chain(command.word_or_name.iter().map(Some)).chain(suffix);
    words.map(|word| word?.value.strip_prefix('#')?.parse().ok()).collect()
}
