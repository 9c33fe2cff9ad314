//! One headless Chromium, driven synchronously. When it is dropped, a script's error or a breach of
//! the page's security policy fails the test.

use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use fantoccini::elements::Element;
use fantoccini::{ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::machine::Ports;
use crate::support::node::Node;
use crate::support::process::Process;
use crate::support::{PATIENCE, http, wait_for, wait_until};

pub const DESKTOP: (u32, u32) = (1280, 900);
pub const PHONE: (u32, u32) = (360, 740);

const FLAGS: &[&str] = &[
    "--headless",
    // Its sandbox does not start for root, or in most containers. It opens only our own page.
    "--no-sandbox",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    runtime: Runtime,
    client: fantoccini::Client,
    /// For what chromedriver has beyond the WebDriver standard.
    driver: http::Client,
    session: String,
    _process: Process,
    _ports: Ports,
    _dir: TempDir,
}

impl Browser {
    /// Starts a browser of a desktop's size, on the page of `node`.
    pub fn open(node: &Node) -> Browser {
        let (ports, dir) = (Ports::claim(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", ports.port(0)));
        command.env("TMPDIR", dir.path());
        let process = Process::spawn(&mut command, &dir.path().join("chromedriver.log"));
        let driver = http::Client::new(&ports.address(0));
        wait_for("chromedriver", || {
            driver.send("GET", "/status", &[], "").ok()
        });

        let capabilities = json!({
            "goog:chromeOptions": {"args": FLAGS},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let runtime = Runtime::new().unwrap();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(capabilities).unwrap());
        let client = runtime.block_on(builder.connect(&format!("http://{}", ports.address(0))));
        let client = client.expect("Chromium starts");
        let browser = Browser {
            session: runtime.block_on(client.session_id()).unwrap().unwrap(),
            runtime,
            client,
            driver,
            _process: process,
            _ports: ports,
            _dir: dir,
        };
        browser.resize(DESKTOP);
        browser.visit(node, "/ui");
        browser
    }

    pub fn visit(&self, node: &Node, path: &str) {
        let url = format!("http://{}{path}", node.address);
        self.runtime.block_on(self.client.goto(&url)).unwrap();
    }

    fn post(&self, path: &str, body: &Value) -> Value {
        let path = format!("/session/{}/{path}", self.session);
        let answer = self.driver.send("POST", &path, &[], body.to_string());
        answer.unwrap().is(200).body["value"].take()
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        let body = json!({"cmd": command, "params": parameters});
        self.post("goog/cdp/execute", &body)
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        let is_phone = width < 600;
        let screen = json!({
            "width": width,
            "height": height,
            "deviceScaleFactor": if is_phone { 2 } else { 1 },
            "mobile": is_phone,
        });
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", &media);
    }

    /// Hides the page while `meanwhile` runs.
    pub fn in_another_tab(&self, meanwhile: impl FnOnce()) {
        let client = &self.client;
        let page = self.runtime.block_on(async {
            let page = client.window().await.unwrap();
            let other = client.new_window(true).await.unwrap().handle;
            client.switch_to_window(other).await.unwrap();
            page
        });
        meanwhile();
        (self.runtime.block_on(client.switch_to_window(page))).unwrap();
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        (self.runtime.block_on(self.client.execute(&script, vec![]))).unwrap()
    }

    /// The text of each visible match, with single spaces.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            r"[...document.querySelectorAll({selector:?})]
                .filter((element) => element.checkVisibility())
                .map((element) => element.innerText.replace(/\s+/g, ' ').trim())"
        ));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.texts(selector).join(" ")
    }

    /// Waits until what matches `selector` is visible and has `expected` in its text.
    #[track_caller]
    pub fn sees(&self, selector: &str, expected: &str) {
        let started = Instant::now();
        wait_until(selector, || {
            let text = self.text(selector);
            let is_patient = started.elapsed() < PATIENCE - PATIENCE / 10;
            assert!(is_patient, "{selector} has {text:?}, not {expected:?}");
            text.contains(expected)
        });
    }

    #[track_caller]
    pub fn sees_no(&self, selector: &str) {
        wait_until(&format!("{selector} to go"), || {
            self.texts(selector).is_empty()
        });
    }

    /// Waits until the page has taken in two more overviews.
    #[track_caller]
    pub fn lets_time_pass(&self) {
        for _ in 0..2 {
            let label = "document.querySelector('.chart text[text-anchor=start]').textContent";
            let before = self.evaluate(label);
            wait_until("the chart to move on", || self.evaluate(label) != before);
        }
    }

    #[track_caller]
    fn find(&self, selector: &str) -> Element {
        let found = self.client.find(Locator::Css(selector));
        self.runtime.block_on(found).expect(selector)
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let centre = "scrollIntoView({block: 'center'})";
        self.evaluate(&format!("document.querySelector({selector:?}).{centre}"));
        self.runtime.block_on(self.find(selector).click()).unwrap();
    }

    /// Puts `keys` in place of what a field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, keys: &str) {
        let field = self.find(selector);
        self.runtime.block_on(field.clear()).unwrap();
        self.runtime.block_on(field.send_keys(keys)).unwrap();
    }

    /// Presses keys wherever the focus is.
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.post("actions", &json!({"actions": [keyboard]}));
    }

    #[track_caller]
    pub fn has_focus(&self, selector: &str) -> bool {
        self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
    }

    /// Asserts that nothing scrolls sideways, or spills out of its card or cell.
    #[track_caller]
    pub fn fits_narrow_screens(&self) {
        for width in [320, PHONE.0, 768] {
            self.resize((width, PHONE.1));
            assert_eq!(self.evaluate("document.documentElement.scrollWidth"), width);
            let spilling = "[...document.querySelectorAll('.card, td')]
                .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)";
            assert_eq!(self.evaluate(spilling), json!([]), "at {width}");
        }
    }

    /// Saves the page from its top to the end of what matches `down_to`.
    pub fn photograph(&self, name: &str, down_to: &str) {
        let clip = self.evaluate(&format!(
            "(scrollTo(0, 0), {{x: 0, y: 0, scale: 1, width: document.documentElement.clientWidth,
                height: Math.ceil(document.querySelector({down_to:?}).getBoundingClientRect().bottom) + 15}})"
        ));
        let options = json!({"clip": clip, "captureBeyondViewport": true});
        let shot = self.devtools("Page.captureScreenshot", &options);
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}.png")), png.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let path = format!("/session/{}/se/log", self.session);
        let log = (self.driver).send("POST", &path, &[], r#"{"type": "browser"}"#);
        self.runtime.block_on(self.client.clone().close()).ok();
        let log = log.map(|log| log.body["value"].clone()).unwrap_or_default();
        if thread::panicking() {
            return eprintln!("--- the browser's console\n{log:#}");
        }
        // A 401, a 429 and a node that is gone are logged too, as the network's.
        let entries = log.as_array().expect("the console can be read").iter();
        let errors: Vec<_> = entries.filter(|it| it["source"] != "network").collect();
        assert!(errors.is_empty(), "the console has {errors:#?}");
    }
}
