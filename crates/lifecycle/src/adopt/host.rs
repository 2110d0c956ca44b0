//! Reads a host with shell scripts, so that nothing has to be put on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::node_files::{ControlPlaneComponent, MachineTraits, paths, units};
use keelyard_provider::Machine;
use keelyard_spec::{DesiredNode, Flags, Role, SourceFile, yaml};
use serde_json::Value;

use super::manifest::{StaticPodManifest, parse_flags};

pub const NODE_NAME: &str = "/var/lib/keelyard-node/name";
pub const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service";
/// keelyard's unit reads this file too.
pub const KUBELET_DEFAULTS: &str = "/etc/default/kubelet";

const PKI_FILES: [&str; 9] = [
    "ca.crt",
    "ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "sa.key",
    "sa.pub",
    "apiserver.crt",
];

/// A host of the spec, with the facts and files that were read from it.
#[derive(Clone)]
pub struct InspectedHost {
    /// The host's entry in the spec.
    pub node: DesiredNode,
    pub hostname: String,
    pub conditions: MachineTraits,
    /// `None` if kubelet does not run.
    pub kubelet_flags: Option<Flags>,
    /// The files that were asked for and exist, by path.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl InspectedHost {
    pub async fn read(node: DesiredNode, machine: &Arc<dyn Machine>) -> Result<Self> {
        let mut files = Vec::from(
            [
                paths::OWNER,
                NODE_NAME,
                KUBELET_UNIT,
                KUBELET_DEFAULTS,
                paths::KUBELET_CONFIG,
                paths::KUBELET_INSTANCE_CONFIG,
                paths::BACKUP_KEYS,
                paths::API_PROXY_CONFIG,
                paths::NETWORK_POLICY,
            ]
            .map(str::to_owned),
        );
        files.extend(PKI_FILES.map(paths::pki));
        files.extend(ControlPlaneComponent::ALL.map(ControlPlaneComponent::manifest_path));
        let mut host = Self::new(node);
        host.run(machine, concat!(include_str!("read-facts.sh"), include_str!("read-files.sh")), &files).await?;
        Ok(host)
    }

    pub fn new(node: DesiredNode) -> Self {
        Self {
            node,
            hostname: String::new(),
            conditions: MachineTraits::default(),
            kubelet_flags: None,
            files: BTreeMap::new(),
        }
    }

    pub async fn read_more(&mut self, machine: &Arc<dyn Machine>, files: &BTreeSet<String>) -> Result<()> {
        self.run(machine, include_str!("read-files.sh"), &Vec::from_iter(files.iter().cloned())).await
    }

    async fn run(&mut self, machine: &Arc<dyn Machine>, script: &str, files: &[String]) -> Result<()> {
        let args: Vec<_> = ["sh", "-c", script, "sh"].into_iter().chain(files.iter().map(String::as_str)).collect();
        let output = machine.run(&args, &[]).await?;
        for (key, value) in String::from_utf8_lossy(&output).lines().filter_map(|line| line.split_once(' ')) {
            match (key, value.split_once(' ')) {
                ("file", Some((content, path))) => {
                    self.files.insert(path.to_owned(), BASE64_STANDARD.decode(content)?);
                }
                ("hostname", _) => self.hostname = value.to_ascii_lowercase(),
                ("container", _) => self.conditions.in_container = true,
                ("cgroup-v1", _) => self.conditions.cgroup_v1 = true,
                ("kubelet", _) => {
                    let command = BASE64_STANDARD.decode(value)?;
                    self.kubelet_flags = Some(parse_flags(String::from_utf8_lossy(&command).split_terminator('\0')));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The host's name in the spec.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    pub fn is_control_plane(&self) -> bool {
        self.node.role == Role::ControlPlane
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        std::str::from_utf8(self.files.get(path)?).ok()
    }

    pub fn yaml(&self, path: &str) -> Option<Value> {
        parse_yaml(self.text(path)?)
    }

    pub fn manifest(&self, component: ControlPlaneComponent) -> Option<StaticPodManifest> {
        self.yaml(&component.manifest_path()).map(|pod| StaticPodManifest::of(&pod))
    }

    /// The id of the keelyard cluster that has claimed it.
    pub fn owner(&self) -> Option<&str> {
        self.text(paths::OWNER).map(str::trim)
    }

    /// Whether it has a kubelet that keelyard has not set up.
    pub fn has_kubeadms_kubelet(&self) -> bool {
        self.files.contains_key(paths::KUBELET_CONFIG)
            && !self.text(KUBELET_UNIT).is_some_and(units::is_written_by_keelyard)
    }

    pub fn kubelet_flag(&self, name: &str) -> Option<&str> {
        self.kubelet_flags.as_ref()?.get(name)?.last().map(String::as_str)
    }

    /// The name under which its kubelet reports.
    pub fn node_name(&self) -> String {
        self.kubelet_flag("hostname-override").unwrap_or(&self.hostname).trim().to_ascii_lowercase()
    }
}

pub fn parse_yaml(text: &str) -> Option<Value> {
    let text = text.trim_start_matches('\u{feff}');
    let mut report = keelyard_spec::Report::new();
    // Kubernetes' own components accept a duplicate key.
    let documents = yaml::parse_into(
        &SourceFile::new("", text),
        &yaml::YamlLimits::SPEC,
        yaml::DuplicateKeys::LastWins,
        &mut report,
    );
    if report.has_errors() {
        return None;
    }
    Some(documents?.first()?.to_json())
}
