//! Runs the Rust blocks of the README and the manual, against a scripted model on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

#[allow(unused, non_local_definitions, clippy::print_stdout, clippy::type_complexity)]
mod blocks {
    include!(concat!(env!("OUT_DIR"), "/blocks.rs"));
}

/// What the blocks leave to their reader.
#[allow(unused)]
mod stand_ins {
    pub use std::time::{Duration, Instant};

    use hame::sandbox::{SandboxError, Stream};
    pub use hame::*;

    pub const URL: &str = "http://127.0.0.1/mcp";

    pub async fn token_of(user: &Value) -> anyhow::Result<String> {
        Ok(user.to_string())
    }

    pub struct Hosted;
    pub struct Machine;

    impl Hosted {
        pub async fn create_machine(&self, _name: &str) -> Result<Machine, SandboxError> {
            Ok(Machine)
        }
    }

    impl Machine {
        pub async fn run(
            &self,
            _argv: Vec<String>,
            _stdin: Vec<u8>,
            _output: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
        ) -> Result<i32, SandboxError> {
            Ok(0)
        }
    }
}

/// Answers one request with "Done."
fn answer(connection: TcpStream) -> Option<()> {
    let mut connection = BufReader::new(connection);
    let head: Vec<_> = (&mut connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    connection.read_exact(&mut vec![0; length]).ok()?;
    let reply = r#"data: {"choices":[{"delta":{"content":"Done."},"finish_reason":"stop"}]}"#;
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
    write!(connection.get_mut(), "{head}\r\n\r\n{reply}\n\n").ok()
}

#[test]
fn every_rust_block_runs() {
    let (folder, model) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    std::env::set_current_dir(&folder).unwrap();
    // SAFETY: this is the binary's only test, and it has started no thread yet.
    unsafe {
        std::env::set_var("MISTRAL_SERVER_URL", format!("http://{}", model.local_addr().unwrap()));
        std::env::set_var("MISTRAL_API_KEY", "for-a-scripted-model");
        std::env::set_var("HAME_HOME", folder.path().join("home"));
    }
    std::thread::spawn(move || model.incoming().flatten().filter_map(answer).count());
    assert!(blocks::ALL.len() >= 15);
    for (name, run) in blocks::ALL {
        run().unwrap_or_else(|error| panic!("{name}: {error:#}"));
    }
}
