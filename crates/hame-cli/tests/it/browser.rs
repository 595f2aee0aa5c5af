//! A real Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::world::PATIENCE;

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    tab: Value,
    sent: u64,
    /// The addresses that pages have asked for.
    pub requests: Vec<String>,
}

impl Browser {
    pub fn start(profile: &Path) -> Self {
        // It refuses its own sandbox to root. No name resolves, so nothing can leave the machine.
        let line =
            r#"exec chromium $([ "$(id -u)" = 0 ] && echo --no-sandbox) "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe";
        let mut command = Command::new("sh");
        command
            .args(["-c", line, "sh", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .args(flags.split_whitespace());
        command.arg(format!("--user-data-dir={}", profile.display())).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, tab: Value::Null, sent: 0, requests: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.tab =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        browser.call("Network.enable", json!({}));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        const MISSING: &str = "Chromium did not answer; scripts/setup installs it";
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params});
        if !self.tab.is_null() {
            request["sessionId"] = self.tab.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").expect(MISSING);
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut reply: Value = serde_json::from_slice(bytes.split_last().expect(MISSING).1).unwrap();
            self.requests.extend(reply["params"]["request"]["url"].as_str().map(String::from));
            if reply["id"] == self.sent {
                return reply["result"].take();
            }
        }
    }

    pub fn open(&mut self, file: &Path) {
        self.go_to(&format!("file://{}", file.display()));
        self.wait_for("location.protocol == 'file:' && document.readyState == 'complete'");
    }

    pub fn go_to(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": true});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.eval(&format!("document.querySelector({selector:?}).focus()"));
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn press_enter(&mut self, with_control: bool) {
        let (modifiers, text) = if with_control { (2, "") } else { (0, "\r") };
        let key = json!({"type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13, "modifiers": modifiers, "text": text});
        self.call("Input.dispatchKeyEvent", key);
    }

    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    pub fn wait_for(&mut self, condition: &str) {
        let began = Instant::now();
        while self.eval(condition) != true {
            assert!(began.elapsed() < PATIENCE, "never true: {condition}");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// How many of the elements that `selector` matches are on show.
    pub fn shown(&mut self, selector: &str) -> Value {
        self.eval(&format!("[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility()).length"))
    }

    pub fn click(&mut self, selector: &str) {
        assert_eq!(self.eval(&format!("document.querySelector({selector:?}).click(), true")), true, "no {selector}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends, with all its processes, when its pipe closes.
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
