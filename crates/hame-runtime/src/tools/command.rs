//! A command as a tool: JSON arguments on standard input, and its output as the result.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hame_core::Risk;
use hame_sandbox::Grants;
use serde_json::{Value, json};

use crate::workspace::program::{Place, Program};
use crate::{Output, Tool};

/// A command as a tool. It reads its arguments as JSON on standard input, and its output is the result.
///
/// With a network, secrets or variables of its own, it runs in a sandbox of its own on the same files, so that the
/// shell never has them.
#[derive(Clone, Debug)]
pub struct CommandTool {
    name: String,
    description: String,
    program: Program,
    parameters: Value,
    risk: Risk,
    timeout: Option<Duration>,
    grants: Grants,
    is_function: bool,
}

impl CommandTool {
    /// A tool that runs `command` in the sandbox.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            program: Program::new(command),
            parameters: json!({}),
            risk: Risk::Write,
            timeout: None,
            grants: Grants::default(),
            is_function: false,
        }
    }

    /// Sets the JSON Schema of its arguments.
    pub fn parameters(mut self, schema: Value) -> Self {
        self.parameters = schema;
        self
    }

    /// Sets its risk. The default is [`Risk::Write`].
    pub fn risk(mut self, risk: Risk) -> Self {
        self.risk = risk;
        self
    }

    /// Sets how long a call may take, in place of the agent's limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Runs it outside the sandbox, in this folder, with the whole network and environment.
    pub fn on_host(mut self, folder: impl Into<PathBuf>) -> Self {
        self.program.place = Place::Host(folder.into());
        self
    }

    pub(crate) fn function(mut self) -> Self {
        self.is_function = true;
        self
    }

    /// Lets it reach these hosts.
    pub fn network(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.network.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Gives it a placeholder in this variable, which becomes the real value in requests to these hosts.
    pub fn secret(mut self, variable: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.secrets.insert(variable.into(), hosts.into_iter().map(Into::into).collect());
        self
    }

    /// Passes these environment variables in.
    pub fn env(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.env.extend(variables.into_iter().map(Into::into));
        self
    }
}

impl From<CommandTool> for Tool {
    fn from(command: CommandTool) -> Self {
        let CommandTool { name, description, mut program, parameters, risk, timeout, grants, is_function } = command;
        let on_host = matches!(program.place, Place::Host(_));
        let definition = json!([program.argv, on_host, grants.network, grants.secrets, grants.env]).to_string();
        if !on_host && grants != Grants::default() {
            program.place = Place::OwnSandbox(grants);
        }
        let (demands, program) = (program.demands(), Arc::new(program));
        let mut tool = Self::with_schema(name, description, parameters, move |context, arguments| {
            let program = Arc::clone(&program);
            async move {
                let stdin = format!("{arguments}\n").into_bytes();
                let finished = program.run(&context, stdin, context.timeout(), is_function).await?;
                Ok(match finished.code {
                    Some(0) if is_function => Output::text(finished.stdout),
                    _ if is_function => Output::error(finished.report()),
                    _ => finished.into_result(),
                })
            }
        });
        (tool.risk, tool.timeout) = (risk, timeout);
        tool.traits.source = if on_host { "command on the host" } else { "command" }.into();
        (tool.traits.times_itself, tool.traits.definition, tool.traits.demands) = (true, definition, demands);
        tool
    }
}
