//! The `builtin` pod network: a bridge on each node, and a feature of the agent that keeps VXLAN routes between them.

use keelyard_spec::NodeAgent;

use super::agent::{self, Feature, HostDirectory, Requirements};
use super::{Addressing, BuiltinAddon, Component, Placement, PodNetwork, k8s};
use crate::node_files::paths;
use crate::ports::{BUILTIN_READY, BUILTIN_VXLAN};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "keelyard-network";

const COMPONENTS: &[Component] =
    &[Component::new(NAME, Placement::EveryNode, &[BUILTIN_VXLAN, BUILTIN_READY]).with_metrics("http", agent::METRICS)];

pub const FEATURE: Feature = Feature { is_enabled: |_| true, components: &[], requirements };

pub const NETWORK: PodNetwork = PodNetwork {
    addon: BuiltinAddon::new(NAME, COMPONENTS, |blueprint, facts| {
        agent::objects(NAME, Some(&FEATURE), blueprint, facts)
    }),
    tunnel: BUILTIN_VXLAN,
    tunnel_devices: &["keelyard.vx"],
    pod_device: "cni0",
    addressing: Addressing::Bridge,
    proxy_mark: None,
};

fn requirements(blueprint: &Blueprint, _: &ClusterFacts, _: NodeAgent) -> Requirements {
    let network = &blueprint.spec().network;
    // When `builtin` replaces another CNI in a rehearsal, it takes that CNI's port.
    let tunnel = blueprint.tunnel().unwrap_or(BUILTIN_VXLAN);
    let mut requirements = Requirements {
        args: vec![
            format!("--pod-cidr={}", network.pod_cidr),
            format!("--service-cidr={}", network.service_cidr),
            format!("--port={}", tunnel.port),
        ],
        rules: vec![k8s::rule("", &["nodes"], k8s::READ)],
        directories: vec![
            HostDirectory::new("cni-config", paths::CNI_CONFIG),
            HostDirectory::new("cni-plugins", paths::CNI_BIN),
        ],
        ..Requirements::default()
    };
    if network.enforces_policies() {
        requirements.args.push("--network-policies".to_owned());
        requirements.rules.push(k8s::rule("", &["namespaces", "pods"], k8s::WATCH));
        requirements.rules.push(k8s::rule("networking.k8s.io", &["networkpolicies"], k8s::WATCH));
        // The container runtime records there which pod has which address.
        let results = HostDirectory::new("cni-results", "/var/lib/cni/results");
        requirements.directories.push(HostDirectory { is_read_only: true, ..results });
    }
    requirements
}
