//! The flows as firewall rules between network tags.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::firewall_group_name;
use keelyard_model::{Blueprint, Flow, FlowSource, NodeScope, ports};

use crate::kinds::Firewall;
use crate::project::Project;

/// The source ranges of internal load balancers' health checks. Public load balancers use the second list too.
const HEALTH_CHECKERS: [&str; 2] = ["35.191.0.0/16", "130.211.0.0/22"];
const PUBLIC_HEALTH_CHECKERS: [&str; 2] = ["209.85.152.0/22", "209.85.204.0/22"];

const ANYWHERE: &str = "0.0.0.0/0";
/// Google's default, which the cloud controller's rules have too.
const DEFAULT_PRIORITY: u32 = 1000;
/// This loses to any rule of default priority, and wins over the `default-allow-*` rules of a network that Google
/// created.
const LAST_PRIORITY: u32 = 65000;
const MAX_DESCRIPTION_LENGTH: usize = 2048;

/// The network tag that these nodes have.
pub fn tag(project: &Project, nodes: &NodeScope) -> String {
    if *nodes == NodeScope::All {
        project.names().cluster_name_for_controllers()
    } else {
        project.name(&firewall_group_name(nodes))
    }
}

fn traffic(flow: &Flow) -> String {
    match (flow.protocol, flow.ports) {
        (Some(protocol), Some(ports)) => format!("{protocol}:{ports}"),
        (Some(protocol), None) => protocol.to_string(),
        (None, _) => "all".to_owned(),
    }
}

fn rule(project: &Project, traffic: &str, from: &str, to: &NodeScope, reason: &str) -> Firewall {
    let mut description = format!("{} {reason}", project.owner_tag());
    description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_LENGTH));
    Firewall {
        name: project.name(&format!("{}-{from}-to-{}", traffic.replace(':', "-"), firewall_group_name(to))),
        description,
        network: project.network(),
        direction: "INGRESS".to_owned(),
        denies: false,
        traffic: [traffic.to_owned()].into(),
        source_ranges: BTreeSet::new(),
        source_tags: BTreeSet::new(),
        target_tags: [tag(project, to)].into(),
        priority: DEFAULT_PRIORITY,
        disabled: false,
    }
}

pub fn rules(blueprint: &Blueprint, project: &Project) -> Vec<Firewall> {
    let from_anywhere = |from: &str, reason: &str| Firewall {
        source_ranges: [ANYWHERE.to_owned()].into(),
        ..rule(project, "all", from, &NodeScope::All, reason)
    };
    if !blueprint.spec().firewall.enabled {
        return vec![from_anywhere("open", "firewall.enabled is false")];
    }

    // A project's quota of firewall rules is small, so flows that differ only in their range share one.
    let mut by_rule = BTreeMap::<_, Vec<&Flow>>::new();
    for flow in blueprint.flows() {
        let from = if let FlowSource::Nodes(nodes) = &flow.from { Some(nodes) } else { None };
        by_rule.entry((&flow.to, traffic(flow), from)).or_default().push(flow);
    }
    let mut rules = Vec::new();
    for ((to, traffic, from), flows) in by_rule {
        let reasons: BTreeSet<&str> = flows.iter().flat_map(|flow| &flow.reasons).map(String::as_str).collect();
        let reason = Vec::from_iter(reasons).join("; ");
        let source = from.map_or("ranges".to_owned(), firewall_group_name);
        let base = rule(project, &traffic, &source, to, &reason);
        rules.push(match from {
            Some(nodes) => Firewall { source_tags: [tag(project, nodes)].into(), ..base },
            None => Firewall { source_ranges: flows.iter().map(|flow| flow.from.to_string()).collect(), ..base },
        });
    }

    let mut health_checkers = HEALTH_CHECKERS.to_vec();
    if !project.settings.common.private_api {
        health_checkers.extend(PUBLIC_HEALTH_CHECKERS);
    }
    let api = format!("tcp:{}", ports::API_SERVER.port);
    let control_plane = NodeScope::Role(keelyard_spec::Role::ControlPlane);
    rules.push(Firewall {
        source_ranges: health_checkers.into_iter().map(str::to_owned).collect(),
        ..rule(project, &api, "checks", &control_plane, "the load balancers' health checks")
    });
    if project.settings.network.is_some() {
        let closed = from_anywhere("closed", "what the network's default rules would open");
        rules.push(Firewall { denies: true, priority: LAST_PRIORITY, ..closed });
    }
    rules
}
