//! The keys by which a prompt that is sent again is known.
//!
//! A prompt is stored with one number, its order. The high bits stand for its key, and the low ones for its content.

use hame_core::Prompt;
use hame_store::Head;

use super::Session;
use crate::{Error, ErrorKind, Result};

const CONTENT_BITS: u32 = 24;
const CONTENT_MASK: u64 = (1 << CONTENT_BITS) - 1;

impl Session {
    /// Whether one of its last 16 prompts had this key, so that [`run_once`](Self::run_once) would refuse it.
    pub async fn has_run(&self, key: &str) -> Result<bool> {
        Ok(with_same_key(&self.head().await?, number_of(blake3::hash(key.as_bytes()))).is_some())
    }

    /// As [`has_run`](Self::has_run), but it is an error if the key came with another prompt than this one.
    pub async fn has_run_prompt(&self, key: &str, prompt: &Prompt) -> Result<bool> {
        is_repeat(&self.head().await?, order_of(key, prompt))
    }
}

pub(super) fn order_of(key: &str, prompt: &Prompt) -> u64 {
    let of_key = blake3::hash(key.as_bytes());
    // Keyed, so that what is stored cannot confirm a guess at a prompt that has been erased.
    let mut of_content = blake3::Hasher::new_keyed(of_key.as_bytes());
    serde_json::to_writer(&mut of_content, prompt).expect("a prompt holds only strings");
    (number_of(of_key) & !CONTENT_MASK) | (number_of(of_content.finalize()) & CONTENT_MASK)
}

/// Refuses a prompt whose key has been taken.
pub fn check_order(head: &Head, order: Option<u64>) -> Result<()> {
    if let Some(order) = order
        && is_repeat(head, order)?
    {
        return Err(Error::new(ErrorKind::Refused, format!("session {} has had this prompt with this key", head.id)));
    }
    Ok(())
}

fn is_repeat(head: &Head, order: u64) -> Result<bool> {
    let earlier = with_same_key(head, order);
    if earlier.is_some_and(|earlier| earlier != order) {
        let problem = format!("session {} has had another prompt with this key; give each prompt its own", head.id);
        return Err(Error::new(ErrorKind::Refused, problem));
    }
    Ok(earlier.is_some())
}

fn with_same_key(head: &Head, order: u64) -> Option<u64> {
    head.state.journal.prompts.iter().copied().find(|earlier| earlier >> CONTENT_BITS == order >> CONTENT_BITS)
}

fn number_of(hash: blake3::Hash) -> u64 {
    hash.as_bytes().first_chunk().map_or(0, |start| u64::from_le_bytes(*start))
}
