//! Looks through the programs and builtins that run other commands, such as `env`, `xargs`, `eval` and `sh -c`.

use super::{Argument, Line, Origin, Place, Symbol};

/// A program that runs the command after its options.
struct Wrapper {
    names: &'static [&'static str],
    /// The short options that take a value.
    short: &'static str,
    /// The long options that take a value.
    long: &'static [&'static str],
    /// How many arguments stand between the options and the command.
    operands: usize,
}

const fn wrapper(
    names: &'static [&'static str],
    short: &'static str,
    long: &'static [&'static str],
    operands: usize,
) -> Wrapper {
    Wrapper { names, short, long, operands }
}

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    wrapper(&["builtin", "busybox", "command", "nohup", "setsid", "toybox", "unbuffer"], "", &[], 0),
    wrapper(&["chroot"], "", &["groups", "userspec"], 1),
    wrapper(&["chrt"], "TPD", &["sched-runtime", "sched-period", "sched-deadline"], 1),
    wrapper(&["env"], "uCSa", &["unset", "chdir", "split-string", "argv0"], 0),
    wrapper(&["exec"], "a", &[], 0),
    wrapper(&["flock"], "wE", &["timeout", "wait", "conflict-exit-code"], 1),
    wrapper(&["ionice"], "cn", &["class", "classdata"], 0),
    wrapper(&["nice"], "n", &["adjustment"], 0),
    wrapper(&["stdbuf"], "ioe", &["input", "output", "error"], 0),
    wrapper(&["sudo", "doas"], "ughpCDRrTtU", &[
        "user", "group", "host", "prompt", "close-from", "chdir", "chroot", "role", "type", "command-timeout",
        "other-user",
    ], 0),
    wrapper(&["taskset"], "", &[], 1),
    wrapper(&["time"], "fo", &["format", "output"], 0),
    wrapper(&["timeout"], "sk", &["signal", "kill-after"], 1),
    wrapper(&["watch"], "nq", &["interval", "equexit"], 0),
    wrapper(&["xargs"], "adEILnPs", &[
        "arg-file", "delimiter", "max-args", "max-procs", "max-chars", "process-slot-var",
    ], 0),
];

const GIT: Wrapper = wrapper(&["git"], "Cc", &["git-dir", "work-tree", "namespace", "config-env"], 0);

/// Programs that run a command which may start at any of their arguments.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "bwrap", "eatmydata", "fakeroot", "firejail", "gdb", "hyperfine", "jobs", "ltrace", "npx", "nsenter", "numactl",
    "parallel", "perf", "pkexec", "prlimit", "proot", "runuser", "script", "setarch", "setpriv", "sg", "strace", "su",
    "systemd-run", "unshare", "uvx", "valgrind", "xvfb-run",
];
/// Launchers when followed by `run` or `exec`.
const PROJECT_TOOLS: &[&str] = &["bundle", "conda", "direnv", "mise", "pipenv", "pixi", "pnpm", "poetry", "uv"];
const SHELLS: &[&str] = &["bash", "rbash", "sh", "ash", "dash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh"];
/// Variables whose values bash runs, or that change what a name means.
const CODE_VARIABLES: &[&str] = &["BASH_ENV", "BASH_FUNC_", "BASH_CMDS", "BASH_ALIASES", "PROMPT_COMMAND", "PS4"];
const INTEGER_VARIABLES: &[&str] = &["RANDOM", "SRANDOM", "OPTIND", "HISTCMD"];

/// A wrapper's options, each by its letter or long name and with any value, and the arguments after them.
struct Parsed<'a> {
    options: Vec<(String, Option<Argument>)>,
    rest: &'a [Argument],
}

