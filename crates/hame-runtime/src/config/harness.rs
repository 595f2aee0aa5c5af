//! `[permissions]`, `[tools.*]`, `[[hooks]]` and `[subagents.*]`.

use std::fmt::Display;
use std::time::Duration;

use hame_core::Risk;
use hame_core::rules::{Mode, Permissions, check_rule, name_glob};
use hame_sandbox::Grants;
use serde_json::Value;

use super::Config;
use super::agent::Given;
use super::keys::{DefaultKey, HookKeys, RiskKey, SubagentKeys, ToolKeys};
use crate::{CommandHook, CommandTool, Harness, HookEvent, Result, Subagent, Tool};

impl Config {
    /// The harness. The files that define it are read-only in its sandbox.
    pub fn harness(&self) -> Result<Harness> {
        let mut harness = self.add_sources(self.add_sandbox(Harness::new())?)?.permissions(self.permissions()?);
        let sandbox = harness.sandbox.as_ref().map(|sandbox| sandbox.traits());
        let built_in = crate::tools::builtins(&harness, sandbox.as_ref());
        for (name, keys) in &self.keys.tools {
            self.tool_name(&["tools", name], name, &built_in)?;
            harness = harness.tool(self.tool(name, keys)?);
        }
        for (name, keys) in &self.keys.subagents {
            self.tool_name(&["subagents", name], name, &built_in)?;
            harness = harness.subagent(self.subagent(name, keys)?);
        }
        for (index, keys) in self.keys.hooks.iter().enumerate() {
            harness = harness.hook(self.hook(&index.to_string(), keys)?);
        }
        let schema = self.keys.output_schema.as_ref().map(|file| self.document.resolve(&["output_schema"], file));
        Ok(harness
            .given(self.file().map(|file| file.path()), Harness::protect)
            .given(schema.transpose()?, Harness::protect))
    }

    fn permissions(&self) -> Result<Permissions> {
        let keys = &self.keys.permissions;
        let guarded = keys.guarded.clone().unwrap_or_default();
        for (key, rules) in [
            ("allow", &keys.allow),
            ("ask", &keys.ask),
            ("deny", &keys.deny),
            ("untrusted", &keys.untrusted),
            ("guarded", &guarded),
        ] {
            self.each(&["permissions", key], rules, check_rule)?;
        }
        let mode = match keys.default {
            DefaultKey::Risk => Mode::Risk,
            DefaultKey::Allow => Mode::Allow,
            DefaultKey::Ask => Mode::Ask,
            DefaultKey::Deny => Mode::Deny,
        };
        let permissions = Permissions::new().default_mode(mode).allow(&keys.allow).ask(&keys.ask).deny(&keys.deny);
        Ok(permissions.untrusted(&keys.untrusted).given(keys.guarded.as_ref(), Permissions::guarded))
    }

    fn tool(&self, name: &str, keys: &ToolKeys) -> Result<Tool> {
        let table = ["tools", name];
        let grants = self.grants(&table, keys.network.as_ref(), &keys.secrets, &keys.env)?;
        if keys.on_host && grants != Grants::default() {
            let why = "on the host a tool has the whole network and environment, so its `network`, `secrets` and `env` \
                       would limit nothing; remove them, or remove on_host";
            return Err(self.document.error(&["tools", name, "on_host"], why));
        }
        let risk = match keys.risk {
            RiskKey::Read => Risk::Read,
            RiskKey::Write => Risk::Write,
            RiskKey::Irreversible => Risk::Irreversible,
        };
        let command = self.command(&table, &keys.command, keys.on_host)?;
        let tool = CommandTool::new(name, keys.description.as_deref().unwrap_or_default(), command);
        let tool: Tool =
            (grants.secrets.into_iter().fold(tool, |tool, (variable, hosts)| tool.secret(variable, hosts)))
                .network(grants.network)
                .env(grants.env)
                .risk(risk)
                .given(keys.parameters.clone().map(Value::Object), CommandTool::parameters)
                .given(keys.seconds.map(Duration::from_secs_f64), CommandTool::timeout)
                .given(keys.on_host.then(|| self.document.folder()), CommandTool::on_host)
                .into();
        let misfit = |why: &dyn Display| self.document.error(&["tools", name, "parameters"], why);
        if tool.spec.parameters["type"] != "object" {
            return Err(misfit(&"arguments are always an object; write type = \"object\", with `properties`"));
        }
        tool.schema().map_err(|why| misfit(&format_args!("not a valid JSON Schema: {why}")))?;
        Ok(tool)
    }

