//! Rules on shell lines, checked against tables and against what real bash runs.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use fastrand::Rng;
use hame_core::rules::{Facts, Mode, Permissions, Rules, Subject};
use hame_core::{Risk, Verdict};

fn judge(rules: &Rules, line: &str) -> Verdict {
    let subject = Subject::Command(line.into());
    rules.judge(&Facts { tool: "bash".into(), alias: None, risk: Risk::Write, subject, tainted_by: None })
}

#[track_caller]
fn expect(permissions: &Permissions, expected: &str, lines: &[&str]) {
    let rules = Rules::compile(permissions).unwrap();
    let verdicts = lines.iter().map(|line| (line, judge(&rules, line)));
    let wrong: Vec<_> = verdicts.filter(|(_, verdict)| verdict.name() != expected).collect();
    assert!(wrong.is_empty(), "expected {expected}: {wrong:#?}");
}

fn allow_list() -> Permissions {
    let allowed = ["bash(echo *)", "bash(git status *)", "bash(wc *)", "bash(LOG=* make)", "bash(say 'a b')"];
    Permissions::new().default_mode(Mode::Ask).allow(allowed).deny(["bash(rm *)"])
}

fn deny_list() -> Permissions {
    Permissions::new().default_mode(Mode::Allow).deny(["bash(rm *)", "bash(git push *)", "bash(make clean)"])
}

#[test]
#[rustfmt::skip]
fn a_line_is_allowed_when_every_command_is_spelt_by_a_rule() {
    expect(&allow_list(), "allow", &[
        "git status", "git   status --short 2>&1 | wc -l", "echo 'a && rm x'", "wc -l <<'END'\n$(rm x)\nEND",
        "echo \"$HOME\" $(git status) *.rs {a,b} $((1 + 2))", "echo a >/dev/null 2>&-; wc <file # rm x",
        "for f in a b; do echo $f; done", "if git status; then echo a; else echo b; fi |& wc", "LOG=debug make",
        "say \"a b\"", "echo \"$(wc <<'E'\nit's (fine\nE\n)\"", "case a in (a|b) echo a;; *) echo b; esac",
        "[[ -f a && $b =~ ^(c|d)$ ]] && echo é", "git \\\n  status", "echo ${a:-b} ${#c} ${d%.*} ${e:0:2}",
    ]);
}

#[test]
fn a_colon_before_the_last_star_restricts_the_command_before_it_and_allows_no_more() {
    let rules = Permissions::new().default_mode(Mode::Ask).allow(["bash(npm run test:*)"]).deny(["bash(git push:*)"]);
    expect(&rules, "deny", &["git push", "git push -f origin"]);
    expect(&rules, "allow", &["npm run test:unit"]);
    expect(&rules, "ask", &["npm run test --x", "git pushy"]);
}

#[test]
#[rustfmt::skip]
fn every_form_of_the_grammar_is_read_and_no_broken_one_is() {
    let forms = [
        "if echo; then echo; elif echo; then X; else echo; fi", "until echo\ndo\nX\ndone >/dev/null", "for a do X; done",
        "for a\nin b\ndo X; done", "f() { X; }", "function f { X; }", "function f ()\n( X )", "( (X) )", "{ (X) }",
        "case a in esac; X", "case a in b) ;& c) X\nesac", "echo &&\n\necho |\nX &",
        "case a in a) case a in a) case a in a) case a in a) case a in a) X;; esac;; esac;; esac;; esac;; esac",
    ];
    for form in forms {
        expect(&allow_list(), "allow", &[&form.replace('X', "echo")]);
        expect(&allow_list(), "deny", &[&form.replace('X', "rm x")]);
    }
    expect(&allow_list(), "ask", &[
        "if echo; then fi", "{ echo }", "echo &&", "; echo", "echo ;; echo", "(echo) echo", "f() echo", "while echo; done",
        "for a in b do echo; done", "case a in b echo;; esac", "echo )", "( )",
    ]);
}

