//! Finds and reads the `AGENTS.md` files that apply: above the workspace, at its root, and in folders inside it.

use std::fs::File;
use std::io::{ErrorKind, Read as _};
use std::path::{Component, Path, PathBuf};

use hame_core::size;

use crate::executor::WorkContext;
use crate::text::decode::decode;
use crate::{Result, real};

const NAME: &str = "AGENTS.md";
const LONGEST: usize = 256 << 10;
/// What lies under these was installed, so its `AGENTS.md` is a stranger's.
const INSTALLED: [&str; 4] = [".git", "node_modules", "site-packages", "vendor"];
const DEEPEST_FOLDER: usize = 32;

/// The text of each that applies from the start, outermost first.
pub(super) async fn at_the_start(context: &WorkContext) -> Result<Vec<String>> {
    let mut texts = above(context);
    let start = context.scope.agent.harness.start_folder.as_deref().unwrap_or(Path::new(""));
    for folder in folders_down_to(start) {
        texts.extend(inside(context, &folder).await?);
    }
    Ok(texts)
}

/// The file in this folder of the workspace. It is read through the sandbox, so a link to a file outside leads nowhere.
pub(super) async fn inside(context: &WorkContext, folder: &Path) -> Result<Option<String>> {
    let path = folder.join(NAME);
    if context.scope.folder().is_some_and(|root| root.join(&path).symlink_metadata().is_err()) {
        return Ok(None);
    }
    let workspace = context.scope.sandboxes.started(context).await?;
    // Where the rules keep a file from the model, another name for it must not bring it in.
    let target = workspace.resolve(&path).await.unwrap_or_else(|_| workspace.root().join(&path));
    let relative = target.strip_prefix(workspace.root()).ok().map(Path::to_string_lossy);
    let is_own = relative.as_deref() == Some(NAME);
    let rules = &context.scope.agent.rules;
    if !is_own && rules.restriction("read_file", &target.to_string_lossy(), relative.as_deref()).is_some() {
        return Ok(None);
    }
    match workspace.read(&path, LONGEST + 1).await {
        Ok(bytes) => Ok(titled(&folder.to_string_lossy(), &text_of(context, &path, bytes))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => {
            context.notice(format!("{} could not be read in the sandbox, so it is not used: {error}", path.display()));
            Ok(None)
        }
    }
}

/// The files between the repository's root and the workspace. A workspace that was named is never widened, so there
/// the person is only told of them.
fn above(context: &WorkContext) -> Vec<String> {
    let agent = &context.scope.agent;
    let Some(workspace) = agent.sandbox.as_ref().and_then(|sandbox| sandbox.folder.as_deref()).map(real) else {
        return Vec::new();
    };
    let Some(repository) = workspace.ancestors().find(|folder| folder.join(".git").exists()) else { return Vec::new() };
    let folders = workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(repository));
    let files: Vec<PathBuf> = folders.map(|folder| folder.join(NAME)).filter(|file| file.is_file()).collect();
    let mut texts = Vec::new();
    for file in files.iter().rev() {
        if !agent.harness.has_default_workspace {
            context.notice(format!("{} is not used, since it lies above the workspace that was named", file.display()));
        } else if let Some(bytes) = read_on_host(file, repository) {
            let text = text_of(context, file, bytes);
            if !text.trim().is_empty() {
                texts.push(format!("{}, above the workspace:\n\n{text}", file.display()));
            }
        } else {
            context.notice(format!("{} cannot be read, or is a link to elsewhere, so it is not used", file.display()));
        }
    }
    texts
}

/// No sandbox stands between, so a link is followed only to another Markdown file of the repository.
fn read_on_host(file: &Path, repository: &Path) -> Option<Vec<u8>> {
    let target = file.canonicalize().ok()?;
    if !target.starts_with(repository) || target.extension()? != "md" {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(target).ok()?.take(LONGEST as u64 + 1).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn text_of(context: &WorkContext, path: &Path, mut bytes: Vec<u8>) -> String {
    if bytes.len() > LONGEST {
        context.notice(format!("only the first {} of {} are used", size::describe(LONGEST), path.display()));
        bytes.truncate(LONGEST);
    }
    context.redact(&decode(&bytes))
}

/// A file's text under a line that says where it applies. An empty file says nothing.
pub(super) fn titled(folder: &str, text: &str) -> Option<String> {
    match folder {
        _ if text.trim().is_empty() => None,
        "" => Some(format!("The workspace's {NAME}:\n\n{text}")),
        _ => Some(format!("{folder}/{NAME}, for work in that folder:\n\n{text}")),
    }
}

/// The root, and each folder from there to a relative path, which may be one itself.
pub(super) fn folders_down_to(path: &Path) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    for component in path.components().filter(|component| *component != Component::CurDir).take(DEEPEST_FOLDER) {
        match component {
            Component::Normal(name) if !INSTALLED.iter().any(|installed| name == *installed) => {
                folders.push(folders[folders.len() - 1].join(name));
            }
            _ => break,
        }
    }
    folders
}
