//! The proxy: which hosts answer, and where a secret goes.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hame_sandbox::{Grants, HostAnswer, HostPrompt};

use crate::site::{Answer, Site, Visit, hello};
use crate::world::{GIT, Kind, World, eventually};

const SECRET: &str = "real-token-9f8e7d6c5b4a";

on!([namespaces, landlock, older_landlock, container]: the_network_is_off_by_default);
on!([namespaces, landlock, older_landlock]: an_open_network_is_the_hosts_and_a_secret_still_stays_outside);
on!([namespaces, landlock, older_landlock, container]:
    only_listed_hosts_answer_and_a_refusal_is_explained,
    an_unlisted_host_is_one_question_while_the_connection_waits,
    a_question_is_withdrawn_when_its_connection_closes,
    a_secret_is_used_over_https_without_ever_being_inside,
    a_tool_with_the_secret_can_push_and_the_shell_cannot,
);

async fn the_network_is_off_by_default(kind: Kind) {
    let (world, site) = (World::new(kind), Site::plain(hello));
    let fetches = [format!("curl -sf {}", site.url), format!("curl -sf --noproxy '*' {}", site.url)];
    let listener = std::net::UdpSocket::bind("127.0.0.2:0").unwrap();
    let send = |word| format!("echo {word} > /dev/udp/127.0.0.2/{}", listener.local_addr().unwrap().port());
    let inside = world.start().await;
    inside.fails(&[&fetches[0], &fetches[1]]).await;
    inside.run(&send("inside")).await;
    world.unconfined(&send("host"));
    assert_eq!((listener.recv(&mut [0; 16]).unwrap(), site.visits().len()), ("host\n".len(), 0));
    assert_eq!(world.unconfined(&fetches[0]), "hello from outside");
}

async fn an_open_network_is_the_hosts_and_a_secret_still_stays_outside(kind: Kind) {
    let mut world = World::new(kind);
    let site = Site::tls(&mut world, hello);
    world.set("API_TOKEN", SECRET);
    (world.keys.network, world.keys.secret_hosts) = (vec!["open".into()], vec![site.address.clone()]);
    let inside = world.start().await;
    inside
        .ok(&format!(
            "curl -sSf --noproxy '*' -H \"X-Key: $API_TOKEN\" {0}; curl -sSf -H \"X-Key: $API_TOKEN\" {0}",
            site.url
        ))
        .await;
    let keys: Vec<_> = site.visits().iter().map(|visit| visit.headers["x-key"] == SECRET).collect();
    assert_eq!(keys, [false, true]);

    // Another user of the machine can reach the proxy too, but lacks its password.
    assert!(inside.run(&format!("curl -sS -x ${{HTTPS_PROXY#*@}} {}", site.url)).await.output.contains("407"));
}

async fn only_listed_hosts_answer_and_a_refusal_is_explained(kind: Kind) {
    let (mut world, other) = (World::new(kind), Site::plain(hello));
    let moved = format!("Location: {}/\r\n", other.url);
    let listed = Site::plain(move |visit| {
        if visit.path == "/moved" { (302, moved.clone(), Vec::new()) } else { (200, String::new(), visit.body.clone()) }
    });
    let secure = Site::tls(&mut world, hello);
    world.keys.network = vec![listed.address.clone(), secure.address.clone()];
    let inside = world.start().await;

    let upload = "head -c 3000000 /dev/urandom > big && curl -sSf -H Expect: --data-binary @big";
    inside.ok(&format!("{upload} -H 'Host: other.example' {0} {0} | cmp - <(cat big big)", listed.url)).await;
    inside.ok(&format!("{upload} --proxytunnel {} | cmp - big", listed.url)).await;
    assert_eq!(listed.visits()[0].headers["host"], listed.address);
    assert_eq!(inside.ok(&format!("curl -sSf {}", secure.url)).await, "hello from outside");

    for fetch in [other.url.clone(), format!("--proxytunnel {}", other.url), format!("-L {}/moved", listed.url)] {
        let ran = inside.run(&format!("curl -sf {fetch}")).await;
        assert!(ran.code != 0 && ran.facts.contains(&format!("\"{}\" to `network`", other.address)), "{ran:?}");
    }
    let fronted = inside.run(&format!("curl -sk --connect-to ::{} https://other.example/", secure.address)).await;
    assert!(fronted.code != 0 && fronted.facts.contains("handshake did not name"), "{fronted:?}");
    assert_eq!((other.visits().len(), secure.visits().len(), inside.run("true").await.facts.as_str()), (0, 1, ""));
}

