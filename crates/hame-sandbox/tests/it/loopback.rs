//! Servers inside can be reached from inside, and the host's cannot.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::world::{Kind, World, eventually};

on!([namespaces, landlock, older_landlock]: programs_use_sockets_as_they_do_outside, the_hosts_sockets_are_out_of_reach);
on!([landlock, older_landlock]:
    an_open_network_keeps_the_hosts_unix_sockets_closed,
    a_taken_port_and_another_sandboxs_server_are_explained,
    the_proxy_answers_nobody_outside,
);

const HABITS: &str = r#"
import asyncio, errno, multiprocessing, os, threading, time
from socket import *

def talk(server, client):
    peer, _ = server.accept()
    client.sendall(b"hi")
    client.close()
    assert peer.makefile("rb").read() == b"hi"

for family, listens, dials in [(AF_INET, "127.0.0.1", "localhost"), (AF_INET, "", "127.0.0.1"), (AF_INET, "", "0.0.0.0")]:
    server = create_server((listens, 0), family=family)
    talk(server, create_connection((dials, server.getsockname()[1])))
    talk(server, create_connection((dials, server.getsockname()[1]), 5, ("127.0.0.1", 0)))

# A closed server frees its port, and so does a socket that was only bound.
port = server.getsockname()[1]
server.close()
client = socket()
assert client.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED
with socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]
server = socket()
server.bind(("127.0.0.1", port))
server.listen(0)
client.connect(("127.0.0.1", port))
assert client.connect_ex(("127.0.0.1", port)) == errno.EISCONN

# While one connection waits for room in the backlog, other calls go on.
waiting = threading.Thread(target=lambda: create_connection(("127.0.0.1", port)).close())
waiting.start()
time.sleep(0.05)
open(os.devnull).close()
talk(server, client)
waiting.join()

for _ in range(3000):
    socket().close()
assert "lo" in dict(if_nameindex()).values()
socket(AF_INET, SOCK_DGRAM).bind(("127.0.0.1", 0))

for name in ["relative.sock", os.path.abspath("absolute.sock"), f"\0test-{os.urandom(8).hex()}"]:
    server, client = socket(AF_UNIX), socket(AF_UNIX)
    server.bind(name)
    server.listen()
    client.connect(name)
    talk(server, client)
    if name[0] != "\0":
        os.remove(name)

async def echo(host):
    server = await asyncio.start_server(lambda _, writer: (writer.write(b"hi"), writer.close()), host, 0)
    async def ask():
        reader, writer = await asyncio.open_connection(host, server.sockets[0].getsockname()[1])
        return await reader.read()
    assert await asyncio.gather(*[ask() for _ in range(50)]) == [b"hi"] * 50

asyncio.run(echo("127.0.0.1"))
if has_dualstack_ipv6():
    asyncio.run(echo("::1"))
assert multiprocessing.get_context("fork").Manager().list([2])[0] == 2
"#;

async fn programs_use_sockets_as_they_do_outside(kind: Kind) {
    let mut world = World::new(kind);
    world.put("habits.py", HABITS);
    world.unconfined("python3 habits.py");
    for network in [vec![], vec!["open".to_owned()]] {
        world.keys.network = network;
        let ran = world.start().await.run("python3 habits.py").await;
        assert_eq!((ran.code, ran.facts.as_str()), (0, ""), "{ran:?}");
    }
}

fn python(code: &str) -> String {
    format!("python3 -c \"from socket import *; {code}\"")
}

/// Lines that each reach a Unix socket of the host's, and those sockets.
fn unix_sockets(world: &World) -> (Vec<String>, impl Sized + use<>) {
    let top = world.top.display();
    let stream = UnixListener::bind(world.top.join("stream")).unwrap();
    let datagram = UnixDatagram::bind(world.top.join("datagram")).unwrap();
    std::os::unix::fs::symlink(world.top.join("stream"), world.workspace.join("link")).unwrap();
    let lines = [
        format!("socket(AF_UNIX).connect('{top}/stream')"),
        "socket(AF_UNIX).connect('link')".to_owned(),
        format!("socket(AF_UNIX, SOCK_DGRAM).sendmsg([b'x'], [], 0, '{top}/datagram')"),
        format!("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', '{top}/datagram')"),
    ];
    (lines.iter().map(|line| python(line)).collect(), (stream, datagram))
}

