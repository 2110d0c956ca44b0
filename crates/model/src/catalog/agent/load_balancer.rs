//! The agent's feature that serves Services of type LoadBalancer.

use keelyard_spec::NodeAgent;

use super::{Feature, HostDirectory, Requirements};
use crate::catalog::{Component, Placement, k8s};
use crate::node_files::paths;
use crate::ports::LOAD_BALANCER_HEARTBEATS;
use crate::{Blueprint, ClusterFacts};

pub const FEATURE: Feature = Feature {
    is_enabled: |blueprint| blueprint.spec().network.load_balancer.enabled,
    components: &[Component::new("load-balancer", Placement::EveryNode, &[LOAD_BALANCER_HEARTBEATS])],
    requirements,
};

fn requirements(blueprint: &Blueprint, facts: &ClusterFacts, _: NodeAgent) -> Requirements {
    let ranges = blueprint.load_balancer_addresses(facts);
    let mut requirements = Requirements {
        args: vec!["--load-balancer".to_owned()],
        rules: vec![
            k8s::rule("", &["nodes", "services"], k8s::WATCH),
            k8s::rule("", &["services/status"], &["patch"]),
            k8s::rule("", &["events"], &["create"]),
            k8s::rule("discovery.k8s.io", &["endpointslices"], k8s::WATCH),
        ],
        ..Requirements::default()
    };
    requirements.args.extend(ranges.iter().map(|range| format!("--load-balancer-addresses={range}")));
    if !blueprint.spec().local_ports().is_empty() {
        requirements.args.push(format!("--load-balancer-table={}", paths::LOAD_BALANCER_TABLE));
        let directory = HostDirectory::new("load-balancers", paths::LOAD_BALANCERS);
        requirements.directories.push(HostDirectory { mount_path: directory.path.to_owned(), ..directory });
    }
    requirements
}
