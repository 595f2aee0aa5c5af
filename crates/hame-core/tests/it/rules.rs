//! Rules on tool names, paths and untrusted text.

use hame_core::Risk;
use hame_core::rules::{Facts, Mode, Permissions, Rules, Subject, check_rule};

fn compile(permissions: Permissions) -> Rules {
    Rules::compile(&permissions).unwrap()
}

fn call(tool: &str, risk: Risk) -> Facts {
    Facts { tool: tool.into(), alias: None, risk, subject: Subject::None, tainted_by: None }
}

/// A call on a path in the workspace `/w`, or outside it if the path is absolute.
fn on_path(tool: &str, path: &str) -> Facts {
    let relative = (!path.starts_with('/')).then(|| path.to_owned());
    let absolute = if relative.is_some() { format!("/w/{path}") } else { path.into() };
    Facts { subject: Subject::Path { absolute, relative }, ..call(tool, Risk::Write) }
}

#[test]
fn deny_beats_ask_beats_allow_beats_the_default() {
    let new = Permissions::new;
    for (permissions, risk, expected, reason) in [
        (new(), Risk::Read, "allow", "read tools"),
        (new(), Risk::Write, "allow", "write tools"),
        (new(), Risk::Irreversible, "ask", "irreversible"),
        (new().default_mode(Mode::Allow), Risk::Irreversible, "allow", "default is allow"),
        (new().default_mode(Mode::Ask), Risk::Read, "ask", "default is ask"),
        (new().default_mode(Mode::Deny), Risk::Read, "deny", "default is deny"),
        (new().default_mode(Mode::Deny).ask(["act"]), Risk::Read, "ask", "\"act\""),
        (new().allow(["a*"]), Risk::Irreversible, "allow", "\"a*\""),
        (new().allow(["act"]).ask(["a?t"]), Risk::Read, "ask", "\"a?t\""),
        (new().allow(["act"]).ask(["act"]).deny(["*"]), Risk::Read, "deny", "\"*\""),
        (new().allow(["act(*)"]), Risk::Irreversible, "ask", "irreversible"),
    ] {
        let verdict = compile(permissions).judge(&call("act", risk));
        assert!(verdict.name() == expected && verdict.reason().contains(reason), "{verdict:?}");
    }
}

#[test]
fn a_mapped_tool_is_matched_by_either_spelling() {
    let facts = Facts { alias: Some("files__delete.all".into()), ..call("files__delete_all", Risk::Read) };
    for rule in ["files__delete.all", "files__delete_all"] {
        assert_eq!(compile(Permissions::new().deny([rule])).judge(&facts).name(), "deny");
    }
}

#[test]
fn a_path_restriction_reaches_further_than_a_path_allowance() {
    for (pattern, path, denied, allowed) in [
        ("migrations/**", "migrations/a/b", true, true),
        ("migrations/**", "migrations", true, true),
        ("./migrations/", "migrations/a", true, true),
        ("migrations/**", "migrations2/a", false, false),
        ("migrations/**", "src/migrations/a", false, false),
        ("migrations", "migrations/a", true, false),
        ("src/*", "src/a/b", true, false),
        ("*.pem", "a.pem", true, true),
        ("*.pem", "keys/a.pem", true, false),
        ("./*.pem", "keys/a.pem", false, false),
        ("**/*.pem", "/etc/a.pem", true, false),
        ("**", "/etc/passwd", true, false),
        ("**", "", true, true),
        ("/etc/**", "/etc/passwd", true, true),
        ("/w/src/**", "src/a", true, true),
        ("etc/**", "/etc/passwd", false, false),
        ("w", "a", false, false),
        ("a b/**", "a b/c\nd", true, true),
    ] {
        let (rule, facts) = (format!("write_file({pattern})"), on_path("write_file", path));
        let restricted = compile(Permissions::new().deny([&rule])).judge(&facts);
        let permitted = compile(Permissions::new().default_mode(Mode::Deny).allow([&rule])).judge(&facts);
        assert_eq!((restricted.name() == "deny", permitted.name() == "allow"), (denied, allowed), "{pattern} {path}");
    }
}

