//! Tests of the machine and the rules.

mod machine;
mod prompt;
mod rules;
mod shell_rules;
