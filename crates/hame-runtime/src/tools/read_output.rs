//! `read_output`: pages through a result that was cut or cleared.

use anyhow::{Context as _, ensure};
use hame_core::Risk;
use hame_core::machine::Piece;
use hame_core::message::Message;
use serde_json::{Value, json};

use crate::records::Link;
use crate::{Context, Tool};

pub(crate) const NAME: &str = "read_output";
/// Room for the line that says where the next page starts.
const FOOTER: usize = 100;

pub(crate) fn tool() -> Tool {
    let parameters = json!({
        "type": "object",
        "properties": {
            "call": { "type": "string" },
            "offset": { "type": "integer", "minimum": 0, "description": "The byte to start at." },
        },
        "required": ["call"],
    });
    let mut tool = Tool::with_schema(NAME, "Read a result that was cut or cleared.", parameters, read).risk(Risk::Read);
    tool.traits.source = "built-in".into();
    tool
}

async fn read(context: Context, arguments: Value) -> anyhow::Result<String> {
    let call = arguments["call"].as_str().unwrap_or_default();
    let unknown = || format!("no earlier call has the id {call:?}; use the id in the line that marks the cut");
    let whole = find(&context, call).await?.with_context(unknown)?;
    let offset = arguments["offset"].as_f64().unwrap_or(0.0) as usize;
    ensure!(offset <= whole.len(), "the result has only {} bytes", whole.len());
    let page = context.page_bytes().saturating_sub(FOOTER).max(4);
    let (start, end) = (whole.floor_char_boundary(offset), whole.floor_char_boundary(offset.saturating_add(page)));
    let page = &whole[start..end];
    Ok(match whole.len() {
        total if end < total => format!("{page}\n[bytes {start} to {end} of {total}; go on with offset={end}]"),
        _ => page.into(),
    })
}

/// The uncut result of a call of this conversation, looking from the latest back.
async fn find(context: &Context, call: &str) -> anyhow::Result<Option<String>> {
    let records = &context.scope.records;
    let transcript = &context.call.as_ref().context("read_output runs only as a call")?.transcript;
    let (mut pieces, mut parent) = (transcript.tail.clone(), transcript.head);
    loop {
        for piece in pieces.iter().rev().filter(|piece| !matches!(piece, Piece::Circling(_))) {
            let entry = records.piece(piece).await?;
            if matches!(&*entry.message, Message::Tool(result) if result.call == call) {
                return Ok(Some(records.uncut(&entry).await?));
            }
        }
        let Some(link) = parent else { return Ok(None) };
        Link { parent, pieces, .. } = records.get(link).await?;
    }
}
