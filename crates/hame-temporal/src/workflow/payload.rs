//! Turns what hame hands to Temporal into payloads, and back.

use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_common::data_converters::{
    PayloadConversionError, SerializationContext, TemporalDeserializable, TemporalSerializable,
};
use temporalio_common::protos::temporal::api::common::v1::Payload;

const ENCODING: &str = "encoding";
const JSON: &[u8] = b"json/plain";

/// A value as a JSON payload. Temporal's own converter writes the same bytes, but it goes through `erased_serde`, which
/// compiles every type of a session's state once more: about 3 MB of the command.
pub struct Json<T>(pub T);

impl<T: Serialize> TemporalSerializable for Json<T> {
    fn to_payload(&self, _: &SerializationContext<'_>) -> Result<Payload, PayloadConversionError> {
        let data = serde_json::to_vec(&self.0).map_err(failed)?;
        Ok(Payload { metadata: [(ENCODING.into(), JSON.into())].into(), data, ..Payload::default() })
    }
}

impl<T: DeserializeOwned> TemporalDeserializable for Json<T> {
    fn from_payload(_: &SerializationContext<'_>, payload: Payload) -> Result<Self, PayloadConversionError> {
        if payload.metadata.get(ENCODING).is_none_or(|encoding| encoding != JSON) {
            return Err(PayloadConversionError::WrongEncoding);
        }
        serde_json::from_slice(&payload.data).map(Self).map_err(failed)
    }
}

fn failed(error: serde_json::Error) -> PayloadConversionError {
    PayloadConversionError::EncodingError(error.into())
}