async fn the_hosts_sockets_are_out_of_reach(kind: Kind) {
    let world = World::new(kind);
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let name = format!("test-{}", fastrand::u64(..));
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let port = tcp.local_addr().unwrap().port();
    let (mut tries, _sockets) = unix_sockets(&world);
    tries.extend(
        ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"]
            .map(|host| python(&format!("create_connection(('{host}', {port}))"))),
    );
    tries.push(python(&format!("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {port}))")));
    tries.push(python(&format!("socket(AF_UNIX).connect('\\0{name}')")));
    let to = format!("('127.0.0.1', {})", udp.local_addr().unwrap().port());
    let sends = [
        format!("socket(AF_INET, SOCK_DGRAM).sendto(b'x', {to})"),
        format!("socket(AF_INET, SOCK_DGRAM).sendmsg([b'x'], [], 0, {to})"),
        format!("socket(AF_INET6, SOCK_DGRAM).sendmsg([b'x'], [], 0, {})", to.replace("127.", "::ffff:127.")),
        format!("s = socket(AF_INET, SOCK_DGRAM); s.connect({to}); s.send(b'x')"),
    ];

    let inside = world.start().await;
    inside.fails(&Vec::from_iter(tries.iter().map(String::as_str))).await;
    for send in &sends {
        inside.run(&python(send)).await;
    }
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);

    world.unconfined(&tries.join(" && "));
    for send in &sends {
        world.unconfined(&python(send));
        eventually(|| udp.recv(&mut [0]).is_ok()).await;
    }
}

async fn an_open_network_keeps_the_hosts_unix_sockets_closed(kind: Kind) {
    let mut world = World::new(kind);
    world.keys.network.push("open".into());
    let (tries, _sockets) = unix_sockets(&world);
    world.unconfined(&tries.join(" && "));
    let inside = world.start().await;
    inside.fails(&Vec::from_iter(tries.iter().map(String::as_str))).await;
    let udp = "a, b = [socket(AF_INET, SOCK_DGRAM) for _ in 'ab']; a.bind(('127.0.0.1', 0))";
    inside
        .ok(&python(&format!("{udp}; b.connect(a.getsockname()); b.connect(a.getsockname()); b.send(b'x'); a.recv(1)")))
        .await;
}

async fn a_taken_port_and_another_sandboxs_server_are_explained(kind: Kind) {
    let world = World::new(kind);
    let (first, second) = (world.start().await, world.start().await);
    first
        .ok(&format!(
            "{} > port &",
            python("s = create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); s.accept()")
        ))
        .await;
    eventually(|| world.get("port").is_some_and(|port| port.ends_with('\n'))).await;
    let connect = python("create_connection(('127.0.0.1', $(cat port)))");
    let refused = second.run(&connect).await;
    assert!(refused.code == 1 && refused.facts.contains("`network = \"open\"`"), "{refused:?}");
    let taken = second.run(&python("create_server(('127.0.0.1', $(cat port)))")).await;
    assert!(taken.code == 1 && taken.facts.contains("Use another port"), "{taken:?}");
    first.ok(&connect).await;
}

async fn the_proxy_answers_nobody_outside(kind: Kind) {
    let world = World::new(kind);
    let inside = world.start().await;
    assert!(inside.ok("curl -s $HTTP_PROXY").await.contains("the sandbox's proxy"));
    let address = inside.ok("printf %s ${HTTP_PROXY#http://}").await;
    let answer = tokio::task::spawn_blocking(move || {
        let mut proxy = TcpStream::connect(address).unwrap();
        std::io::Write::write_all(&mut proxy, format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(100)).as_bytes()).unwrap();
        let mut answer = Vec::new();
        let _ = proxy.read_to_end(&mut answer);
        answer
    });
    assert_eq!(answer.await.unwrap(), b"");
}
