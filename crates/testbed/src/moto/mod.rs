//! moto, an emulator of AWS's APIs. It needs `moto_server` on `PATH`, in the `bin` of a Python environment.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::web::{HttpReply, HttpRequest};

/// An empty AWS account on a free loopback port. It stops when it is dropped, or when this process exits.
pub struct Moto {
    server: Child,
    url: String,
}

impl Moto {
    pub const REGION: &str = "us-east-1";

    pub fn start() -> Result<Self> {
        Self::start_after("")
    }

    /// Starts moto with patches that make it behave more like AWS, and that validate each of keelyard's requests.
    pub fn start_strict() -> Result<Self> {
        let patches = [
            include_str!("ec2.py"),
            include_str!("scaling.py"),
            include_str!("images.py"),
            include_str!("replies.py"),
            include_str!("account.py"),
            include_str!("models.py"),
        ];
        Self::start_after(&patches.join("\n"))
    }

    /// Changes the account's quotas, defaults or operator's policy. `account.py` lists the settings.
    pub fn set_account(&self, settings: &serde_json::Value) -> Result<()> {
        HttpRequest::new("POST", "/account").with_body(settings.to_string()).send(&self.url)?.ok().map(drop)
    }

    /// Adds a newer image of every system.
    pub fn publish_images(&self) -> Result<()> {
        HttpRequest::new("POST", "/publish-images").send(&self.url)?.ok().map(drop)
    }

    /// Runs this Python code before moto starts, so that it can patch moto.
    pub fn start_after(patches: &str) -> Result<Self> {
        let python = python()?;
        let mut command = Command::new(&python);
        command.args(["-c", &[patches, include_str!("serve.py")].join("\n")]).env_clear().envs(credentials());
        let server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let server = server.with_context(|| format!("cannot run {}", python.display()))?;
        let mut moto = Self { server, url: String::new() };
        let mut port = String::new();
        BufReader::new(moto.server.stdout.as_mut().context("moto has no output")?).read_line(&mut port)?;
        moto.url = format!("http://127.0.0.1:{}", port.trim().parse::<u16>().context("moto did not start")?);
        Ok(moto)
    }

    /// moto's URL, such as `http://127.0.0.1:5000`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What a client needs: the endpoint, a region, dummy credentials and no instance metadata.
    pub fn env(&self) -> Vec<(String, String)> {
        Self::env_at(&self.url)
    }

    /// Like [`env`](Self::env), for a client that goes through a proxy.
    pub fn env_at(url: &str) -> Vec<(String, String)> {
        let all = credentials().into_iter().chain([("AWS_ENDPOINT_URL", url)]);
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Sends any request to a service, named as in a signature: `s3`, `sqs`, `elasticloadbalancing`.
    pub fn send(&self, service: &str, request: HttpRequest) -> Result<HttpReply> {
        // moto checks no signature, but routes by its scope.
        let scope = format!("dummy/20250101/{}/{service}/aws4_request", Self::REGION);
        let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        request.with_header("authorization", &signature).send(&self.url)
    }

    /// Calls `ec2`, `autoscaling`, `elasticloadbalancing`, `iam` or `sts`, and returns the XML of a success.
    pub fn query(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let version = match service {
            "autoscaling" => "2011-01-01",
            "elasticloadbalancing" => "2015-12-01",
            "iam" => "2010-05-08",
            "sts" => "2011-06-15",
            _ => "2016-11-15",
        };
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("Action", action), ("Version", version)]).extend_pairs(parameters);
        let request = HttpRequest::new("POST", "/").with_header("content-type", "application/x-www-form-urlencoded");
        self.send(service, request.with_body(form.finish()))?.ok().with_context(|| format!("{action} failed"))
    }

    pub fn create_bucket(&self, name: &str) -> Result<()> {
        self.send("s3", HttpRequest::new("PUT", format!("/{name}")))?.ok().map(drop)
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// The Python of moto's environment.
pub(crate) fn python() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let script =
        std::env::split_paths(&path).map(|directory| directory.join("moto_server")).find(|file| file.is_file());
    let script = script.context("this test needs moto_server on PATH; `scripts/test --all` installs it")?;
    Ok(fs_err::canonicalize(script)?.with_file_name("python3"))
}

fn credentials() -> [(&'static str, &'static str); 4] {
    [
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", Moto::REGION),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]
}
