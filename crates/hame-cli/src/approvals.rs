//! What follows from a person's answers, and those that hold for a whole project: one small file for each project,
//! under `HAME_HOME/approvals`, where no sandbox can reach it.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use hame::sandbox::{HostAnswer, HostPrompt};
use hame::{Agent, CallPattern, Decision, PendingCall, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::exit::Failure;
use crate::turn::user;

const VERSION: u32 = 1;

/// A person's answer about a call or a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Once,
    /// The same call, or the host.
    ForSession,
    /// The call's patterns, for the session.
    Patterns,
    /// The call's patterns or the host, for the project.
    Always,
    No(String),
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Once => f.write_str("once"),
            Self::ForSession => f.write_str("for this session"),
            Self::Patterns => f.write_str("all such calls, for this session"),
            Self::Always => f.write_str("always here"),
            Self::No(reason) if reason.is_empty() => f.write_str("no"),
            Self::No(reason) => write!(f, "no ({reason})"),
        }
    }
}

/// What is always allowed in one workspace. The file is read at each use, since several chats may share it.
#[derive(Clone)]
pub struct ProjectApprovals {
    workspace: PathBuf,
    file: PathBuf,
}

/// It is stored, so only add defaulted fields.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Stored {
    version: u32,
    workspace: String,
    hosts: BTreeSet<String>,
    calls: Vec<CallPattern>,
}

impl ProjectApprovals {
    pub fn of(workspace: &Path) -> Result<Self, Failure> {
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.into());
        let name = blake3::hash(workspace.as_os_str().as_encoded_bytes());
        Ok(Self { workspace, file: Store::default_folder()?.join("approvals").join(format!("{}.json", name.to_hex())) })
    }

    pub fn hosts(&self) -> Result<BTreeSet<String>, Failure> {
        Ok(self.read()?.hosts)
    }

    /// `agent`, which then does not wait with a call whose patterns are all approved for the project.
    pub fn consulted_by(&self, agent: Agent) -> Agent {
        let approvals = self.clone();
        agent.approver(move |_, pending| std::future::ready(approvals.earlier_decision(&pending)))
    }

    fn earlier_decision(&self, pending: &PendingCall) -> Option<Decision> {
        let approved = self.read().ok()?.calls;
        let is_covered = !pending.patterns.is_empty() && pending.patterns.iter().all(|it| approved.contains(it));
        is_covered.then(|| Decision::approve_patterns().by(format!("{} (always here)", user())))
    }

    /// The decision that `answer` stands for. "Always" is stored first.
    pub fn decision(&self, pending: &PendingCall, answer: Answer) -> Result<Decision, Failure> {
        let decision = match answer {
            Answer::Once => Decision::approve(),
            Answer::ForSession => Decision::approve_for_session(),
            Answer::Patterns => Decision::approve_patterns(),
            Answer::Always => {
                self.change(|stored| {
                    stored.calls.retain(|known| !pending.patterns.contains(known));
                    stored.calls.extend(pending.patterns.iter().cloned());
                })?;
                Decision::approve_patterns()
            }
            Answer::No(reason) => Decision::deny(reason),
        };
        Ok(decision.by(user()))
    }

    /// Lets the connection go on or fail. If "always" cannot be stored, it still holds for the session.
    pub fn answer_host(&self, question: HostQuestion, answer: &Answer) -> Result<(), Failure> {
        let _ = question.reply.send(match answer {
            Answer::Once => HostAnswer::Once,
            Answer::ForSession | Answer::Always => HostAnswer::Session,
            Answer::Patterns | Answer::No(_) => HostAnswer::No,
        });
        if *answer == Answer::Always {
            self.change(|stored| stored.hosts.extend([question.host]))?;
        }
        Ok(())
    }

    /// A line for each approval.
    pub fn describe(&self) -> Result<Vec<String>, Failure> {
        let Stored { hosts, calls, .. } = self.read()?;
        Ok(hosts.iter().map(|host| format!("the host {host}")).chain(calls.into_iter().map(|call| call.rule)).collect())
    }

    pub fn forget(&self) -> Result<(), Failure> {
        self.change(|stored| *stored = Stored::default())
    }

    fn read(&self) -> Result<Stored, Failure> {
        let unusable =
            |why: String| Failure::failed(format!("cannot use the approvals in {}: {why}", self.file.display()));
        let bytes = match fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Stored::default()),
            read => read.map_err(|error| unusable(error.to_string()))?,
        };
        match serde_json::from_slice::<Stored>(&bytes) {
            Ok(stored) if stored.version > VERSION => Err(unusable("a newer hame wrote them; upgrade this one".into())),
            Ok(stored) => Ok(stored),
            Err(error) => Err(unusable(format!("{error}; remove the file, and hame asks again"))),
        }
    }

    fn change(&self, change: impl FnOnce(&mut Stored)) -> Result<(), Failure> {
        let mut stored = self.read()?;
        change(&mut stored);
        stored.version = VERSION;
        stored.workspace = self.workspace.display().to_string();
        self.write(&stored).map_err(|error| Failure::failed(format!("cannot write {}: {error}", self.file.display())))
    }

    fn write(&self, stored: &Stored) -> io::Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&file, serde_json::to_vec(stored)?)?;
        file.persist(&self.file)?;
        Ok(())
    }
}

/// A host that a command is waiting to reach.
pub struct HostQuestion {
    pub host: String,
    reply: oneshot::Sender<HostAnswer>,
}

impl HostQuestion {
    /// Returns once the command has given up.
    pub async fn withdrawn(&mut self) {
        self.reply.closed().await;
    }
}

/// Carries the sandbox's questions about hosts to whoever is at the terminal.
#[derive(Clone)]
pub struct HostQuestions(mpsc::UnboundedSender<HostQuestion>);

impl HostQuestions {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<HostQuestion>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// The prompt for one session, which keeps that session's answers.
    pub fn prompt(&self) -> HostPrompt {
        let questions = self.0.clone();
        HostPrompt::new(move |host| {
            let (reply, answer) = oneshot::channel();
            let _ = questions.send(HostQuestion { host, reply });
            async { answer.await.unwrap_or(HostAnswer::No) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_a_newer_one_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let approvals = ProjectApprovals { workspace: "/shop".into(), file: folder.path().join("shop.json") };
        fs::write(&approvals.file, include_str!("../tests/fixtures/approvals-1.json")).unwrap();
        assert_eq!(approvals.describe().unwrap(), ["the host pypi.org", "bash(git push *)"]);

        fs::write(&approvals.file, r#"{"version": 2}"#).unwrap();
        assert!(approvals.forget().unwrap_err().message.contains("newer hame"));
        assert_eq!(fs::read_to_string(&approvals.file).unwrap(), r#"{"version": 2}"#);
    }
}
