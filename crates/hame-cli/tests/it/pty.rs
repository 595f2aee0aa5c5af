//! Runs `hame` on a real pseudo-terminal, as a person would see it and type at it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::world::PATIENCE;

pub struct Terminal {
    pub child: Child,
    pub keyboard: File,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    /// How much of the screen earlier expectations have used up.
    seen: usize,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 40, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        command.env("TERM", "xterm").env("NO_COLOR", "1");
        let take_the_terminal =
            || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stderr()))?);
        // SAFETY: it makes two system calls, and neither allocates nor takes a lock.
        let child = unsafe { command.pre_exec(take_the_terminal) }.spawn().unwrap();

        let (keyboard, (sender, output)) = (File::from(master), channel());
        let mut display = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut bytes) {
                let _ = sender.send(bytes[..length].to_vec());
            }
        });
        Self { child, keyboard, output, screen: Vec::new(), seen: 0 }
    }

    /// Waits until `words` appear after what was last expected.
    #[track_caller]
    pub fn shows(&mut self, words: &str) -> &mut Self {
        let began = std::time::Instant::now();
        loop {
            if let Some(at) = self.screen[self.seen..].windows(words.len()).position(|each| each == words.as_bytes()) {
                self.seen += at + words.len();
                return self;
            }
            match self.output.recv_timeout(PATIENCE.saturating_sub(began.elapsed())) {
                Ok(bytes) => self.screen.extend(bytes),
                Err(_) => panic!("{words:?} never appeared in {:?}", String::from_utf8_lossy(&self.screen)),
            }
        }
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the exit code `code`, and gives all that was on the screen.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let began = std::time::Instant::now();
        let end = loop {
            match self.output.recv_timeout(PATIENCE.saturating_sub(began.elapsed())) {
                Ok(bytes) => self.screen.extend(bytes),
                Err(end) => break end,
            }
        };
        let screen = String::from_utf8_lossy(&self.screen).into_owned();
        assert_eq!(end, RecvTimeoutError::Disconnected, "it never ended: {screen:?}");
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{screen:?}");
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
