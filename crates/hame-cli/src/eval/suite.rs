//! An eval suite's file: its variants and its tasks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hame::config::{Config, Document};
use hame::{Agent, Error};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files;

const CHECK_SECONDS: u64 = 600;
const MOST_RUNS: usize = 100_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[schemars(range(min = 1, max = 10_000))]
    repeats: Option<usize>,
    variants: BTreeMap<String, String>,
    tasks: Vec<TaskKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaskKeys {
    #[schemars(length(min = 1))]
    name: String,
    files: Option<String>,
    prompt: String,
    #[schemars(length(min = 1))]
    check: Vec<String>,
    check_files: Option<String>,
    #[schemars(range(min = 1, max = 604_800))]
    check_seconds: Option<u64>,
    fix: Option<String>,
}

pub struct Suite {
    pub path: PathBuf,
    pub repeats: usize,
    pub variants: Vec<Variant>,
    pub tasks: Vec<Task>,
}

pub struct Variant {
    pub name: String,
    document: Document,
}

#[derive(Clone)]
pub struct Task {
    pub name: String,
    pub files: Option<PathBuf>,
    pub prompt: String,
    pub check: Vec<String>,
    /// Laid over the workspace only after the agent has finished.
    pub check_files: Option<PathBuf>,
    pub check_time: Duration,
    /// The files that a correct answer changes, for `--verify`.
    pub fix: Option<PathBuf>,
    /// Of all that bears on a run's result.
    pub digest: String,
}

impl Suite {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let document = Document::read(path)?;
        let keys: Keys = document.parse()?;
        if let Some(empty) =
            [("variants", keys.variants.len()), ("tasks", keys.tasks.len())].iter().find(|it| it.1 == 0)
        {
            return Err(document.error(&[empty.0], "a suite needs at least one"));
        }
        let repeats = keys.repeats.unwrap_or(1);
        if repeats * keys.variants.len() * keys.tasks.len() > MOST_RUNS {
            return Err(
                document.error(&["repeats"], format_args!("that makes more than the limit of {MOST_RUNS} runs"))
            );
        }
        let mut variants = Vec::new();
        for (name, file) in keys.variants {
            let at = ["variants", name.as_str()];
            let read = Document::read(document.resolve(&at, &file)?).map_err(|error| document.error(&at, error))?;
            variants.push(Variant { name, document: read });
        }
        let mut tasks: Vec<Task> = Vec::new();
        for (place, keys) in keys.tasks.into_iter().enumerate() {
            let place = place.to_string();
            if tasks.iter().any(|task| task.name == keys.name) {
                return Err(document.error(&["tasks", &place, "name"], "another task has this name; rename one"));
            }
            tasks.push(Task::new(&document, &place, keys)?);
        }
        Ok(Self { path: document.path().to_owned(), repeats, variants, tasks })
    }
}

impl Variant {
    /// Its config, with `folder` as the workspace.
    pub fn config(&self, folder: &Path) -> Result<Config, Error> {
        Ok(Config::parse(self.document.clone())?.with_throwaway_workspace(folder))
    }

    /// Its agent, with the keys checked.
    pub fn agent(&self, folder: &Path) -> Result<Agent, Error> {
        let config = self.config(folder)?;
        let agent = config.agent()?;
        config.check(&agent).map(|()| agent)
    }

    pub fn digest(&self) -> &str {
        self.document.digest()
    }
}

impl Task {
    fn new(document: &Document, place: &str, keys: TaskKeys) -> Result<Self, Error> {
        let TaskKeys { name, files, prompt, check, check_files, check_seconds, fix } = keys;
        let error = |key, message: &str| document.error(&["tasks", place, key], message);
        if prompt.trim().is_empty() {
            return Err(error("prompt", "the prompt is empty"));
        }
        hame::Prompt::from(&prompt).check().map_err(|why| error("prompt", &why.to_string()))?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(serde_json::json!([name, prompt, check, check_seconds]).to_string().as_bytes());
        let mut folder = |key, written: Option<String>| -> Result<Option<PathBuf>, Error> {
            let Some(written) = written else { return Ok(None) };
            let path = document.resolve(&["tasks", place, key], &written)?;
            let unusable = |why| error(key, &format!("cannot use {} as a folder of files: {why}", path.display()));
            files::hash(&path, hasher.update(key.as_bytes()))
                .and_then(|()| path.canonicalize())
                .map(Some)
                .map_err(unusable)
        };
        let (files, check_files, fix) =
            (folder("files", files)?, folder("check_files", check_files)?, folder("fix", fix)?);
        for (key, kept_back) in [("check_files", &check_files), ("fix", &fix)] {
            if kept_back.as_ref().zip(files.as_ref()).is_some_and(|(kept_back, files)| kept_back.starts_with(files)) {
                return Err(error(key, "it lies inside `files`, where the agent would see it; move it out"));
            }
        }
        let (check_time, digest) =
            (Duration::from_secs(check_seconds.unwrap_or(CHECK_SECONDS)), hasher.finalize().to_string());
        Ok(Self { name, files, prompt, check, check_files, check_time, fix, digest })
    }
}
