//! A session's sandboxes, each started when it is first needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hame_sandbox::{Command, Grants, HostPrompt, Needs, Workspace};
use tokio::sync::{Mutex, OnceCell};

use crate::workspace::folders::own_config_folder;
use crate::workspace::folders::state_folder;
use crate::workspace::program::Capture;
use crate::workspace::program::Demands;
use crate::workspace::terminal::render;
use crate::{Context, Error, Result, text};

const SETUP_TIME: Duration = Duration::from_secs(900);
const SETUP_OUTPUT_SHOWN: usize = 8_000;

#[derive(Default)]
pub(crate) struct Sandboxes {
    main: OnceCell<Arc<dyn Workspace>>,
    set_up: OnceCell<()>,
    granted: Mutex<Vec<(Grants, Arc<dyn Workspace>)>>,
}

impl Sandboxes {
    /// The session's sandbox, which may not be set up yet.
    pub async fn started(&self, context: &Context) -> Result<Arc<dyn Workspace>> {
        self.main.get_or_try_init(|| Box::pin(start(context, None))).await.cloned()
    }

    /// The session's sandbox, after its `setup` has run.
    pub async fn ready(&self, context: &Context) -> Result<Arc<dyn Workspace>> {
        let workspace = self.started(context).await?;
        self.set_up.get_or_try_init(|| Box::pin(set_up(context, &*workspace))).await?;
        Ok(workspace)
    }

    /// Waits until the processes of the commands that were dropped have ended.
    pub async fn settle(&self) {
        let granted: Vec<_> = self.granted.lock().await.iter().map(|(_, workspace)| Arc::clone(workspace)).collect();
        for workspace in self.main.get().into_iter().chain(&granted) {
            workspace.settle().await;
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.set_up.initialized()
    }

    pub fn skip_setup(&self) {
        let _ = self.set_up.set(());
    }

    /// The sandbox of the tools that have these grants.
    pub async fn granted(&self, context: &Context, grants: &Grants) -> Result<Arc<dyn Workspace>> {
        let mut granted = self.granted.lock().await;
        if let Some((_, workspace)) = granted.iter().find(|(known, _)| known == grants) {
            return Ok(Arc::clone(workspace));
        }
        let workspace = start(context, Some(grants.clone())).await?;
        granted.push((grants.clone(), Arc::clone(&workspace)));
        Ok(workspace)
    }
}

async fn start(context: &Context, grants: Option<Grants>) -> Result<Arc<dyn Workspace>> {
    let (scope, agent) = (&context.scope, &context.scope.agent);
    let sandbox = agent.sandbox_kind.as_ref().ok_or_else(|| Error::config("the harness has no sandbox"))?;
    let mut needs = Needs::default();
    needs.readable = (agent.readable)(context.clone()).await?;
    let is_main = grants.is_none();
    (needs.session, needs.folder, needs.grants) = (scope.session.clone(), scope.folder.clone(), grants);
    needs.host_prompt = context.deps::<HostPrompt>().filter(|_| is_main).as_deref().cloned();
    needs.hidden = scope.state_folders().collect();
    if !agent.has_throwaway_workspace {
        needs.caches = state_folder().ok().map(|home| home.join("caches"));
    }
    needs.protected = agent.protected.iter().filter_map(|path| std::path::absolute(path).ok()).collect();
    needs.protected.extend(agent.demands.iter().flat_map(|demands| named_files(demands, scope.folder())));
    needs.protected.extend(scope.in_copy(&needs.protected));
    // hame trusts the file there, so no sandbox may write it or make it.
    needs.protected.extend(own_config_folder().map(|folder| folder.join("hame.toml")));
    needs.read_only = agent.is_read_only;
    needs.hidden.extend(agent.sandbox.iter().flat_map(|sandbox| scope.in_copy(&sandbox.hidden)));

    let started = sandbox.start(&needs).await;
    let workspace = started.map_err(|error| Error::failed(format!("the sandbox could not start: {error}")))?;
    workspace.notices().iter().filter(|_| is_main).for_each(|notice| context.notice(notice));
    Ok(workspace.into())
}

/// The files that a privileged command names, also inside a shell line such as `sh -c './push.sh main'`.
fn named_files(demands: &Demands, workspace: Option<&Path>) -> Vec<PathBuf> {
    let apart = |letter: char| letter.is_whitespace() || "\"'`;|&()<>=,".contains(letter);
    let words = demands.privileged.iter().flat_map(|word| word.split(apart).chain([word.as_str()]));
    let folders: Vec<&Path> = demands.folder.as_deref().into_iter().chain(workspace).collect();
    let paths = words.flat_map(|word| {
        let word =
            ["$HAME_WORKSPACE/", "${HAME_WORKSPACE}/"].iter().find_map(|it| word.strip_prefix(it)).unwrap_or(word);
        folders.iter().map(move |folder| folder.join(word))
    });
    paths.filter(|path| path.is_file()).filter_map(|path| std::path::absolute(path).ok()).collect()
}

/// Of the `setup` line and its folder, if there is one whose work outlasts the sandbox.
pub(crate) fn setup_digest(scope: &super::scope::SessionScope) -> Option<u64> {
    let line = scope.agent.sandbox.as_ref().filter(|traits| traits.setup_lasts)?.setup.as_deref()?;
    Some(crate::digest(&[line, &scope.folder()?.to_string_lossy()]))
}

async fn set_up(context: &Context, workspace: &dyn Workspace) -> Result<()> {
    let Some(traits) = &context.scope.agent.sandbox else { return Ok(()) };
    let Some(line) = &traits.setup else { return Ok(()) };
    context.notice(format!("running setup: {line}"));
    let (time, mut output) = (traits.setup_time.unwrap_or(SETUP_TIME), Capture::default());
    let mut sink = |_, bytes: &[u8]| output.push(bytes);
    let fault = match tokio::time::timeout(time, workspace.exec(Command::new(["bash", "-c", line]), &mut sink)).await {
        Ok(Ok(ending)) if ending.code == 0 => return Ok(()),
        Ok(Ok(ending)) => [format!("failed with exit code {}", ending.code)].into_iter().chain(ending.facts).collect(),
        Ok(Err(error)) => vec![format!("could not run: {error}")],
        Err(_) => {
            vec![format!("{}; raise setup_seconds", text::timed_out(time))]
        }
    };
    let output = context.redact(&render(&output.take_text()));
    Err(Error::failed(format!("setup {}\n{}", fault.join("\n"), text::clip(output.trim_end(), SETUP_OUTPUT_SHOWN))))
}
