//! `hame serve` and its page, in a real browser. The API's own tests are the Python package's.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::json;

use crate::browser::Browser;
use crate::world::{DEPLOY, SANDBOX, World, bash, call, say};

const MARKUP: &str = "<img src=x onerror='window.ran = true'><script>window.ran = true</script>";

struct Server {
    process: Child,
    link: String,
}

impl Server {
    fn start(world: &World, port: &str) -> Self {
        let mut process = world.command(&["serve", "--config", "agent.toml", "--port", port]).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let link = lines.find_map(|line| Some(line.strip_prefix("Serving at ")?.to_owned())).expect("it never served");
        std::thread::spawn(move || lines.count());
        Self { process, link }
    }

    fn port(&self) -> String {
        self.link.split([':', '/']).nth(4).unwrap().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn shows(browser: &mut Browser, words: &str) {
    browser.wait_for(&format!("document.body?.innerText.includes({words:?})"));
}

fn press(browser: &mut Browser, selector: &str) {
    browser.wait_for(&format!("[...document.querySelectorAll({selector:?})].some(it => it.checkVisibility())"));
    browser.click(selector);
}

/// Types into a field, and sends its form by the keyboard.
fn enter(browser: &mut Browser, selector: &str, text: &str) {
    browser
        .wait_for(&format!("(it => it?.checkVisibility() && !it.form.isBusy)(document.querySelector({selector:?}))"));
    browser.type_in(selector, text);
    browser.press_enter(selector.ends_with("textarea"));
}

#[test]
fn a_person_on_a_phone_prompts_denies_approves_and_undoes_across_a_restart() {
    let edit = call("write_file", json!({ "path": "note.txt", "content": MARKUP }));
    let replies = [edit, call("deploy", json!({ "to": "a" })), call("deploy", json!({ "to": MARKUP })), say(MARKUP)];
    let world = World::new(&format!("{SANDBOX}{DEPLOY}"), &replies);
    let server = Server::start(&world, "0");
    let mut browser = Browser::start(&world.root.join("profile"));
    browser.resize(360, 740);
    browser.go_to(&server.link);
    shows(&mut browser, "There are none yet");
    assert_eq!(browser.eval("location.href.includes('token')"), false);

    enter(&mut browser, "#begin textarea", "Ship it");
    shows(&mut browser, "deploy waits for approval");
    enter(&mut browser, "#waiting input", "not there");
    shows(&mut browser, "denied by");
    browser.wait_for("document.querySelector('#waiting').innerText.includes('onerror')");
    assert_eq!(world.read("deployed"), "");

    let port = server.port();
    drop(server);
    shows(&mut browser, "Reconnecting");
    let _server = Server::start(&world, &port);
    press(&mut browser, "nav a");
    press(&mut browser, "#waiting-anywhere button[value=approve]");
    shows(&mut browser, "completed");
    press(&mut browser, ".sessions a");
    shows(&mut browser, "approved by");
    assert_eq!(world.read("deployed").matches("\"to\"").count(), 1);

    press(&mut browser, "#changes summary");
    shows(&mut browser, "+++ b/note.txt");
    assert_eq!(browser.eval("[window.ran, document.images.length]"), json!([null, 0]));
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    press(&mut browser, "#undo");
    shows(&mut browser, "taken back");
    assert!(!world.root.join("workspace/note.txt").exists());
    let own = format!("http://127.0.0.1:{port}/");
    assert!(
        browser.requests.iter().all(|url| url.starts_with(&own) || url.starts_with("data:")),
        "{:?}",
        browser.requests
    );
}

#[test]
fn a_person_watches_steers_stops_and_resumes_a_turn() {
    let world = World::new(SANDBOX, &[bash("echo $((6 * 7)); sleep 600"), say("Done.")]);
    let server = Server::start(&world, "0");
    let mut browser = Browser::start(&world.root.join("profile"));
    browser.go_to(&server.link);
    enter(&mut browser, "#begin textarea", "Work");
    shows(&mut browser, "Steer");
    enter(&mut browser, "#say textarea", "and be brief");
    browser.wait_for("document.querySelector('#say textarea').value == ''");
    press(&mut browser, "#stop");
    press(&mut browser, "#resume");
    shows(&mut browser, "Done.");
    shows(&mut browser, "and be brief");
}

#[test]
fn a_session_of_another_config_is_not_served() {
    let world = World::new(SANDBOX, &[say("Done.")]);
    world.configure("other.toml", "");
    world.run(&["mine"]).exits(0);
    world.hame(&["run", "--config", "other.toml", "theirs"]).exits(0);
    let server = Server::start(&world, "0");
    let mut browser = Browser::start(&world.root.join("profile"));
    browser.go_to(&server.link);
    shows(&mut browser, "mine");
    assert_eq!(browser.shown(".sessions li"), 1);
}
