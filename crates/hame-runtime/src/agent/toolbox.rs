//! All the tools of one session, and which of them each thread is offered.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use hame_core::message::ToolSpec;
use hame_core::rules::{Facts, Subject, name_glob};
use hame_core::{Risk, Verdict};
use serde::Serialize;
use serde_json::json;

use crate::agent::assembly::Assembly;
use crate::tools::read_output;
use crate::tools::source::{IsStale, Offer};
use crate::tools::tool::{Action, SubjectArgument};
use crate::{Context, Error, Result, Subagent, Tool, text};

#[derive(Default)]
pub(crate) struct Toolbox {
    tools: Vec<Tool>,
    places: HashMap<String, usize>,
    /// For each subagent, how it gets each tool. Subagents come last, so none of them has another.
    shares: HashMap<String, Vec<Share>>,
    stale: Vec<IsStale>,
    /// What the sources add to the instructions.
    pub instructions: Vec<String>,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Share {
    Lacks,
    /// As its parent does.
    Inherits,
    /// Named by a glob, so offered even if it is deferred.
    Named,
}

/// One row of `hame tools`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToolInfo {
    /// The name that the model uses.
    pub name: String,
    /// What the model is told.
    pub description: String,
    /// Where it comes from.
    pub source: String,
    /// Whether it only reads, writes, or does something irreversible.
    pub risk: Risk,
    /// What the rules say of a call with no particular arguments.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// About how many tokens it adds to each request in which it is offered.
    pub tokens: u64,
    /// Whether it is offered only once it is needed or found.
    pub deferred: bool,
}

impl Toolbox {
    pub async fn gather(agent: &Assembly, context: &Context) -> Result<Arc<Self>> {
        if let Some(shared) = agent.shared_toolbox.get() {
            return Ok(Arc::clone(shared));
        }
        let offers = try_join_all(agent.sources.iter().map(|source| source.offer(context))).await?;
        let toolbox = Arc::new(Self::new(agent, offers)?);
        if agent.sources.is_empty() {
            agent.shared_toolbox.get_or_init(|| Arc::clone(&toolbox));
        }
        Ok(toolbox)
    }

    pub fn new(agent: &Assembly, offers: Vec<Offer>) -> Result<Self> {
        let mut toolbox = Self::default();
        let subagents = &agent.harness.subagents;
        let unconfined = agent.sandbox.as_ref().is_some_and(|sandbox| sandbox.unconfined);
        let mut tools = agent.tools.clone();
        for offer in offers {
            tools.extend(offer.tools);
            toolbox.instructions.push(offer.instructions);
            toolbox.notices.extend(offer.notices);
            toolbox.stale.extend(offer.stale);
        }
        for mut tool in tools {
            let name = tool.name();
            if toolbox.places.contains_key(name) || subagents.iter().any(|subagent| subagent.name == name) {
                toolbox.notices.push(format!("{name} of {} is left out: its name is taken", tool.traits.source));
                continue;
            }
            if unconfined && tool.risk == Risk::Write {
                tool.risk = Risk::Irreversible;
                tool.traits.is_unconfined_write = true;
            }
            toolbox.add(tool);
        }
        let delegates: Vec<Tool> = subagents.iter().map(|subagent| toolbox.share(subagent)).collect::<Result<_>>()?;
        delegates.into_iter().for_each(|tool| toolbox.add(tool));
        let names: Vec<_> = toolbox.tools.iter().map(|tool| (tool.name(), tool.traits.alias.as_deref())).collect();
        toolbox.notices.extend(agent.rules.unmatched(&names));
        Ok(toolbox)
    }

    fn add(&mut self, tool: Tool) {
        self.places.insert(tool.name().into(), self.tools.len());
        self.tools.push(tool);
    }

