//! Chromium, driven through ChromeDriver. Both come from PATH, or else are unpacked from Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth::sandbox::{Port, Process, Workspace};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage --window-size=1400,900";

/// Needs no root and changes nothing outside the directory. Libraries that the machine has are not fetched.
const UNPACK: &str = r#"
mkdir -p lists/partial archives/partial root
apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o Dir::Cache::Archives=$PWD/archives -o Debug::NoLocking=1"
$apt update
$apt install --download-only --reinstall --no-install-recommends chromium chromium-common chromium-driver fonts-liberation
for package in archives/*.deb; do dpkg --extract "$package" root; done
echo '<fontconfig><dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir></fontconfig>' > root/fonts.conf
"#;

pub struct Browser<'a> {
    workspace: &'a Workspace,
    session: String,
    driver: Arc<Process>,
    _port: Port,
}

pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: String) -> Result<(u16, String)> {
    let request =
        headers.iter().fold(hyper::Request::builder(), |request, (name, value)| request.header(*name, *value));
    let request = request.method(method).uri(url).body(Full::new(Bytes::from(body)))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let response = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
        Ok((response.status().as_u16(), String::from_utf8(response.collect().await?.to_bytes().into())?))
    })
}

/// ChromeDriver's command, and the browser's path.
fn programs(workspace: &Workspace) -> Result<(Command, PathBuf)> {
    let on_path =
        |name: &str| std::env::split_paths(&std::env::var_os("PATH")?).map(|it| it.join(name)).find(|it| it.is_file());
    let browser = ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path);
    if let Some((driver, browser)) = on_path("chromedriver").zip(browser) {
        return Ok((workspace.local_command(driver), browser));
    }
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (root, lock) = (cache.join("chromium"), fs::File::create(cache.join("chromium.lock"))?);
    lock.lock()?;
    if !root.exists() {
        let (scratch, way_out) =
            (tempfile::tempdir_in(cache)?, "cannot unpack Debian's Chromium; put chromium and chromedriver on PATH");
        let output = Command::new("sh").args(["-ec", UNPACK]).current_dir(&scratch).output().context(way_out)?;
        ensure!(output.status.success(), "{way_out}\n{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(scratch.path().join("root"), &root)?;
    }
    let system = format!("{}-linux-gnu", std::env::consts::ARCH);
    let libraries = [
        format!("lib/{system}"),
        format!("usr/lib/{system}"),
        format!("usr/lib/{system}/pulseaudio"),
        "usr/lib/chromium".into(),
    ];
    let mut driver = workspace.local_command(root.join("usr/bin/chromedriver"));
    driver
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries.map(|it| root.join(it)))?)
        .env("FONTCONFIG_FILE", root.join("fonts.conf"));
    Ok((driver, root.join("usr/lib/chromium/chromium")))
}

impl<'a> Browser<'a> {
    pub fn start(workspace: &'a Workspace) -> Result<Self> {
        let ((mut command, binary), port) = (programs(workspace)?, Port::reserve()?);
        command.arg(format!("--port={}", port.address.port())).env("TMPDIR", workspace.directory());
        let driver = workspace.process(&format!("chromedriver-{}", port.address.port()));
        driver.spawn(command)?;
        let mut browser = Self { workspace, session: format!("http://{}/session", port.address), driver, _port: port };
        workspace.wait_until("ChromeDriver", || {
            Ok(http("GET", &browser.session.replace("session", "status"), &[], String::new()).is_ok())
        })?;
        // Chromium does not start as root with its sandbox on.
        let flags: Vec<_> =
            FLAGS.split_whitespace().chain(nix::unistd::geteuid().is_root().then_some("--no-sandbox")).collect();
        let options =
            json!({"goog:chromeOptions": {"binary": binary, "args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": options}}))?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    pub fn call(&self, path: &str, body: Value) -> Result<Value> {
        let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        let (status, text) = http(method, &format!("{}{path}", self.session), &[], body)?;
        ensure!(status == 200, "{path}: {text}");
        Ok(serde_json::from_str::<Value>(&text)?["value"].take())
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the view of that address has been drawn.
    pub fn open(&self, url: &str) -> Result<()> {
        self.call("/url", json!({"url": url}))?;
        self.await_true("document.querySelector('main').dataset.shows === location.hash")
    }

    pub fn await_true(&self, expression: &str) -> Result<()> {
        let outcome = self.workspace.wait_until(expression, || Ok(self.evaluate(expression)? == true));
        outcome.with_context(|| format!("the page says {:?}", self.evaluate("document.body.innerText.slice(0, 3000)")))
    }

    pub fn await_text(&self, words: &str) -> Result<()> {
        self.await_true(&format!("document.body.innerText.includes({})", json!(words)))
    }

    /// A line break stands for Enter.
    pub fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().map(|key| if key == '\n' { '\u{e007}' } else { key });
        let actions: Vec<_> =
            strokes.flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))).collect();
        self.call("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]})).map(drop)
    }

    /// Saves a screenshot beside the logs.
    pub fn screenshot(&self, name: &str) -> Result<()> {
        let png = BASE64_STANDARD.decode(self.call("/screenshot", Value::Null)?.as_str().unwrap_or_default())?;
        Ok(fs::write(self.workspace.logs().join(format!("{name}.png")), png)?)
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        _ = http("DELETE", &self.session, &[], String::new());
        self.driver.kill();
    }
}

/// Starts `berth dashboard`, and returns its address.
pub fn start_dashboard(workspace: &Workspace, command: Command) -> Result<(Arc<Process>, String)> {
    let process = workspace.process("dashboard");
    process.spawn(command)?;
    let address = dashboard_address(workspace, &process)?;
    Ok((process, address))
}

pub fn dashboard_address(workspace: &Workspace, process: &Process) -> Result<String> {
    workspace.wait_for("the dashboard's address", || {
        let is_address = |line: &&str| line.starts_with("http://127.0.0.1:") && line.ends_with("/\n");
        Ok(process.log_text().split_inclusive('\n').find(is_address).map(|line| line.trim_end().to_owned()))
    })
}
