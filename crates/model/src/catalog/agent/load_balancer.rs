//! The agent's part that serves Services of type LoadBalancer.

use super::{Needs, Part};
use crate::catalog::{Component, Placement, kit};
use crate::node_files::paths;
use crate::ports::LOAD_BALANCER_HEARTBEATS;
use crate::{Blueprint, Site};

pub const PART: Part = Part {
    is_on: |blueprint| blueprint.spec().network.load_balancer.enabled,
    components: &[Component::new("load-balancer", Placement::EveryNode, &[LOAD_BALANCER_HEARTBEATS])],
    needs,
};

fn needs(blueprint: &Blueprint, site: &Site) -> Needs {
    let ranges = blueprint.load_balancer_addresses(site);
    let mut needs = Needs {
        args: vec!["--load-balancer".to_owned()],
        rules: vec![
            kit::allow("", &["nodes", "services"], kit::WATCH),
            kit::allow("", &["services/status"], &["patch"]),
            kit::allow("", &["events"], &["create"]),
            kit::allow("discovery.k8s.io", &["endpointslices"], kit::WATCH),
        ],
        ..Needs::default()
    };
    needs.args.extend(ranges.iter().map(|range| format!("--load-balancer-addresses={range}")));
    if !blueprint.spec().local_ports().is_empty() {
        needs.args.push(format!("--load-balancer-table={}", paths::LOAD_BALANCER_TABLE));
        needs.mounts.push(kit::mount("load-balancers", paths::LOAD_BALANCERS));
        needs.volumes.push(kit::host_folder("load-balancers", paths::LOAD_BALANCERS));
    }
    needs
}