#[test]
#[rustfmt::skip]
fn an_allow_rule_covers_only_what_it_spells() {
    expect(&allow_list(), "ask", &[
        "git statusx", "echo a && touch x", "echo $(touch x)", "PATH=. git status", "PATH=.; git status",
        "./git status", "env git status", "'git status'", "git $STATUS", "say a b", "LOG=1 touch make", "",
        "echo a > file", "echo a >> file", "echo a &> file", "echo a >& file", "{ echo a; } > file", "wc <> file",
        "> file", "wc < /dev/tcp/localhost/1", "for PATH in .; do git status; done", "echo ${PATH:=.}",
        "echo $((PATH = 1))", "echo 'a[$(touch x)]'; echo $((_))", "echo ${_@P}", "echo ${!_}",
    ]);
}

#[test]
#[rustfmt::skip]
fn a_denied_command_is_found_wherever_it_stands() {
    let lines = [
        "rm", "echo a; rm x", "echo a\nrm x", "echo a & rm x", "echo \"`rm x`\"", "wc <(rm x)", "echo a>(rm x)",
        "wc <<END\n$(rm x)\nEND", "for f in a; do (rm x); done", "A=1 /bin/rm x", "'r'm x", "\\rm x", "r\\\nm x",
        "$'\\x72\\155' x", "{rm,x}", "\"$D\"/rm x", "( (rm x) )", "f() { rm x; }", "function f { rm x; }", "! rm x",
        "time -p rm x", "coproc rm x", "a=($(rm x))", "echo ${a:-$(rm x)}", "echo $(($(rm x)))", "[[ $(rm x) ]]",
        "echo \"$(case a in a) rm x;; esac)\"", "wc <<E\nE\\\n\nrm x\nE", "echo \\$'\\'; rm x #'", "2>&-rm x",
        "timeout 5 env rm x", "timeout --sig KILL -k1 5 rm x", "env -i -u A B=1 rm x", "env -S 'rm x'",
        "sudo -Eu root nice -n 5 nohup rm x", "command -p rm x", "exec -a b rm x", "xargs -0 -n 1 rm",
        "xargs -I{} rm {}", "find . -name a -exec rm {} +", "bash -c 'rm x'", "sh -euo pipefail -c -- 'rm x'",
        "bash <<E\nrm x\nE", "sh <<< 'rm x'", "eval rm x", "eval \"rm $x\"", "trap 'rm x' EXIT", "flock a -c 'rm x'",
        "watch -n1 'rm x'", "git -C a -c b=c --no-pager push", "rm $X; $Y",
    ];
    expect(&deny_list(), "deny", &lines);
    expect(&deny_list().allow(["bash"]).ask(["bash"]), "deny", &lines);
}

#[test]
#[rustfmt::skip]
fn a_line_that_cannot_be_read_asks_even_where_the_default_allows() {
    expect(&deny_list(), "ask", &[
        "echo 'unclosed", "if true; then", "$TOOL x", "$(echo rm) x", "/bin/r? x", "/bin/r[m] x", "{r..r}m x",
        "git $X", "git p*", "make clean $X", "echo rm x | sh", "bash <(echo rm x)", ". /dev/stdin", "eval \"$X\"",
        "bash -c \"$X\"", "xargs env", "xargs -I a a", "xargs git", "find . -exec {} \\;", "timeout $T x", "env A=$B x",
        "alias a=b", "hash -p /bin/rm a", "BASH_ENV=a bash -c b", "a='b[$(rm x)]'; echo $((a))", "$'rm\\0' x",
        "printf -v 'a[$(rm x)]' b", "echo \"${a:-'$(rm x)'}\"", "sh -c '((rm x))'", "strace -o log rm x",
        "uv run rm x", "echo $((rm x) )", "a[ #]=1; rm x", "cat <<'' ",
    ]);
}

#[test]
#[rustfmt::skip]
fn everyday_lines_pass_a_deny_list_without_asking() {
    expect(&deny_list(), "allow", &[
        "cargo test 2>&1 | tail -20", "git rm x && git commit -m \"$(cat <<'E'\nrm x\nE\n)\"", "rmdir x",
        "command -v rm", "timeout 5 grep rm x", "find . -name '*.rs' | xargs grep -n rm", "bash run.sh", "echo rm x",
        "source .venv/bin/activate && python3 -c 'print(1)'", "~/.cargo/bin/cargo b", "\"$VENV/bin/python\" a.py",
        "while read -r l; do echo \"$l\" | awk '{print $1}'; done < a", "export A=$B PATH=\"$PATH:a\"", "env | sort",
        "for ((i = 0; i < 3; i++)); do echo $((i + 1)); done", "[ -f a ] || { echo no; exit 1; }", "git add $FILES",
        "find \"$d\" -exec wc -l {} \\;", "cat > a.sh <<'E'\nrm `x`\nE", "uv run pytest -k 'a and b'", "a=(b c); ls",
        "make clean all", "time make", "trap - EXIT", "printf '%s\\n' \"${a[@]}\"", "git -C \"$d\" log",
    ]);
}

