//! The promise as a whole: random workspaces, commands, git, a person's edits and crashes, from fixed seeds.
//!
//! Every file has content of its own. After an undo, all that was there before the turn or that the person wrote must
//! be in the workspace, and after taking the undo back, all that the turn left. `HAME_SEEDS` runs more seeds.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use fastrand::Rng;
use hame_snapshot::{Id, LocalStore, Options, Span, Undo};

use crate::world::{Picture, World, picture};

const FOLDERS: [&str; 6] = [".", "src", "src/deep", "data", "nested", "moved"];
const FILES: [&str; 4] = ["a", "b", "c.log", ".env"];
const GIT: [&str; 10] = [
    "git add -A; git commit -qm turn",
    "git add -A",
    "git reset -q --hard HEAD~1",
    "git checkout -qf old",
    "git checkout -qb new",
    "git branch -qD old",
    "git stash -q",
    "git clean -qfdx -e huge -e node_modules",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "rm -rf .git",
];
/// `large` has several chunks, and `huge` is over the budget.
const PLANT: &str = r"printf '*.log\n.env\n/data\nnode_modules\nhuge\n' > .gitignore
    mkdir -p src/deep src/node_modules data nested; echo module > src/node_modules/x; ln -s src/deep link
    head -c 700000 /dev/urandom > data/large; echo huge > data/huge; truncate -s 4200000 data/huge
    for folder in nested .; do (cd $folder; git init -qb main; echo $folder > first; git add first; git commit -qm first
        git branch old; echo $folder 2 > second; git add second; git commit -qm second); done";

fn options() -> Options {
    Options::new().budget(4 << 20)
}

struct Dice {
    random: Rng,
    written: usize,
}

impl Dice {
    fn folder(&mut self) -> &'static str {
        FOLDERS[self.random.usize(..FOLDERS.len())]
    }

    fn file(&mut self) -> String {
        format!("{}/{}", self.folder(), FILES[self.random.usize(..FILES.len())])
    }

    fn content(&mut self) -> String {
        self.written += 1;
        format!("content {}", self.written)
    }

    fn write(&mut self) -> String {
        let file = self.file();
        format!("mkdir -p $(dirname {file}); echo {} > {file}", self.content())
    }

    /// One that fails, as many do, is as good a case as any. None destroys what snapshots are known to leave out.
    fn command(&mut self) -> String {
        match self.random.u8(..12) {
            0..3 => self.write(),
            3 => format!("echo {} >> {}", self.content(), ["data/large".into(), self.file()][self.random.usize(..2)]),
            4 => format!("rm -f {}", self.file()),
            5 => format!("mv {} {}", self.file(), self.file()),
            6 => format!("mv {} moved", self.folder()),
            7 => format!("rm -rf {}", ["src/deep", "nested", "link", "data/large"][self.random.usize(..4)]),
            8 => format!("ln -sf first {}", self.file()),
            _ => format!(
                "cd {}; test -d .git; {}",
                [".", "nested"][self.random.usize(..2)],
                self.random.choice(GIT).unwrap()
            ),
        }
    }
}

/// What a person has done.
#[derive(Default)]
struct Person {
    wrote: BTreeSet<Vec<u8>>,
    /// The paths at which their version has taken the place of any earlier one.
    paths: BTreeSet<PathBuf>,
    commits: Vec<String>,
}

impl Person {
    fn act(&mut self, world: &World, dice: &mut Dice) {
        for _ in 0..dice.random.u8(..3) {
            let file = dice.file();
            let path = world.work.join(&file);
            if path.is_symlink() || !path.parent().unwrap().is_dir() || !self.paths.insert(path.components().collect())
            {
                continue;
            }
            let content = dice.content();
            fs::write(path, &content).unwrap();
            self.wrote.insert(content.into());
        }
    }

    fn commit(&mut self, world: &World) {
        if world.work.join(".git").exists() {
            self.commits.push(world.output("git commit -q --allow-empty -m mine; git rev-parse HEAD"));
        }
    }
}

/// The content of each file, `.git` aside.
fn contents(picture: Picture, counts: impl Fn(&Path) -> bool) -> BTreeSet<Vec<u8>> {
    let is_file = |mode: u32| mode & 0o170000 == 0o100000;
    let files = picture.into_iter().filter(|(path, (mode, _))| is_file(*mode) && !path.iter().any(|it| it == ".git"));
    files.filter(|(path, _)| counts(path)).map(|(_, (_, bytes))| bytes).collect()
}

