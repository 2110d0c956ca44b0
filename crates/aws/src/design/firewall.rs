//! The flows as security groups. A machine is in one for all nodes, one for its role and one for its pool.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::{PreExisting, ResourceKind, firewall_group_name};
use keelyard_model::{Flow, FlowSource, NodeScope, ports};
use keelyard_spec::{Pool, Protocol, Role};

use super::{Designer, MAX_NAME_LENGTH};
use crate::kinds::load_balancer::{INTERNAL, PUBLIC};
use crate::kinds::route_table::ANYWHERE;
use crate::kinds::security_group::CONTROLLERS;
use crate::kinds::security_group_rule::ANY_PROTOCOL;
use crate::kinds::{RulePeer, SecurityGroup, SecurityGroupRule};

/// How many of keelyard's groups a machine is in.
pub const OWN_SECURITY_GROUPS: usize = 4;

/// A pool's security groups do not depend on the rules, so that a new rule rolls no pool.
fn groups_of(pool: &Pool) -> BTreeSet<String> {
    let own: [String; OWN_SECURITY_GROUPS] = [
        firewall_group_name(&NodeScope::All),
        firewall_group_name(&NodeScope::Role(pool.role)),
        firewall_group_name(&NodeScope::Pool(pool.name.clone())),
        CONTROLLERS.to_owned(),
    ];
    own.into()
}

pub fn group_of_balancer(balancer: &str) -> String {
    format!("balancer-{balancer}")
}

/// AWS allows only these characters in a description, and at most 255 of them.
fn description(text: &str) -> String {
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || " ._-:/()#,@[]+=&;{}!$*".contains(*c);
    text.chars().filter(is_allowed).take(255).collect()
}

fn allow_all(group: String, outbound: bool, reason: &str) -> SecurityGroupRule {
    let protocol = ANY_PROTOCOL.to_owned();
    let peer = RulePeer::Range(ANYWHERE.to_owned());
    SecurityGroupRule { group, outbound, protocol, ports: None, peer, description: description(reason) }
}

fn tcp(group: String, port: u16, peer: RulePeer, reason: &str) -> SecurityGroupRule {
    SecurityGroupRule {
        protocol: "tcp".to_owned(),
        ports: Some((port.into(), port.into())),
        peer,
        ..allow_all(group, false, reason)
    }
}

fn rule(flow: &Flow) -> SecurityGroupRule {
    let (protocol, ports) = match flow.protocol {
        None => (ANY_PROTOCOL.to_owned(), None),
        Some(Protocol::Icmp) => ("icmp".to_owned(), None),
        Some(protocol @ (Protocol::Tcp | Protocol::Udp)) => {
            let (first, last) = flow.ports.map_or((0, u16::MAX), |ports| (ports.start, ports.end));
            (protocol.to_string(), Some((first.into(), last.into())))
        }
        // AWS takes ports for no other protocol.
        Some(other) => (other.number().to_string(), None),
    };
    let peer = match &flow.from {
        FlowSource::Nodes(nodes) => RulePeer::Group(firewall_group_name(nodes)),
        FlowSource::Range(range) => RulePeer::Range(range.to_string()),
    };
    SecurityGroupRule { protocol, ports, peer, ..allow_all(firewall_group_name(&flow.to), false, &flow.reason()) }
}

impl Designer<'_> {
    /// keelyard's groups for the pool's machines, and the user's.
    pub(super) fn security_groups_of(&self, pool: &Pool) -> BTreeSet<String> {
        let mut groups = groups_of(pool);
        groups.extend(self.settings.security_groups.of(pool.role).iter().cloned());
        groups
    }

    pub(super) fn firewall(&mut self) {
        let pre_existing = &self.settings.security_groups;
        for id in BTreeSet::from_iter(pre_existing.control_plane.iter().chain(&pre_existing.workers)) {
            self.add(PreExisting::new::<SecurityGroup>(id));
        }
        let spec = self.design.spec();
        let mut rules = Vec::new();
        let mut groups: BTreeSet<String> = spec.pools.iter().flat_map(groups_of).collect();
        groups.extend(Role::ALL.iter().map(|role| firewall_group_name(&NodeScope::Role(*role))));
        if spec.firewall.enabled {
            rules.extend(self.design.blueprint.flows().iter().map(rule));
        } else {
            rules.push(allow_all(firewall_group_name(&NodeScope::All), false, "firewall.enabled is false"));
        }
        for balancer in self.balancer_names() {
            groups.insert(group_of_balancer(balancer));
            rules.extend(self.balancer_rules(balancer));
        }
        for name in groups {
            let (tags, purpose) = match name.as_str() {
                CONTROLLERS => (self.for_controllers(self.tags(&name, None)), "Rules that Kubernetes controllers add"),
                _ => {
                    // AWS gives every new group this rule.
                    rules.push(allow_all(name.clone(), true, ""));
                    (self.tags(&name, None), "Rules that keelyard derives")
                }
            };
            let name = self.names.of(&name, MAX_NAME_LENGTH);
            let description = purpose.to_owned();
            self.add(SecurityGroup { name, description, vpc: self.vpc(), tags });
        }
        // Two flows may be the same rule to AWS. The first of them is kept.
        let unique = BTreeMap::from_iter(rules.into_iter().rev().map(|rule| (rule.name(), rule)));
        for rule in unique.into_values() {
            self.add(rule);
        }
    }

    /// The rules for traffic to a load balancer, and from it to the control plane, which its health checks need too.
    fn balancer_rules(&self, balancer: &str) -> Vec<SecurityGroupRule> {
        let own = group_of_balancer(balancer);
        let api = ports::API_SERVER.port;
        let to_control_plane = |port, reason| {
            tcp(firewall_group_name(&NodeScope::Role(Role::ControlPlane)), port, RulePeer::Group(own.clone()), reason)
        };
        let mut rules = vec![to_control_plane(api, "the API, through its load balancer")];
        if balancer == PUBLIC || self.settings.common.private_api {
            let users = self.design.spec().firewall.api_access.iter().map(|range| RulePeer::Range(range.to_string()));
            rules.extend(users.map(|peer| tcp(own.clone(), api, peer, "the API, by firewall.apiAccess")));
        }
        if balancer == INTERNAL {
            rules.push(to_control_plane(ports::JOIN.port, "workers that join, through the load balancer"));
            for listener in [ports::API_SERVER, ports::JOIN] {
                rules.push(tcp(
                    own.clone(),
                    listener.port,
                    RulePeer::Group(firewall_group_name(&NodeScope::All)),
                    listener.purpose,
                ));
            }
        }
        rules
    }
}
