//! Real servers of Helm charts on loopback. They need `helm` and `docker-registry` on `PATH`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::shell;
use crate::web::{HttpReply, HttpRequest, HttpServer};

/// The user and password that the private servers ask for.
pub const LOGIN: (&str, &str) = ("reader", "open-sesame");
/// [`LOGIN`] for docker-registry, which accepts only bcrypt.
const HTPASSWD: &str = "reader:$2b$04$keelyardtestbedsaltxxuvgbTZt7EIc5EnuQp1rzC2Ii7/i3Df32\n";

/// A chart repository as `helm package` and `helm repo index` create it, behind a web server.
pub struct ChartRepository {
    directory: TempDir,
    url: String,
    server: Option<HttpServer>,
}

impl ChartRepository {
    pub fn start() -> Result<Self> {
        Self::serve(None)
    }

    /// Starts a repository that requires [`LOGIN`].
    pub fn start_private() -> Result<Self> {
        let (user, password) = LOGIN;
        Self::serve(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))))
    }

    fn serve(authorization: Option<String>) -> Result<Self> {
        let directory = TempDir::new()?;
        let root = directory.path().to_owned();
        let answer = move |request: HttpRequest| {
            if authorization.is_some() && request.header("authorization") != authorization.as_deref() {
                return Some(HttpReply::new(401, ""));
            }
            let name = request.path().rsplit('/').next().unwrap_or_default();
            Some(
                std::fs::read(root.join(name))
                    .map_or_else(|_| HttpReply::new(404, ""), |body| HttpReply::new(200, body)),
            )
        };
        let server = HttpServer::start(answer)?;
        Ok(Self { directory, url: server.origin().to_owned(), server: Some(server) })
    }

    /// The repository's URL, such as `http://127.0.0.1:5000`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Packages a chart as this version, replacing any such package, and rebuilds the index.
    pub fn publish(&self, chart: &Path, version: &str) -> Result<()> {
        package(chart, version, self.directory.path())?;
        shell::output(helm(self.directory.path()).args(["repo", "index"]).arg(self.directory.path())).map(drop)
    }

    /// Serves any file, such as a manifest, and returns its URL.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        fs_err::write(self.directory.path().join(name), content)?;
        Ok(format!("{}/{name}", self.url))
    }

    pub fn stop(&mut self) {
        self.server = None;
    }
}

/// Debian's docker-registry, without TLS.
pub struct ChartRegistry {
    directory: TempDir,
    host: String,
    process: Child,
}

impl ChartRegistry {
    pub fn start() -> Result<Self> {
        Self::serve(false)
    }

    /// Starts a registry that requires [`LOGIN`].
    pub fn start_private() -> Result<Self> {
        Self::serve(true)
    }

    fn serve(is_private: bool) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut config = serde_json::json!({
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {"filesystem": {"rootdirectory": directory.path().join("storage")}},
        });
        if is_private {
            let path = directory.path().join("htpasswd");
            fs_err::write(&path, HTPASSWD)?;
            config["auth"] = serde_json::json!({"htpasswd": {"realm": "charts", "path": path}});
        }
        let config_file = directory.path().join("registry.yaml");
        fs_err::write(&config_file, config.to_string())?;
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config_file).stdout(Stdio::null()).stderr(Stdio::piped());
        let process = command.spawn().context("cannot run docker-registry")?;
        let mut registry = Self { directory, host: String::new(), process };

        let log = registry.process.stderr.take().context("docker-registry has no log")?;
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        let host = lines.find_map(|line| Some(line.split_once("listening on ")?.1.split_once('"')?.0.to_owned()));
        registry.host = host.context("docker-registry ended before it listened")?;
        // Keep reading the log, because the registry would block once the pipe is full.
        std::thread::spawn(move || lines.count());
        Ok(registry)
    }

    /// The registry's address, such as `127.0.0.1:5000`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// A URL such as `oci://127.0.0.1:5000/charts`. Each chart is below it, under its name.
    pub fn url(&self) -> String {
        format!("oci://{}/charts", self.host)
    }

    /// Packages a chart as this version, and pushes it over any chart that has the tag.
    pub fn publish(&self, chart: &Path, version: &str) -> Result<()> {
        let archive = package(chart, version, self.directory.path())?;
        let (user, password) = LOGIN;
        let mut push = helm(self.directory.path());
        push.args(["push", "--plain-http", "--username", user, "--password", password]).arg(archive).arg(self.url());
        shell::output(&mut push).map(drop)
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for ChartRegistry {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Helm with its settings under `home`, so that the developer's own settings do not affect the tests.
pub fn helm(home: &Path) -> Command {
    let mut command = Command::new("helm");
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.stdin(Stdio::null());
    command
}

fn package(chart: &Path, version: &str, directory: &Path) -> Result<PathBuf> {
    let mut command = helm(directory);
    command.args(["package", "--version", version, "--destination"]).arg(directory).arg(chart);
    let output = shell::output(&mut command)?;
    let (_, path) =
        output.trim().rsplit_once("saved it to: ").with_context(|| format!("helm package said: {output}"))?;
    Ok(path.into())
}
