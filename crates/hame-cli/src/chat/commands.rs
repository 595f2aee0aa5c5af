//! The commands that begin with a slash: their list, how a line is read, and what each does.

use std::fmt::Write;

use hame::words::{count, nearest};
use hame::{Diff, Run, Session, SessionFilter, SkillInfo};

use super::{Conversation, attachments};
use crate::commands::rewind;
use crate::exit::Failure;
use crate::figures::{dollars, moment};
use crate::opening::Which;
use crate::setup::{AgentArgs, ConfigArgs};
use crate::terminal::visible::{one_line, shell_word};

const SESSIONS_LISTED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Builtin {
    Help,
    Undo,
    Redo,
    Diff,
    Model,
    Cost,
    Compact,
    New,
    Sessions,
    Fork,
    Tools,
    Approvals,
    Resume,
    Exit,
}

/// Each command with its name, its argument and what it does.
const BUILTINS: [(Builtin, &str, &str, &str); 14] = [
    (Builtin::Help, "help", "", "List the commands"),
    (Builtin::Undo, "undo", "", "Take back the last turn, with its changes to files"),
    (Builtin::Redo, "redo", "", "Take back the last /undo"),
    (Builtin::Diff, "diff", "[TURN]", "Show what the session, or one turn, changed"),
    (Builtin::Model, "model", "[NAME]", "Show the model, or change it"),
    (Builtin::Cost, "cost", "", "Show the session's tokens and cost"),
    (Builtin::Compact, "compact", "", "Sum up the conversation, to free context"),
    (Builtin::New, "new", "", "Begin a new session"),
    (Builtin::Sessions, "sessions", "[ID]", "List the latest sessions, or go to one"),
    (Builtin::Fork, "fork", "[ID]", "Go on in a copy of this session"),
    (Builtin::Tools, "tools", "", "List the tools, and what the rules say of each"),
    (Builtin::Approvals, "approvals", "[forget]", "List what is always allowed here, or forget it"),
    (Builtin::Resume, "resume", "", "Go on with a turn that stopped short"),
    (Builtin::Exit, "exit", "", "Leave"),
];

/// A command, as a list of them shows it.
#[derive(Clone)]
pub struct CommandInfo {
    /// Without its slash.
    pub name: String,
    /// A hint at what may follow the name, or nothing.
    pub argument: &'static str,
    pub description: String,
}

/// What a command leaves for the front end to do. Its texts may quote anything.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, and it is moved once")]
pub enum Outcome {
    Text(String),
    /// The list of commands, to which a front end may add its keys.
    Help(String),
    Diff(Diff),
    /// The conversation is now on another session, and [`Conversation::load`] says where that stands.
    Switched(String),
    /// Send this as a prompt, through [`Conversation::prompt`].
    Prompt(String),
    /// Follow this turn.
    Turn(Run),
    /// Follow this for its notices. Its result is the last turn's once more.
    Compaction(Run),
    Exit,
}

/// The built-in commands, then each skill whose name is free.
pub fn list(skills: &[SkillInfo]) -> Vec<CommandInfo> {
    let info = |name: &str, argument, description| CommandInfo { name: name.into(), argument, description };
    let mut all: Vec<_> =
        BUILTINS.iter().map(|(_, name, argument, does)| info(name, *argument, (*does).into())).collect();
    for skill in skills.iter().filter(|skill| builtin(&skill.name).is_none()) {
        all.push(info(&skill.name, "[TASK]", one_line(&skill.description, 200)));
    }
    all
}

/// A command's name and its argument, unless `line` is a prompt, as one that begins with a path is.
pub fn parse(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix('/')?.trim_end();
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.contains(['/', '.', '*'])).then_some((name, argument.trim_start()))
}

/// Whether `line` asks to leave.
pub fn is_exit(line: &str) -> bool {
    matches!(parse(line).and_then(|(name, _)| builtin(name)), Some((Builtin::Exit, _)))
}

fn builtin(name: &str) -> Option<(Builtin, &'static str)> {
    let name = match name {
        "quit" => "exit",
        "clear" => "new",
        "" | "?" => "help",
        other => other,
    };
    BUILTINS.iter().find(|(_, known, ..)| *known == name).map(|(builtin, _, argument, _)| (*builtin, *argument))
}

