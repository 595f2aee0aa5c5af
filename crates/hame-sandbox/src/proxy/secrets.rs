//! Swaps a secret's placeholder for its value on the way out, and blanks the value if a server sends it back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::HeaderValue;

use crate::SandboxError;
use crate::hosts::{Pattern, Target};
use crate::outside::Outside;

/// Blanking a shorter value would garble innocent answers.
const SHORTEST_BLANKED: usize = 8;

pub(super) struct Secret {
    pub name: String,
    pub placeholder: String,
    value: Vec<u8>,
    hosts: Vec<Pattern>,
}

impl Secret {
    pub fn new(name: &str, hosts: &[String], outside: &Outside) -> Result<Self, SandboxError> {
        let wrong = |why: &str| SandboxError::new(format!("the secret {name} {why}"));
        let hosts = hosts.iter().map(|host| Pattern::parse(host)).collect::<Result<_, _>>();
        let hosts = hosts.map_err(|why| wrong(&format!("has a bad host: {why}")))?;
        let value = outside.get(name).ok_or_else(|| wrong("is not set; export it, or take it out of `secrets`"))?;
        // A value read from a file often ends in a newline.
        let value = value.as_encoded_bytes().trim_ascii().to_vec();
        HeaderValue::from_bytes(&value)
            .map_err(|_| wrong("has a line break or control character, so no header can hold it"))?;
        Ok(Self { name: name.to_owned(), placeholder: format!("hame-placeholder-{}", random_hex()?), value, hosts })
    }

    /// Without TLS, anyone on the way could read it, so the host must have been listed with its port.
    pub fn goes_to(&self, target: &Target, tls: bool) -> bool {
        self.hosts.iter().any(|host| host.matches(target) && (tls || host.port.is_some()))
    }

    /// Puts the value in, and adds each form in which it now stands in the headers to `sent`.
    pub fn swap(&self, headers: &mut HeaderMap, sent: &mut Vec<Vec<u8>>) {
        for header in headers.values_mut() {
            let swapped = match basic_credentials(header) {
                Some(credentials) => self.swapped(&credentials).map(|credentials| {
                    let encoded = STANDARD.encode(credentials);
                    sent.push(encoded.clone().into_bytes());
                    format!("Basic {encoded}").into_bytes()
                }),
                None => self.swapped(header.as_bytes()),
            };
            if let Some(swapped) = swapped.and_then(|swapped| HeaderValue::from_bytes(&swapped).ok()) {
                *header = swapped;
                sent.push(self.value.clone());
            }
        }
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let mut texts = headers.values().map(|header| basic_credentials(header).unwrap_or(header.as_bytes().to_vec()));
        texts.any(|text| find(&text, self.placeholder.as_bytes()).is_some())
    }

    fn swapped(&self, mut text: &[u8]) -> Option<Vec<u8>> {
        let mut swapped = None::<Vec<u8>>;
        while let Some(at) = find(text, self.placeholder.as_bytes()) {
            swapped.get_or_insert_default().extend(text[..at].iter().chain(&self.value));
            text = &text[at + self.placeholder.len()..];
        }
        swapped.map(|front| [&front, text].concat())
    }
}

pub(super) fn basic_credentials(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| STANDARD.decode(encoded.trim()).ok())?
}

pub(super) fn random_hex() -> Result<String, SandboxError> {
    let mut bytes = [0; 16];
    let filled = super::cryptography().secure_random.fill(&mut bytes);
    filled.map_err(|_| SandboxError::new("the system gave no random numbers"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

fn find(text: &[u8], wanted: &[u8]) -> Option<usize> {
    text.windows(wanted.len()).position(|window| window[0] == wanted[0] && window == wanted)
}

/// Overwrites values in a stream with as many `*`, so that lengths hold.
pub(super) struct Blanker {
    values: Vec<Vec<u8>>,
    /// An end that may be the start of a value.
    held: Vec<u8>,
}

impl Blanker {
    pub fn new(mut values: Vec<Vec<u8>>) -> Self {
        values.retain(|value| value.len() >= SHORTEST_BLANKED);
        Self { values, held: Vec::new() }
    }

    fn blank(&self, text: &mut [u8]) {
        for value in &self.values {
            let mut from = 0;
            while let Some(at) = find(&text[from..], value) {
                text[from + at..][..value.len()].fill(b'*');
                from += at + value.len();
            }
        }
    }

    pub fn blank_headers(&self, headers: &mut HeaderMap) {
        for header in headers.values_mut().filter(|_| !self.values.is_empty()) {
            let mut text = header.as_bytes().to_vec();
            self.blank(&mut text);
            *header = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// What can be passed on, now that `piece` has come.
    fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend(piece);
        self.blank(&mut text);
        let started = |value: &Vec<u8>| (1..value.len()).rev().find(|length| text.ends_with(&value[..*length]));
        self.held = text.split_off(text.len() - self.values.iter().filter_map(started).max().unwrap_or(0));
        text
    }
}

/// A server's answer, with the values that were sent to it blanked.
pub(super) struct Blanked(pub Option<Incoming>, pub Blanker);

impl Body for Blanked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self(source, blanker) = self.get_mut();
        while let Some(body) = source {
            let frame = ready!(Pin::new(body).poll_frame(context)).transpose()?;
            if blanker.values.is_empty() {
                return Poll::Ready(frame.map(Ok));
            }
            let clear = match frame.and_then(|frame| frame.into_data().ok()) {
                Some(piece) => blanker.push(&piece),
                None => {
                    *source = None;
                    std::mem::take(&mut blanker.held)
                }
            };
            if !clear.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clear.into()))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_blanked_wherever_the_stream_is_cut() {
        let (text, mut random) =
            (b"tok token-token-1234 and token-1234token-1234 token-12", fastrand::Rng::with_seed(5));
        for _ in 0..500 {
            let mut blanker = Blanker::new(vec![b"token-1234".to_vec()]);
            let mut passed: Vec<u8> = text.chunks(random.usize(1..20)).flat_map(|piece| blanker.push(piece)).collect();
            passed.extend(blanker.held);
            assert_eq!(String::from_utf8(passed).unwrap(), "tok token-********** and ******************** token-12");
        }
    }
}
