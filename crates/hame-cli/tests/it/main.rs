//! Tests of the `hame` command.

mod release_agent;