fn assert_holds(world: &World, wanted: &BTreeSet<Vec<u8>>, story: &str) {
    let present = contents(picture(&world.work), |_| true);
    if let Some(missing) = wanted.difference(&present).next() {
        panic!("{:?} is lost after:\n{story}", String::from_utf8_lossy(&missing[..missing.len().min(40)]));
    }
}

#[test]
fn nothing_is_lost() {
    for seed in 0..env::var("HAME_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        let mut dice = Dice { random: Rng::with_seed(seed), written: 0 };
        let planted: Vec<String> = (0..12).map(|_| dice.write()).collect();
        let world = World::new(&format!(
            "{PLANT}\n{}\nrm -rf moved; git add src; git commit -q --allow-empty -m third",
            planted.join("\n")
        ));
        let history = "for folder in . nested; do git -C $folder branch -v; git -C $folder ls-files --stage; done";
        let (start, start_history) = (picture(&world.work), world.output(history));
        let since = SystemTime::now();

        let (mut person, mut spans, mut story) = (Person::default(), Vec::new(), format!("seed {seed}\n"));
        let calls = dice.random.u8(1..6);
        for call in 1..=calls {
            let before = world.take_with(&options());
            let commands: Vec<String> =
                (0..dice.random.u8(1..4)).map(|_| format!("({}) || true", dice.command())).collect();
            world.sh(&commands.join("\n"));
            story += &format!("{commands:#?}\n");
            // The last call may die with its process, and get its second snapshot only after the person's next edits.
            let death = (call == calls && dice.random.bool()).then(SystemTime::now);
            if death.is_none() {
                spans.push((before, world.take_with(&options())));
            }
            thread::sleep(Duration::from_millis(if death.is_some() { 20 } else { 0 }));
            person.act(&world, &mut dice);
            if let Some(death) = death {
                spans.push((before, world.take_with(&options().until(death))));
            }
            story += &format!("died: {}; the person has written {:?}\n", death.is_some(), person.paths);
        }
        if dice.random.u8(..3) == 0 {
            person.commit(&world);
        }
        let end = picture(&world.work);

        let undo = Undo { spans, since: Some(since), start: world.take_with(&options()) };
        kill_an_undo(&world, &undo, Duration::from_micros(dice.random.u64(..40_000)));
        let (report, span) = world.store.undo("test", &world.work, &options(), &undo).unwrap();
        story += &format!("{report:#?}");
        let mut wanted = contents(start, |path| !person.paths.contains(&world.work.join(path)));
        wanted.extend(person.wrote);
        assert_holds(&world, &wanted, &story);
        world.sh("git fsck --no-dangling; git -C nested fsck --no-dangling");
        match person.commits.first() {
            Some(commit) => assert_eq!(&world.output("git rev-parse HEAD"), commit, "{story}"),
            None => assert_eq!(world.output(history), start_history, "{story}"),
        }

        let (report, _) = world.undo_with(&[span], None, &options());
        assert_holds(&world, &contents(end, |_| true), &format!("{story}\nand taking that back: {report:#?}"));
    }
}

/// Starts the undo in a process of its own, and kills that after `time`.
fn kill_an_undo(world: &World, undo: &Undo, time: Duration) {
    let ids = undo.spans.iter().flat_map(|(before, after)| [before, after]).chain([&undo.start]);
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact", "nothing_lost::the_undo_to_kill"])
        .env("UNDO_IDS", ids.map(Id::to_string).collect::<Vec<_>>().join(" "))
        .env("UNDO_TOP", world.top.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    thread::sleep(time);
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
#[ignore = "a part of nothing_is_lost, which runs it in a process of its own"]
#[allow(clippy::print_stdout, reason = "it tells its parent when to start the clock")]
fn the_undo_to_kill() {
    let (Ok(ids), Some(top)) = (env::var("UNDO_IDS"), env::var_os("UNDO_TOP").map(PathBuf::from)) else { return };
    let ids: Vec<Id> = ids.split(' ').map(|id| id.parse().unwrap()).collect();
    let spans: Vec<Span> = ids.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
    let undo = Undo { spans, since: None, start: ids[ids.len() - 1] };
    let store = LocalStore::open(top.join("store")).unwrap();
    println!("ready");
    store.undo("test", &top.join("work"), &options(), &undo).unwrap();
}
