//! The least that any harness could cost: a thread a session that moves as many bytes, and parses no JSON.
//!
//! Usage: `hame-bench-floor BASE_URL STEPS SESSIONS`.

#![allow(clippy::print_stdout, reason = "the benchmark reads the answers")]

use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

/// A result's padding, and about as much as the JSON of a call and a result adds to it.
const STEP_BYTES: usize = 1200;

fn main() -> Result<()> {
    let [_, url, steps, sessions] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: hame-bench-floor BASE_URL STEPS SESSIONS");
    };
    let address = url.split('/').nth(2).context("no host in the URL")?;
    let (steps, sessions) = (steps.parse()?, sessions.parse::<usize>()?);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..sessions).map(|_| scope.spawn(move || session(address, steps))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a session does not panic"))
    })
}

fn session(address: &str, steps: usize) -> Result<()> {
    let mut server = TcpStream::connect(address)?;
    server.set_nodelay(true)?;
    let (mut history, mut buffer) = (format!("steps={steps};").into_bytes(), [0; 8192]);
    for step in 1..=steps {
        exchange(&mut server, &history, &mut buffer)?;
        write!(history, "result-{step}:")?;
        history.resize(history.len() + STEP_BYTES, b'x');
    }
    let answer = format!("finished {steps}");
    ensure!(memmem::find(exchange(&mut server, &history, &mut buffer)?, answer.as_bytes()).is_some(), "no answer");
    println!("{answer}");
    Ok(())
}

fn exchange<'a>(server: &mut TcpStream, body: &[u8], buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let head = format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len());
    let mut unsent = &mut [IoSlice::new(head.as_bytes()), IoSlice::new(body)][..];
    while !unsent.is_empty() {
        let sent = server.write_vectored(unsent)?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    let mut filled = 0;
    while !buffer[..filled].ends_with(b"[DONE]\n\n") {
        let read = server.read(&mut buffer[filled..])?;
        filled += read;
        ensure!(read > 0 && (filled < 12 || buffer.starts_with(b"HTTP/1.1 200")), "the server refused");
    }
    Ok(&buffer[..filled])
}
