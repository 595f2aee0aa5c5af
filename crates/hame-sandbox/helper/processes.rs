//! Finds processes and their descendants in `/proc`.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use crate::supervisor::Client;
use crate::sys;

#[derive(Debug, PartialEq)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    pub group: i32,
    pub name: String,
    /// It only waits to be reaped.
    pub has_ended: bool,
    pub threads: u64,
    pub resident_pages: u64,
}

impl Process {
    /// Also takes the id of a thread.
    pub fn find(id: i32) -> Option<Self> {
        Self::parse(&read_one(id, "stat"))
    }

    /// A process chooses its own name, which may hold spaces and brackets.
    fn parse(stat: &str) -> Option<Self> {
        let (front, back) = stat.rsplit_once(") ")?;
        let (id, name) = front.split_once(" (")?;
        let fields: Vec<_> = back.split(' ').collect();
        let threads = fields.get(17)?.parse().ok()?;
        Some(Self {
            id: id.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            name: name.replace(char::is_control, "?"),
            has_ended: fields.first() == Some(&"Z") && threads <= 1,
            threads,
            resident_pages: fields.get(21)?.parse().ok()?,
        })
    }
}

/// The content of files in `/proc`. One that cannot be read is empty.
pub fn read(files: &[PathBuf]) -> Vec<String> {
    match Client::get() {
        Some(supervisor) => supervisor.read(files).unwrap_or_else(|_| vec![String::new(); files.len()]),
        None => {
            files.iter().map(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()).collect()
        }
    }
}

pub fn read_one(id: i32, name: &str) -> String {
    read(&[format!("/proc/{id}/{name}").into()]).pop().unwrap_or_default()
}

fn numbered_folders(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .map(|entry| entry.path())
}

/// A number that is the same twice only if no thread of these processes ran in between.
pub fn activity(processes: &[Process]) -> u64 {
    let threads = processes.iter().flat_map(|process| numbered_folders(&format!("/proc/{}/task", process.id)));
    let mut files = Vec::from_iter(threads.map(|thread| thread.join("status")));
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    for status in read(&files) {
        // The counts change only when a thread stops running.
        if status.is_empty() || status.contains("\nState:\tR") {
            return RandomState::new().hash_one(0);
        }
        for count in status.lines().filter(|line| line.contains("_ctxt_switches:")) {
            count.hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Parents come before their children.
pub fn descendants() -> Vec<Process> {
    descendants_of(std::process::id() as i32)
}

pub fn descendants_of(ancestor: i32) -> Vec<Process> {
    let mut children = HashMap::<i32, Vec<Process>>::new();
    let files = Vec::from_iter(numbered_folders("/proc").map(|folder| folder.join("stat")));
    for process in read(&files).iter().filter_map(|stat| Process::parse(stat)) {
        children.entry(process.parent).or_default().push(process);
    }
    let (mut found, mut next) = (children.remove(&ancestor).unwrap_or_default(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.id).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills until no child is left. The caller must be a subreaper, so that each orphan becomes its child.
pub fn kill_descendants() {
    loop {
        for process in descendants() {
            sys::kill(process.id, sys::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(1));
        loop {
            match sys::reap(false) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_parent_through_its_name() {
        let stat = "42 (a) S 1 (\n) R 7 42 42 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 100 4096 55 0";
        let expected = Process {
            id: 42,
            parent: 7,
            group: 42,
            name: "a) S 1 (?".into(),
            has_ended: false,
            threads: 3,
            resident_pages: 55,
        };
        assert_eq!(Process::parse(stat), Some(expected));
    }
}
