//! Drives a model as the runtime does.

use std::sync::Arc;

use hame_core::message::{CallStatus, Image, Message, Reply, ToolResult, ToolSpec};
use hame_models::{Delta, Endpoint, Model, ModelError, Request, RequestCache};
use serde_json::{Value, json};

use crate::server::Server;

/// Cargo sets this variable for every test, so it stands for a key with no change to the environment.
pub const KEY_VARIABLE: &str = "CARGO_PKG_NAME";
pub const KEY: &str = env!("CARGO_PKG_NAME");
pub const MODELS: [&str; 7] = [
    "mistral/test",
    "anthropic/test",
    "openai/test",
    "gemini/test",
    "openrouter/test",
    "ollama/test",
    "compatible/test",
];

pub struct Conversation {
    pub model: Arc<dyn Model>,
    pub messages: Vec<Arc<Message>>,
    pub tools: Vec<Arc<ToolSpec>>,
    pub output_schema: Option<Value>,
    pub effort: Option<&'static str>,
    pub max_output_tokens: Option<u64>,
    pub one_off: bool,
    pub notices: Vec<String>,
    pub secrets: Vec<String>,
    pub cache: RequestCache,
    /// The streamed text, and the streamed reasoning.
    pub streamed: (String, String),
}

pub fn open(name: &str, base_url: String) -> Arc<dyn Model> {
    let endpoint = Endpoint { base_url: Some(base_url), api_key_env: Some(KEY_VARIABLE.into()), ..Endpoint::default() };
    hame_models::open(name, &endpoint).unwrap()
}

/// A new conversation with this model on a server of its own.
pub async fn start(name: &str) -> (Conversation, Server) {
    let server = Server::start(None).await;
    (Conversation::new(open(name, format!("http://127.0.0.1:{}/v1/", server.port)), "go"), server)
}

pub fn tool(name: &str, parameters: Value) -> Arc<ToolSpec> {
    Arc::new(ToolSpec::new(name, "A tool.", parameters))
}

impl Conversation {
    pub fn new(model: Arc<dyn Model>, prompt: &str) -> Self {
        Self {
            model,
            messages: vec![Arc::new(Message::User(prompt.into()))],
            tools: vec![tool("grep", json!({"type": "object"}))],
            output_schema: None,
            effort: None,
            max_output_tokens: None,
            one_off: false,
            notices: Vec::new(),
            secrets: Vec::new(),
            cache: RequestCache::default(),
            streamed: Default::default(),
        }
    }

    pub fn push(&mut self, message: Message) {
        self.messages.push(Arc::new(message));
    }

    /// Asks for a reply, and leaves the conversation as it is.
    pub async fn ask(&mut self) -> Result<Reply, ModelError> {
        let mut request = Request::new("session", &self.messages, &mut self.cache);
        request.instructions = "Be brief.";
        request.tools = &self.tools;
        request.output_schema = self.output_schema.as_ref();
        request.reasoning_effort = self.effort;
        request.max_output_tokens = self.max_output_tokens;
        request.one_off = self.one_off;
        let mut stream = |delta: Delta<'_>| match delta {
            Delta::Text(text) => self.streamed.0 += text,
            Delta::Reasoning(text) => self.streamed.1 += text,
            Delta::Notice(notice) => self.notices.push(notice.into()),
            Delta::Secret(secret) => self.secrets.push(secret.into()),
            _ => {}
        };
        self.model.reply(request, &mut stream).await
    }

    /// Asks, and adds the reply and what follows it.
    pub async fn step(&mut self) -> Reply {
        let reply = self.ask().await.unwrap();
        self.add(reply.clone(), "found", None);
        reply
    }

    /// Adds a reply, then a result for each call or else a prompt. Empty ids are replaced, as the runtime does.
    pub fn add(&mut self, mut reply: Reply, output: &str, image: Option<&str>) {
        for (position, call) in reply.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("call_{}_{position}", self.messages.len());
        }
        self.push(Message::Assistant(reply.clone()));
        for call in &reply.calls {
            let mut result = ToolResult::new(&call.id, &call.tool, CallStatus::Ok, output);
            result.images.extend(image.map(|base64| Image::new("image/png", base64)));
            self.push(Message::Tool(result));
        }
        if reply.calls.is_empty() {
            self.push(Message::User("more".into()));
        }
    }

    /// Leaves only what another process would have: the stored messages.
    pub fn reload(&mut self) {
        self.messages = serde_json::from_str(&serde_json::to_string(&self.messages).unwrap()).unwrap();
        self.cache = RequestCache::default();
    }
}
