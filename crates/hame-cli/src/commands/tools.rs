//! `hame tools`: what the model is offered, and what the rules say of each tool.

use hame::words::count;
use hame::{Agent, ToolChange, ToolInfo};
use serde_json::json;

use crate::exit::{self, Exit};
use crate::setup::ConfigArgs;
use crate::terminal::streams::{print, print_table, tell, tell_note};
use crate::terminal::visible::{json_line, one_line, visible};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Print one JSON object for each tool
    #[arg(long)]
    json: bool,
    /// Accept the MCP tools that their servers have changed, and show each change
    #[arg(long)]
    accept: bool,
}

pub async fn run(args: Args) -> Exit {
    let agent = args.config.load()?.agent()?;
    if args.accept {
        return accept(&agent, args.json).await;
    }
    let inspected = agent.tools_and_notices().await;
    agent.close().await;
    let (tools, notices) = inspected?;
    notices.iter().for_each(|notice| tell_note(notice));
    if args.json {
        tools.iter().try_for_each(|tool| print(json_line(tool)))?;
    } else if tools.is_empty() {
        tell("This agent has no tools. A [sandbox] table brings the shell and the file tools.");
    } else {
        print_table(["TOOL", "SOURCE", "RISK", "VERDICT", "TOKENS", "WHY"], tools.iter().map(row).collect())?;
        let (deferred, offered): (Vec<_>, Vec<_>) = tools.iter().partition(|tool| tool.deferred);
        let tokens: u64 = offered.iter().map(|tool| tool.tokens).sum();
        let later =
            if deferred.is_empty() { "" } else { " Those in brackets count only once they are needed or found." };
        tell(format_args!("About {tokens} tokens of each request go to {}.{later}", count(offered.len(), "tool")));
    }
    Ok(exit::OK)
}

async fn accept(agent: &Agent, json: bool) -> Exit {
    let changes = agent.accept_tools().await?;
    for ToolChange { tool, diff, .. } in &changes {
        print(if json {
            json_line(&json!({"tool": tool, "diff": diff}))
        } else {
            visible(&format!("{tool}\n{diff}"))
        })?;
    }
    tell(format_args!("Accepted {}.", count(changes.len(), "changed tool")));
    Ok(exit::OK)
}

fn row(tool: &ToolInfo) -> [String; 6] {
    let tokens = if tool.deferred { format!("({})", tool.tokens) } else { tool.tokens.to_string() };
    let (name, source, why) =
        (one_line(&tool.name, 64), one_line(&tool.source, 40), one_line(tool.verdict.reason(), 400));
    [name, source, tool.risk.to_string(), tool.verdict.name().into(), tokens, why]
}