async fn an_unlisted_host_is_one_question_while_the_connection_waits(kind: Kind) {
    let mut world = World::new(kind);
    let [added, once, session, denied] = [(); 4].map(|()| Site::plain(hello));
    let answers = [(once.address.clone(), HostAnswer::Once), (session.address.clone(), HostAnswer::Session)];
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    world.needs.hosts.push(added.address.clone());
    world.needs.host_prompt = Some(HostPrompt::new(move |host| {
        let answer = answers.iter().find(|(known, _)| *known == host).map_or(HostAnswer::No, |(_, answer)| *answer);
        log.lock().unwrap().push(host);
        std::future::ready(answer)
    }));
    let inside = world.start().await;
    for (site, questions) in [(&added, 0), (&once, 2), (&session, 1), (&denied, 2)] {
        for _ in 0..2 {
            let ran = inside.run(&format!("curl -sf {0} & curl -sf --proxytunnel {0}; wait", site.url)).await;
            assert_eq!(ran.facts.contains("did not allow"), site.address == denied.address, "{ran:?}");
        }
        assert_eq!(std::mem::take(&mut *asked.lock().unwrap()), vec![site.address.clone(); questions]);
    }
    assert_eq!([&added, &once, &session, &denied].map(|site| site.visits().len()), [4, 4, 4, 0]);

    world.needs.grants = Some(Grants::default());
    let tool = world.start().await;
    tool.fails(&[&format!("curl -sf {}", added.url), &format!("curl -sf {}", session.url)]).await;
}

async fn a_question_is_withdrawn_when_its_connection_closes(kind: Kind) {
    let mut world = World::new(kind);
    let site = Site::plain(hello);
    let (opened, mut questions) = tokio::sync::mpsc::unbounded_channel();
    world.needs.host_prompt = Some(HostPrompt::new(move |_| {
        let (answer, answered) = tokio::sync::oneshot::channel();
        opened.send(answer).unwrap();
        async { answered.await.unwrap() }
    }));
    let inside = world.start().await;
    for option in ["", "--proxytunnel"] {
        let fetch = format!("curl -sf {option} {}", site.url);
        let question = tokio::select! {
            ran = inside.run(&fetch) => panic!("{ran:?}"),
            question = questions.recv() => question.unwrap(),
        };
        eventually(|| question.is_closed()).await;
    }
}

async fn a_secret_is_used_over_https_without_ever_being_inside(kind: Kind) {
    let mut world = World::new(kind);
    let echo = |visit: &Visit| {
        (200, format!("X-Seen: {}\r\n", visit.headers["authorization"]), format!("{visit:?}").into_bytes())
    };
    let (own, other) = (Site::tls(&mut world, echo), Site::tls(&mut world, echo));
    let (plain, plain_other) = (Site::plain(echo), Site::plain(echo));
    world.keys.network = [&own, &other, &plain, &plain_other].map(|site| site.address.clone()).into();
    world.keys.secret_hosts = vec![own.address.clone(), plain.address.clone()];
    assert!(world.refusal().await.contains("API_TOKEN is not set"));
    world.set("API_TOKEN", format!("{SECRET}\n"));

    let inside = world.start().await;
    let mut seen = inside.run("env; cat /proc/*/environ; grep -r '' ~").await.output;
    for site in [&own, &other, &plain, &plain_other] {
        seen += &inside.ok(&format!("curl -sSfi -H \"Authorization: Bearer $API_TOKEN\" {}", site.url)).await;
    }
    seen += &inside.ok(&format!("curl -sSfi -u bot:$API_TOKEN {}", own.url)).await;
    let request = format!("Request('{}', headers={{'Authorization': os.environ['API_TOKEN']}})", own.url);
    inside.ok(&format!("python3 -c \"import os; from urllib.request import *; urlopen({request}).read()\"")).await;

    let basic = STANDARD.encode(format!("bot:{SECRET}"));
    let sent =
        |site: &Site| site.visits().iter().map(|visit| visit.headers["authorization"].clone()).collect::<Vec<_>>();
    assert_eq!(sent(&own), [format!("Bearer {SECRET}"), format!("Basic {basic}"), SECRET.into()]);
    assert_eq!(sent(&plain), [format!("Bearer {SECRET}")]);
    assert!(!format!("{seen}{:?}{:?}", sent(&other), sent(&plain_other)).contains(SECRET) && !seen.contains(&basic));
}