impl Conversation {
    /// Carries out what [`parse`] gave.
    pub async fn command(&mut self, name: &str, argument: &str) -> Result<Outcome, Failure> {
        let Some((command, takes)) = builtin(name) else { return self.skill(name, argument).await };
        if takes.is_empty() && !argument.is_empty() {
            return Err(Failure::usage(format!("/{name} takes nothing after it")));
        }
        match command {
            Builtin::Help => Ok(Outcome::Help(help(&list(&self.skills().await.unwrap_or_default())))),
            Builtin::Undo | Builtin::Redo => self.go_back(command == Builtin::Redo).await,
            Builtin::Diff => self.diff(argument).await,
            Builtin::Model => self.change_model(argument).await,
            Builtin::Cost => Ok(Outcome::Text(self.cost())),
            Builtin::Compact => {
                let run = self.begun("compact").await?.compact();
                self.totals.context_tokens = None;
                Ok(Outcome::Compaction(run))
            }
            Builtin::New => {
                let args = AgentArgs { model: self.args.model.clone(), ..self.first_args.clone() };
                self.go_to(args, Which::named_or_new(None)).await
            }
            Builtin::Sessions if argument.is_empty() => self.sessions().await,
            Builtin::Sessions => {
                // Another session has its own config, model and workspace.
                let args = AgentArgs { file: ConfigArgs::default(), model: None, workspace: None, ..self.args.clone() };
                self.go_to(args, Which::Stored(argument.into())).await
            }
            Builtin::Fork => {
                let id = if argument.is_empty() { Session::generate_id() } else { argument.into() };
                self.begun("fork").await?.fork(&id).await?;
                self.go_to(self.args.clone(), Which::Stored(id)).await
            }
            Builtin::Tools => self.tools().await,
            Builtin::Approvals => self.list_approvals(argument),
            Builtin::Resume => Ok(Outcome::Turn(self.begun("resume").await?.resume())),
            Builtin::Exit => Ok(Outcome::Exit),
        }
    }

    async fn begun(&mut self, verb: &str) -> Result<Session, Failure> {
        if !self.exists() {
            return Err(Failure::failed(format!("there is nothing to {verb} yet")));
        }
        self.session().await
    }

    async fn skill(&mut self, name: &str, task: &str) -> Result<Outcome, Failure> {
        let skills = self.skills().await?;
        let Some(skill) = skills.iter().find(|skill| skill.name == name) else {
            let known = list(&skills);
            let hint = match nearest(name, known.iter().map(|command| command.name.as_str())) {
                Some(near) => format!("did you mean /{near}?"),
                None => "/help lists them.".into(),
            };
            let name = one_line(name, 64);
            return Err(Failure::usage(format!(
                "there is no command /{name}; {hint} A space before it makes it a prompt"
            )));
        };
        self.held_parts.push(attachments::read(&skill.file, &skill.file.to_string_lossy())?);
        Ok(Outcome::Prompt(format!("Follow the skill {name}, which is attached. {task}").trim_end().into()))
    }

    async fn go_back(&mut self, redo: bool) -> Result<Outcome, Failure> {
        let session = self.begun(if redo { "redo" } else { "undo" }).await?;
        let rewind = if redo { session.undo_rewind().await? } else { session.rewind().await? };
        // What was spent stays spent.
        self.totals.begin_turn();
        self.totals.context_tokens = None;
        Ok(Outcome::Text(rewind::describe(&rewind, redo)))
    }

    async fn diff(&mut self, turn: &str) -> Result<Outcome, Failure> {
        let no_number = |_| Failure::usage("/diff takes the number of a turn, or nothing for the whole session");
        let turn = (!turn.is_empty()).then(|| turn.parse::<u64>()).transpose().map_err(no_number)?;
        let diff = self.begun("compare").await?.diff(turn).await?;
        let is_empty = diff.patch.is_empty() && diff.left_out.is_empty();
        Ok(if is_empty { Outcome::Text("No file has changed.".into()) } else { Outcome::Diff(diff) })
    }

