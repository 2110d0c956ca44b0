//! Logins for private charts and manifests: the spec's own, or those that Helm and Docker have saved.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_bundle::RemoteAccess;
use keelyard_spec::yaml::{self, Node, YamlLimits};
use keelyard_spec::{Addon, AddonLocation, RemoteSource, SourceFile};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Downloader;
use crate::{files, local_file};

type Login = (String, String);

const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const DOCKER_HUB: [&str; 2] = ["docker.io", "registry-1.docker.io"];

/// How to reach the server of one of the add-on's downloads.
pub async fn access(addon: &Addon, remote: &RemoteSource, downloader: &Downloader) -> Result<RemoteAccess> {
    let source = remote.source();
    let host = files::host_of(&source);
    let home = downloader.home.as_deref();
    let plain_http = addon.helm.as_ref().is_some_and(|helm| helm.plain_http);
    let mut access = RemoteAccess { login: None, pass_credentials: false, plain_http, timeout: downloader.timeout };
    if let Some(path) = addon.credentials_file.as_deref()
        && is_named_in_spec(addon, remote)
    {
        access.login = Some(from_file(path, host).await.with_context(|| path.display().to_string())?);
    } else if matches!(remote, RemoteSource::Oci { .. }) {
        access.login = saved_registry_login(host, home).await;
    } else if let Some(text) = read(helm_file("HELM_REPOSITORY_CONFIG", "repositories.yaml", home))
        && let Some((login, passes_on)) = repository_login(&text, &source)
    {
        access.login = Some(login);
        access.pass_credentials = passes_on;
    }
    Ok(access)
}

/// A chart's dependencies and a kustomization's URLs are on servers that the spec's login was not meant for.
fn is_named_in_spec(addon: &Addon, remote: &RemoteSource) -> bool {
    let is_chart = addon.helm.as_ref().is_some_and(|helm| helm.remote().as_ref() == Some(remote));
    is_chart || matches!(addon.manifest, Some(AddonLocation::Remote(_)))
}

async fn from_file(path: &Path, host: &str) -> Result<Login> {
    let text = local_file::read_text(path)?;
    match docker_login(&text, host).await {
        Some(login) => Ok(login),
        None => files::login(&text, &[Some(host)]),
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// One of Helm's settings files, found as Helm finds it.
fn helm_file(own_variable: &str, name: &str, home: Option<&Path>) -> Option<PathBuf> {
    let config_home = || variable("XDG_CONFIG_HOME").or_else(|| Some(home?.join(".config")));
    let directory = || variable("HELM_CONFIG_HOME").or_else(|| Some(config_home()?.join("helm")));
    variable(own_variable).or_else(|| Some(directory()?.join(name)))
}

/// Ignores errors, because other tools' files may be missing or broken, and most charts need no login.
fn read(path: Option<PathBuf>) -> Option<String> {
    local_file::read_text(&path?).ok()
}

/// Returns the login and the `pass_credentials_all` of the repository in `repositories.yaml` that holds `source`.
fn repository_login(text: &str, source: &str) -> Option<(Login, bool)> {
    let documents = yaml::parse(&SourceFile::new("", text), &YamlLimits::SPEC).ok()?;
    let field = |entry: &Node, key: &str| entry.get(key)?.as_str().map(str::to_owned);
    let candidate = |entry: &Node| {
        let directory = format!("{}/", field(entry, "url")?.trim_end_matches('/'));
        let login = (field(entry, "username").filter(|user| !user.is_empty())?, field(entry, "password")?);
        let passes_on = field(entry, "pass_credentials_all").is_some_and(|value| value == "true");
        source.starts_with(&directory).then_some((directory.len(), login, passes_on))
    };
    let candidates = documents.first()?.get("repositories")?.as_sequence()?.iter().filter_map(candidate);
    candidates.max_by_key(|(length, ..)| *length).map(|(_, login, passes_on)| (login, passes_on))
}

async fn saved_registry_login(host: &str, home: Option<&Path>) -> Option<Login> {
    let of_helm = helm_file("HELM_REGISTRY_CONFIG", "registry/config.json", home);
    let docker_directory = variable("DOCKER_CONFIG").or_else(|| Some(home?.join(".docker")));
    let of_docker = docker_directory.map(|directory| directory.join("config.json"));
    for text in [of_helm, of_docker].into_iter().filter_map(read) {
        if let Some(login) = docker_login(&text, host).await {
            return Some(login);
        }
    }
    None
}

/// Reads a login from a Docker `config.json`: through its credential helper if it names one, or else from its `auths`.
async fn docker_login(text: &str, host: &str) -> Option<Login> {
    let config = serde_json::from_str::<Value>(text).ok().filter(Value::is_object)?;
    let is_hub = DOCKER_HUB.contains(&host);
    let server = if is_hub { "https://index.docker.io/v1/" } else { host };
    if let Some(helper) = config["credHelpers"][server].as_str().or(config["credsStore"].as_str()) {
        match tokio::time::timeout(HELPER_TIMEOUT, run_credential_helper(helper, server)).await {
            Ok(Some(login)) => return Some(login),
            _ => tracing::debug!("docker-credential-{helper} gave no login for {server}"),
        }
    }
    files::login(text, &[Some(host), is_hub.then_some("docker.io")]).ok()
}

async fn run_credential_helper(helper: &str, server: &str) -> Option<Login> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    child.stdin.take()?.write_all(server.as_bytes()).await.ok()?;
    let answer: Value = serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    let secret = answer["Secret"].as_str().filter(|secret| !secret.is_empty())?;
    Some((answer["Username"].as_str()?.to_owned(), secret.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repositorys_login_goes_only_to_addresses_below_it() {
        let text = "repositories:\n- {url: 'https://r.test', username: all, password: '1'}\n\
                    - {url: 'https://r.test/team/', username: team, password: 007, pass_credentials_all: true}\n\
                    - {url: 'https://open.test', username: '', password: ''}";
        let login = |user: &str, password: &str, passes_on| Some(((user.to_owned(), password.to_owned()), passes_on));
        assert_eq!(repository_login(text, "https://r.test/team/shop"), login("team", "007", true));
        assert_eq!(repository_login(text, "https://r.test/teams/shop"), login("all", "1", false));
        for source in ["https://r.test.other.test/shop", "http://r.test/shop", "https://open.test/shop"] {
            assert_eq!(repository_login(text, source), None, "{source}");
        }
    }
}
