//! Ordinary work runs untouched. `bench/sandbox-workloads` has what needs a registry or a toolchain in the home.

use crate::world::{GIT, Kind, World, has};

on!([namespaces, landlock, older_landlock]: python_works, shell_habits_work, git_works, compilers_and_runtimes_work, a_server_answers_the_next_command);

async fn python_works(kind: Kind) {
    let world = World::new(kind);
    world.put(
        "work.py",
        "import asyncio, getpass, multiprocessing, os, pty, tempfile\n\
         async def child(): return await (await asyncio.create_subprocess_exec('true')).wait()\n\
         assert asyncio.run(child()) == 0 and multiprocessing.Pool(2).map(abs, [-1]) == [1]\n\
         getpass.getuser(), tempfile.TemporaryFile(), os.ttyname(pty.openpty()[1])\n",
    );
    world.start().await.ok("python3 work.py && python3 -m venv --without-pip env && env/bin/python -c ''").await;
}

async fn shell_habits_work(kind: Kind) {
    let line = "cat <<END > /dev/stdout && diff <(echo a) <(echo a) && touch ~/x $(mktemp -d)/y && mkdir d && touch d/f && \
        ln d/f hard && tar cf t --owner 7 d && tar xf t && echo b | cat /dev/stdin > /dev/stderr\na\nEND";
    assert_eq!(World::new(kind).start().await.ok(line).await, "a\nb\n");
}

async fn git_works(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let steps = "checkout -qb side, commit -qam second, checkout -q -, commit -qm third --allow-empty, rebase -q side, \
        rebase -qi HEAD~1, rm -q a, stash -q, stash pop -q";
    let line = steps.split(", ").map(|step| format!(" && {GIT} {step}")).collect::<String>();
    world.start().await.ok(&format!("echo 2 > a{line}")).await;
}

async fn compilers_and_runtimes_work(kind: Kind) {
    let world = World::new(kind);
    let inside = world.start().await;
    if has("make") {
        inside.ok("echo 'int main(){}' > m.c && make -j2 CFLAGS=-fsanitize=address m && ./m").await;
    }
    if has("node") {
        inside.ok("node -e \"new (require('worker_threads').Worker)('1', {eval: true})\"").await;
    }
}

async fn a_server_answers_the_next_command(kind: Kind) {
    let world = World::new(kind);
    world.put("page", "served inside");
    let inside = world.start().await;
    inside.ok("python3 -u -m http.server 0 -b 127.0.0.1 > log &").await;
    let fetch = "until url=$(grep -o 'http://[0-9.:]*' log); do sleep 0.05; done; curl -sSf $url/page $url/page";
    assert_eq!(inside.ok(fetch).await, "served insideserved inside");
}
