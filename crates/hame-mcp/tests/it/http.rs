//! Streamable HTTP: sessions, refusals, redirects and broken answers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::mock::{call, endpoint, json_reply, remote, reply, site, text, usual_reply};

const STREAM: &str = "content-type: text/event-stream\r\n";

#[tokio::test]
async fn a_call_that_the_server_did_not_act_on_is_sent_again() {
    for refusal in
        [reply(404, "", ""), reply(400, "", "No valid session ID provided"), reply(429, "retry-after: 0\r\n", "")]
    {
        let refused = AtomicBool::new(false);
        let (url, _) =
            site(move |visit| match visit.message["method"] == "tools/call" && !refused.swap(true, Ordering::SeqCst) {
                true => refusal.clone(),
                false => usual_reply(visit),
            })
            .await;
        assert_eq!(call(&remote(endpoint(&url, &[])), "good").await.unwrap().text, "done");
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_fails_alone_and_is_never_sent_again() {
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "no quota"}});
    let torn = r#"{"jsonrpc": "2.0", "result": {"text": "\ud83d"}}"#;
    let huge = "x".repeat(hame_mcp::limits::MESSAGE + (2 << 20));
    for (answer, says) in [
        (String::new(), "lost the connection"),
        (reply(200, STREAM, "data: {\"jsonrpc\""), ""),
        (reply(503, "", "upstream\n down"), "HTTP 503: upstream down"),
        (reply(502, "proxy-status: gw; error=x; details=\"a \\\"b\\\"; c\"\r\n", "{}"), "HTTP 502: a \"b\"; c"),
        (reply(200, "content-type: text/html\r\n", "<html>"), "(text/html) is not MCP"),
        (reply(200, STREAM, &format!("data: {torn}\n\n")), "cannot be read"),
        (reply(200, "content-type: application/json\r\n", torn), "cannot be read"),
        (json_reply(500, &error), "error -32000: no quota"),
        (json_reply(200, &error), "error -32000: no quota"),
        (reply(200, STREAM, &format!("data: {huge}\n\n")), "larger than the limit of 64 MB"),
        (reply(200, "content-type: application/json\r\n", &huge), "larger than the limit of 64 MB"),
    ] {
        let (url, heard) = site(move |visit| match visit.message["params"]["name"] == "bad" {
            true => answer.clone(),
            false => usual_reply(visit),
        })
        .await;
        let client = remote(endpoint(&url, &[]));
        let error = tokio::time::timeout(Duration::from_secs(60), call(&client, "bad")).await.expect(says).unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
        assert_eq!(call(&client, "good").await.unwrap().text, "done");
        assert_eq!(heard.all("tools/call").len(), 2, "{says}");
    }
}

#[tokio::test]
async fn an_old_server_opens_however_it_turns_the_probe_down() {
    let empty = json!({"jsonrpc": "2.0", "id": 0, "result": {}});
    for answer in [String::new(), reply(202, "", ""), reply(400, "", "no"), reply(500, "", ""), json_reply(200, &empty)]
    {
        let (url, _) = site(move |visit| match visit.message["method"] == "server/discover" {
            true => answer.clone(),
            false => usual_reply(visit),
        })
        .await;
        assert_eq!(remote(endpoint(&url, &[])).tools().await.unwrap().revision, "2025-06-18");
    }
}

#[tokio::test]
async fn credentials_follow_a_redirect_only_within_their_origin() {
    let (elsewhere, overheard) = site(usual_reply).await;
    for (target, follows) in [("/mcp/".to_owned(), true), (elsewhere, false)] {
        let (url, _) = site(move |visit| match visit.target == "/mcp" {
            true => reply(307, &format!("location: {target}\r\n"), ""),
            false => usual_reply(visit),
        })
        .await;
        assert_eq!(remote(endpoint(&url, &[("x-api-key", "k")])).tools().await.is_ok(), follows);
    }
    assert!(overheard.all("initialize").is_empty() && overheard.all("server/discover").is_empty());
}

#[tokio::test]
async fn a_redirect_that_is_not_followed_does_not_show_a_key_in_the_url() {
    let (url, _) = site(|visit| reply(301, &format!("location: /new{}\r\n", visit.target), "")).await;
    let error = remote(endpoint(&format!("{url}/s3cret?key=s3cret"), &[])).tools().await.unwrap_err().to_string();
    assert!(error.contains("a redirect to http://127.0.0.1") && !error.contains("s3cret"), "{error}");
}

#[tokio::test]
async fn each_cookie_that_the_server_echoes_is_redacted() {
    let (url, _) = site(|visit| reply(403, "", &visit.headers["cookie"])).await;
    let error = remote(endpoint(&url, &[("Cookie", "session=0123456789; a=1")])).tools().await.unwrap_err();
    assert_eq!(error.to_string(), "it answered HTTP 403: [redacted]; a=1");
}

#[tokio::test]
async fn a_credential_that_the_server_echoes_is_redacted() {
    let (url, _) = site(|visit| {
        let echo = format!("{} for {}", visit.headers["authorization"], visit.headers["x-tenant"]);
        match visit.message["params"]["name"].as_str() {
            Some("good") => json_reply(200, &text(&visit.message, &echo)),
            Some(_) => reply(403, "", &echo),
            None => usual_reply(visit),
        }
    })
    .await;
    let client = remote(endpoint(&url, &[("Authorization", "Bearer 0123456789\n"), ("X-Tenant", "acme-limited")]));
    assert_eq!(call(&client, "good").await.unwrap().text, "Bearer [redacted] for acme-limited");
    assert_eq!(
        call(&client, "bad").await.unwrap_err().to_string(),
        "it answered HTTP 403: Bearer [redacted] for acme-limited"
    );
}
