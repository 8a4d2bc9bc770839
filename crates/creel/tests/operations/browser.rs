//! Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine;
use creel_testkit::{Scratch, guard, wait_until};
use serde_json::{Value, json};

pub const OPTIONS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// With `CREEL_KEEP=1` the pictures in here stay, to be looked at.
    files: Scratch,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (files, mut chromium) = (Scratch::new(), Command::new("sh"));
        chromium.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        chromium
            .args(OPTIONS)
            .args(guard::is_root().then_some("--no-sandbox"))
            .arg("--remote-debugging-pipe");
        chromium.arg(format!("--user-data-dir={}/profile", files.display()));
        let mut process = chromium.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, calls: 0, files };
        let target = browser.call("Target.createTarget", json!({ "url": url }))["targetId"].take();
        let mut attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": parameters });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        let mut messages = (&mut self.replies)
            .split(0)
            .map(|it| serde_json::from_slice::<Value>(&it.unwrap()).unwrap());
        messages.find(|it| it["id"] == self.calls).expect("Chromium answers")["result"].take()
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))["result"]["value"].take()
    }

    #[track_caller]
    pub fn await_true(&mut self, script: &str) {
        wait_until(script, || self.evaluate(script) == true);
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, text: &str) {
        self.await_true(&format!(
            "document.querySelector({}).textContent.includes({})",
            json!(selector),
            json!(text)
        ));
    }

    /// Clicks the first link whose text ends in `text`, and waits for the next page.
    #[track_caller]
    pub fn follow(&mut self, text: &str) {
        let link = format!("[...document.links].find((it) => it.text.endsWith({}))", json!(text));
        self.await_true(&format!("({link}.click(), window.isLeft = true)"));
        self.await_true("!window.isLeft && document.readyState === 'complete'");
    }

    /// Wide and narrow, light and dark. No page may be wider than its window.
    pub fn photograph(&mut self, name: &str) {
        for (width, theme) in [(390, "light"), (390, "dark"), (1200, "dark"), (1200, "light")] {
            self.call(
                "Emulation.setDeviceMetricsOverride",
                json!({ "width": width, "height": 1300, "deviceScaleFactor": 1, "mobile": false }),
            );
            self.call(
                "Emulation.setEmulatedMedia",
                json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] }),
            );
            self.await_true(&format!("[...document.querySelectorAll('svg[viewBox]')].every((it) => it.viewBox.baseVal.width === Math.min({width} - 66, 1100))"));
            assert_eq!(
                self.evaluate("document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{name}"
            );
            let picture = self.call("Page.captureScreenshot", json!({}))["data"].take();
            let picture =
                base64::prelude::BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap();
            self.files.write(&format!("{name}-{width}-{theme}.png"), picture);
        }
    }
}

/// It ends with its pipe, and takes its helpers with it.
impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