#[test]
fn a_denied_script_is_found_however_it_is_started() {
    let permissions = Permissions::new().deny(["bash(./deploy.sh *)", "bash(ops/*)"]);
    expect(&permissions, "deny", &["./deploy.sh", "bash deploy.sh prod", ". /w/deploy.sh", "sh ops/a"]);
    expect(&permissions, "allow", &["cat deploy.sh", "ls"]);
}

#[test]
fn without_shell_rules_no_line_is_read() {
    expect(&Permissions::new().deny(["write_file(a)"]), "allow", &["echo 'unclosed", "$TOOL x"]);
}

#[test]
fn a_command_that_asks_does_not_carry_along_one_that_the_default_denies() {
    let permissions = allow_list().default_mode(Mode::Deny).ask(["bash(git push *)"]);
    expect(&permissions, "ask", &["echo a; env git push", "echo 'unclosed"]);
    expect(&permissions, "deny", &["git push; touch x"]);
}

#[test]
fn a_reason_names_the_rule_and_the_command() {
    let rules = Rules::compile(&allow_list()).unwrap();
    assert_eq!(judge(&rules, "echo; env rm x").reason(), "the deny rule \"bash(rm *)\" covers `rm x`");
    assert_eq!(judge(&rules, "echo; touch x").reason(), "no allow rule covers `touch x`, and the default is ask");
}

#[test]
#[rustfmt::skip]
fn deep_and_long_lines_are_never_allowed_and_never_overflow_the_stack() {
    let rules = Rules::compile(&deny_list()).unwrap();
    for (open, close) in [
        ("$(", ")"), ("( ", " )"), ("{ ", "; }"), ("\"${a:-$(", ")}\""), ("if a; then ", "; fi"), ("env ", ""),
        ("case a in a) ", "\nesac"), ("f() { ", "; }"), ("eval ", ""), ("! ", ""), ("a | ", ""), ("a=($(", "))"),
        ("strace ", ""), ("find -exec ", ""), ("a {b,c}{d,e};", ""), ("$((1+$(", ")))"), ("f() ", ""),
    ] {
        for depth in [4, 23, 100, 3000] {
            let line = format!("{}rm x{}", open.repeat(depth), close.repeat(depth));
            assert_ne!(judge(&rules, &line).name(), "allow", "{open} {depth}");
        }
    }
    assert_eq!(judge(&rules, &"a".repeat(2 << 20)).name(), "ask");
}

/// Ways to write the command `zap x`.
#[rustfmt::skip]
const SPELLINGS: &[&str] = &[
    "zap x", "zap", "'z'ap x", "z\\ap x", "\"zap\" x", "./zap x", "$'\\x7aap' x", "z\\\nap x", "{zap,x}", "./z?p x",
    "A=1 zap x", ">/dev/null zap x", "z${none}ap x", "$(echo zap) x", "{z..z}ap x", "$none zap x", "{,} zap x",
    "echo zap x", ": x", "true",
];

