//! Runs `hame` on a real pseudo-terminal, as a person would see it and type at it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::world::PATIENCE;

const ROWS: u16 = 24;
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";

pub struct Terminal {
    pub child: Child,
    pub keyboard: File,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    /// How much of the screen earlier expectations have used up.
    seen: usize,
    /// A terminal emulator that has been given the same bytes.
    emulator: vt100::Parser,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        command.env("TERM", "xterm").env("NO_COLOR", "1");
        Self::with_columns(command, 100)
    }

    pub fn with_columns(mut command: Command, columns: u16) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, window(columns)).unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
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
        Self {
            child,
            keyboard,
            output,
            screen: Vec::new(),
            seen: 0,
            emulator: vt100::Parser::new(ROWS, columns, 20_000),
        }
    }

    fn receive(&mut self, since: Instant) -> Result<(), RecvTimeoutError> {
        let bytes = self.output.recv_timeout(PATIENCE.saturating_sub(since.elapsed()))?;
        self.emulator.process(&bytes);
        self.screen.extend(bytes);
        Ok(())
    }

    /// Waits for a whole frame whose window holds `words`. Unlike [`shows`](Self::shows), it sees what a person sees.
    #[track_caller]
    pub fn displays(&mut self, words: &str) -> &mut Self {
        let began = Instant::now();
        while !(self.window().contains(words) && self.screen.ends_with(END_OF_FRAME)) {
            assert!(self.receive(began).is_ok(), "{words:?} is not in\n{}", self.window());
        }
        self
    }

    /// The rows of the window, with no spaces at their ends.
    pub fn window(&self) -> String {
        let rows: Vec<String> = self.emulator.screen().rows(0, u16::MAX).map(|row| row.trim_end().into()).collect();
        rows.join("\n").trim_end().into()
    }

    /// The scrollback and the window.
    pub fn all_rows(&self) -> String {
        let mut screen = self.emulator.screen().clone();
        screen.set_scrollback(usize::MAX);
        let mut text = String::new();
        for back in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            text.extend([screen.rows(0, u16::MAX).next().unwrap().trim_end(), "\n"]);
        }
        text + &self.window()
    }

    pub fn cursor_column(&self) -> u16 {
        self.emulator.screen().cursor_position().1
    }

    pub fn resize(&mut self, columns: u16) -> &mut Self {
        self.emulator.screen_mut().set_size(ROWS, columns);
        tcsetwinsize(&self.keyboard, window(columns)).unwrap();
        self
    }

    /// Waits until `words` appear after what was last expected.
    #[track_caller]
    pub fn shows(&mut self, words: &str) -> &mut Self {
        let began = Instant::now();
        loop {
            if let Some(at) = self.screen[self.seen..].windows(words.len()).position(|each| each == words.as_bytes()) {
                self.seen += at + words.len();
                return self;
            }
            assert!(
                self.receive(began).is_ok(),
                "{words:?} never appeared in {:?}",
                String::from_utf8_lossy(&self.screen)
            );
        }
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the exit code `code`, and gives all that was on the screen.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let began = Instant::now();
        let end = loop {
            if let Err(end) = self.receive(began) {
                break end;
            }
        };
        let screen = String::from_utf8_lossy(&self.screen).into_owned();
        assert_eq!(end, RecvTimeoutError::Disconnected, "it never ended: {screen:?}");
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{screen:?}");
        screen
    }
}

fn window(columns: u16) -> Winsize {
    Winsize { ws_row: ROWS, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
