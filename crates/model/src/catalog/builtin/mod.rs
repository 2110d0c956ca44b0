//! The `builtin` pod network: a bridge on each node, and a part of the agent that keeps VXLAN routes between them.

use super::agent::{self, Needs, Part};
use super::{Addressing, Component, Entry, Placement, PodNetwork, kit};
use crate::ports::{BUILTIN_READY, BUILTIN_VXLAN};
use crate::{Blueprint, Site};

const NAME: &str = "keelyard-network";

const COMPONENTS: &[Component] =
    &[Component::new(NAME, Placement::EveryNode, &[BUILTIN_VXLAN, BUILTIN_READY]).with_metrics("http", agent::METRICS)];

const PART: Part = Part { is_on: |_| true, components: &[], needs };

pub const NETWORK: PodNetwork = PodNetwork {
    entry: Entry::new(NAME, COMPONENTS, |blueprint, site| agent::objects(NAME, Some(&PART), blueprint, site)),
    tunnel: BUILTIN_VXLAN,
    tunnel_devices: &["keelyard.vx"],
    pod_device: "cni0",
    addressing: Addressing::Bridge,
    proxy_mark: None,
};

fn needs(blueprint: &Blueprint, _: &Site) -> Needs {
    let network = &blueprint.spec().network;
    // When it stands in for another CNI, it takes that one's port.
    let tunnel = blueprint.tunnel().unwrap_or(BUILTIN_VXLAN);
    let mut needs = Needs {
        args: vec![
            format!("--pod-cidr={}", network.pod_cidr),
            format!("--service-cidr={}", network.service_cidr),
            format!("--port={}", tunnel.port),
        ],
        rules: vec![kit::allow("", &["nodes"], kit::READ)],
        mounts: vec![kit::mount("cni-config", "/host/etc/cni/net.d"), kit::mount("cni-plugins", "/host/opt/cni/bin")],
        volumes: vec![
            kit::host_folder("cni-config", "/etc/cni/net.d"),
            kit::host_folder("cni-plugins", "/opt/cni/bin"),
        ],
        ..Needs::default()
    };
    if network.enforces_policies() {
        needs.args.push("--network-policies".to_owned());
        needs.rules.push(kit::allow("", &["namespaces", "pods"], kit::WATCH));
        needs.rules.push(kit::allow("networking.k8s.io", &["networkpolicies"], kit::WATCH));
        // The container runtime records there which pod has which address.
        needs.mounts.push(kit::mount_read_only("cni-results", "/host/var/lib/cni/results"));
        needs.volumes.push(kit::host_folder("cni-results", "/var/lib/cni/results"));
    }
    needs
}
