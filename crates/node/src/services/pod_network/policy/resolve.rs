//! Turns selectors and named ports into the addresses and numbers that this node's pods may use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::attachments::Attachment;
use super::objects::{Direction, IpBlock, Namespace, NetworkPolicy, Pod, PolicyPeer, Port, Protocol, Rule};
use super::ranges::{Ranges, one_address, whole_network};
use crate::services::pod_network::settings::Peer;

/// The API's objects, as one node sees them.
#[derive(Clone, Copy)]
pub struct ClusterObjects<'a> {
    pub policies: &'a [NetworkPolicy],
    pub pods: &'a [Pod],
    pub namespaces: &'a [Namespace],
    pub other_nodes: &'a [Peer],
    pub own_range: Ipv4Net,
}

/// All that this node's pods may do.
#[derive(Debug, Default, PartialEq)]
pub struct Permissions {
    /// The bridge port of each pod that is known. Any other pod may do nothing.
    pub devices: BTreeMap<Ipv4Addr, String>,
    /// Addresses that another Pod's status still names. Other nodes would grant them that Pod's access.
    pub contested: BTreeSet<Ipv4Addr>,
    pub ingress: Allowed,
    pub egress: Allowed,
}

/// What is allowed in one direction.
#[derive(Debug, Default, PartialEq)]
pub struct Allowed {
    /// The pods that no policy isolates.
    pub unrestricted: BTreeSet<Ipv4Addr>,
    /// Each allow rule, with the pods that it applies to.
    pub allow_rules: BTreeMap<AllowRule, BTreeSet<Ipv4Addr>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllowRule {
    pub peers: Ranges,
    /// `None` matches all traffic, of any protocol.
    pub ports: Option<(Protocol, Ranges)>,
}

impl Permissions {
    /// Lets the pods that are attached now do anything, and later ones nothing.
    pub fn for_present_pods(attachments: &[Attachment]) -> Self {
        let unrestricted = || Allowed {
            unrestricted: attachments.iter().map(|attachment| attachment.address).collect(),
            allow_rules: BTreeMap::new(),
        };
        Self {
            devices: attachments.iter().map(|attachment| (attachment.address, attachment.device.clone())).collect(),
            contested: BTreeSet::new(),
            ingress: unrestricted(),
            egress: unrestricted(),
        }
    }
}

impl Allowed {
    fn allow(&mut self, pods: impl IntoIterator<Item = Ipv4Addr>, peers: Ranges, ports: Option<(Protocol, Ranges)>) {
        let has_no_port = ports.as_ref().is_some_and(|(_, numbers)| numbers.is_empty());
        if !peers.is_empty() && !has_no_port {
            self.allow_rules.entry(AllowRule { peers, ports }).or_default().extend(pods);
        }
    }
}

pub fn resolve(cluster: ClusterObjects, attachments: &[Attachment]) -> Permissions {
    let claims = claims(cluster.pods);
    let attached = attached_pods(cluster.pods, attachments);

    let mut permissions = Permissions::default();
    let mut local = Vec::new();
    for (attachment, pod) in attached {
        let address = attachment.address;
        permissions.devices.insert(address, attachment.device.clone());
        if claims.get(&address).is_some_and(|pods| pods.iter().any(|other| other.uid != pod.uid)) {
            permissions.contested.insert(address);
        }
        local.push(Endpoint { address, pod });
    }

    let remote = claims.iter().filter_map(|(&address, pods)| match pods.as_slice() {
        &[pod] if !cluster.own_range.contains(&address) => Some(Endpoint { address, pod }),
        _ => None,
    });
    let mut by_namespace: BTreeMap<&str, Vec<Endpoint>> = BTreeMap::new();
    for endpoint in local.iter().copied().chain(remote) {
        by_namespace.entry(&endpoint.pod.namespace).or_default().push(endpoint);
    }

    let mut resolver = Resolver { cluster, local, by_namespace, selected: BTreeMap::new() };
    permissions.ingress = resolver.allowed(Direction::Ingress);
    permissions.egress = resolver.allowed(Direction::Egress);
    permissions
}

/// The pods whose status names each address.
fn claims(pods: &[Pod]) -> BTreeMap<Ipv4Addr, Vec<&Pod>> {
    let mut claims: BTreeMap<Ipv4Addr, Vec<&Pod>> = BTreeMap::new();
    for pod in pods {
        if let Some(address) = pod.address {
            claims.entry(address).or_default().push(pod);
        }
    }
    claims
}

fn attached_pods<'a>(pods: &'a [Pod], attachments: &'a [Attachment]) -> Vec<(&'a Attachment, &'a Pod)> {
    let mirrors = pods.iter().filter_map(|pod| Some(((pod.static_uid.as_deref()?, pod.namespace.as_str()), pod)));
    let ordinary = pods.iter().map(|pod| ((pod.uid.as_str(), pod.namespace.as_str()), pod));
    // A real UID comes last, and so wins over an annotation that repeats it.
    let mut by_uid = BTreeMap::new();
    by_uid.extend(mirrors.chain(ordinary));
    let find = |attachment: &'a Attachment| {
        let pod = by_uid.get(&(attachment.pod_uid.as_str(), attachment.pod_namespace.as_str()))?;
        Some((attachment, *pod))
    };
    attachments.iter().filter_map(find).collect()
}