    /// Works out a subagent's tools, and makes the tool that starts it.
    fn share(&mut self, subagent: &Subagent) -> Result<Tool> {
        let name = &subagent.name;
        let unnamed = |tool: &Tool| match subagent.tools {
            Some(_) if tool.name() != read_output::NAME => Share::Lacks,
            _ => Share::Inherits,
        };
        let mut shares: Vec<Share> = self.tools.iter().map(unnamed).collect();
        for pattern in subagent.tools.iter().flatten() {
            let glob =
                name_glob(pattern).map_err(|why| Error::config(format!("subagent {name} has a bad glob: {why}")))?;
            let matches =
                |tool: &Tool| glob.is_match(tool.name()) || tool.traits.alias.iter().any(|a| glob.is_match(a));
            if !self.tools.iter().any(matches) {
                self.notices.push(format!("{pattern:?} among the tools of subagent {name} matches no tool"));
            }
            for (_, share) in self.tools.iter().zip(&mut shares).filter(|(tool, _)| matches(tool)) {
                if *share == Share::Lacks {
                    *share = Share::Named;
                }
            }
        }
        // Whoever can start a job must be able to wait for it.
        let place_of = |wanted| self.tools.iter().position(|tool| tool.traits.subject == wanted);
        if let (Some(shell), Some(job)) = (place_of(SubjectArgument::Command), place_of(SubjectArgument::Input))
            && shares[shell] != Share::Lacks
        {
            shares[job] = shares[shell];
        }
        let writes =
            self.tools.iter().zip(&shares).any(|(tool, &share)| share != Share::Lacks && tool.risk > Risk::Read);
        self.shares.insert(name.clone(), shares);

        let task = json!({ "type": "string", "minLength": 1, "description": "The whole task. It sees nothing else." });
        let parameters = json!({ "type": "object", "properties": { "task": task }, "required": ["task"] });
        let mut tool = Tool::from_parts(ToolSpec::new(name, &subagent.description, parameters), Action::Delegate);
        tool.traits.source = "subagent".into();
        // Its own calls pass the gate one by one, so starting it is never irreversible.
        Ok(tool.risk(if writes { Risk::Write } else { Risk::Read }))
    }

    /// The same without the tools that are not among `names`, of which nothing then tells.
    pub fn narrowed_to(self: &Arc<Self>, names: &[String]) -> Arc<Self> {
        let kept: HashSet<&str> = names.iter().map(String::as_str).collect();
        let dropped: Vec<&str> = self.names(None).filter(|name| !kept.contains(name)).collect();
        if dropped.is_empty() {
            return Arc::clone(self);
        }
        let mut narrowed = Self {
            tools: self.tools.clone(),
            places: self.places.clone(),
            shares: self.shares.clone(),
            instructions: self.instructions.clone(),
            ..Self::default()
        };
        for name in dropped {
            if let Some(place) = narrowed.places.remove(name) {
                narrowed.tools[place].traits.withheld = Some("this session does not have it".into());
            }
        }
        Arc::new(narrowed)
    }

    pub fn is_stale(&self) -> bool {
        self.stale.iter().any(|is_stale| is_stale())
    }

    fn share_of(&self, subagent: Option<&str>, place: usize) -> Share {
        let Some(subagent) = subagent else { return Share::Inherits };
        self.shares.get(subagent).and_then(|shares| shares.get(place).copied()).unwrap_or(Share::Lacks)
    }

    /// The tool of this name, if the thread has it.
    pub fn find(&self, subagent: Option<&str>, name: &str) -> Option<&Tool> {
        let place = *self.places.get(name)?;
        (self.share_of(subagent, place) != Share::Lacks).then(|| &self.tools[place])
    }

    /// The names of the tools that a thread could call.
    pub fn names<'a>(&'a self, subagent: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        let usable = self.tools.iter().filter(|tool| tool.traits.withheld.is_none()).map(Tool::name);
        usable.filter(move |name| *name != read_output::NAME && self.find(subagent, name).is_some())
    }

    /// What a thread is offered. Unlocked tools come last, so that the list only grows at its end.
    pub fn offered(&self, subagent: Option<&str>, unlocked: &[String]) -> Vec<Arc<ToolSpec>> {
        let offered = |place: usize, later: bool| {
            let (tool, share) = (&self.tools[place], self.share_of(subagent, place));
            let waits = tool.traits.deferred && share != Share::Named;
            (share != Share::Lacks && waits == later && tool.traits.withheld.is_none()).then(|| Arc::clone(&tool.spec))
        };
        let later = unlocked.iter().filter_map(|name| offered(*self.places.get(name)?, true));
        (0..self.tools.len()).filter_map(|place| offered(place, false)).chain(later).collect()
    }

    pub fn describe(&self, agent: &Assembly) -> Vec<ToolInfo> {
        let describe = |tool: &Tool| ToolInfo {
            name: tool.name().into(),
            description: tool.spec.description.clone(),
            source: if tool.traits.source.is_empty() { "function".into() } else { tool.traits.source.clone() },
            risk: tool.risk,
            verdict: match &tool.traits.withheld {
                Some(reason) => Verdict::deny(reason),
                None if matches!(tool.traits.subject, SubjectArgument::Harmless | SubjectArgument::Input) => {
                    let (tool, risk) = (tool.name().into(), tool.risk);
                    agent.rules.judge(&Facts { tool, alias: None, risk, subject: Subject::Harmless, tainted_by: None })
                }
                None => agent.rules.summary(tool.name(), tool.traits.alias.as_deref(), tool.risk),
            },
            tokens: tokens(&tool.spec),
            deferred: tool.traits.deferred,
        };
        self.tools.iter().map(describe).collect()
    }
}

pub(crate) fn tokens(spec: &ToolSpec) -> u64 {
    text::tokens(serde_json::to_string(spec).map_or(0, |json| json.len()))
}
