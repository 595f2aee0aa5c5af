//! Agent Skills: names and descriptions in the prompt, bodies and files on demand.

mod catalog;
mod parse;
mod registry;
mod tool;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use crate::spec::SkillSpec;
use crate::tools::source::{Offer, ToolSource};
use crate::tools::studio;
use crate::workspace::program::Demands;
use crate::{Context, Error, Result};
use catalog::Catalog;

/// With more skills than this, the sandbox shows the folders that hold them, since each mount slows its start.
const MOST_MOUNTS: usize = 64;
/// How many problems of each kind get a notice of their own.
const MOST_NOTICES: usize = 20;

/// A skill, or a folder of skills. Their names and descriptions are read once, when the agent first runs.
#[derive(Clone, Debug)]
pub struct Skill(pub(crate) SkillSpec);

impl Skill {
    /// A folder with a `SKILL.md`, or a folder of such folders.
    pub fn local(folder: impl Into<PathBuf>) -> Self {
        Self(SkillSpec::Local(folder.into()))
    }

    /// A skill in Mistral's registry, fetched with `MISTRAL_API_KEY`. With `None` for a version, it is the latest.
    pub fn registry(id: impl Into<String>, version: impl Into<Option<u32>>) -> Self {
        Self(SkillSpec::Registry { id: id.into(), version: version.into() })
    }
}

/// A skill that a person can start by its name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkillInfo {
    /// The name by which the model loads it, and a person starts it in the chat.
    pub name: String,
    /// What it is for, on one line.
    pub description: String,
    /// Its `SKILL.md`.
    pub file: PathBuf,
}

/// Reads these skills, those too that the model is not offered.
pub(crate) async fn describe(skills: &[Skill]) -> Result<Vec<SkillInfo>> {
    let catalog = Source { skills: skills.to_vec(), catalog: OnceCell::new() }.load().await?;
    let info = |(name, skill): (&String, &catalog::Entry)| SkillInfo {
        name: name.clone(),
        description: skill.description.clone(),
        file: skill.file.clone(),
    };
    Ok(catalog.skills.iter().chain(&catalog.for_people).map(info).collect())
}

pub(crate) fn source(skills: &[Skill]) -> Arc<dyn ToolSource> {
    Arc::new(Source { skills: skills.to_vec(), catalog: OnceCell::new() })
}

struct Source {
    skills: Vec<Skill>,
    catalog: OnceCell<Arc<Catalog>>,
}

impl Source {
    async fn catalog(&self) -> Result<&Arc<Catalog>> {
        self.catalog.get_or_try_init(|| self.load()).await
    }

    async fn load(&self) -> Result<Arc<Catalog>> {
        let folders = try_join_all(self.skills.iter().map(async |Skill(place)| {
            match place {
                SkillSpec::Local(folder) => Ok((folder.clone(), Vec::new())),
                SkillSpec::Registry { id, version } => (registry::fetch(id, *version).await)
                    .map_err(|error| Error::new(error.kind(), format!("registry skill {id:?}: {error}"))),
            }
        }));
        let folders = folders.await?;
        let searching = tokio::task::spawn_blocking(|| {
            let mut catalog = Catalog::default();
            for (folder, refused) in folders {
                catalog.skipped.extend(refused);
                catalog.add(&folder);
            }
            Arc::new(catalog)
        });
        searching.await.map_err(|error| Error::failed(format!("cannot read the skills: {error}")))
    }
}

#[async_trait]
impl ToolSource for Source {
    fn check(&self) -> Result<Vec<Demands>> {
        let check = |Skill(place): &Skill| match place {
            SkillSpec::Registry { .. } => Ok(Demands { secrets: vec![studio::KEY.into()], ..Demands::default() }),
            SkillSpec::Local(folder) => (folder.metadata().map(|_| Demands::default()))
                .map_err(|error| Error::config(format!("cannot read the skills in {}: {error}", folder.display()))),
        };
        self.skills.iter().map(check).collect()
    }

    async fn readable(&self, context: &Context) -> Result<Vec<PathBuf>> {
        let Catalog { skills, for_people, .. } = &**self.catalog().await?;
        let workspace = context.scope.folder().and_then(|folder| folder.canonicalize().ok());
        // Showing a folder that holds the workspace would make the workspace read-only.
        let spares_workspace =
            |folder: &&std::path::Path| !workspace.as_ref().is_some_and(|root| root.starts_with(folder));
        let named: Vec<_> = (self.skills.iter())
            .filter_map(
                |Skill(place)| if let SkillSpec::Local(folder) = place { folder.canonicalize().ok() } else { None },
            )
            .collect();
        let folders = skills.values().chain(for_people.values()).filter_map(|skill| {
            let holder = named.iter().find(|named| skills.len() > MOST_MOUNTS && skill.folder.starts_with(named));
            holder.into_iter().chain([&skill.folder]).map(PathBuf::as_path).find(spares_workspace)
        });
        Ok(folders.collect::<BTreeSet<_>>().into_iter().map(PathBuf::from).collect())
    }

    async fn offer(&self, _: &Context) -> Result<Offer> {
        let catalog = self.catalog().await?;
        let mut offer = Offer::default();
        for (problems, kind) in [(&catalog.skipped, "skipped skills"), (&catalog.warnings, "warnings about skills")] {
            offer.notices.extend(problems.iter().take(MOST_NOTICES).cloned());
            if problems.len() > MOST_NOTICES {
                offer.notices.push(format!("there are {} more {kind}", problems.len() - MOST_NOTICES));
            }
        }
        if !catalog.skills.is_empty() {
            offer.tools.push(tool::tool(Arc::clone(catalog)));
            offer.instructions += "Skills. When a task fits one, load it with the skill tool first, and follow it.";
            offer
                .instructions
                .extend(catalog.skills.iter().map(|(name, skill)| format!("\n- {name}: {}", skill.description)));
        }
        Ok(offer)
    }
}
