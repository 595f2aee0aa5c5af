//! The client against mock servers, over pipes and over HTTP on loopback.

mod http;
mod mock;
mod oauth;
mod pins;
mod stdio;