    async fn change_model(&mut self, name: &str) -> Result<Outcome, Failure> {
        if self.model().is_none() {
            return Err(Failure::usage("a durable session has the model of its workers"));
        }
        if !name.is_empty() {
            let exists = self.exists();
            let which = if exists { Which::Stored(self.id().into()) } else { self.opening.which() };
            let (totals, held_parts) = (self.totals.clone(), self.held_parts.clone());
            self.switch(AgentArgs { model: Some(name.into()), ..self.args.clone() }, which).await?;
            self.totals = totals;
            self.held_parts = held_parts;
            if exists {
                // Opening it stores the choice.
                self.session().await?;
            }
        }
        Ok(Outcome::Text(format!("The model is {}.", self.model().unwrap_or_default())))
    }

    fn cost(&self) -> String {
        let usage = self.totals.usage;
        let (input, cached, output) = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens);
        let mut text = format!("Tokens: {input} in, {cached} of them cached; {output} out\n");
        if let Some(tokens) = self.totals.context_tokens {
            let limit = self.context_limit().map(|limit| format!(" of {limit}")).unwrap_or_default();
            let _ = writeln!(text, "Context: {tokens}{limit} tokens");
        }
        match self.totals.cost_usd() {
            Some(cost) => text + "Cost: " + &dollars(cost),
            None if usage.total() == 0 => text + "Cost: nothing yet",
            None => text + "Cost: unknown; [price] in the config gives this model's",
        }
    }

    async fn go_to(&mut self, args: AgentArgs, which: Which) -> Result<Outcome, Failure> {
        let left = self.exists().then(|| format!(" /sessions {} goes back.", one_line(self.id(), 200)));
        self.switch(args, which).await?;
        Ok(Outcome::Switched(format!("Session {}.{}", shell_word(self.id()), left.unwrap_or_default())))
    }

    async fn sessions(&self) -> Result<Outcome, Failure> {
        let mut text = String::new();
        for info in self.store().sessions(SessionFilter::new().limit(SESSIONS_LISTED)).await? {
            let mark = if info.id == self.id() { '*' } else { ' ' };
            let (turns, title) = (count(info.turns, "turn"), one_line(&info.title, 70));
            let _ =
                writeln!(text, "{mark} {}  {}, {turns}, {}\n    {title}", info.id, info.status, moment(info.updated));
        }
        Ok(Outcome::Text(text + "/sessions ID goes to one, and `hame sessions` lists them all."))
    }

    async fn tools(&self) -> Result<Outcome, Failure> {
        let no_config = || Failure::usage("this session's tools are its workers'; --config names their file");
        let (_, agent) = self.opening.configured.as_ref().ok_or_else(no_config)?;
        let all = agent.tools().await?;
        let width = all.iter().map(|tool| tool.name.len()).max().unwrap_or(0).min(30);
        let line = |tool: &hame::ToolInfo| format!("{:width$}  {:5}  {}\n", tool.name, tool.verdict.name(), tool.risk);
        let total = format!("{}; `hame tools` gives the reason for each verdict.", count(all.len(), "tool"));
        Ok(Outcome::Text(all.iter().map(line).collect::<String>() + &total))
    }

    fn list_approvals(&self, argument: &str) -> Result<Outcome, Failure> {
        let approvals = self.approvals();
        let text = match (argument, approvals.describe()?.as_slice()) {
            ("" | "forget", []) => "Nothing is always allowed here.".into(),
            ("", all) => format!("Always allowed here, until /approvals forget:\n  {}", all.join("\n  ")),
            ("forget", _) => {
                approvals.forget()?;
                "Forgotten. What this session has used already stays allowed in it.".into()
            }
            _ => return Err(Failure::usage("/approvals takes `forget`, or nothing")),
        };
        Ok(Outcome::Text(text))
    }
}

fn help(commands: &[CommandInfo]) -> String {
    let line = |it: &CommandInfo| format!("{:20} {}", format!("/{} {}", it.name, it.argument), it.description);
    commands.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_command_unless_it_begins_with_a_path_or_a_space() {
        assert_eq!(parse("/model  a/b \n"), Some(("model", "a/b")));
        assert_eq!(parse("/review\nthe diff"), Some(("review", "the diff")));
        for prompt in ["/usr/bin/env fails", "/index.html is missing", " /undo", "/* why */", "// this", "undo"] {
            assert_eq!(parse(prompt), None, "{prompt:?}");
        }
    }
}
