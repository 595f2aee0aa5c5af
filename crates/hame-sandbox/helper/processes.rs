//! Finds the descendants of this process in `/proc`.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use crate::sys;

#[derive(Debug, PartialEq)]
pub struct Process {
    pub id: i32,
    pub parent: i32,
    pub name: String,
    /// It only waits to be reaped.
    pub has_ended: bool,
    pub threads: u64,
    pub resident_pages: u64,
}

impl Process {
    /// A process chooses its own name, which may hold spaces and brackets.
    fn parse(stat: &str) -> Option<Self> {
        let (front, back) = stat.rsplit_once(") ")?;
        let (id, name) = front.split_once(" (")?;
        let fields: Vec<_> = back.split(' ').collect();
        let threads = fields.get(17)?.parse().ok()?;
        Some(Self {
            id: id.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            name: name.replace(char::is_control, "?"),
            has_ended: fields.first() == Some(&"Z") && threads <= 1,
            threads,
            resident_pages: fields.get(21)?.parse().ok()?,
        })
    }
}

/// Parents come before their children.
pub fn descendants() -> Vec<Process> {
    let mut children = HashMap::<i32, Vec<Process>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
            && let Ok(stat) = fs::read(entry.path().join("stat"))
            && let Some(process) = Process::parse(&String::from_utf8_lossy(&stat))
        {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let (mut found, mut next) = (children.remove(&(std::process::id() as i32)).unwrap_or_default(), 0);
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
        let expected =
            Process { id: 42, parent: 7, name: "a) S 1 (?".into(), has_ended: false, threads: 3, resident_pages: 55 };
        assert_eq!(Process::parse(stat), Some(expected));
    }
}
