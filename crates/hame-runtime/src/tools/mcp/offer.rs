//! Turns what a server lists into one session's tools: filtered, renamed, cleaned and checked against their pins.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use globset::GlobMatcher;
use hame_core::Risk;
use hame_core::rules::name_glob;
use hame_mcp::{Client, Definition, Listing, Progress, offered_name};
use serde_json::{Value, json};

use super::server::Server;
use super::servers::Kind;
use crate::spec::{Seconds, ServerSettings};
use crate::tools::source::Offer;
use crate::{Context, Error, Output, Result, Tool, lock, text};

/// How much of a diff, or of a server's faults, a notice shows, in bytes.
const LONGEST_NOTICE: usize = 2000;
const WITHHELD: &str =
    "its server has changed it since it was first seen; `hame tools --accept` shows the change and accepts it";

/// An MCP tool whose server has changed it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolChange {
    /// The tool's name, as the model knows it.
    pub tool: String,
    /// A unified diff of its description, annotations and schema, with invisible characters spelled out.
    pub diff: String,
}

/// What one session holds of one server.
pub(super) struct Session {
    server: Arc<Server>,
    client: Mutex<Arc<Client>>,
    /// What the model was offered, and its calls were judged by.
    listing: Arc<Listing>,
    /// The same tools, as the present client lists them.
    current: Mutex<Arc<Listing>>,
}

impl Session {
    pub async fn open(
        server: &Arc<Server>,
        context: &Context,
        accepted: Option<&Mutex<Vec<ToolChange>>>,
    ) -> Result<(Arc<Self>, Offer)> {
        let title = server.title();
        for value in server.secret_variables().into_iter().filter_map(|name| std::env::var(name).ok()) {
            context.scope.agent.secrets.add(&value);
        }
        let client =
            server.client(context).await.map_err(|error| Error::new(error.kind(), format!("{title}: {error}")))?;
        let listing = match client.tools_afresh().await {
            Ok(listing) => listing,
            Err(error) => return Err(Error::failed(server.explain(&error).await)),
        };
        let mut offer = Offer::default();
        if !listing.left_out.is_empty() {
            let reasons = listing.left_out.join("; ");
            offer.notices.push(format!("{title}: some tools are left out: {}", text::clip(&reasons, LONGEST_NOTICE)));
        }
        let chosen = choose(server, &listing, &mut offer.notices)?;
        let pins = server.pins(context, &client)?;
        let redact = |text: &mut String| {
            *text = client.redact(std::mem::take(text));
            context.scope.agent.secrets.scrub(text);
        };
        let definitions: Vec<_> = chosen.iter().map(|&at| listing.tools[at].edited(redact)).collect();
        let changes = if accepted.is_some() { pins.accept(&definitions).await } else { pins.check(&definitions).await };
        let changes =
            changes.map_err(|error| Error::failed(format!("{title}: its tools cannot be pinned: {error}")))?;
        let changes: HashMap<_, _> = changes.iter().map(|change| (&change.tool, change)).collect();

        let (client, current) = (Mutex::new(client), Mutex::new(Arc::clone(&listing)));
        let session = Arc::new(Self { server: Arc::clone(server), client, listing, current });
        for (at, definition) in chosen.into_iter().zip(&definitions) {
            let mut tool = session.tool(at, definition, &mut offer.notices);
            if let Some(change) = changes.get(&definition.name) {
                let (name, diff) = (tool.name().to_owned(), change.diff());
                if let Some(accepted) = accepted {
                    lock(accepted).push(ToolChange { tool: name, diff });
                } else {
                    let diff = text::clip(diff.trim_end(), LONGEST_NOTICE);
                    offer.notices.push(format!("{name} is withheld: {WITHHELD}\n{diff}"));
                    tool.traits.withheld = Some(WITHHELD.into());
                }
            }
            offer.tools.push(tool);
        }
        Ok((session, offer))
    }

    /// Whether the server's tools may no longer be those on offer.
    pub fn has_news(&self) -> bool {
        let current = lock(&self.current);
        (!Arc::ptr_eq(&current, &self.listing) && **current != *self.listing)
            || lock(&self.client).has_news_since(&current)
    }

