//! The providers, against servers on loopback.

mod anthropic;
mod chat;
mod choosing;
mod conversation;
mod failures;
mod history;
mod live;
mod media;
mod network;
mod ollama;
mod responses;
mod schemas;
mod scripts;
mod server;
mod settings;
