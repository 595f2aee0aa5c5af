//! An editor's prompt, as hame's.

use std::path::Path;

use agent_client_protocol_schema::v1::{ContentBlock, EmbeddedResourceResource, ErrorCode};
use base64::Engine;
use hame::Part;

use super::wire::{Answer, error};
use crate::chat::attachments::{Attachments, mention};

/// Its words, and the files and images that come with them. The person chose a linked file, so it may lie anywhere.
pub fn read(blocks: Vec<ContentBlock>, workspace: Option<&Path>) -> Answer<(String, Attachments)> {
    let wrong =
        |why: &dyn ToString| error(ErrorCode::InvalidParams, format!("the prompt cannot be used: {}", why.to_string()));
    let decode = |data: &str| base64::engine::general_purpose::STANDARD.decode(data).map_err(|why| wrong(&why));
    let (mut text, mut parts) = (String::new(), Vec::new());
    let mut links = Vec::new();
    let mut add = |words: &str| {
        if !text.is_empty() && !text.ends_with(char::is_whitespace) && !words.starts_with(char::is_whitespace) {
            text.push(' ');
        }
        text.push_str(words);
    };
    for block in blocks {
        match block {
            ContentBlock::Text(block) => add(&block.text),
            ContentBlock::ResourceLink(link) => match file(&link.uri, workspace) {
                Some((path, place)) => {
                    links.push(mention(&path));
                    add(&(path + &place));
                }
                None => add(&link.uri),
            },
            ContentBlock::Image(image) => {
                parts.push(Part::from_media(&image.mime_type, &decode(&image.data)?).map_err(|why| wrong(&why))?);
            }
            ContentBlock::Resource(embedded) => {
                let (uri, bytes) = match embedded.resource {
                    EmbeddedResourceResource::TextResourceContents(it) => (it.uri, it.text.into_bytes()),
                    EmbeddedResourceResource::BlobResourceContents(it) => (it.uri, decode(&it.blob)?),
                    _ => return Err(wrong(&"a resource is of an unknown kind")),
                };
                let name = file(&uri, workspace).map_or(uri, |(path, place)| path + &place);
                add(&name);
                parts.push(Part::from_file(name, &bytes).map_err(|why| wrong(&why))?);
            }
            _ => return Err(wrong(&"hame takes text, images and files")),
        }
    }
    let mut attachments = Attachments::of(&links.join(" "), workspace.unwrap_or(Path::new("/")), Path::new(""), true);
    attachments.parts.append(&mut parts);
    Ok((text, attachments))
}

/// The path of a `file:` address, from the workspace if it lies there, and the lines that it points at.
fn file(uri: &str, workspace: Option<&Path>) -> Option<(String, String)> {
    let url = url::Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    let path = url.to_file_path().ok()?;
    let inside = workspace.and_then(|workspace| path.strip_prefix(workspace).ok());
    let path = inside.filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(&path);
    Some((path.to_str()?.to_owned(), url.fragment().map(|lines| format!(" ({lines})")).unwrap_or_default()))
}
