//! Turns an answer that cannot be parsed into an error for its request. `rmcp` would skip it, and the call would
//! wait out its time.

use std::fmt;

use rmcp::ErrorData;
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};

/// What to pass on in place of `message`, if that is meant as an answer and cannot be read as one.
/// `waiting` is the request that it must belong to, if it names none.
pub(crate) fn replacement(message: &[u8], waiting: Option<&RequestId>) -> Option<String> {
    let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
    let mut envelope = Envelope::default();
    // What was seen before a mistake still counts.
    serde_json::Deserializer::from_slice(message).deserialize_map(&mut envelope).ok();
    if !envelope.is_json_rpc || envelope.has_method {
        return None;
    }
    let problem = serde_json::from_slice::<ServerJsonRpcMessage>(message).err()?;
    let id = envelope.id.or(waiting.cloned())?;
    let error = ErrorData::parse_error(format!("the answer cannot be read: {problem}"), None);
    serde_json::to_string(&ServerJsonRpcMessage::error(error, Some(id))).ok()
}

/// A message's outermost keys. Values are skipped, which a half of a surrogate pair or deep nesting does not hinder.
#[derive(Default)]
struct Envelope {
    id: Option<RequestId>,
    is_json_rpc: bool,
    has_method: bool,
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            self.is_json_rpc |= key == "jsonrpc" || key == "result";
            self.has_method |= key == "method";
            if key == "id" {
                self.id = fields.next_value()?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_cannot_be_read_is_replaced() {
        let deep = format!(r#"{{"result":{{"a":{}{}}},"jsonrpc":"2.0","id":7}}"#, "[".repeat(200), "]".repeat(200));
        let unreadable: [&[u8]; 6] = [
            br#"{"result":{"text":"half \ud83d"},"jsonrpc":"2.0","id":7}"#,
            b"{\"result\":{\"text\":\"caf\xe9\"},\"jsonrpc\":\"2.0\",\"id\":7}",
            br#"{"jsonrpc":"2.0","id":7,"result":{"mean":NaN}}"#,
            br#"{"jsonrpc":"2.0","id":7,"result":{"text":"cut sh"#,
            br#"{"jsonrpc":"2.0","id":7,"error":"no"}"#,
            deep.as_bytes(),
        ];
        for message in unreadable {
            let error = replacement(message, None).unwrap_or_default();
            assert!(error.contains(r#""id":7"#) && error.contains("cannot be read"), "{}", message.escape_ascii());
        }
        for other in [
            r#"{"jsonrpc":"2.0","id":7,"result":{}}"#,
            r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":"\ud83d"}"#,
            r#"{"id":7,"level":"info"}"#,
            "Starting up",
        ] {
            assert_eq!(replacement(other.as_bytes(), Some(&RequestId::Number(7))), None, "{other}");
        }
    }
}
