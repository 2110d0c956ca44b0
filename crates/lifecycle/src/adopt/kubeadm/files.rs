//! The user's files that the control plane reads: the encryption configuration, the audit policy and any other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use keelyard_kube::object::items;
use keelyard_model::node_files::{ControlPlaneComponent, paths};
use serde_json::{Value, json};

use super::{Analysis, flags};
use crate::adopt::host::{InspectedHost, parse_yaml};
use crate::adopt::manifest::{StaticPodManifest, VolumeMount};

/// The spec field `kubernetes.audit` replaces these flags.
pub const AUDIT_FLAGS: [&str; 2] = ["audit-policy-file", "audit-log-path"];
const ENCRYPTION_FLAG: &str = "encryption-provider-config";

/// What kubeadm mounts by itself, with the keys and kubeconfigs that keelyard writes again.
const STOCK_MOUNTS: [&str; 11] = [
    "/etc/ca-certificates",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
    "/etc/pki",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/certs",
    "/usr/libexec/kubernetes/kubelet-plugins/volume/exec",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
    paths::ETCD_DATA,
];
/// keelyard does not mount these, so a file in them that a flag names must be copied.
const ONLY_KUBEADMS_MOUNTS: [&str; 3] =
    ["/etc/ca-certificates", "/usr/local/share/ca-certificates", "/usr/share/ca-certificates"];
/// These mounts set only the time zone of the logs.
const TIME_ZONE_MOUNTS: [&str; 3] = ["/etc/localtime", "/etc/timezone", "/usr/share/zoneinfo"];

/// The paths on the host that must be read, as far as the files read so far tell.
pub fn to_read(host: &InspectedHost) -> BTreeSet<String> {
    let manifests = ControlPlaneComponent::ALL.into_iter().filter_map(|component| host.manifest(component));
    manifests.flat_map(|manifest| named(host, &manifest)).map(|(_, file)| file.host_path).collect()
}

/// The policy's path in the pod, if the API server writes an audit log to a file.
pub fn audit_policy(manifest: &StaticPodManifest) -> Option<&str> {
    manifest.flag("audit-log-path").filter(|log| log.starts_with('/') && !log.starts_with("/dev/"))?;
    manifest.flag("audit-policy-file")
}

struct NamedFile {
    host_path: String,
    /// The flag that names the file.
    /// `None` means that another file names it, and then the text may not be a path at all.
    flag: Option<String>,
}

/// Returns the user's files that flags name, and those that these files name in turn, keyed by their path in the pod.
fn named(host: &InspectedHost, manifest: &StaticPodManifest) -> BTreeMap<String, NamedFile> {
    let mut pending = Vec::new();
    for (flag, values) in manifest.flags.iter().filter(|(flag, _)| *flag != "audit-log-path") {
        pending.extend(values.iter().flat_map(|value| paths_in(value)).map(|path| (path, Some(flag))));
    }
    // Flags come first, so that a file which both name counts as a flag's.
    let mut pending = std::collections::VecDeque::from(pending);
    let mut files = BTreeMap::new();
    while let Some((path, flag)) = pending.pop_front() {
        let is_users = manifest.mount_of(path).is_some_and(|mount| {
            !STOCK_MOUNTS.contains(&mount.path.as_str()) || ONLY_KUBEADMS_MOUNTS.contains(&mount.path.as_str())
        });
        if !is_users || flags::is_managed_file(path) || files.contains_key(path) {
            continue;
        }
        let Some(host_path) = manifest.host_path(path) else { continue };
        pending.extend(paths_in(host.text(&host_path).unwrap_or_default()).map(|path| (path, None)));
        files.insert(path.to_owned(), NamedFile { host_path, flag: flag.cloned() });
    }
    files
}

fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"',:={}[]".contains(c));
    // The path becomes part of a path on this machine, so it must not contain `..`.
    words.filter(|word| word.starts_with('/') && !word.split('/').any(|part| part == ".."))
}

