//! The facts of a briefing. Those of a built-in sandbox are read on the host, so that no sandbox starts for them.

use std::fs::{self, File};
use std::io::Read as _;
use std::path::Path;

use hame_sandbox::{Access, Entry, EntryKind, SandboxKind};

use super::Briefing;
use super::setting::{self, quoted};
use crate::executor::WorkContext;
use crate::text::clip;
use crate::{Result, real};

/// How much room the names of the top-level files get, and how many are looked at.
const LISTING_BYTES: usize = 600;
const MOST_ENTRIES: usize = 10_000;

const HOW_TO_WORK: &str =
    "Read before you edit, make independent calls in one reply, and check your work before you answer.";

pub(super) async fn fill_in(context: &WorkContext, briefing: &mut Briefing) -> Result<()> {
    let agent = &context.scope.agent;
    let Some(traits) = agent.sandbox.as_ref().filter(|traits| traits.access != Access::None) else { return Ok(()) };
    let root = setting::root(context).await?;
    let entries = match context.scope.folder() {
        Some(folder) => list(folder),
        None => context.scope.sandboxes.started(context).await?.list(&root).await.unwrap_or_default(),
    };

    let mut lines = vec![format!("Top-level files: {}", listing(context, &root, entries))];
    if let Some(branch) = context.scope.folder().and_then(branch) {
        lines.push(format!("Git branch: {}", quoted(&branch)));
    }
    lines.push(format!("Today is {}.", jiff::Timestamp::now().strftime("%A, %Y-%m-%d (UTC)")));
    lines.push(HOW_TO_WORK.into());
    briefing.setting = setting::describe(context).await?;
    briefing.facts = lines.iter().map(|line| format!("\n{}", context.redact(line))).collect();
    if traits.access == Access::Full {
        briefing.shell = shell_facts(context).iter().map(|line| format!("\n{line}")).collect();
    }
    Ok(())
}

fn shell_facts(context: &WorkContext) -> Vec<String> {
    let (agent, mut lines) = (&context.scope.agent, Vec::new());
    if let Some(spec) = agent.harness.sandbox.as_ref().and_then(|sandbox| sandbox.spec()) {
        let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
        let place = match spec.kind {
            SandboxKind::Local => format!("in a sandbox, on {system} {machine}"),
            SandboxKind::Container => format!("in a linux {machine} container"),
            SandboxKind::Unconfined => format!("on the user's own {system} {machine} system"),
        };
        lines.push(format!("Commands run {place}. Temporary files go in ${{TMPDIR:-/tmp}}."));
    }
    let (usual, longest) = (agent.limits.call_time().as_secs_f64(), agent.limits.longest_command().as_secs_f64());
    lines.push(match longest > usual {
        true => format!("A command is stopped after {usual} seconds, or timeout_seconds up to {longest}."),
        false => format!("A command is stopped after {usual} seconds; a background one is not."),
    });
    if agent.offers_hame_call() {
        lines.push(
            "In a script, `hame-call TOOL 'JSON'` prints a reading tool's whole result, to loop over or filter.".into(),
        );
    }
    lines
}

fn list(folder: &Path) -> Vec<Entry> {
    let entry = |entry: fs::DirEntry| {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        Entry::new(entry.file_name(), if is_folder { EntryKind::Folder } else { EntryKind::File })
    };
    fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_ENTRIES).map(entry).collect()
}

/// The names that `list_files` may show, with dotfiles last.
fn listing(context: &WorkContext, root: &Path, entries: Vec<Entry>) -> String {
    let mut names = Vec::new();
    for entry in entries.into_iter().filter(|entry| entry.name != ".git") {
        let name = entry.name.to_string_lossy();
        let absolute = root.join(&entry.name);
        if context.scope.agent.rules.restriction("list_files", &absolute.to_string_lossy(), Some(&name)).is_none() {
            names.push(format!("{}{}", quoted(&name), if entry.kind == EntryKind::Folder { "/" } else { "" }));
        }
    }
    names.sort_by(|a, b| (a.starts_with('.'), a).cmp(&(b.starts_with('.'), b)));
    let mut bytes = 0;
    let fitting = names.iter().take_while(|name| {
        bytes += name.len() + 1;
        bytes <= LISTING_BYTES
    });
    let shown = fitting.count();
    match names.len() - shown {
        0 if shown == 0 => "none yet".into(),
        0 => names.join(" "),
        more => format!("{} and {more} more", names[..shown].join(" ")),
    }
}

fn branch(folder: &Path) -> Option<String> {
    let mut git = real(folder).ancestors().map(|folder| folder.join(".git")).find(|git| git.exists())?;
    // In a linked worktree or a submodule, `.git` is a file that names the folder.
    if let Some(pointer) = first_line(&git) {
        git.set_file_name(pointer.strip_prefix("gitdir: ")?);
    }
    let head = first_line(&git.join("HEAD"))?;
    // A repository that keeps its references in a table has this in place of a name.
    let name = head.strip_prefix("ref: refs/heads/").filter(|name| *name != ".invalid")?;
    Some(clip(name, 100).into())
}

fn first_line(file: &Path) -> Option<String> {
    let mut text = String::new();
    // Opening a pipe would wait for ever.
    if file.is_file() {
        File::open(file).ok()?.take(4096).read_to_string(&mut text).ok()?;
    }
    text.lines().next().map(str::to_owned)
}
