//! `read_file`: a page of a text file with its lines numbered, or an image.

use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hame_core::message::Image;
use hame_core::{ImageFormat, Risk, count, size};
use serde::Deserialize;
use serde_json::json;

use super::files::{MAX_FILE, Target};
use super::seen::Knowledge;
use super::text_file::TextFile;
use crate::{Context, Output, Tool};

/// Room for the lines that say how to go on.
const FOOTER: usize = 160;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    // JSON Schema counts 2.0 as an integer, and some models write it so.
    offset: Option<f64>,
    limit: Option<f64>,
}

pub(super) fn tool() -> Tool {
    let description = "Read a text file, with each line after its number and a tab, or look at an image. \
                       Relative paths start at the workspace's root.";
    let properties = json!({
        "path": { "type": "string" },
        "offset": { "type": "integer", "minimum": 0, "description": "The first line, counting from 1." },
        "limit": { "type": "integer", "minimum": 1, "description": "How many lines." },
    });
    super::define("read_file", description, Risk::Read, properties, &["path"], run)
}

async fn run(context: Context, Arguments { path, offset, limit }: Arguments) -> anyhow::Result<Output> {
    let target = Target::new(&context, &path).await?;
    let mut bytes = target.read().await?;
    let is_cut = bytes.len() > MAX_FILE;
    bytes.truncate(MAX_FILE);
    let length = format!("{}{}", if is_cut { "over " } else { "" }, size::describe(bytes.len()));
    if let Some(ImageFormat { media_type, is_whole }) = ImageFormat::of(&bytes) {
        let most = size::describe(size::IMAGE);
        ensure!(bytes.len() <= size::IMAGE, "{path} is an image of {length}, and the limit is {most}; scale it down");
        // A provider refuses a broken image, and would go on refusing every request that holds it.
        ensure!(is_whole, "{path} is a binary file: an image that is damaged or cut short");
        let image = Image::new(media_type, BASE64_STANDARD.encode(bytes));
        return Ok(Output::text(format!("{path}: {media_type}, {length}")).image(image));
    }
    // Many PDFs hold no NUL, and would pass for text.
    if bytes.starts_with(b"%PDF-") {
        return Ok(Output::text(format!("{path} is a PDF of {length}; get its text with a program such as pdftotext")));
    }
    let Some(file) = TextFile::decode(bytes) else {
        return Ok(Output::text(format!("{path} is a binary file of {length}, and has no text to show")));
    };
    let first = offset.map_or(1, |line| line as usize).max(1);
    let limit = limit.map_or(usize::MAX, |lines| lines as usize);
    let room = context.page_bytes().saturating_sub(FOOTER);
    // Numbers and pages would break up a secret of several lines, and the gate would then not know it.
    let shown = context.redact(&file.text);
    let mut page = page(&shown, first, limit, room)?;
    if is_cut {
        page += &format!("\n[only the file's first {} can be read this way]", size::describe(MAX_FILE));
    }
    let mut output = Output::text(page);
    output.seen = Knowledge::of(&context, &target).await?.note(&shown);
    Ok(output)
}

fn page(text: &str, first: usize, limit: usize, room: usize) -> anyhow::Result<String> {
    let total = text.lines().count();
    match total {
        0 => return Ok("[the file is empty]".into()),
        _ if first > total => bail!("offset {first} is past the end: the file has {}", count(total, "line")),
        _ => {}
    }
    let (mut page, mut last) = (String::new(), first);
    for (number, line) in (1..).zip(text.lines()).skip(first - 1).take(limit) {
        let label = format!("{number}\t");
        // A line longer than a page is a page by itself. The gate cuts it, and `read_output` has the rest.
        if number > first && page.len() + label.len() + line.len() >= room {
            break;
        }
        page.extend([&label, line, "\n"]);
        last = number;
    }
    if last < total {
        page += &format!("[lines {first} to {last} of {total}; go on with offset={}]", last + 1);
    }
    Ok(page)
}
