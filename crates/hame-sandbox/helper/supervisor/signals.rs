//! Keeps signals, limits and priorities to the sandbox's own processes.

use std::io;
use std::path::Path;

use super::notification::{Call, Reply};
use super::{Failure, Supervisor, Verdict, fail};
use crate::call;
use crate::processes::{self, Process};
use crate::sys::{self, errno};

/// Whom a call acts on.
pub enum Target {
    /// The caller, or its own group.
    Caller,
    /// A process or a thread.
    Process(i32),
    Group(i32),
    /// All that the user runs.
    Everything,
}

/// None for a call that acts on no process.
pub fn target(call: &Call) -> Option<Target> {
    let process = |id| if id == 0 { Target::Caller } else { Target::Process(id) };
    let group = |id| if id == 0 { Target::Caller } else { Target::Group(id) };
    let process_or_group = |id: i32| if id < 0 { group(id.wrapping_neg()) } else { process(id) };
    Some(match (call.number, call.int(0)) {
        (call::KILL, -1) => Target::Everything,
        (call::KILL, id) => process_or_group(id),
        // The filter passes on only `F_SETOWN`, which names who gets `SIGIO`.
        (call::FCNTL, _) => process_or_group(call.int(2)),
        (call::TKILL | call::TGKILL | call::RT_SIGQUEUEINFO | call::RT_TGSIGQUEUEINFO | call::PRLIMIT, id) => {
            process(id)
        }
        (call::SCHED_SETAFFINITY | call::SCHED_SETATTR | call::SCHED_SETPARAM | call::SCHED_SETSCHEDULER, id) => {
            process(id)
        }
        (call::SETPRIORITY, 0) | (call::IOPRIO_SET, 1) => process(call.int(1)),
        (call::SETPRIORITY, 1) | (call::IOPRIO_SET, 2) => group(call.int(1)),
        (call::SETPRIORITY | call::IOPRIO_SET, _) => Target::Everything,
        _ => return None,
    })
}

impl Supervisor {
    pub(super) fn act_on_process(&self, call: &Call, target: Target) -> Verdict {
        let is_inside = match target {
            Target::Caller => true,
            Target::Process(id) => is_own_thread(call, id) || self.is_inside(id)?,
            Target::Group(id) => self.is_group_inside(id)?,
            Target::Everything if call.number == call::KILL => return self.signal_everything(call),
            Target::Everything => false,
        };
        if is_inside {
            return Ok(Reply::Continue);
        }
        let fact = "The sandbox refused to act on a process outside it. Only what its own commands started can be \
            signalled or changed; ask the user about any other.";
        Err(Failure::Refused(errno::EPERM, fact.to_owned()))
    }

    /// Whether a process or a thread descends from init.
    pub(super) fn is_inside(&self, id: i32) -> io::Result<bool> {
        let gone = || io::Error::from_raw_os_error(errno::ESRCH);
        let mut parent = Process::find(id).ok_or_else(gone)?.parent;
        let mut restarts = 0;
        while parent > 1 && parent != self.init && restarts < 8 {
            parent = match Process::find(parent) {
                Some(ancestor) => ancestor.parent,
                // It has just ended, and its children have a new parent.
                None => {
                    restarts += 1;
                    Process::find(id).ok_or_else(gone)?.parent
                }
            };
        }
        Ok(parent == self.init)
    }

    /// A group lies within one session, and init began a new one. So one member inside means that all are.
    fn is_group_inside(&self, group: i32) -> Result<bool, Failure> {
        if group == self.init {
            return Ok(false);
        }
        if self.is_inside(group).unwrap_or(false) {
            return Ok(true);
        }
        if processes::descendants_of(self.init).iter().any(|process| process.group == group) {
            return Ok(true);
        }
        if sys::kill(group.wrapping_neg(), 0) == 0 { Ok(false) } else { fail(errno::ESRCH) }
    }

    /// `kill -1`, which spares the caller and the helper.
    fn signal_everything(&self, call: &Call) -> Verdict {
        let caller = call.process()?;
        for process in processes::descendants_of(self.init) {
            if process.id != caller && process.group != self.init {
                sys::kill(process.id, call.int(1));
            }
        }
        Ok(Reply::Value(0))
    }
}

/// Runtimes signal their own threads all the time, and this is quicker than following parents.
fn is_own_thread(call: &Call, id: i32) -> bool {
    id == call.thread || Path::new(&format!("/proc/{}/task/{id}", call.thread)).exists()
}
