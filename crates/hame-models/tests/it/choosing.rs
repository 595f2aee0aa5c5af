//! Names, keys and base URLs.

use hame_models::{Endpoint, key_variables, open};

use crate::conversation::{self, Conversation};
use crate::server::Server;

fn endpoint(base_url: Option<&str>, api_key_env: Option<&str>) -> Endpoint {
    Endpoint { base_url: base_url.map(String::from), api_key_env: api_key_env.map(String::from), ..Endpoint::default() }
}

#[test]
fn a_mistake_names_its_setting_and_its_remedy() {
    for (name, endpoint, setting, words) in [
        ("antropic/x", endpoint(None, None), "model", "did you mean \"anthropic/x\"?"),
        ("qq/x", endpoint(None, None), "model", "the providers are mistral, anthropic"),
        ("ollama/", endpoint(None, None), "model", "names no model"),
        ("compatible/x", endpoint(None, None), "model", "needs a base_url"),
        ("compatible/x", endpoint(Some("localhost:8080"), None), "base_url", "starts with http://"),
        ("x", endpoint(None, Some("HAME_NO_SUCH_KEY")), "api_key_env", "HAME_NO_SUCH_KEY is not set"),
        ("script/absent.json", endpoint(None, None), "model", "cannot read the script absent.json"),
    ] {
        let error = open(name, &endpoint).err().unwrap();
        assert!(error.setting == setting && error.message.contains(words), "{error:?}");
    }
}

#[test]
fn a_key_in_place_of_its_variables_name_is_neither_repeated_nor_stored() {
    for key in ["sk-secret", &"aB3d".repeat(8), &format!("gsk_{}", "0f".repeat(16))] {
        let endpoint = endpoint(None, Some(key));
        let message = open("x", &endpoint).err().unwrap().message;
        assert!(message.contains("name of an environment variable") && !message.contains(key), "{message}");
        assert!(key_variables("x", &endpoint).is_empty());
    }
}

#[test]
fn the_key_is_the_named_one_or_the_providers_usual_one() {
    assert_eq!(key_variables("bare-name", &Endpoint::default()), ["MISTRAL_API_KEY"]);
    assert_eq!(key_variables("openai/x", &endpoint(None, Some("MINE"))), ["MINE"]);
    assert!(key_variables("compatible/x", &Endpoint::default()).is_empty());
}

#[tokio::test]
async fn a_base_url_keeps_its_query_and_may_include_the_path() {
    let server = Server::start(None).await;
    for path in ["/v1?v=2", "/v1/?v=2", "/v1/chat/completions?v=2"] {
        let model = conversation::open("compatible/org/name", format!("http://127.0.0.1:{}{path}", server.port));
        Conversation::new(model, "go").step().await;
        assert!(server.last().head.starts_with("POST /v1/chat/completions?v=2 "));
        assert_eq!(server.last().body["model"], "org/name");
    }
}

#[test]
fn a_header_or_a_member_that_would_break_every_request_is_refused_at_once() {
    let header = |name: &str, value: &str| [(name.to_owned(), value.to_owned())].into();
    let tools = serde_json::Map::from_iter([("tools".to_owned(), 1.into())]);
    for (endpoint, setting) in [
        (Endpoint { headers: header("X Team", "a"), ..Endpoint::default() }, "headers"),
        (Endpoint { headers: header("X-Team", "a\r\nX-Other: b"), ..Endpoint::default() }, "headers"),
        (Endpoint { headers: header("Content-Length", "1"), ..Endpoint::default() }, "headers"),
        (Endpoint { header_env_vars: header("X-Token", "HAME_NO_SUCH_KEY"), ..Endpoint::default() }, "header_env_vars"),
        (Endpoint { header_env_vars: header("X-Token", "sk-secret"), ..Endpoint::default() }, "header_env_vars"),
        (Endpoint { extra_body: tools, ..Endpoint::default() }, "extra_body"),
    ] {
        let error = open("ollama/x", &endpoint).err().unwrap();
        assert!(error.setting == setting && !error.message.contains("sk-secret"), "{error:?}");
    }
}