#[tokio::test]
async fn a_secret_is_not_sent_to_a_server_that_cannot_prove_its_name() {
    let (mut world, site) = (World::new(Kind::Namespaces), Site::tls(&mut World::new(Kind::Namespaces), hello));
    world.set("API_TOKEN", SECRET);
    (world.keys.network, world.keys.secret_hosts) = (vec![site.address.clone()], vec![site.address.clone()]);
    let ran = world.start().await.run(&format!("curl -skf -u bot:$API_TOKEN {}", site.url)).await;
    assert!(ran.facts.contains("certificate") && site.visits().is_empty(), "{ran:?}");
}

async fn a_tool_with_the_secret_can_push_and_the_shell_cannot(kind: Kind) {
    let mut world = World::new(kind);
    world.repository();
    world.unconfined("git init -q --bare ../served/project.git");
    let served = world.top.join("served");
    let site = Site::tls(&mut world, move |visit| git_server(&served, visit));
    world.set("API_TOKEN", SECRET);
    world.keys.network.push(site.address.clone());
    let push = format!("git push -q https://bot:$API_TOKEN@{}/project.git HEAD:refs/heads/main", site.address);

    let shell = world.start().await;
    let refused = shell.run(&format!("{GIT} commit -qm pushed --allow-empty && {push}")).await;
    assert!(refused.output.contains("Authentication failed"), "{refused:?}");

    let mut grants = Grants::default();
    grants.network.push(site.address.clone());
    grants.secrets.insert("API_TOKEN".into(), vec![site.address.clone()]);
    world.needs.grants = Some(grants);
    let tool = world.start().await;
    tool.ok(&format!("{push} && echo $API_TOKEN > placeholder")).await;
    assert!(world.unconfined("git -C ../served/project.git log --oneline main").contains("pushed"));
    shell.fails(&[&format!("API_TOKEN=$(cat placeholder); {push}")]).await;
}

/// Git's own HTTP server, behind a password.
fn git_server(folder: &Path, visit: &Visit) -> Answer {
    if visit.headers.get("authorization") != Some(&format!("Basic {}", STANDARD.encode(format!("bot:{SECRET}")))) {
        return (401, "WWW-Authenticate: Basic realm=\"git\"\r\n".into(), Vec::new());
    }
    let (path, query) = visit.path.split_once('?').unwrap_or((&visit.path, ""));
    let mut backend = Command::new("git");
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", folder)
        .env("GIT_HTTP_EXPORT_ALL", "")
        .env("REMOTE_USER", "bot");
    backend.env("REQUEST_METHOD", &visit.method).env("PATH_INFO", path).env("QUERY_STRING", query);
    backend.envs(visit.headers.get("content-type").map(|kind| ("CONTENT_TYPE", kind)));
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&visit.body).unwrap();
    let printed = backend.wait_with_output().unwrap().stdout;
    let end = printed.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    (200, String::from_utf8(printed[..end + 2].into()).unwrap(), printed[end + 4..].into())
}

#[tokio::test]
async fn the_users_own_proxy_is_honoured_and_its_password_stays_outside() {
    let (mut world, upstream, site) = (World::new(Kind::Namespaces), Site::plain(hello), Site::plain(hello));
    ["HTTP_PROXY", "https_proxy"]
        .into_iter()
        .for_each(|name| world.set(name, format!("http://me:{SECRET}@{}", upstream.address)));
    world.keys.network.push(site.address.clone());
    let seen =
        world.start().await.ok(&format!("env; curl -sSf {0}/a && curl -sSf --proxytunnel {0}/b", site.url)).await;

    let visits = upstream.visits();
    let lines: Vec<_> = visits.iter().map(|visit| format!("{} {}", visit.method, visit.path)).collect();
    assert_eq!(lines, [format!("GET {}/a", site.url), format!("CONNECT {}", site.address), "GET /b".into()]);
    assert!(
        visits[..2]
            .iter()
            .all(|visit| visit.headers["proxy-authorization"].ends_with(&STANDARD.encode(format!("me:{SECRET}"))))
    );
    assert!(site.visits().is_empty() && !seen.contains(SECRET));
}