impl Wrapper {
    /// `None` if an unknown value leaves it open where the command starts.
    fn parse<'a>(&self, mut rest: &'a [Argument]) -> Option<Parsed<'a>> {
        let mut options = Vec::new();
        while let [first, others @ ..] = rest {
            let text = first.known_start();
            if !text.starts_with('-') {
                break;
            }
            if first.splits {
                return None;
            }
            rest = others;
            let (name, length, takes_value) = if first.is("--") {
                break;
            } else if let Some(long) = text.strip_prefix("--") {
                let name = long.split('=').next().unwrap_or(long);
                let full = self.long.iter().find(|full| full.starts_with(name));
                (full.map_or(name, |full| full).to_owned(), name.chars().count() + 3, full.is_some())
            } else {
                // The value of `xargs -i`, `-e` or `-l` is optional, and so only ever attached.
                let attached = if self.names == ["xargs"] { "iel" } else { "" };
                let ends_cluster = |c: &char| self.short.contains(*c) || attached.contains(*c);
                let flags: Vec<_> = text.chars().skip(1).take_while(|c| !ends_cluster(c)).collect();
                options.extend(flags.iter().map(|flag| (flag.to_string(), None)));
                let last = text.chars().nth(flags.len() + 1);
                (last.into_iter().collect(), flags.len() + 2, last.is_some_and(|c| self.short.contains(c)))
            };
            if first.literal().is_none() && text.chars().count() < length {
                return None;
            }
            let is_attached = first.symbols().len() > length || (text.starts_with("--") && text.contains('='));
            let value = if takes_value && !is_attached {
                Some(rest.split_off_first().filter(|value| !value.splits)?.clone())
            } else {
                is_attached.then(|| first.after(length))
            };
            options.push((name, value));
        }
        let (operands, rest) = rest.split_at(self.operands.min(rest.len()));
        let is_clear = |operand: &Argument| !operand.splits && operand.symbols().first() != Some(&Symbol::Unknown);
        operands.iter().all(is_clear).then_some(Parsed { options, rest })
    }
}

impl Parsed<'_> {
    /// The last of these options to be given, with its value.
    fn option(&self, short: &str, long: &str) -> Option<Option<&Argument>> {
        let is_wanted = |name: &str| name == short || (name.len() > 1 && long.starts_with(name));
        self.options.iter().rev().find(|(name, _)| is_wanted(name)).map(|(_, value)| value.as_ref())
    }
}

impl Line {
    /// Adds the commands that the program `name` would run. `all` starts with the program itself.
    pub(super) fn look_through(&mut self, name: &str, all: &[Argument], place: Place) {
        let arguments = &all[1..];
        let has_flag = |letters: &[char]| {
            arguments.iter().map(Argument::known_start).any(|text| text.starts_with('-') && text.contains(letters))
        };
        let operands =
            arguments.get(usize::from(arguments.first().is_some_and(|it| it.is("--")))..).unwrap_or_default();
        match name {
            "eval" => self.code(operands, place),
            "trap" if operands.len() > 1 || operands.iter().any(|it| it.splits) => self.code(&operands[..1], place),
            "source" | "." => self.script_file(operands, place),
            "find" => self.find(arguments, place),
            "git" => {
                if let Some(parsed) = GIT.parse(arguments).filter(|parsed| parsed.rest.len() < arguments.len()) {
                    self.record(&[&all[..1], parsed.rest].concat(), place);
                } else if arguments.first().is_some_and(|first| first.known_start().starts_with('-')) {
                    self.record(&[all[0].clone(), Argument::unknown()], place);
                }
            }
            "alias" | "bind" | "compgen" | "complete" | "enable" | "fc" if !arguments.is_empty() => {
                self.doubt(format!("`{name}` can run a command, or change what a name means"));
            }
            "hash" | "mapfile" | "readarray" if has_flag(&['p', 'C']) => {
                self.doubt(format!("`{name}` can run a command, or change what a name means"));
            }
            "let" => self.evaluates_values = true,
            "declare" | "typeset" | "local" | "readonly" | "export" => {
                self.evaluates_values |= has_flag(&['i', 'n', 'a', 'A']);
                arguments.iter().for_each(|argument| self.sets(argument));
            }
            "read" | "unset" | "mapfile" | "readarray" | "getopts" => arguments.iter().for_each(|it| self.sets(it)),
            "printf" | "wait" | "test" | "[" if has_flag(&['v', 'p']) => {
                let named = arguments.iter().skip_while(|it| !it.known_start().starts_with('-')).take(2);
                self.evaluates_values |= name == "test" || name == "[";
                named.for_each(|argument| self.sets(argument));
            }
            _ if SHELLS.contains(&name) => self.shell(arguments, Place { bash: name.ends_with("bash"), ..place }),
            _ if LAUNCHERS.contains(&name) => self.launcher(arguments, place),
            _ if PROJECT_TOOLS.contains(&name) => {
                if let Some(at) = arguments.iter().position(|argument| argument.is("run") || argument.is("exec")) {
                    self.launcher(&arguments[at + 1..], place);
                }
            }
            _ => match WRAPPERS.iter().find(|wrapper| wrapper.names.contains(&name)).map(|it| it.parse(arguments)) {
                Some(Some(parsed)) => self.wrapped(name, &parsed, place),
                Some(None) => self.doubt(format!("what `{name}` runs is known only once it runs")),
                None => {}
            },
        }
    }