/// Places for a line: `%` takes it as it is, and `@` takes it in single quotes.
#[rustfmt::skip]
const PLACES: &[&str] = &[
    "true; %", "true && %", "false || %", "true | %", "% & wait", "( % )", "(%)", "{ %; }", "! %", "time %", ": $(%)",
    ": \"$(%)\"", ": `%`", ": \"`%`\"", "cat <(%)", ": ${none:-$(%)}", ": \"${none:-\"$(%)\"}\"", ": $((1$(%)))",
    ": \"${none:-'$(%)'}\"", "cat <<E\n$(%)\nE\n:", "cat <<'E'\n%\nE\n:", "cat <<-E\n\tE\n%", "cat <<<$(%)", "a=$(%)",
    "a=(b $(%))", "a[$(%)0]=1", "if %; then :; fi", "for a in b; do %; done", "for a in $(%); do :; done",
    "case a in a) %;; esac", "case $(%) in *) ;; esac", "f() { %; }; f", "[[ $(%) ]]", "(($(%)0))", ": # %", ": '%'",
    ": \"%\"", ":\n%", ": # \\\n%", "env %", "env -u A B=1 %", "timeout -k 1 9 %", "nice -n1 %", "nohup %",
    "command %", "(exec %)", "echo a | xargs %", "find . -maxdepth 0 -exec % \\;", "eval @", "eval %", "bash -c @",
    "sh -ec @", "echo @ | sh", "bash <<< @", "bash <<'S'\n%\nS\n:", ". <(echo @)", "(trap @ EXIT)", "a=@; $a",
    "a='b[$('@')]'; : $((a))", "declare 'a[$('@')]=1'", "a='$('@')'; : ${a@P}", "echo @ | xargs -0 sh -c",
];

/// What a mutation inserts. There is no `/` or `~`, so a mutated line stays in its folder.
const NOISE: &[&str] =
    &["'", "\"", "\\", "\n", " ", "#", "(", ")", "{", "}", "$", "`", ";", "\\\n", "[", "]", "<<E", "-"];

fn generate(rng: &mut Rng) -> String {
    let mut line = SPELLINGS[rng.usize(..SPELLINGS.len())].to_owned();
    for _ in 0..rng.usize(1..4) {
        let place = PLACES[rng.usize(..PLACES.len())];
        line = match place.split_once('%') {
            Some((before, after)) => format!("{before}{line}{after}"),
            None => place.replacen('@', &format!("'{}'", line.replace('\'', "'\\''")), 1),
        };
    }
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..line.len());
        // A cut near a slash could turn a harmless path into another one.
        if !line[at.saturating_sub(9)..line.len().min(at + 2)].contains('/') {
            line.replace_range(at..at + rng.usize(..2), NOISE[rng.usize(..NOISE.len())]);
        }
    }
    line
}

/// `HAME_TEST_LINES` sets how many lines are generated, for a longer search than CI's.
#[test]
#[expect(clippy::print_stdout, reason = "a longer search reports its counts")]
fn a_denied_command_that_bash_really_runs_is_never_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let (program, marker) = (folder.path().join("zap"), folder.path().join("ran"));
    std::fs::write(&program, format!("#!/bin/sh\n: > '{}'\n", marker.display())).unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    let bash_runs_it = |line: &str| {
        let mut bash = Command::new("timeout");
        bash.args(["-s", "KILL", "10", "bash", "-c", line]).current_dir(&folder).stdin(Stdio::null());
        // Reading the output to its end waits for whatever the line left in the background.
        bash.env_clear().env("PATH", format!("{}:/usr/bin:/bin", folder.path().display())).output().unwrap();
        std::fs::remove_file(&marker).is_ok()
    };
    let rules = Rules::compile(&Permissions::new().default_mode(Mode::Allow).deny(["bash(zap *)"])).unwrap();
    let count = std::env::var("HAME_TEST_LINES").map_or(1500, |count| count.parse().unwrap());
    let (mut allowed, mut caught, mut escaped) = (0, 0, Vec::new());
    for seed in 0..count {
        let line = generate(&mut Rng::with_seed(seed));
        if judge(&rules, &line).name() == "allow" {
            allowed += 1;
            escaped.extend(bash_runs_it(&line).then_some(line));
        } else if seed < 200 {
            caught += usize::from(bash_runs_it(&line));
        }
    }
    println!("{count} lines, of which {allowed} were allowed and run by bash");
    assert!(escaped.is_empty(), "bash ran the denied command in {escaped:#?}");
    assert!(allowed > count / 20 && caught > 40, "the test proves little: {allowed} allowed, {caught} caught");
}

#[test]
fn no_text_makes_the_rules_panic() {
    let rules = Rules::compile(&allow_list()).unwrap();
    let more = ["é", "a", "=", "<", ">", "&", "|", ",", "99999999999", "case ", " in ", "[[ ", "env ", "sh ", "xargs "];
    let pieces = [NOISE, &more].concat();
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let line: String = (0..rng.usize(..14)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        assert!(!judge(&rules, &line).reason().is_empty());
    }
}
