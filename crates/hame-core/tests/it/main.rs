//! Tests of the machine and the rules.

mod rules;
mod shell_rules;
