//! A command as a tool: JSON arguments on standard input, and its output as the result.

use std::sync::Arc;

use hame_sandbox::Grants;
use serde_json::json;

use crate::spec::{CommandTool, Seconds};
use crate::workspace::program::{Place, Program};
use crate::{Output, Tool};

impl From<CommandTool> for Tool {
    fn from(command: CommandTool) -> Self {
        let CommandTool { name, description, command: argv, parameters, on_host, grants, is_function, .. } =
            command.clone();
        let definition = json!([argv, on_host, grants.network, grants.secrets, grants.env]).to_string();
        let mut program = Program::new(argv);
        if on_host {
            program.place = Place::Host(command.host_folder.clone());
        } else if grants != Grants::default() {
            program.place = Place::OwnSandbox(grants);
        }
        let demands = program.demands();
        let program = Arc::new(program);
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
        tool.risk = command.risk;
        tool.timeout = command.seconds.map(|Seconds(time)| time);
        tool.traits.runs_command = true;
        tool.traits.source = if on_host { "command on the host" } else { "command" }.into();
        tool.traits.times_itself = true;
        tool.traits.open_world = !command.grants.network.is_empty();
        tool.traits.definition = definition;
        tool.traits.demands = demands;
        tool.traits.command = Some(Arc::new(command));
        tool
    }
}