pub(super) fn analyze(analysis: &mut Analysis) {
    let hosts = analysis.control_plane();
    let by_host: Vec<_> = hosts.iter().map(|host| contents(analysis, host)).collect();
    let (Some(first), Some(files)) = (hosts.first(), by_host.first()) else { return };
    for (other, other_files) in hosts.iter().zip(&by_host).skip(1) {
        for path in files.keys().chain(other_files.keys()).filter(|path| files.get(*path) != other_files.get(*path)) {
            let message =
                format!("{path} differs between {} and {}; copy one over the other", first.name(), other.name());
            analysis.problem(message);
        }
    }

    let Some(api_server) = first.manifest(ControlPlaneComponent::ApiServer) else { return };
    let mut files = files.clone();
    match api_server.flag(ENCRYPTION_FLAG) {
        Some(path) => keep_encryption(analysis, path, files.remove(path)),
        None => analysis.set("kubernetes.encryptSecrets", false),
    }
    if let Some((path, policy)) = audit_policy(&api_server).and_then(|path| files.remove_entry(path)) {
        let copy = copy(analysis, &path, policy);
        analysis.set("kubernetes.audit", copy);
        let log = format!("{}/audit.log", paths::AUDIT_LOGS);
        if api_server.flag("audit-log-path").and_then(|path| api_server.host_path(path)).as_ref() != Some(&log) {
            analysis.warn(format!("the audit log moves to {log}"));
        }
    }
    keep_extra_files(analysis, files);
}

/// The content of each of the user's files, by its path in the pods.
fn contents(analysis: &mut Analysis, host: &InspectedHost) -> BTreeMap<String, Vec<u8>> {
    let name = host.name();
    let mut contents = BTreeMap::new();
    for component in ControlPlaneComponent::ALL {
        let Some(manifest) = host.manifest(component) else { continue };
        let program = component.name();
        let files = named(host, &manifest);
        for (path, file) in &files {
            match (host.files.get(&file.host_path), &file.flag) {
                (Some(content), _) => {
                    contents.insert(path.clone(), content.clone());
                }
                (None, Some(flag)) => analysis.problem(format!(
                    "{name}: {program} has `--{flag}` at {path}, which is not a regular file of up to 4 MiB, and \
                     keelyard mounts only such files; remove the flag"
                )),
                (None, None) => {}
            }
        }
        let is_kept = |path: &&String| contents.contains_key(*path) || files[*path].flag.is_some();
        let used: Vec<_> =
            files.keys().filter(is_kept).map(String::as_str).chain(manifest.flag("audit-log-path")).collect();
        for VolumeMount { path, .. } in manifest.mounts.iter().filter(|mount| !is_dispensable(mount)) {
            if !used.iter().any(|file| Path::new(file).starts_with(path)) {
                analysis.problem(format!(
                    "{name}: {program} mounts {path}, in which no flag names a regular file, and keelyard mounts only \
                     such files; remove the volume"
                ));
            }
        }
    }
    contents
}

fn is_dispensable(mount: &VolumeMount) -> bool {
    let path = mount.path.as_str();
    STOCK_MOUNTS.contains(&path) || TIME_ZONE_MOUNTS.contains(&path) || [paths::PKI, paths::ETCD_PKI].contains(&path)
}

/// The encryption configuration holds keys, so it goes into state and into backups, and is not copied beside the spec.
fn keep_encryption(analysis: &mut Analysis, path: &str, content: Option<Vec<u8>>) {
    let text = content.and_then(|bytes| String::from_utf8(bytes).ok());
    let Some(config) = text.as_deref().and_then(parse_yaml) else {
        return analysis.problem(format!("the encryption configuration {path} cannot be read as YAML; correct it"));
    };
    let mut providers = items(&config["resources"]).iter().flat_map(|entry| items(&entry["providers"]));
    if providers.any(|provider| provider.get("kms").is_some()) {
        analysis.problem(format!(
            "{path} has a KMS provider, and keelyard cannot mount a plugin's socket; move the data to a local key first"
        ));
    }
    analysis.findings.encryption = text;
}

fn keep_extra_files(analysis: &mut Analysis, mut files: BTreeMap<String, Vec<u8>>) {
    let listed = &analysis.spec.kubernetes.extra_files;
    files.retain(|path, _| listed.iter().all(|extra| extra.path != Path::new(path)));
    if files.is_empty() {
        return;
    }
    let mut entries: Vec<Value> = listed.iter().map(|extra| json!(extra)).collect();
    for (path, content) in files {
        entries.push(json!({"from": copy(analysis, &path, content), "path": path}));
    }
    analysis.set("kubernetes.extraFiles", entries);
}

/// Records a copy to be written beside the spec, and returns its path relative to the spec.
fn copy(analysis: &mut Analysis, path: &str, content: Vec<u8>) -> String {
    let copy = format!("./{}-files{path}", analysis.spec.name);
    analysis.findings.files.insert(PathBuf::from(&copy), content);
    copy
}
