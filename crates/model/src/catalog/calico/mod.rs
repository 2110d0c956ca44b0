//! Calico over VXLAN, installed by the Tigera operator. No manifest shows its ports, so they are declared here.

use serde_json::{Value, json};

use super::k8s;
use super::{Addressing, BuiltinAddon, Component, Placement, PodNetwork};
use crate::{Blueprint, ClusterFacts, Listener, ListenerClient, ReleaseFile};

const VXLAN: Listener = Listener::udp(4789, "the pod network's VXLAN").reached_by(&[ListenerClient::AllNodes]);
const FELIX_HEALTH: Listener = Listener::tcp(9099, "health").on_loopback();
const TYPHA: Listener = Listener::tcp(5473, "updates for calico-node").reached_by(&[ListenerClient::AllNodes]);
const TYPHA_HEALTH: Listener = Listener::tcp(9098, "health").on_loopback();

const FELIX_METRICS: Listener = Listener::tcp(9091, "metrics");

const COMPONENTS: &[Component] = &[
    Component::new("calico-node", Placement::EveryNode, &[VXLAN, FELIX_HEALTH]).with_metrics("http", FELIX_METRICS),
    Component::new("calico-typha", Placement::EveryNode, &[TYPHA, TYPHA_HEALTH]),
];

const fn release_file(path: &'static str, sha256: &'static str) -> ReleaseFile {
    ReleaseFile { repository: "projectcalico/calico", tag: "v3.31.6", path, sha256 }
}

const RELEASE_FILES: &[ReleaseFile] = &[
    release_file("manifests/operator-crds.yaml", "6cc851daf33f79497e095276fe448aed9e74b52a9ea8b4cb96dfb1e9b302b5e2"),
    release_file("manifests/tigera-operator.yaml", "14689b5b61ad1fbea12c68f0d4367f51f24ad47a2bc453fadb7641fe07d8a438"),
];

const IMAGES: &[&str] = &[
    "quay.io/tigera/operator:v1.40.13",
    "quay.io/calico/cni:v3.31.6",
    "quay.io/calico/kube-controllers:v3.31.6",
    "quay.io/calico/node:v3.31.6",
    "quay.io/calico/typha:v3.31.6",
];

/// The kinds that users write. Calico's API server is not run, so there is no `projectcalico.org/v3`.
const APIS: &[(&str, &[&str])] = &[
    ("operator.tigera.io/v1", &["Installation"]),
    (
        "crd.projectcalico.org/v1",
        &[
            "BGPConfiguration",
            "BGPPeer",
            "FelixConfiguration",
            "GlobalNetworkPolicy",
            "GlobalNetworkSet",
            "HostEndpoint",
            "IPPool",
            "NetworkPolicy",
            "NetworkSet",
        ],
    ),
];

pub const NETWORK: PodNetwork = PodNetwork {
    addon: BuiltinAddon {
        release_files: RELEASE_FILES,
        indirect_images: IMAGES,
        apis: APIS,
        indirect_namespaces: &["calico-system", "tigera-operator"],
        ..BuiltinAddon::new("calico", COMPONENTS, objects)
    },
    tunnel: VXLAN,
    tunnel_devices: &["vxlan.calico"],
    pod_device: "cali*",
    addressing: Addressing::Opaque,
    proxy_mark: None,
};

fn objects(blueprint: &Blueprint, _: &ClusterFacts) -> Vec<Value> {
    let pool = json!({
        "name": "default-ipv4-ippool",
        "cidr": blueprint.spec().network.pod_cidr,
        "encapsulation": "VXLAN",
        "natOutgoing": "Enabled",
    });
    let mut installation = json!({"spec": {
        "registry": "quay.io/",
        "calicoNetwork": {
            // Calico's dataplane must be the one that kube-proxy uses.
            "linuxDataplane": "Nftables",
            "bgp": "Disabled",
            "nodeAddressAutodetectionV4": {"kubernetes": "NodeInternalIP"},
            "ipPools": [pool],
        },
        // Both volume drivers serve only application-layer policy, and one needs a writable /usr.
        "flexVolumePath": "None",
        "kubeletVolumePluginPath": "None",
    }});
    if blueprint.spec().monitoring().is_some() {
        installation["spec"]["nodeMetricsPort"] = json!(FELIX_METRICS.port);
    }
    vec![k8s::cluster_object("operator.tigera.io/v1", "Installation", "default", installation)]
}
