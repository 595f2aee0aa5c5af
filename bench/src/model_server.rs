//! A scripted chat-completions server that is cheap enough to leave only the harness to measure.
//!
//! It counts the results in a request, and streams twenty words and a call for the next one, until there are as many
//! as the prompt asks for. Every result must be there in full and in order, so that no subject gains by sending less.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

const PADDING: &[u8] = &[b'x'; 1000];

/// Prints its base URL, and serves until its standard input closes.
#[allow(clippy::print_stdout, reason = "the benchmark reads it")]
#[tokio::main(flavor = "current_thread")]
pub async fn serve(delay: Duration) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(1 << 14)?;
    println!("http://{}/v1", listener.local_addr()?);
    let words: &str =
        (chunk(json!({"role": "assistant"}), None) + &chunk(json!({"content": "word "}), None).repeat(20)).leak();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(converse(connection, delay, words));
        }
    });
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    Ok(())
}

async fn converse(connection: TcpStream, delay: Duration, words: &str) -> Result<()> {
    connection.set_nodelay(true)?;
    let (mut connection, mut line, mut request) = (BufReader::new(connection), String::new(), Vec::new());
    loop {
        let mut length = None;
        while line != "\r\n" {
            line.clear();
            ensure!(connection.read_line(&mut line).await? > 0, "the client left");
            length = length.or(line.to_lowercase().strip_prefix("content-length:").and_then(|n| n.trim().parse().ok()));
        }
        line.clear();
        request.resize(length.context("no content-length")?, 0);
        connection.read_exact(&mut request).await?;
        let (status, body) = match reply(&request, words) {
            Ok(events) => ("200 OK", events),
            Err(why) => ("400 Bad Request", why.to_string()),
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let length = body.len();
        let response =
            format!("HTTP/1.1 {status}\r\ncontent-type: text/event-stream\r\ncontent-length: {length}\r\n\r\n{body}");
        connection.write_all(response.as_bytes()).await?;
    }
}

fn reply(request: &[u8], words: &str) -> Result<String> {
    let steps = memmem::find(request, b"steps=").and_then(|at| number(&request[at + 6..])).context("no steps=N")?.0;
    let (mut done, mut rest, finder) = (0, request, memmem::Finder::new("result-"));
    while let Some(at) = finder.find(rest) {
        let (step, after) = number(&rest[at + 7..]).context("a result has no number")?;
        rest = after.get(1..).and_then(|after| after.strip_prefix(PADDING)).context("a result is cut short")?;
        done += 1;
        ensure!(step == done, "result {done} is missing");
    }

    let events = if done == steps {
        chunk(json!({"role": "assistant", "content": format!("finished {done}")}), None)
            + &chunk(json!({}), Some("stop"))
    } else {
        let call = |piece: Value| chunk(json!({"tool_calls": [piece]}), None);
        let function = json!({"name": "lookup", "arguments": ""});
        let mut events = words.to_owned();
        events += &call(json!({"index": 0, "id": format!("call{done:05}"), "type": "function", "function": function}));
        for arguments in ["{\"step\":", &(done + 1).to_string(), "}"] {
            events += &call(json!({"index": 0, "function": {"arguments": arguments}}));
        }
        events + &chunk(json!({}), Some("tool_calls"))
    };
    let usage = r#""choices":[],"usage":{"prompt_tokens":100,"completion_tokens":30,"total_tokens":130}"#;
    Ok(events + &event(usage) + "data: [DONE]\n\n")
}

/// The number at the start, and what follows it.
fn number(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> String {
    event(&format!(r#""choices":[{{"index":0,"delta":{delta},"finish_reason":{}}}]"#, json!(finish_reason)))
}

fn event(members: &str) -> String {
    format!(
        "data: {{\"id\":\"scripted\",\"object\":\"chat.completion.chunk\",\"created\":1,\"model\":\"scripted\",{members}}}\n\n"
    )
}