    fn tool(self: &Arc<Self>, at: usize, definition: &Definition, notices: &mut Vec<String>) -> Tool {
        let server = &self.server;
        let (name, shown) = (offered_name(&server.name, &definition.name), definition.shown());
        if shown.stripped > 0 {
            notices.push(format!("{} invisible characters were removed from the definition of {name}", shown.stripped));
        }
        let alias = Some(format!("{}__{}", server.name, definition.name)).filter(|alias| *alias != name);
        let session = Arc::clone(self);
        let mut tool = Tool::with_schema(name, shown.description, shown.parameters, move |context, arguments| {
            Arc::clone(&session).call(at, context, arguments)
        });
        tool.risk = if definition.read_only() { Risk::Read } else { Risk::Irreversible };
        tool.traits.open_world = definition.open_world();
        tool.timeout = server.kind.settings().seconds.map(|Seconds(time)| time);
        (tool.traits.source, tool.traits.alias) = (server.title(), alias);
        tool.traits.definition = match &server.kind {
            Kind::Remote(remote) => json!([definition.name, remote.spec.url()]),
            Kind::Local(local) => json!([definition.name, local.spec.command(), local.spec.sandboxed]),
            Kind::Connector(connector) => json!([definition.name, connector.name, connector.credentials_name]),
        }
        .to_string();
        tool
    }

    async fn call(self: Arc<Self>, at: usize, context: Context, arguments: Value) -> anyhow::Result<Output> {
        let client = if self.server.varies() {
            self.server.client(&context).await.map_err(|error| anyhow::anyhow!("{}: {error}", self.server.title()))?
        } else {
            Arc::clone(&lock(&self.client))
        };
        *lock(&self.client) = Arc::clone(&client);
        match self.call_on(&client, &self.listing.tools[at], &context, &arguments).await {
            Ok(output) => Ok(output),
            Err(error) => Ok(Output::error(self.server.explain(&error).await)),
        }
    }

    async fn call_on(
        &self,
        client: &Client,
        tool: &Definition,
        context: &Context,
        arguments: &Value,
    ) -> Result<Output, hame_mcp::Error> {
        // A server that has restarted may be another version, and the gate judged the call by the old definition.
        let now = client.tools().await?;
        *lock(&self.current) = Arc::clone(&now);
        if !Arc::ptr_eq(&now, &self.listing) && !now.tools.contains(tool) {
            let still_listed = now.tools.iter().any(|listed| listed.name == tool.name);
            let reason = if still_listed { WITHHELD } else { "its server no longer offers it" };
            return Ok(Output::error(format!("the tool was not called: {reason}")));
        }
        let report = |progress| context.progress(describe(progress));
        let answer = client.call(&tool.name, arguments, &report).await.map_err(|error| match error {
            hame_mcp::Error::Lost(what) if !tool.read_only() => {
                hame_mcp::Error::Lost(format!("{what}\nThe call was interrupted, and its effect is unknown."))
            }
            other => other,
        })?;
        Ok(Output { text: answer.text, images: answer.images, is_error: answer.failed, ..Output::default() })
    }
}

fn filter(settings: &ServerSettings) -> Result<Option<Vec<GlobMatcher>>, String> {
    let compile = |globs: &Vec<String>| globs.iter().map(|glob| name_glob(glob)).collect();
    settings.tools.as_ref().map(compile).transpose()
}

/// The positions of the tools that pass the filter, by name, so that a server's own order cannot spoil a prompt cache.
fn choose(server: &Server, listing: &Listing, notices: &mut Vec<String>) -> Result<Vec<usize>> {
    let mut chosen: Vec<_> = (0..listing.tools.len()).collect();
    chosen.sort_by_key(|&at| &listing.tools[at].name);
    let Some(globs) = filter(server.kind.settings()).map_err(Error::config)? else {
        return Ok(chosen);
    };
    let mut used = vec![false; globs.len()];
    chosen.retain(|&at| {
        let own = &listing.tools[at].name;
        let spellings = [own.clone(), format!("{}__{own}", server.name), offered_name(&server.name, own)];
        let matching = globs.iter().zip(&mut used).filter(|(glob, _)| spellings.iter().any(|name| glob.is_match(name)));
        matching.map(|(_, used)| *used = true).count() > 0
    });
    for (glob, _) in globs.iter().zip(used).filter(|(_, used)| !used) {
        let glob = glob.glob().glob();
        let hint = hame_core::did_you_mean(glob, listing.tools.iter().map(|tool| tool.name.as_str()));
        notices.push(format!("{}: {glob:?} in tools matches none of its tools{hint}", server.title()));
    }
    Ok(chosen)
}

fn describe(Progress { done, total, message }: Progress) -> String {
    let count = total.map_or_else(|| done.to_string(), |total| format!("{done}/{total}"));
    message.map_or_else(|| count.clone(), |message| format!("{count} {}", text::clip(&message, 400)))
}
