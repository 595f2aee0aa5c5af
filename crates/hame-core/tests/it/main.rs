//! Tests of the machine and the rules.

mod machine;
mod rules;
mod shell_rules;