    fn tool_name(&self, at: &[&str], name: &str, built_in: &[Tool]) -> Result<()> {
        let why = if !crate::tools::tool::is_legal_name(name) {
            "providers take only names of 1 to 64 letters, digits, _ or -; rename it"
        } else if built_in.iter().any(|tool| tool.name() == name) {
            "a built-in tool has this name; rename it"
        } else if at[0] == "subagents" && self.keys.tools.contains_key(name) {
            "a subagent is a tool too, and [tools] has one of this name; rename one"
        } else {
            return Ok(());
        };
        Err(self.document.error(at, why))
    }

    fn subagent(&self, name: &str, keys: &SubagentKeys) -> Result<Subagent> {
        self.globs(&["subagents", name, "tools"], keys.tools.as_deref())?;
        Ok(Subagent::new(name, keys.description.as_deref().unwrap_or_default())
            .given(keys.instructions.as_ref(), Subagent::instructions)
            .given(keys.tools.as_ref(), Subagent::tools))
    }

    fn hook(&self, index: &str, keys: &HookKeys) -> Result<CommandHook> {
        let at = ["hooks", index, "tools"];
        self.globs(&at, keys.tools.as_deref())?;
        if keys.tools.is_some() && !matches!(keys.on, HookEvent::PreToolCall | HookEvent::PostToolCall) {
            return Err(self.document.error(&at, "only pre_tool_call and post_tool_call hooks see a tool; remove it"));
        }
        Ok(CommandHook::new(keys.on, self.command(&at[..2], &keys.command, keys.on_host)?)
            .given(keys.tools.as_ref(), CommandHook::tools)
            .given(keys.seconds.map(Duration::from_secs_f64), CommandHook::timeout)
            .given(keys.on_host.then(|| self.document.folder()), CommandHook::on_host))
    }

    /// The `command` of the table at `table`, with `~/` spelt out, since no shell will do that.
    pub(super) fn command(&self, table: &[&str], words: &[String], on_host: bool) -> Result<Vec<String>> {
        let at = [table, &["command"]].concat();
        if !on_host && self.keys.sandbox.is_none() {
            let why = "it would run in the sandbox, and there is none; add a [sandbox] table, or set on_host = true";
            return Err(self.document.error(&at, why));
        }
        if words.first().is_none_or(|program| program.trim().is_empty()) || words.iter().any(|word| word.contains('\0'))
        {
            return Err(self.document.error(&at, "it needs a program's name first, and can hold no NUL character"));
        }
        let spell = |word: &String| match word.starts_with("~/") && !word.contains(char::is_whitespace) {
            true => Ok(self.document.resolve(&at, word)?.display().to_string()),
            false => Ok(word.clone()),
        };
        words.iter().map(spell).collect()
    }

    pub(super) fn globs(&self, at: &[&str], globs: Option<&[String]>) -> Result<()> {
        self.each(at, globs.unwrap_or_default(), |glob| match name_glob(glob) {
            Ok(_) if glob.contains('(') => Err(format!("{glob:?} is a rule; here only a tool's name or a glob fits")),
            checked => checked.map(drop).map_err(|why| format!("bad glob: {why}")),
        })
    }

    pub(super) fn variable(&self, at: &[&str], name: &str) -> Result<()> {
        hame_sandbox::check_variable(name).map_err(|why| self.document.error(at, why))?;
        match hame_models::may_be_a_key(name) {
            true => Err(self.document.error(at, format_args!("it is {}", crate::agent::assembly::NOT_A_NAME))),
            false => Ok(()),
        }
    }

    /// Checks each entry of the list at `at`, so that an error has the entry's own line.
    pub(super) fn each<E: Display>(
        &self,
        at: &[&str],
        entries: &[String],
        check: impl Fn(&str) -> Result<(), E>,
    ) -> Result<()> {
        entries.iter().enumerate().try_for_each(|(index, entry)| {
            check(entry).map_err(|why| self.document.error(&[at, &[&index.to_string()]].concat(), why))
        })
    }
}
