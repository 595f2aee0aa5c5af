//! Signing in, and what becomes of the tokens.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hame_mcp::oauth::{Login, Registration, Tokens};
use hame_mcp::{Client, Error};
use serde_json::json;
use tempfile::TempDir;

use crate::mock::{Visit, call, endpoint, json_reply, remote, reply, site, text, usual_reply, web};

/// A server with its own authorization server. Tokens are numbered, and each refresh token works once.
#[derive(Default)]
struct Service {
    issued: AtomicUsize,
    revoked: AtomicUsize,
    life: u64,
}

impl Service {
    fn answer(&self, visit: &Visit) -> String {
        let (origin, issued) = (&visit.origin, self.issued.load(SeqCst));
        let form: HashMap<_, _> = url::form_urlencoded::parse(visit.body.as_bytes()).collect();
        let bearer = visit.headers.get("authorization").cloned().unwrap_or_default();
        let body = match visit.target.as_str() {
            "/about" => json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register"),
            }),
            "/register" => {
                json!({"client_id": "c", "client_secret": "s", "redirect_uris": visit.message["redirect_uris"]})
            }
            "/token" => {
                let refreshes = form.get("refresh_token").is_some_and(|token| *token == format!("refresh-{issued}"));
                if bearer != "Basic Yzpz" || !(refreshes || form.contains_key("code_verifier")) {
                    return json_reply(400, &json!({"error": "invalid_grant"}));
                }
                let next = self.issued.fetch_add(1, SeqCst) + 1;
                json!({"token_type": "Bearer", "access_token": format!("access-token-{next}"),
                    "refresh_token": format!("refresh-{next}"), "expires_in": if next == 1 { self.life } else { 3600 }})
            }
            "/mcp" if bearer != format!("Bearer access-token-{issued}") || issued <= self.revoked.load(SeqCst) => {
                return reply(
                    401,
                    &format!("www-authenticate: Bearer resource_metadata=\"{origin}/about\", scope=\"read\"\r\n"),
                    "",
                );
            }
            "/mcp" => match visit.message["params"]["name"].as_str() {
                Some("drop") => {
                    return reply(
                        403,
                        "www-authenticate: Bearer error=\"insufficient_scope\", scope=\"admin\"\r\n",
                        "",
                    );
                }
                Some(_) => text(&visit.message, &bearer),
                None => return usual_reply(visit),
            },
            _ => return reply(404, "", ""),
        };
        json_reply(200, &body)
    }
}

struct User {
    home: TempDir,
    url: String,
    service: Arc<Service>,
}

impl User {
    async fn new(life: u64) -> Self {
        let service = Arc::new(Service { life, ..Service::default() });
        let serving = service.clone();
        Self { home: TempDir::new().unwrap(), url: site(move |visit| serving.answer(visit)).await.0, service }
    }

    fn tokens(&self) -> Tokens {
        Tokens::new(self.home.path(), &endpoint(&self.url, &[]), Registration::default())
    }

    fn client(&self) -> Client {
        remote(endpoint(&self.url, &[]).with_tokens(self.tokens()))
    }

    /// Plays the browser, and gives the scopes that were asked for.
    async fn login(&self, answer: &str) -> Result<String, Error> {
        let login = Login::begin(endpoint(&self.url, &[]), self.tokens()).await?.unwrap();
        let asked: HashMap<_, _> = url::Url::parse(login.address()).unwrap().query_pairs().into_owned().collect();
        let visit = async |state: &str| {
            web()
                .get(format!("{}?state={state}&{answer}", asked["redirect_uri"]))
                .send()
                .await
                .unwrap()
                .status()
                .as_u16()
        };
        let (redirected, statuses) =
            tokio::join!(login.redirected(), async { [visit("wrong").await, visit(&asked["state"]).await] });
        assert_eq!(statuses, [404, 200]);
        login.finish(&redirected?).await.map(|()| asked["scope"].clone())
    }
}

#[tokio::test]
async fn a_login_stores_tokens_for_the_owner_alone_and_results_never_show_them() {
    let user = User::new(3600).await;
    let client = user.client();
    assert_eq!(client.tools().await.unwrap_err().status(), Some(401));
    assert!(user.login("error=access_denied").await.unwrap_err().to_string().contains("refused: access_denied"));
    assert_eq!(user.login("code=1").await.unwrap(), "read");
    assert_eq!(call(&client, "good").await.unwrap().text, "Bearer [redacted]");
    let (tokens, mode) =
        (user.tokens(), |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!((mode(tokens.path()), mode(tokens.path().parent().unwrap())), (0o600, 0o700));
}

#[tokio::test]
async fn an_expired_or_revoked_token_is_refreshed_once_by_all_who_share_it() {
    let user = User::new(0).await;
    user.login("code=1").await.unwrap();
    for issued in [2, 3] {
        let (first, second) = (user.client(), user.client());
        tokio::try_join!(call(&first, "good"), call(&second, "good")).unwrap();
        assert_eq!(user.service.issued.load(SeqCst), issued);
        user.service.revoked.store(issued, SeqCst);
    }
    user.service.issued.store(9, SeqCst);
    assert_eq!(user.client().tools().await.unwrap_err().status(), Some(401));
}

#[tokio::test]
async fn the_next_login_asks_for_a_scope_that_a_call_lacked() {
    let user = User::new(3600).await;
    user.login("code=1").await.unwrap();
    assert_eq!(call(&user.client(), "drop").await.unwrap_err().status(), Some(403));
    assert_eq!(user.login("code=2").await.unwrap(), "read admin");
}

#[tokio::test]
async fn tokens_of_the_first_format_are_still_read() {
    let user = User::new(3600).await;
    user.service.issued.store(1, SeqCst);
    std::fs::create_dir_all(user.tokens().path().parent().unwrap()).unwrap();
    std::fs::write(user.tokens().path(), include_str!("../fixtures/tokens-1.json")).unwrap();
    assert!(user.client().tools().await.is_ok());
}

#[tokio::test]
async fn an_open_server_needs_no_login() {
    let (url, _) = site(|visit| if visit.target == "/mcp" { usual_reply(visit) } else { reply(404, "", "") }).await;
    let home = TempDir::new().unwrap();
    let tokens = Tokens::new(home.path(), &endpoint(&url, &[]), Registration::default());
    assert!(Login::begin(endpoint(&url, &[]), tokens).await.unwrap().is_none());
}
