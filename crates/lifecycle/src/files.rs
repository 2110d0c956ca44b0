//! The files on this machine that a spec names for its nodes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_engine::StateDocument;
use keelyard_model::node_files::{DEFAULT_AUDIT_POLICY, paths};
use keelyard_pki::Certificate;
use keelyard_protocol as protocol;
use keelyard_spec::{Audit, Report, Spans, Spec, yaml};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::local_file::{read_bytes, read_text};
use crate::pool_files::{self, PoolFiles, ProxyLogins};

/// The contents of those files.
/// State keeps a copy, so that a repair needs neither the spec's directory nor the machine that applied it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpecFiles {
    /// The base64 content of each file, keyed by its path on the node.
    pub control_plane: BTreeMap<String, String>,
    registries: BTreeMap<String, StoredRegistry>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: PoolFiles,
    #[serde(default, skip_serializing_if = "ProxyLogins::is_empty")]
    pub proxy_logins: ProxyLogins,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct StoredRegistry {
    mirror: Option<String>,
    ca: Option<String>,
    login: Option<(String, String)>,
}

impl StateDocument for SpecFiles {
    const NAME: &'static str = "files";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
}

impl SpecFiles {
    /// Reads the files, and adds every problem with them to `report`.
    pub fn read(spec: &Spec, spans: &Spans, report: &mut Report) -> Self {
        let mut files = Self::default();
        let mut policy_findings = Report::new();
        let mut report_error = |field: &str, error: anyhow::Error, fix: &str| {
            report.error(format!("{error:#}")).field(spans, &format!("kubernetes.{field}"), "").fix(fix);
        };
        for (index, extra) in spec.kubernetes.extra_files.iter().enumerate() {
            match read_bytes(&extra.from) {
                Ok(bytes) => files.add(&extra.path.to_string_lossy(), bytes),
                Err(error) => {
                    report_error(
                        &format!("extraFiles[{index}].from"),
                        error,
                        "name a file, relative to the file that names it",
                    );
                }
            }
        }
        match &spec.kubernetes.audit {
            Audit::Off => {}
            Audit::On => files.add(paths::AUDIT_POLICY, DEFAULT_AUDIT_POLICY),
            Audit::Policy(path) => match audit_policy(path) {
                Ok((text, findings)) => {
                    files.add(paths::AUDIT_POLICY, text);
                    policy_findings = findings;
                }
                Err(error) => {
                    report_error("audit", error, "name a file with an audit.k8s.io/v1 Policy, or say `audit: true`")
                }
            },
        }
        for (host, given) in &spec.kubernetes.registries {
            let ca = given.ca_file.as_deref().map(read_ca_bundle).transpose().unwrap_or_else(|error| {
                report_error(&format!("registries.{host}.caFile"), error, "name a PEM file with the registry's CA");
                None
            });
            let hosts = [given.mirror.as_deref().map(host_of), Some(host.as_str())];
            let login = given.credentials_file.as_deref().map(|path| login(&read_text(path)?, &hosts));
            let login = login.transpose().unwrap_or_else(|error| {
                let fix = "name a file with one line `user:password`, or the config.json that `docker login` writes";
                report_error(&format!("registries.{host}.credentialsFile"), error, fix);
                None
            });
            files.registries.insert(host.clone(), StoredRegistry { mirror: given.mirror.clone(), ca, login });
        }
        report.extend(findings_of_extra_policy(spec).unwrap_or(policy_findings));
        files.pools = pool_files::read(spec, spans, report);
        files.proxy_logins = pool_files::read_proxy_logins(spec, spans, report);
        files
    }

    fn add(&mut self, path: &str, content: impl AsRef<[u8]>) {
        self.control_plane.insert(path.to_owned(), BASE64_STANDARD.encode(content));
    }

    pub fn registries(&self) -> BTreeMap<String, protocol::RegistrySetup> {
        let convert = |StoredRegistry { mirror, ca, login }| protocol::RegistrySetup { mirror, ca, login };
        self.registries.iter().map(|(host, registry)| (host.clone(), convert(registry.clone()))).collect()
    }
}

/// Returns the policy's text and the problems in it.
fn audit_policy(path: &Path) -> Result<(String, Report)> {
    let file = keelyard_spec::SourceFile::new(path.display().to_string(), read_text(path)?);
    let findings = keelyard_model::audit_policy::check(&file);
    Ok((file.text().to_owned(), findings.with_context(|| format!("{} is not one audit Policy", path.display()))?))
}

/// Checks an audit policy that is one of the `extraFiles`, and that the flag `audit-policy-file` names.
fn findings_of_extra_policy(spec: &Spec) -> Option<Report> {
    let named = spec.kubernetes.extra_args.api_server.get("audit-policy-file")?.last()?;
    let extra = spec.kubernetes.extra_files.iter().find(|extra| extra.path == Path::new(named))?;
    // The API server accepts some YAML that keelyard rejects, such as a duplicate key.
    // This file is passed on unchanged, so it is checked only if keelyard can parse it.
    let file = keelyard_spec::SourceFile::new(extra.from.display().to_string(), read_text(&extra.from).ok()?);
    yaml::parse(&file, &yaml::YamlLimits::SPEC).ok()?;
    keelyard_model::audit_policy::check(&file)
}

fn read_ca_bundle(path: &Path) -> Result<String> {
    let found = Certificate::bundle_from_pem(&read_text(path)?).with_context(|| path.display().to_string())?;
    Ok(found.iter().map(Certificate::to_pem).collect())
}

pub(crate) fn host_of(address: &str) -> &str {
    let host = address.split_once("://").map_or(address, |(_, rest)| rest).split('/').next().unwrap_or_default();
    if host == "index.docker.io" { "docker.io" } else { host }
}

/// Parses a line `user:password`, or a Docker config.
/// From a Docker config it takes the first of `hosts` that has an entry.
pub(crate) fn login(text: &str, hosts: &[Option<&str>]) -> Result<(String, String)> {
    let mut line = text.trim_matches('\n').to_owned();
    if let Ok(config @ Value::Object(_)) = serde_json::from_str(text) {
        let entries = || config["auths"].as_object().into_iter().flatten();
        let entry = hosts.iter().flatten().find_map(|host| entries().find(|(key, _)| host_of(key) == *host));
        let (_, entry) = entry.context("the credentials file has no entry for this registry under `auths`")?;
        if let Some((user, password)) = entry["username"].as_str().zip(entry["password"].as_str()) {
            return Ok((user.to_owned(), password.to_owned()));
        }
        let decoded =
            entry["auth"].as_str().and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok());
        line = decoded.context("the credentials file leaves this registry's password to a credential helper")?;
    }
    let parts = line.split_once(':').filter(|(user, _)| !user.is_empty() && !user.contains('\n'));
    let (user, password) = parts.context("the credentials file holds no user and password")?;
    Ok((user.to_owned(), password.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_a_line_or_an_entry_of_a_docker_config() {
        let expected = ("me".to_owned(), "p:w ".to_owned());
        assert_eq!(login("me:p:w \n", &[]).unwrap(), expected);
        let config = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6cDp3IA=="}, "other": {}}}"#;
        assert_eq!(login(config, &[None, Some("docker.io")]).unwrap(), expected);
        assert!(login(config, &[Some("other")]).unwrap_err().to_string().contains("credential helper"));
        assert!(login(config, &[Some("third")]).unwrap_err().to_string().contains("no entry"));
        assert!(!login("hunter2", &[]).unwrap_err().to_string().contains("hunter2"));
    }
}
