//! System V shared memory, semaphores and message queues: commands can use only those that they made.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use super::notification::{Call, Reply};
use super::{Failure, Verdict, fail};
use crate::call;
use crate::sys::{self, errno};

const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: usize = 0o1000;
const IPC_EXCL: usize = 0o2000;
const IPC_RMID: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Memory,
    Semaphores,
    Queue,
}

impl Family {
    pub fn of(number: i64) -> Option<Self> {
        match number {
            call::SHMGET | call::SHMAT | call::SHMCTL => Some(Self::Memory),
            call::SEMGET | call::SEMOP | call::SEMTIMEDOP | call::SEMCTL => Some(Self::Semaphores),
            call::MSGGET | call::MSGSND | call::MSGRCV | call::MSGCTL => Some(Self::Queue),
            _ => None,
        }
    }
}

/// For each id that a command made, whether it is still to be removed. Memory can be attached after its removal.
#[derive(Default)]
pub struct Objects(HashMap<(Family, i32), bool>);

impl Objects {
    pub(super) fn judge(&mut self, call: &Call, family: Family) -> Verdict {
        let removes = match call.number {
            call::SHMGET | call::SEMGET => return self.get(call, family, 2),
            call::MSGGET => return self.get(call, family, 1),
            call::SHMCTL | call::MSGCTL => call.int(1) == IPC_RMID,
            call::SEMCTL => call.int(2) == IPC_RMID,
            _ => false,
        };
        // What a namespace would say: there is no such id.
        let Some(is_left) = self.0.get_mut(&(family, call.int(0))) else { return fail(errno::EINVAL) };
        *is_left &= !removes;
        Ok(Reply::Continue)
    }

    fn get(&mut self, call: &Call, family: Family, flags_index: usize) -> Verdict {
        let flags = call.arguments[flags_index];
        let get_with = |flags: usize| -> io::Result<i32> {
            let mut arguments = call.arguments;
            arguments[flags_index] = flags;
            // SAFETY: none of the three calls takes an address.
            unsafe { sys::syscall(call.number, arguments) }.map(|id| id as i32)
        };
        if call.int(0) == IPC_PRIVATE || flags & IPC_CREAT != 0 {
            match get_with(flags | IPC_EXCL) {
                Ok(id) => {
                    self.0.insert((family, id), true);
                    return Ok(Reply::Value(id.into()));
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists && flags & IPC_EXCL == 0 => {}
                Err(error) => return Err(error.into()),
            }
        }
        let id = get_with(flags & !IPC_CREAT)?;
        if self.0.contains_key(&(family, id)) {
            return Ok(Reply::Value(id.into()));
        }
        let fact = "The sandbox refused a System V key that a program outside it uses. Use another key.";
        Err(Failure::Refused(errno::EACCES, fact.to_owned()))
    }

    pub fn remove_all(&mut self) {
        for ((family, id), is_left) in self.0.drain() {
            let control = match family {
                Family::Memory => call::SHMCTL,
                Family::Semaphores => call::SEMCTL,
                Family::Queue => call::MSGCTL,
            };
            if is_left {
                // SAFETY: `IPC_RMID` is 0 like every argument that is left out, and takes no address.
                let _ = unsafe { sys::syscall(control, [id as usize]) };
            }
        }
    }
}
