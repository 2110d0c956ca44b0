//! From flows to security groups and their rules.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use keelyard_model::{Blueprint, Flow, FlowSource, NodeScope};
use keelyard_spec::{Pool, Role, Spec};

use crate::kinds::{Reference, Remote, SecurityGroupRule};

/// One group for each role, and one for each pool that a rule tells from the others of its role.
pub struct Firewall {
    pub groups: BTreeSet<String>,
    pub rules: Vec<SecurityGroupRule>,
}

fn pool_group(pool: &str) -> String {
    format!("pool-{pool}")
}

fn groups_for(spec: &Spec, nodes: &NodeScope) -> Vec<String> {
    match nodes {
        NodeScope::All => Role::ALL.iter().map(Role::to_string).collect(),
        NodeScope::Role(role) => vec![role.to_string()],
        NodeScope::Pool(name) => {
            let is_alone = |pool: &&Pool| spec.pools.iter().filter(|other| other.role == pool.role).count() == 1;
            vec![spec.pool(name).filter(is_alone).map_or_else(|| pool_group(name), |pool| pool.role.to_string())]
        }
    }
}

impl Firewall {
    /// `more` is a flow that the cloud's load balancer needs. It is added after the blueprint's flows.
    pub fn new(blueprint: &Blueprint, more: Option<Flow>) -> Self {
        let spec = blueprint.spec();
        let mut firewall = Self { groups: BTreeSet::from_iter(groups_for(spec, &NodeScope::All)), rules: Vec::new() };
        if spec.firewall.enabled {
            for flow in blueprint.flows().iter().chain(&more) {
                firewall.add(spec, flow);
            }
        } else {
            let from = FlowSource::Range(Ipv4Net::default());
            let reasons = vec!["firewall.enabled is false".to_owned()];
            firewall.add(spec, &Flow { from, to: NodeScope::All, protocol: None, ports: None, reasons });
        }
        for group in &firewall.groups {
            let egress =
                ["IPv4", "IPv6"].map(|family| SecurityGroupRule::open(group, "egress", family, "all outgoing traffic"));
            firewall.rules.extend(egress);
        }
        firewall
    }

    fn add(&mut self, spec: &Spec, flow: &Flow) {
        let remotes: Vec<Remote> = match &flow.from {
            FlowSource::Range(range) => vec![Remote::range((*range).into())],
            FlowSource::Nodes(nodes) => {
                groups_for(spec, nodes).into_iter().map(Reference::Own).map(Remote::Group).collect()
            }
        };
        // Neutron's limit for a description.
        let reason: String = flow.reason().chars().take(255).collect();
        for group in groups_for(spec, &flow.to) {
            for remote in &remotes {
                let rule = SecurityGroupRule {
                    protocol: flow.protocol.map(|protocol| protocol.to_string()),
                    ports: flow.ports.map(|ports| (ports.start, ports.end)).filter(|ports| *ports != (1, u16::MAX)),
                    remote: remote.clone(),
                    ..SecurityGroupRule::open(&group, "ingress", "IPv4", &reason)
                };
                if !self.allows(spec, &rule) {
                    self.groups.insert(group.clone());
                    if let Remote::Group(Reference::Own(remote)) = remote {
                        self.groups.insert(remote.clone());
                    }
                    self.rules.push(rule);
                }
            }
        }
    }

    /// Whether an earlier rule allows all of this rule's traffic. The user's rules come late, so one that adds nothing
    /// changes nothing.
    fn allows(&self, spec: &Spec, rule: &SecurityGroupRule) -> bool {
        let with_role = |group: &str| {
            let pool = spec.pools.iter().find(|pool| pool_group(&pool.name) == group);
            [group.to_owned(), pool.map_or_else(|| group.to_owned(), |pool| pool.role.to_string())]
        };
        let remotes = match &rule.remote {
            Remote::Group(Reference::Own(group)) => with_role(group).map(Reference::Own).map(Remote::Group).to_vec(),
            other => vec![other.clone()],
        };
        with_role(&rule.group).into_iter().any(|group| {
            remotes.iter().any(|remote| {
                let wider = SecurityGroupRule { group: group.clone(), remote: remote.clone(), ..rule.clone() };
                self.rules.iter().any(|earlier| covers(earlier, &wider))
            })
        })
    }

    pub fn groups_of(&self, pool: &Pool) -> Vec<String> {
        [pool.role.to_string(), pool_group(&pool.name)].into_iter().filter(|name| self.groups.contains(name)).collect()
    }
}

/// Whether `rule` allows all the traffic that `other` does.
fn covers(rule: &SecurityGroupRule, other: &SecurityGroupRule) -> bool {
    let is_alike =
        (&rule.group, &rule.direction, &rule.ethertype) == (&other.group, &other.direction, &other.ethertype);
    let has_remote = match (&rule.remote, &other.remote) {
        (Remote::Anywhere, Remote::Range(_)) => true,
        (Remote::Range(own), Remote::Range(theirs)) => own.contains(theirs),
        (own, theirs) => own == theirs,
    };
    let has_ports = |(first, last)| other.ports.is_some_and(|theirs| first <= theirs.0 && theirs.1 <= last);
    let has_traffic = rule.protocol.is_none() || rule.protocol == other.protocol && rule.ports.is_none_or(has_ports);
    is_alike && has_remote && has_traffic
}
