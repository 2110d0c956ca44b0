//! Reads what `adopt` needs from the Kubernetes API.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_kube::object::text;
use keelyard_kube::{Api, Kind, ListScope, Node};
use keelyard_model::storage::PROVISIONER;
use keelyard_spec::Cni;
use serde_json::Value;

use super::host::parse_yaml;
use crate::planner::is_managed;

const SYSTEM: &str = "kube-system";

#[derive(Default)]
pub struct ClusterObjects {
    pub nodes: Vec<Node>,
    /// kubeadm's ClusterConfiguration.
    pub cluster_configuration: Value,
    pub has_kube_proxy: bool,
    /// Whether `keelyard token` has prepared the cluster for `kubeadm join`.
    pub allows_unmanaged_nodes: bool,
    pub has_local_storage: bool,
    /// The add-ons of pod networks that keelyard has installed.
    pub addons: BTreeSet<String>,
}

impl ClusterObjects {
    pub async fn read(api: &Api) -> Result<Self> {
        let nodes: Vec<Node> = api.list_typed(&ListScope::all()).await?;
        let config = api.get(&Kind::CONFIG_MAP, SYSTEM, "kubeadm-config").await?.unwrap_or_default();
        let classes = api.list(&Kind::STORAGE_CLASS, &ListScope::all()).await?;
        let has_second_proxy = api.get(&Kind::DAEMON_SET, SYSTEM, "kube-proxy-guests").await?.is_some();
        let mut addons = BTreeSet::new();
        if nodes.iter().any(is_managed) {
            for name in Cni::ALL.iter().map(|cni| cni.as_str()).chain(["keelyard-network"]) {
                if api.get(&Kind::SECRET, SYSTEM, &format!("keelyard-addon-{name}")).await?.is_some() {
                    addons.insert(name.to_owned());
                }
            }
        }
        Ok(Self {
            cluster_configuration: parse_yaml(text(&config["data"]["ClusterConfiguration"])).unwrap_or_default(),
            has_kube_proxy: api.get(&Kind::DAEMON_SET, SYSTEM, "kube-proxy").await?.is_some(),
            allows_unmanaged_nodes: has_second_proxy || !nodes.iter().all(is_managed),
            has_local_storage: classes.iter().any(|class| class["provisioner"] == PROVISIONER),
            addons,
            nodes,
        })
    }
}