    /// Notes what follows from setting the variable that `assignment` names.
    pub(super) fn sets(&mut self, assignment: &Argument) {
        let start = assignment.known_start();
        let name = start.split('=').next().unwrap_or_default().trim_end_matches('+');
        if let Some(variable) = CODE_VARIABLES.iter().find(|variable| name.starts_with(**variable)) {
            self.doubt(format!("{variable} can run a command, or change what a name means"));
        }
        let is_unknown = !start.contains('=') && assignment.literal().is_none();
        self.evaluates_values |= is_unknown || name.contains('[') || INTEGER_VARIABLES.contains(&name);
    }

    fn wrapped(&mut self, name: &str, parsed: &Parsed, place: Place) {
        let mut rest = parsed.rest;
        let by_sh = Place { bash: false, ..place };
        match name {
            "command" if parsed.option("v", "").or(parsed.option("V", "")).is_some() => {}
            "watch" if parsed.option("x", "exec").is_none() => self.code(rest, by_sh),
            "flock" if rest.first().is_some_and(|it| it.is("-c") || it.is("--command")) => self.code(&rest[1..], by_sh),
            "sudo" | "doas" | "chroot" if rest.is_empty() && parsed.option("v", "validate").is_none() => {
                self.shell(&[], by_sh);
            }
            "env" | "sudo" | "time" => {
                if let Some(Some(string)) = parsed.option("S", "split-string") {
                    self.doubt("`env -S` splits its argument by rules of its own");
                    return self.script(&format!("env {}", string.as_code()), place);
                }
                let mut variables = place.variables.to_vec();
                while let Some(first) = rest.first().filter(|it| it.known_start().contains('=') || it.is("-")) {
                    if first.splits {
                        self.doubt(format!("an unquoted value may give `{name}` another command"));
                    }
                    variables.extend(rest.split_off_first().cloned());
                }
                self.command(rest, Place { variables: &variables, ..place });
            }
            "xargs" if !rest.is_empty() => {
                let mut arguments = rest.to_vec();
                for marker in [parsed.option("I", ""), parsed.option("i", "replace")].into_iter().flatten() {
                    match marker.map_or(Some("{}".into()), Argument::literal).filter(|marker| !marker.is_empty()) {
                        Some(marker) => arguments.iter_mut().for_each(|it| *it = it.filled_in(&marker)),
                        None => self.doubt("what `xargs` runs is known only once it runs"),
                    }
                }
                // A later option can cancel the marker, and then the input is appended after all.
                arguments.push(Argument::unknown());
                self.command(&arguments, Place { input: None, ..place });
            }
            _ if rest.is_empty() => {}
            _ => self.command(rest, place),
        }
    }

    /// Reads arguments that are joined and run as a script.
    fn code(&mut self, arguments: &[Argument], place: Place) {
        if arguments.iter().any(|argument| argument.literal().is_none()) {
            self.doubt("it runs text that is known only once it runs");
        }
        self.script(&arguments.iter().map(Argument::as_code).collect::<Vec<_>>().join(" "), place);
    }