#[derive(Clone, Copy)]
struct Endpoint<'a> {
    address: Ipv4Addr,
    pod: &'a Pod,
}

struct Resolver<'a> {
    cluster: ClusterObjects<'a>,
    local: Vec<Endpoint<'a>>,
    /// The pods of every node.
    by_namespace: BTreeMap<&'a str, Vec<Endpoint<'a>>>,
    /// The addresses of each peer that has been resolved, by the namespace of its policy.
    selected: BTreeMap<(&'a str, &'a PolicyPeer), Ranges>,
}

impl<'a> Resolver<'a> {
    fn allowed(&mut self, direction: Direction) -> Allowed {
        let unrestricted = self.local.iter().map(|endpoint| endpoint.address).collect();
        let mut allowed = Allowed { unrestricted, allow_rules: BTreeMap::new() };
        for policy in self.cluster.policies {
            let Some(rules) = policy.spec.rules(direction) else { continue };
            let namespace = policy.metadata.namespace.as_str();
            let is_selected = |endpoint: &Endpoint| {
                endpoint.pod.namespace == namespace && policy.spec.pod_selector.matches(&endpoint.pod.labels)
            };
            let subjects: Vec<_> = self.local.iter().copied().filter(is_selected).collect();
            if subjects.is_empty() {
                continue;
            }
            for subject in &subjects {
                allowed.unrestricted.remove(&subject.address);
            }
            for rule in rules {
                let peers = self.peers(namespace, rule);
                allow_numbered_ports(&mut allowed, &subjects, &peers, rule);
                self.allow_named_ports(&mut allowed, direction, &subjects, &peers, rule);
            }
        }
        allowed
    }

