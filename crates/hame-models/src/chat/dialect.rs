//! How the servers that speak chat completions differ.

use crate::legal::Ids;
use crate::schema::Subset;

/// How a server is asked to cache the prompt.
#[derive(Clone, Copy)]
pub enum Caching {
    /// It does so unasked, or not at all.
    Unasked,
    /// By the session's id in `prompt_cache_key`.
    Key,
    /// By a `cache_control` mark on the request.
    Mark,
}

/// The kind of part in which a server takes a PDF.
#[derive(Clone, Copy)]
pub enum PdfPart {
    /// OpenAI's `file`.
    File,
    /// Mistral's `document_url`.
    DocumentUrl,
    /// An `image_url` that holds a PDF, since Gemini has no other.
    ImageUrl,
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub ids: Ids,
    pub schemas: Subset,
    pub caching: Caching,
    pub pdfs: PdfPart,
    /// The effort is `reasoning.effort`, not `reasoning_effort`.
    pub nested_effort: bool,
    /// A user message may not follow a result.
    pub no_user_after_result: bool,
    /// A result repeats its tool's name.
    pub name_in_result: bool,
    /// A tool's name must start with a letter or `_`.
    pub letter_first: bool,
    /// A result that is JSON is read as such, and refused if it has a `$ref`.
    pub parses_results: bool,
    /// Every assistant message has `reasoning_content`, even if empty.
    pub always_reasoning_content: bool,
    /// What stands for the signature of a call that has none.
    pub unsigned_call: Option<&'static str>,
}

/// Ollama, vLLM, llama.cpp and most others.
pub const STANDARD: Dialect = Dialect {
    ids: Ids::Any,
    schemas: Subset::Any,
    caching: Caching::Unasked,
    pdfs: PdfPart::File,
    nested_effort: false,
    no_user_after_result: false,
    name_in_result: false,
    letter_first: false,
    parses_results: false,
    always_reasoning_content: false,
    unsigned_call: None,
};

/// Mistral's open models bring its rules with their tokenizer, whoever serves them.
const MISTRAL_WEIGHTS: Dialect = Dialect { ids: Ids::Nine, no_user_after_result: true, ..STANDARD };

pub const MISTRAL: Dialect = Dialect { caching: Caching::Key, pdfs: PdfPart::DocumentUrl, ..MISTRAL_WEIGHTS };

pub const GEMINI: Dialect = Dialect {
    schemas: Subset::OpenApi,
    pdfs: PdfPart::ImageUrl,
    name_in_result: true,
    letter_first: true,
    parses_results: true,
    unsigned_call: Some(r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#),
    ..STANDARD
};

const OPENROUTER: Dialect = Dialect { ids: Ids::Plain, schemas: Subset::PlainRoot, nested_effort: true, ..STANDARD };

const DEEPSEEK: Dialect = Dialect { always_reasoning_content: true, ..STANDARD };

const BY_HOST: [(&str, Dialect); 4] = [
    ("api.mistral.ai", MISTRAL),
    ("api.deepseek.com", DEEPSEEK),
    ("generativelanguage.googleapis.com", GEMINI),
    ("openrouter.ai", OPENROUTER),
];

/// `stral` is in Mistral, Ministral, Magistral, Devstral and Codestral.
const BY_MODEL: [(&str, Dialect); 3] =
    [("deepseek", DEEPSEEK), ("stral", MISTRAL_WEIGHTS), ("mixtral", MISTRAL_WEIGHTS)];

impl Dialect {
    /// The dialect of a `compatible/` server, as far as its host or its model gives it away.
    pub fn of_server(host: &str, model: &str) -> Self {
        let model = model.to_lowercase();
        if host.ends_with("aiplatform.googleapis.com") && model.contains("gemini") {
            return GEMINI;
        }
        let by_host = BY_HOST.iter().find(|(known, _)| *known == host);
        by_host.or_else(|| BY_MODEL.iter().find(|(sign, _)| model.contains(sign))).map_or(STANDARD, |found| found.1)
    }

    /// OpenRouter passes some of the rules of the provider behind it through.
    pub fn of_openrouter(model: &str) -> Self {
        match model.trim_start_matches('~').split('/').next() {
            // Claude caches only with a mark, and OpenRouter's own routers may pick it.
            Some("anthropic" | "openrouter") => Self { caching: Caching::Mark, ..OPENROUTER },
            Some("google") => Self { schemas: Subset::OpenApi, letter_first: true, parses_results: true, ..OPENROUTER },
            Some("mistralai") => Self { ids: Ids::Nine, no_user_after_result: true, ..OPENROUTER },
            _ => OPENROUTER,
        }
    }
}
