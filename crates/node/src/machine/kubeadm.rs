//! Inspects and removes what kubeadm has set up on an adopted node.

use std::path::{Path, PathBuf};

use anyhow::Result;
use keelyard_model::node_files::{ControlPlaneComponent, paths};
use keelyard_protocol::files::unless_missing;
use serde_json::Value;

use super::files::{list_directory, parse_yaml};
use super::gate::Permit;
use super::journal::Journal;

const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const KUBECONFIGS: [&str; 6] =
    ["admin", "super-admin", "kubelet", "bootstrap-kubelet", "controller-manager", "scheduler"];

/// Returns whether the machine was a node before keelyard. Preflight accepts such a machine only if it is adopted.
pub fn is_adopted(journal: &Journal) -> bool {
    let had_config = journal.has_entry(paths::KUBELET_CONFIG) || Path::new(paths::KUBELET_CONFIG).exists();
    had_config && !journal.created(paths::KUBELET_CONFIG)
}

/// Returns the CRI socket, which kubeadm keeps outside kubelet's config: in a flag up to 1.33, and then in a file.
pub fn runtime_socket() -> Option<String> {
    let from_flag = std::fs::read_to_string(KUBELET_FLAGS).ok().and_then(|text| socket_in_flags(&text));
    from_flag.or_else(|| {
        let config = parse_yaml(&std::fs::read_to_string(paths::KUBELET_INSTANCE_CONFIG).ok()?)?;
        Some(config["containerRuntimeEndpoint"].as_str()?.to_owned())
    })
}

fn socket_in_flags(text: &str) -> Option<String> {
    let (_, rest) = text.split_once("--container-runtime-endpoint=")?;
    Some(rest.split([' ', '"', '\n']).next()?.to_owned())
}

/// Whether the component runs from a manifest of kubeadm's, whose processes carry no fingerprint.
pub fn is_running(component: ControlPlaneComponent) -> bool {
    let network_of = |process: &Path| std::fs::read_link(process.join("ns/net")).ok();
    let host_network = network_of(Path::new("/proc/self"));
    let is_its_process = |process: &PathBuf| {
        let command = std::fs::read(process.join("cmdline")).unwrap_or_default();
        // A pod may run a control plane of its own.
        is_command_of(component, &String::from_utf8_lossy(&command)) && network_of(process) == host_network
    };
    list_directory("/proc").iter().any(is_its_process)
}

/// `command` is the content of `/proc/PID/cmdline`, with a NUL after each argument.
fn is_command_of(component: ControlPlaneComponent, command: &str) -> bool {
    let mut args = command.split('\0');
    let binary = args.next().and_then(|path| path.rsplit('/').next());
    binary == Some(component.name()) && args.any(|arg| arg.contains("=/etc/kubernetes/"))
}

/// The probe that tells whether kubeadm's container is ready, with its port as a number.
///
/// The controller-manager and the scheduler have none that can be verified, since they sign their own certificates.
pub fn readiness_probe(component: ControlPlaneComponent, container: &Value) -> Option<Value> {
    if !matches!(component, ControlPlaneComponent::Etcd | ControlPlaneComponent::ApiServer) {
        return None;
    }
    let mut probe = container["readinessProbe"].get("httpGet").or(container["livenessProbe"].get("httpGet"))?.clone();
    let mut ports = container["ports"].as_array().into_iter().flatten();
    if let Some(named) = ports.find(|port| port["name"] == probe["port"]) {
        probe["port"] = named["containerPort"].clone();
    }
    Some(probe)
}

/// Whether the file made the machine a node of the adopted cluster. A reset must not bring such a file back.
pub fn is_cluster_file(path: &Path) -> bool {
    let is_in_cluster_directory = [paths::KUBELET_DATA, paths::PKI].iter().any(|directory| path.starts_with(directory));
    is_in_cluster_directory || single_files().any(|file| path == Path::new(&file))
}

/// Removes the keys, kubeconfigs and manifests, as `kubeadm reset` does.
pub fn remove_cluster_files(_: Permit) -> Result<()> {
    for file in single_files() {
        unless_missing(fs_err::remove_file(file))?;
    }
    unless_missing(fs_err::remove_dir_all(paths::PKI))?;
    Ok(())
}

fn single_files() -> impl Iterator<Item = String> {
    let manifests = ControlPlaneComponent::ALL.map(ControlPlaneComponent::manifest_path);
    KUBECONFIGS.map(paths::kubeconfig).into_iter().chain(manifests).chain([paths::ENCRYPTION_CONFIG.to_owned()])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_program_itself_with_the_nodes_own_files_counts() {
        let is_etcd = |command: &str| is_command_of(ControlPlaneComponent::Etcd, &command.replace(' ', "\0"));
        assert!(is_etcd("etcd --key-file=/etc/kubernetes/pki/etcd/server.key"));
        assert!(is_etcd("/usr/local/bin/etcd --name=a --key-file=/etc/kubernetes/pki/etcd/server.key"));
        assert!(!is_etcd("etcd --data-dir=/data"));
        assert!(!is_etcd("etcdctl --key=/etc/kubernetes/pki/etcd/server.key"));
    }

    #[test]
    fn a_probe_may_name_its_port() {
        let container = json!({
            "ports": [{"name": "probe-port", "containerPort": 2381}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "probe-port"}},
        });
        assert_eq!(
            readiness_probe(ControlPlaneComponent::Etcd, &container),
            Some(json!({"path": "/readyz", "port": 2381}))
        );
        assert_eq!(readiness_probe(ControlPlaneComponent::Scheduler, &container), None);
    }

    #[test]
    fn the_socket_may_be_the_last_flag() {
        let flags = "KUBELET_KUBEADM_ARGS=\"--v=2 --container-runtime-endpoint=unix:///run/crio/crio.sock\"\n";
        assert_eq!(socket_in_flags(flags).as_deref(), Some("unix:///run/crio/crio.sock"));
    }
}
