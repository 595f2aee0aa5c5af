//! Revisions, listing, and what a faulty process costs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hame_mcp::{Client, Options};
use serde_json::{Value, json};

use crate::mock::{Act, Heard, call, piped, result, text};

fn server(act: impl Fn(&Value) -> Act + Send + Sync + 'static) -> (Client, Heard) {
    piped(Options::default(), act)
}

async fn names(client: &Client) -> Vec<String> {
    client.tools().await.unwrap().tools.iter().map(|tool| tool.name.clone()).collect()
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), wait).await.expect("it never happened");
}

fn discovered(request: &Value) -> Act {
    let found = json!({
        "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
        "ttlMs": 0, "cacheScope": "private",
    });
    Act::Say(vec![result(request, found)])
}

#[tokio::test]
async fn a_new_server_gets_no_handshake_and_an_old_one_does() {
    let (new, heard) =
        server(|request| if request["method"] == "server/discover" { discovered(request) } else { Act::Usual });
    assert_eq!(call(&new, "good").await.unwrap().text, "done");
    assert_eq!(heard.all("tools/call")[0]["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    assert!(heard.all("initialize").is_empty());

    let (old, _) = server(|_| Act::Usual);
    assert_eq!(old.tools().await.unwrap().revision, "2025-06-18");
    let (brittle, _) = server(|request| if request["method"] == "server/discover" { Act::Crash } else { Act::Usual });
    assert_eq!(names(&brittle).await, ["good"]);
}

#[tokio::test]
async fn listing_follows_every_cursor_once_and_leaves_out_only_bad_entries() {
    let (client, _) = server(|request| {
        let page = match (request["method"].as_str(), request["params"]["cursor"].as_str()) {
            (Some("tools/list"), None) => json!({"tools": [{"name": "a"}, {"name": "a"}, 7], "nextCursor": ""}),
            (Some("tools/list"), Some("")) => json!({"tools": [], "nextCursor": "again"}),
            (Some("tools/list"), Some(_)) => {
                json!({"tools": [{"name": "b", "inputSchema": {}}], "nextCursor": "again"})
            }
            _ => return Act::Usual,
        };
        Act::Say(vec![result(request, page)])
    });
    assert_eq!(names(&client).await, ["a", "b"]);
    assert_eq!(client.tools().await.unwrap().left_out, ["a is listed twice", "a tool has no name"]);
}

#[tokio::test]
async fn a_crash_costs_one_call_which_is_not_sent_again() {
    let (client, heard) = server(|request| if request["params"]["name"] == "bad" { Act::Crash } else { Act::Usual });
    let error = call(&client, "bad").await.unwrap_err().to_string();
    assert!(error.contains("exited with code 3") && error.ends_with("noise\nout of cheese"), "{error}");
    assert!(error.len() < 2500);
    assert_eq!(call(&client, "good").await.unwrap().text, "done");
    assert_eq!((heard.all("tools/call").len(), heard.all("initialize").len()), (2, 2));
}

#[tokio::test]
async fn an_abandoned_call_is_cancelled_and_only_a_stuck_server_is_replaced() {
    let (client, heard) = server(|request| match request["params"]["name"].as_str() {
        Some("slow") => Act::Say(vec![]),
        Some("stuck") => Act::Stick,
        _ => Act::Usual,
    });
    for (tool, calls, lives) in [("slow", 1, 1), ("stuck", 3, 2)] {
        tokio::select! {
            _ = call(&client, tool) => panic!("it answered"),
            () = until(|| heard.all("tools/call").len() == calls) => {}
        }
        assert_eq!(call(&client, "good").await.unwrap().text, "done");
        assert_eq!(heard.all("initialize").len(), lives);
    }
    assert_eq!(heard.all("notifications/cancelled")[0]["params"]["requestId"], heard.all("tools/call")[0]["id"]);
}

#[tokio::test]
async fn a_start_goes_on_when_its_caller_gives_up() {
    let (client, heard) = server(|_| Act::Usual);
    assert!(futures_util::poll!(Box::pin(client.tools())).is_pending());
    until(|| heard.all("tools/list").len() == 1).await;
}

#[tokio::test]
async fn a_server_that_never_opens_times_out() {
    let (client, _) = piped(Options { start_time: Duration::from_millis(100), ..Options::default() }, |_| Act::Stick);
    assert!(client.tools().await.unwrap_err().to_string().contains("timed out"));
}

#[tokio::test]
async fn tools_are_listed_again_when_the_server_says_that_they_changed() {
    let grown = AtomicBool::new(false);
    let (client, _) = server(move |request| match request["method"].as_str() {
        Some("tools/call") => {
            grown.store(true, Ordering::SeqCst);
            Act::Say(vec![json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), text(request, "ok")])
        }
        Some("tools/list") if grown.load(Ordering::SeqCst) => {
            Act::Say(vec![result(request, json!({"tools": [{"name": "new"}]}))])
        }
        _ => Act::Usual,
    });
    let first = client.tools().await.unwrap();
    assert!(Arc::ptr_eq(&first, &client.tools_afresh().await.unwrap()) && !client.has_news_since(&first));
    call(&client, "good").await.unwrap();
    until(|| client.has_news_since(&first)).await;
    assert_eq!(names(&client).await, ["new"]);
}

#[tokio::test]
async fn progress_reaches_its_own_call() {
    let (client, _) = server(|request| {
        let report = |token: &Value, message| {
            json!({"jsonrpc": "2.0", "method": "notifications/progress",
                "params": {"progressToken": token, "progress": 1, "total": 2, "message": message}})
        };
        match request["method"].as_str() {
            Some("tools/call") => Act::Say(vec![
                report(&json!("other"), "not ours"),
                report(&request["params"]["_meta"]["progressToken"], "half"),
            ]),
            _ => Act::Usual,
        }
    });
    let (seen, arguments) = (Mutex::new(Vec::new()), json!({}));
    let note = |progress: hame_mcp::Progress| seen.lock().unwrap().push((progress.total, progress.message.unwrap()));
    tokio::select! {
        _ = client.call("good", &arguments, &note) => panic!("it answered"),
        () = until(|| !seen.lock().unwrap().is_empty()) => {}
    }
    assert_eq!(*seen.lock().unwrap(), [(Some(2.0), "half".to_owned())]);
}

#[tokio::test]
async fn a_form_is_filled_with_its_defaults_only_where_that_is_allowed() {
    let ask = |request: &Value| match (request["method"].as_str(), request["params"].get("inputResponses")) {
        (Some("server/discover"), _) => discovered(request),
        (Some("tools/call"), Some(answers)) => Act::Say(vec![text(request, &answers["q"]["content"].to_string())]),
        (Some("tools/call"), None) => {
            let schema = json!({"type": "object", "properties": {"size": {"type": "integer", "default": 3}}});
            let form = json!({"method": "elicitation/create", "params": {"message": "Which size?", "requestedSchema": schema}});
            Act::Say(vec![result(request, json!({"resultType": "input_required", "inputRequests": {"q": form}}))])
        }
        _ => Act::Usual,
    };
    let (strict, heard) = server(ask);
    assert!(call(&strict, "good").await.unwrap_err().to_string().ends_with("cannot give: Which size?"));
    assert_eq!(heard.all("tools/call").len(), 1);
    let (willing, _) = piped(Options { accept_defaults: true, ..Options::default() }, ask);
    assert_eq!(call(&willing, "good").await.unwrap().text, r#"{"size":3}"#);
}

#[tokio::test]
async fn an_unreadable_answer_or_a_flood_fails_its_own_call_and_no_other() {
    let (client, _) = server(|request| match request["params"]["name"].as_str() {
        Some("torn") => Act::Write(text(request, "HALF").to_string().replace("HALF", "\\ud83d")),
        Some("flood") => Act::Flood,
        _ => Act::Usual,
    });
    for (tool, says) in [("torn", "cannot be read"), ("flood", "faster than it read")] {
        let error = call(&client, tool).await.unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
        assert_eq!(call(&client, "good").await.unwrap().text, "done");
    }
}