#[test]
fn a_path_restriction_binds_the_sister_tool_and_an_allowance_does_not() {
    let rules = compile(Permissions::new().deny(["write_file(db/**)"]).ask(["read_file(private/**)"]));
    assert_eq!(rules.judge(&on_path("edit_file", "db/a")).name(), "deny");
    assert_eq!(rules.judge(&on_path("grep", "private")).name(), "ask");
    assert_eq!(rules.judge(&on_path("grep", "")).name(), "allow");
    assert_eq!(rules.restriction("grep", "/w/private/a", Some("private/a")), Some(Mode::Ask));
    assert_eq!(rules.restriction("grep", "/w/db/a", Some("db/a")), None);

    let rules = compile(Permissions::new().default_mode(Mode::Ask).allow(["write_file(src/**)"]));
    assert_eq!(rules.judge(&on_path("edit_file", "src/a")).name(), "ask");
}

#[test]
fn guarded_calls_ask_once_an_untrusted_tool_has_answered() {
    let tainted = |facts| Facts { tainted_by: Some("inbox__read".into()), ..facts };
    let open = Permissions::new().allow(["*"]).untrusted(["inbox__*"]);
    let rules = compile(open.clone());
    assert!(rules.is_untrusted("inbox__read", None) && !rules.is_untrusted("send", None));
    assert_eq!(rules.judge(&call("send", Risk::Irreversible)).name(), "allow");
    assert_eq!(rules.judge(&tainted(call("note", Risk::Write))).name(), "allow");
    for rules in [rules, Rules::default()] {
        let verdict = rules.judge(&tainted(call("send", Risk::Irreversible)));
        assert!(verdict.name() == "ask" && verdict.reason().contains("inbox__read"), "{verdict:?}");
    }

    let rules = compile(open.guarded(["note", "bash(curl *)"]));
    let shell = |line: &str| tainted(Facts { subject: Subject::Command(line.into()), ..call("bash", Risk::Write) });
    assert_eq!(rules.judge(&tainted(call("send", Risk::Irreversible))).name(), "allow");
    assert_eq!(rules.judge(&tainted(call("note", Risk::Write))).name(), "ask");
    assert_eq!(rules.judge(&shell("ls")).name(), "allow");
    assert_eq!(rules.judge(&shell("ls | env curl x")).name(), "ask");
}

#[test]
fn a_rule_that_can_match_nothing_is_pointed_out() {
    let permissions = Permissions::new().deny(["Bash(rm *)", "deploy(prod)", "bash(rm *)", "dep*"]).untrusted(["zzz"]);
    let notices = compile(permissions).unmatched(&[("bash", None), ("deploy", None)]);
    let [misspelt, pattern, unknown] = &notices[..] else { panic!("{notices:?}") };
    assert!(misspelt.contains("\"Bash(rm *)\"") && misspelt.contains("did you mean \"bash\""));
    assert!(pattern.contains("deploy(prod)") && unknown.contains("untrusted rule \"zzz\""));
}

#[test]
fn a_summary_lists_the_rules_that_depend_on_arguments() {
    let rules = compile(Permissions::new().deny(["write_file(db/**)", "bash(rm *)"]));
    let verdict = rules.summary("edit_file", None, Risk::Write);
    assert!(verdict.name() == "allow" && verdict.reason().ends_with("; deny write_file(db/**)"), "{verdict:?}");
}

#[test]
fn a_malformed_rule_is_refused_with_the_remedy() {
    for (rule, remedy) in [
        ("", "tool's name"),
        ("bash(rm *", "`)`"),
        ("bash()", "write \"bash\""),
        ("git push", "\"bash(git push)\""),
        ("bash(curl * | sh)", "a rule for each command"),
        ("bash(echo 'a)", "never closed"),
        ("read_file(../x)", "whole path"),
        ("read_file(a[)", "unclosed"),
        (&format!("read_file({}a{})", "{a,".repeat(40), "}".repeat(40)), "braces"),
    ] {
        let error = check_rule(rule).unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn recorded_facts_stay_readable() {
    let stored = r#"{"tool":"grep","risk":"write","subject":{"path":{"absolute":"/w/a","relative":"a"}}}"#;
    assert_eq!(serde_json::from_str::<Facts>(stored).unwrap(), on_path("grep", "a"));
}