    fn shell(&mut self, mut arguments: &[Argument], place: Place) {
        let (mut runs_string, mut reads_input) = (false, false);
        while let Some(first) = arguments.first().filter(|it| it.known_start().starts_with(['-', '+'])) {
            let Some(option) = first.literal() else { return self.doubt("a shell's options are not known") };
            let values = match option.as_str() {
                "--version" | "--help" => return,
                "-" | "--" => {
                    arguments = &arguments[1..];
                    break;
                }
                long if long.starts_with("--") || long.ends_with("file") => usize::from(long.ends_with("file")),
                // Bash also takes its long options with one dash.
                "-norc" | "-posix" | "-login" | "-verbose" | "-restricted" | "-noediting" => 0,
                short => {
                    runs_string |= short.contains('c');
                    reads_input |= short.contains('s');
                    short.matches(['o', 'O']).count()
                }
            };
            let (taken, rest) = arguments.split_at((values + 1).min(arguments.len()));
            if option.ends_with("file") || taken.iter().any(|value| value.splits) {
                self.doubt("a shell's options may run more commands");
            }
            arguments = rest;
        }
        match arguments.first() {
            Some(script) if runs_string => self.code(std::slice::from_ref(script), place),
            _ => self.script_file(if reads_input { &[] } else { arguments }, place),
        }
    }

    /// A script in an ordinary file is a program like any other. One that comes down a pipe is part of the line.
    fn script_file(&mut self, arguments: &[Argument], place: Place) {
        let is_ordinary = |file: &Argument| {
            let is_device = file.as_code().split('/').any(|part| matches!(part, "dev" | "proc" | "fd" | "stdin"));
            file.program_name().is_some() && !is_device
        };
        match (arguments.first(), place.input) {
            (Some(file), _) if is_ordinary(file) => self.record(arguments, place),
            (None, Some(input)) => self.code(std::slice::from_ref(input), place),
            _ => self.doubt("a shell reads its commands from a pipe, or from a file that is not known"),
        }
    }

    fn find(&mut self, arguments: &[Argument], place: Place) {
        if arguments.iter().any(|argument| argument.splits) {
            self.doubt("an unquoted value may give `find` a command to run");
        }
        let mut end = None;
        for (at, argument) in arguments.iter().enumerate().rev() {
            let is_action = ["-exec", "-execdir", "-ok", "-okdir"].iter().any(|action| argument.is(action));
            let may_be_action = end.is_some() && at > 0 && argument.symbols() == [Symbol::Unknown];
            if argument.is(";") || (argument.is("+") && at > 0 && arguments[at - 1].is("{}")) {
                end = Some(at);
            } else if is_action || may_be_action {
                let words = &arguments[at + 1..end.unwrap_or(arguments.len())];
                if !self.afford(words.iter().map(|word| word.symbols().len()).sum(), place) {
                    return;
                }
                let command: Vec<_> = words.iter().map(|word| word.filled_in("{}")).collect();
                if is_action || command.first().is_some_and(|first| first.program_name().is_some()) {
                    let origin = if is_action { place.origin } else { Origin::Guessed };
                    self.command(&command, Place { origin, ..place });
                }
            }
        }
    }

    fn launcher(&mut self, arguments: &[Argument], place: Place) {
        let place = Place { origin: Origin::Guessed, ..place };
        let mut is_first_operand = true;
        for (at, argument) in arguments.iter().enumerate().take(64) {
            let text = argument.known_start();
            if text.starts_with('-') {
                continue;
            }
            let follows_c = at > 0 && ["-c", "-qc", "-lc", "--command"].iter().any(|flag| arguments[at - 1].is(flag));
            if text.contains(' ') && (is_first_operand || follows_c) {
                // It may be a shell line, or code in another language, which is no cause for doubt.
                let doubt = self.doubt.clone();
                self.script(&argument.as_code(), place);
                self.doubt = doubt;
            } else if is_first_operand || argument.program_name().is_some() {
                self.command(&arguments[at..], place);
            }
            is_first_operand = false;
            if !self.afford(0, place) {
                return;
            }
        }
    }
}
