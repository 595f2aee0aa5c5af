//! Where Studio's gateway serves a connector, and what to do when it refuses.

use std::time::Duration;

use reqwest::Url;
use tokio::time::timeout;

use super::login;
use super::servers::Headers;
use crate::spec::Connector;
use crate::tools::studio;
use crate::{Error, Result};

/// How long a better message may take to find.
const ASIDE: Duration = Duration::from_secs(5);
const MOST_PAGES: usize = 20;

pub(super) fn gateway(connector: &Connector) -> Result<Url> {
    studio::url(&["v1", "connectors-gateway", &connector.name, "mcp"])
}

pub(super) fn headers(connector: &Connector) -> Result<Headers> {
    let mut headers = vec![("authorization".into(), format!("Bearer {}", studio::variable(studio::KEY)?))];
    headers.extend(connector.credentials_name.clone().map(|name| ("x-credentials-name".into(), name)));
    Ok(headers)
}

/// The gateway's statuses do not tell a bad key from missing credentials, so Studio is asked.
pub(super) async fn remedy(connector: &Connector, status: u16) -> Option<String> {
    let (name, key, login) = (&connector.name, studio::KEY, login::command(&connector.name));
    if status == 429 || status >= 500 {
        return None;
    }
    let signed_in = timeout(ASIDE, is_authenticated(connector)).await.ok().and_then(Result::ok);
    Some(match (signed_in, status) {
        (Some(false), _) => format!("sign in with {login}"),
        (Some(true), _) => format!("check its settings in Studio, or sign in again with {login}"),
        (None, 404) => {
            let names = timeout(ASIDE, names()).await.ok().flatten().unwrap_or_default();
            match hame_core::nearest(name, names.iter().map(String::as_str)) {
                Some(nearest) => format!("Studio has no such connector; did you mean {nearest:?}?"),
                None => format!("check the name in Studio, and that {key} is of a workspace that has it"),
            }
        }
        (None, _) => format!("check {key}, or sign in with {login}"),
    })
}

pub(super) async fn is_authenticated(connector: &Connector) -> Result<bool> {
    let mut url = studio::url(&["v1", "connectors", &connector.name])?;
    // Without this, Studio leaves out whether the user has signed in.
    url.query_pairs_mut().append_pair("fetch_user_data", "true");
    let about = studio::get(url).await?;
    Ok(about.ok_or_else(missing)?["is_authenticated"] == true)
}

/// The page on which the user signs in, and how long it is good for.
pub(super) async fn sign_in_page(connector: &Connector) -> Result<(String, Option<Duration>)> {
    let mut url = studio::url(&["v1", "connectors", &connector.name, "auth_url"])?;
    if let Some(name) = &connector.credentials_name {
        url.query_pairs_mut().append_pair("credentials_name", name);
    }
    let page = studio::get(url).await?.ok_or_else(missing)?;
    let address = page["auth_url"].as_str().and_then(|address| Url::parse(address).ok()).map(String::from);
    let address = address.filter(|address| hame_mcp::oauth::is_safe_address(address));
    let address = address.ok_or_else(|| Error::failed("Studio gave no HTTPS page to sign in on"))?;
    Ok((address, page["ttl"].as_u64().map(Duration::from_secs)))
}

fn missing() -> Error {
    Error::failed(format!("Studio has no such connector in the workspace of {}", studio::KEY))
}

async fn names() -> Option<Vec<String>> {
    let (mut names, mut url) = (Vec::new(), studio::url(&["v1", "connectors"]).ok()?);
    for _ in 0..MOST_PAGES {
        let page = studio::get(url.clone()).await.ok()??;
        names.extend(page["items"].as_array()?.iter().filter_map(|item| item["name"].as_str().map(str::to_owned)));
        let Some(cursor) = page["pagination"]["next_cursor"].as_str() else { break };
        url.query_pairs_mut().clear().append_pair("cursor", cursor);
    }
    Some(names)
}
