//! Fetches a skill from Mistral's registry into a folder that is laid out like a local one.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::catalog::FILE;
use crate::tools::studio;
use crate::workspace::folders::state_folder;
use crate::{Error, Result};

/// The layout's version is in the path, so a newer hame's cache is simply not seen.
const CACHE: &str = "skills/v1";

/// Studio may leave out any field, or give `null` for it.
#[derive(Deserialize)]
struct Stored {
    name: Option<String>,
    version: Option<u32>,
    definition: Option<Definition>,
}

#[derive(Default, Deserialize)]
struct Definition {
    description: Option<String>,
    body: Option<String>,
    assets: Option<BTreeMap<String, Asset>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asset {
    text_content: Option<String>,
    raw_content: Option<String>,
    is_executable: Option<bool>,
}

/// The folder that holds the skill, and why any asset was refused. A version that is cached needs no request.
pub(super) async fn fetch(id: &str, version: Option<u32>) -> Result<(PathBuf, Vec<String>)> {
    let mut url = studio::url(&["v2", "skills", id])?;
    let cache = state_folder()?.join(CACHE).join(&blake3::hash(url.as_str().as_bytes()).to_hex()[..16]);
    if let Some(version) = version {
        let cached = cache.join(version.to_string());
        if cached.is_dir() {
            return Ok((cached, Vec::new()));
        }
        url.query_pairs_mut().append_pair("version", &version.to_string());
    }
    let missing = || Error::failed(format!("Studio has no such skill or version in the workspace of {}", studio::KEY));
    let answer = studio::get(url).await?.ok_or_else(missing)?;
    let stored =
        Stored::deserialize(&answer).map_err(|error| Error::failed(format!("Studio's answer is no skill: {error}")))?;
    let folder = cache.join(match (version, stored.version) {
        (Some(asked), Some(given)) if asked != given => {
            return Err(Error::failed(format!("Studio gave version {given} in place of {asked}")));
        }
        (Some(version), _) | (_, Some(version)) => version.to_string(),
        (None, None) => blake3::hash(answer.to_string().as_bytes()).to_hex()[..16].into(),
    });
    let (id, target) = (id.to_owned(), folder.clone());
    let written = tokio::task::spawn_blocking(move || write(&cache, &target, &id, stored)).await;
    match written.map_err(io::Error::other).flatten() {
        Ok(refused) => Ok((folder, refused)),
        Err(error) => Err(Error::failed(format!("cannot write {}: {error}", folder.display()))),
    }
}

/// Fills a temporary folder and renames it, so that no one ever sees half a skill.
fn write(cache: &Path, target: &Path, id: &str, stored: Stored) -> io::Result<Vec<String>> {
    if target.is_dir() {
        return Ok(Vec::new());
    }
    fs::create_dir_all(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    let name = stored.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| id.into());
    let folder =
        draft.path().join(name.chars().take(64).collect::<String>().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    fs::create_dir(&folder)?;

    let Definition { description, body, assets } = stored.definition.unwrap_or_default();
    let description = description.filter(|text| !text.trim().is_empty()).unwrap_or_else(|| name.clone());
    // A JSON string is a YAML string.
    let (name, description, body) = (Value::from(name), Value::from(description), body.unwrap_or_default());
    fs::write(folder.join(FILE), format!("---\nname: {name}\ndescription: {description}\n---\n{body}"))?;
    let mut refused = Vec::new();
    for (path, asset) in assets.into_iter().flatten().filter(|(path, _)| !path.eq_ignore_ascii_case(FILE)) {
        match write_asset(&folder, Path::new(&path), asset) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            Err(error) => refused.push(format!("the registry skill {name}: its file {path:?} is refused: {error}")),
        }
    }
    match fs::rename(draft.path(), target) {
        // Another process may have got there first.
        Err(error) if !target.is_dir() => Err(error),
        _ => Ok(refused),
    }
}

fn write_asset(folder: &Path, path: &Path, asset: Asset) -> io::Result<()> {
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(io::Error::other("its path leads out of the skill's folder"));
    }
    let content = match (asset.text_content, asset.raw_content) {
        (Some(text), None) => text.into_bytes(),
        (Some(text), Some(raw)) if raw.is_empty() => text.into_bytes(),
        (_, raw) => STANDARD.decode(raw.unwrap_or_default()).map_err(|_| io::Error::other("it is not valid base64"))?,
    };
    let path = folder.join(path);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    let mode = if asset.is_executable == Some(true) { 0o755 } else { 0o644 };
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&content)
}
