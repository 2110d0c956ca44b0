//! Analyzes a kubeadm cluster's hosts and API objects, and derives its keys and the spec fields that keep its settings.
//! Nothing in here does I/O.

mod control_plane;
pub mod files;
mod flags;
pub mod keys;
mod kubelet;
mod nodes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use keelyard_spec::{Spans, Spec, yaml};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub use self::nodes::require_kubeadm_nodes;
use super::host::InspectedHost;
use super::node::DiscoveredNode;
use super::objects::ClusterObjects;
use crate::refuse;

/// The defaults of a new cluster that would change how an adopted one behaves. Each is off unless the spec asks for it.
const OPT_INS: [&str; 5] = [
    "storage.enabled",
    "kubernetes.hardening",
    "kubernetes.reserveResources",
    "certificates.autoRenew",
    "etcd.autoDefragment",
];

pub struct KubeadmFindings {
    /// The fields that the spec lacks, in the form of an overlay file.
    pub fields: Value,
    /// The files that those fields name, by their path from the spec's directory.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub nodes: Vec<DiscoveredNode>,
    /// The host of kubeadm's `controlPlaneEndpoint`.
    pub endpoint_host: Option<String>,
    /// The text of the cluster's own EncryptionConfiguration.
    pub encryption: Option<String>,
    /// Warnings about the settings that adoption changes.
    pub warnings: Vec<String>,
}

impl KubeadmFindings {
    pub fn fields_as_yaml(&self) -> Result<String> {
        Ok(yaml::to_string(&NameFirst(&self.fields))?)
    }
}

/// Writes each mapping's `name` ahead of its other keys, as people do.
struct NameFirst<'a>(&'a Value);

impl Serialize for NameFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(NameFirst)),
            Value::Object(mapping) => {
                let mut entries = Vec::from_iter(mapping);
                entries.sort_by_key(|(key, _)| *key != "name");
                serializer.collect_map(entries.into_iter().map(|(key, value)| (key, NameFirst(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

/// Analyzes the cluster. The error lists everything that keelyard cannot take over.
pub fn analyze(
    spec: &Spec,
    spans: &Spans,
    hosts: &[InspectedHost],
    objects: &ClusterObjects,
) -> Result<KubeadmFindings> {
    let mut analysis = Analysis {
        spec,
        resolved: serde_json::to_value(spec)?,
        hosts,
        objects,
        problems: Vec::new(),
        findings: KubeadmFindings {
            fields: json!({}),
            files: BTreeMap::new(),
            nodes: Vec::new(),
            endpoint_host: None,
            encryption: None,
            warnings: Vec::new(),
        },
    };
    nodes::analyze(&mut analysis);
    control_plane::analyze(&mut analysis);
    files::analyze(&mut analysis);
    kubelet::analyze(&mut analysis);
    for field in OPT_INS.into_iter().filter(|field| spans.get(field).is_none()) {
        analysis.set(field, false);
    }
    if spans.get("certificates.autoRenew").is_none() {
        let fix = "set `certificates.autoRenew: true` after the first `apply`";
        analysis.warn(format!("nothing renews this cluster's certificates by itself, not even an upgrade; {fix}"));
    }
    require_no_problems(&analysis.problems)?;
    Ok(analysis.findings)
}

/// Each message names a cause and its fix.
fn require_no_problems(problems: &[String]) -> Result<()> {
    if !problems.is_empty() {
        refuse!("keelyard cannot take this cluster over, and has changed nothing:\n  {}", problems.join("\n  "));
    }
    Ok(())
}

struct Analysis<'a> {
    spec: &'a Spec,
    /// The spec as JSON.
    resolved: Value,
    hosts: &'a [InspectedHost],
    objects: &'a ClusterObjects,
    problems: Vec<String>,
    findings: KubeadmFindings,
}

impl<'a> Analysis<'a> {
    fn control_plane(&self) -> Vec<&'a InspectedHost> {
        self.hosts.iter().filter(|host| host.is_control_plane()).collect()
    }

    fn problem(&mut self, text: String) {
        if !self.problems.contains(&text) {
            self.problems.push(text);
        }
    }

    fn warn(&mut self, text: String) {
        if !self.findings.warnings.contains(&text) {
            self.findings.warnings.push(text);
        }
    }

    /// Adds a field such as `network.cni`, unless the spec has that value already.
    fn set(&mut self, field: &str, value: impl Serialize) {
        self.set_at(&Vec::from_iter(field.split('.')), json!(value));
    }

    fn set_at(&mut self, path: &[&str], value: Value) {
        let present = path.iter().fold(&self.resolved, |parent, key| &parent[key]);
        // A flag with one value is resolved to a list of one.
        if *present != value && *present != json!([value]) {
            *path.iter().fold(&mut self.findings.fields, |parent, key| &mut parent[key]) = value;
        }
    }

    /// Adds a field of a pool. Pools merge by name.
    fn set_in_pool(&mut self, pool: &str, field: &str, value: Value) {
        let mut pools = self.findings.fields["pools"].as_array().cloned().unwrap_or_default();
        match pools.iter_mut().find(|known| known["name"] == pool) {
            Some(known) => known[field] = value,
            None => pools.push(json!({"name": pool, field: value})),
        }
        self.findings.fields["pools"] = pools.into();
    }
}