    /// A name is looked up in the pod that receives the connection, so it may mean another number in each.
    fn allow_named_ports(
        &self,
        allowed: &mut Allowed,
        direction: Direction,
        subjects: &[Endpoint<'a>],
        peers: &Ranges,
        rule: &Rule,
    ) {
        for port in &rule.ports {
            let Some(Port::Name(name)) = &port.port else { continue };
            let receivers = match direction {
                Direction::Ingress => subjects.to_vec(),
                Direction::Egress => {
                    let all = self.by_namespace.values().flatten().copied();
                    all.filter(|endpoint| peers.contains(endpoint.address.into())).collect()
                }
            };
            let mut by_number: BTreeMap<u32, Vec<Ipv4Addr>> = BTreeMap::new();
            for receiver in receivers {
                for number in receiver.pod.ports_named(name, port.protocol) {
                    by_number.entry(number.into()).or_default().push(receiver.address);
                }
            }
            for (number, receivers) in by_number {
                let ports = Some((port.protocol, Ranges::from_iter([(number, number)])));
                match direction {
                    Direction::Ingress => allowed.allow(receivers, peers.clone(), ports),
                    Direction::Egress => {
                        allowed.allow(addresses(subjects), receivers.into_iter().map(one_address).collect(), ports);
                    }
                }
            }
        }
    }

    fn peers(&mut self, namespace: &'a str, rule: &'a Rule) -> Ranges {
        if rule.peers.is_empty() {
            return Ranges::everything();
        }
        let mut all = Vec::new();
        for peer in &rule.peers {
            let key = (namespace, peer);
            if !self.selected.contains_key(&key) {
                let addresses = match &peer.ip_block {
                    Some(block) => block_addresses(block, self.cluster.other_nodes).unwrap_or_default(),
                    None => self.pod_addresses(namespace, peer),
                };
                self.selected.insert(key, addresses);
            }
            all.extend(self.selected[&key].iter());
        }
        all.into_iter().collect()
    }

    fn pod_addresses(&self, own_namespace: &str, peer: &PolicyPeer) -> Ranges {
        let namespaces: Vec<&str> = match (&peer.namespace_selector, &peer.pod_selector) {
            (Some(selector), _) => {
                let all = self.cluster.namespaces.iter().map(|namespace| &namespace.metadata);
                let selected = all.filter(|namespace| selector.matches(&namespace.labels));
                selected.map(|namespace| namespace.name.as_str()).collect()
            }
            (None, Some(_)) => vec![own_namespace],
            // A kind of peer that a later Kubernetes has added.
            (None, None) => Vec::new(),
        };
        let is_selected = |endpoint: &&Endpoint| {
            peer.pod_selector.as_ref().is_none_or(|selector| selector.matches(&endpoint.pod.labels))
        };
        let candidates = namespaces.into_iter().filter_map(|name| self.by_namespace.get(name)).flatten();
        candidates.filter(is_selected).map(|endpoint| one_address(endpoint.address)).collect()
    }
}

fn addresses(endpoints: &[Endpoint]) -> Vec<Ipv4Addr> {
    endpoints.iter().map(|endpoint| endpoint.address).collect()
}

fn allow_numbered_ports(allowed: &mut Allowed, subjects: &[Endpoint], peers: &Ranges, rule: &Rule) {
    if rule.ports.is_empty() {
        allowed.allow(addresses(subjects), peers.clone(), None);
    }
    let mut by_protocol: BTreeMap<Protocol, Vec<(u32, u32)>> = BTreeMap::new();
    for port in &rule.ports {
        let (first, last) = match port.port {
            None => (0, u16::MAX),
            Some(Port::Number(number)) => (number, port.end_port.unwrap_or(number)),
            Some(Port::Name(_)) => continue,
        };
        by_protocol.entry(port.protocol).or_default().push((first.into(), last.into()));
    }
    for (protocol, numbers) in by_protocol {
        allowed.allow(addresses(subjects), peers.clone(), Some((protocol, numbers.into_iter().collect())));
    }
}

/// Returns the addresses of an `ipBlock`, or `None` unless all of it is IPv4.
///
/// A node reaches other nodes' pods from its end of the tunnel. That address, and the bridge's which follows it, are in
/// the block exactly if the node's own address is.
fn block_addresses(block: &IpBlock, nodes: &[Peer]) -> Option<Ranges> {
    let parse = |text: &String| text.parse().ok().map(whole_network);
    let excepted: Ranges = block.except.iter().map(parse).collect::<Option<_>>()?;
    let written = Ranges::from_iter([parse(&block.cidr)?]).without(&excepted);

    let aliases = |node: &Peer| {
        let tunnel = u32::from(node.pod_cidr.network());
        (tunnel, tunnel.saturating_add(1))
    };
    let without_aliases = written.without(&nodes.iter().map(aliases).collect());
    let of_included_nodes = nodes.iter().filter(|node| written.contains(node.address.into())).map(aliases);
    Some(without_aliases.iter().chain(of_included_nodes).collect())
}

#[cfg(test)]
mod tests;
