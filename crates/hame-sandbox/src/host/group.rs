//! A program's process group, which is killed on drop, and by a watcher if this process dies first.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

/// Reads a group's id, and kills the group if the pipe closes before a second line dismisses it.
const WATCHER: &str = r#"read -r group || exit; read -r dismissed || kill -s KILL -- "-$group""#;

/// For each group that is still alive, the pipe to its watcher.
type Groups = Mutex<HashMap<Pid, PipeWriter>>;

/// Owns the groups that programs leave running, and kills them when dropped.
#[derive(Default)]
pub(crate) struct Background(Arc<Groups>);

impl Background {
    /// A test of whether every group has ended, which does not keep them alive.
    #[cfg(all(feature = "local", any(target_os = "macos", all(helper, test))))]
    pub fn emptiness(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let groups = Arc::downgrade(&self.0);
        move || groups.upgrade().is_none_or(|groups| groups.lock().unwrap_or_else(PoisonError::into_inner).is_empty())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        for (group, watcher) in self.0.lock().unwrap_or_else(PoisonError::into_inner).drain() {
            let _ = kill_process_group(group, Signal::KILL);
            dismiss(watcher);
        }
    }
}

/// Kills a program and its descendants when dropped, unless it has exited by itself.
pub(super) struct Lease {
    group: Pid,
    groups: Weak<Groups>,
    /// The owner of a group that may not stay in the background.
    own: Option<Background>,
    exited: bool,
}

pub(super) fn spawn(mut command: Command, background: Option<&Background>) -> io::Result<(Child, Lease)> {
    let (reader, mut watcher) = io::pipe()?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCHER]).env_clear().current_dir("/").process_group(0);
    shell.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
    shell.spawn().map_err(|error| io::Error::other(format!("/bin/sh, which watches it, failed: {error}")))?;

    // Leaving a terminal takes a fork, which is slow in a large process, so it is done only where there is one.
    if std::fs::File::open("/dev/tty").is_ok() {
        // SAFETY: `setsid` is async-signal-safe, and the closure neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    } else {
        command.process_group(0);
    }
    let child = command.spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::Other)?;
    watcher.write_all(format!("{}\n", group.as_raw_nonzero()).as_bytes())?;

    let own = Background::default();
    let groups = &background.unwrap_or(&own).0;
    groups.lock().unwrap_or_else(PoisonError::into_inner).insert(group, watcher);
    let groups = Arc::downgrade(groups);
    Ok((child, Lease { group, groups, own: background.is_none().then_some(own), exited: false }))
}

impl Lease {
    pub fn exited(&mut self) {
        self.exited = true;
        let (group, groups) = (self.group, self.groups.clone());
        if test_kill_process_group(group).is_err() {
            forget(group, &groups);
        } else if self.own.is_none() {
            // Once the group is empty its id may go to a stranger, who must not be killed later.
            tokio::spawn(async move {
                while groups.strong_count() > 0 && test_kill_process_group(group).is_ok() {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                forget(group, &groups);
            });
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.exited && self.groups.strong_count() > 0 {
            // Stopped, the group can neither fork nor orphan a child while its descendants are listed.
            let _ = kill_process_group(self.group, Signal::STOP);
            for descendant in descendants(self.group) {
                let _ = kill_process(descendant, Signal::KILL);
            }
            let _ = kill_process_group(self.group, Signal::KILL);
            forget(self.group, &self.groups);
        }
    }
}

fn forget(group: Pid, groups: &Weak<Groups>) {
    let Some(groups) = groups.upgrade() else { return };
    if let Some(watcher) = groups.lock().unwrap_or_else(PoisonError::into_inner).remove(&group) {
        dismiss(watcher);
    }
}

fn dismiss(mut watcher: PipeWriter) {
    let _ = watcher.write_all(b"\n");
}

/// Those that left the group too, where `/proc` lists children.
fn descendants(ancestor: Pid) -> Vec<Pid> {
    let (mut found, mut next) = (vec![ancestor], 0);
    while let Some(parent) = found.get(next) {
        next += 1;
        for thread in
            std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())).into_iter().flatten().flatten()
        {
            let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)));
        }
    }
    found
}
