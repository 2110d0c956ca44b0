//! A node's firewall, as a script for `nft -f`.
//!
//! Every node that a connection crosses filters it by its real source and its final destination:
//!
//! - `prerouting` drops forged pod addresses, and outsiders' packets for pod and Service addresses.
//! - `input` and `forward` run after kube-proxy has rewritten the destination, and before anything is masqueraded.
//!   They check the port that the client asked for (chain `asked`), and the node and port that the connection ends at
//!   (chains `to_*`). Each node therefore holds every pool's rules, and nobody gains a node's access by being forwarded
//!   through it.
//!
//! The table has no named set and no map. Once nft 1.1.3 has created one, nft 1.0.6 crashes on reading the ruleset, and
//! that is the version in many official kube-proxy images.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::Ipv4Addr;

use ipnet::{Ipv4Net, Ipv4Subnets};
use keelyard_spec::{Protocol, ProviderKind, Role};

use crate::catalog::{Addressing, PodNetwork};
use crate::{Blueprint, ClusterFacts, ClusterNode, Flow, FlowSource, NodeScope};

/// The table's family and name.
pub const TABLE: &str = "inet keelyard";

/// The script that removes the table, whether or not it exists.
pub fn removal() -> String {
    format!("table {TABLE} {{}}\ndelete table {TABLE}\n")
}

/// The script that gives `node` its table in one transaction, or removes the table when the firewall is off.
pub fn nftables(blueprint: &Blueprint, facts: &ClusterFacts, node: &ClusterNode) -> String {
    if !blueprint.spec().firewall.enabled {
        return removal();
    }
    let table = NftTable::new(blueprint, facts, node);
    let mut chains = table.destinations();
    chains.extend([table.original_port_chain(), table.prerouting(), table.input(), table.forward()]);
    format!("{}{}table {TABLE} {{\n{}}}\n", table.variables(), removal(), chains.concat())
}

/// A managed or an unmanaged node.
struct FirewallNode<'a> {
    /// Empty for an unmanaged node.
    pool: &'a str,
    role: Role,
    address: Ipv4Addr,
    /// The node's pod range, if the CNI allocates its pods' addresses from it.
    pods: Option<Ipv4Net>,
    ssh_ports: &'a [u16],
}

struct NftTable<'a> {
    blueprint: &'a Blueprint,
    node: &'a ClusterNode,
    network: Option<&'static PodNetwork>,
    pod_cidr: Ipv4Net,
    /// The addresses for Services of type LoadBalancer.
    load_balancer_ranges: Vec<Ipv4Net>,
    /// The first is the node that the table is for.
    nodes: Vec<FirewallNode<'a>>,
    /// Variables and chains are named by number, so that no name of the user's reaches nft.
    source_numbers: BTreeMap<&'a FlowSource, usize>,
    chain_numbers: BTreeMap<(&'a str, Role), usize>,
}

impl<'a> NftTable<'a> {
    fn new(blueprint: &'a Blueprint, facts: &'a ClusterFacts, node: &'a ClusterNode) -> Self {
        let network = blueprint.running_network();
        let has_ranges = blueprint.knows_pod_ranges();
        let others = facts.nodes.iter().filter(|other| other.name != node.name);
        let nodes = std::iter::once(node).chain(others).map(|node| FirewallNode {
            pool: &node.pool,
            role: node.role,
            address: node.address,
            pods: has_ranges.then_some(node.pod_range),
            ssh_ports: &node.ssh_ports,
        });
        let unmanaged = facts.unmanaged_nodes.iter().map(|node| FirewallNode {
            pool: "",
            role: Role::Worker,
            address: node.address,
            pods: if has_ranges { node.pod_range } else { None },
            ssh_ports: &[],
        });
        let nodes: Vec<FirewallNode> = nodes.chain(unmanaged).collect();
        let load_balancer_ranges = blueprint.load_balancer_addresses(facts);
        Self {
            load_balancer_ranges: load_balancer_ranges
                .iter()
                .flat_map(|range| Ipv4Subnets::new(range.first, range.last, 0))
                .collect(),
            source_numbers: numbered(blueprint.flows().iter().map(|flow| &flow.from)),
            chain_numbers: numbered(nodes.iter().map(|node| (node.pool, node.role))),
            pod_cidr: blueprint.spec().network.pod_cidr,
            blueprint,
            node,
            network,
            nodes,
        }
    }

    /// The lists of addresses. nft makes an anonymous set of one wherever a rule uses it.
    fn variables(&self) -> String {
        let cluster: Vec<Ipv4Net> = self.nodes.iter().map(|node| node.address.into()).chain([self.pod_cidr]).collect();
        let mut variables = define("cluster", &cluster) + &define("balanced", &self.load_balancer_ranges);
        for (source, number) in self.source_numbers.iter().filter(|(source, _)| fixed_source(source).is_none()) {
            variables += &define(&format!("from_{number}"), &self.ranges_of(source));
        }
        variables
    }

    /// The addresses of a flow's source. There are none for a pool that has no nodes.
    fn ranges_of(&self, source: &FlowSource) -> Vec<Ipv4Net> {
        let mut ranges: Vec<Ipv4Net> = Vec::new();
        for node in self.nodes.iter().filter(|node| is_source(node, source)) {
            if let Some(pod_range) = node.pods {
                ranges.push(pod_range);
            }
            ranges.push(node.address.into());
        }
        if let FlowSource::Range(range) = source {
            ranges.push(*range);
        }
        ranges
    }

    /// One chain for each pool, which returns if a flow lets the packet reach that pool's nodes.
    fn destinations(&self) -> Vec<String> {
        let mut chains = Vec::new();
        for (&(pool, role), number) in &self.chain_numbers {
            let mut rules = Vec::new();
            // A pod that could write to the tunnel could put any source address in the inner packet.
            if let Some(tunnel) = self.blueprint.tunnel() {
                rules.push(format!("ip saddr {} udp dport {} drop", self.pod_cidr, tunnel.port));
            }
            rules.extend(self.allow_rules(pool, role, "th dport"));
            chains.push(block(&format!("chain to_{number}"), rules));
        }
        chains
    }

    /// A chain that returns if a flow opens the original destination port, before a NodePort or hostPort was rewritten.
    fn original_port_chain(&self) -> String {
        block("chain asked", self.allow_rules(&self.node.pool, self.node.role, "ct original proto-dst"))
    }

    fn allow_rules(&self, pool: &str, role: Role, port: &str) -> Vec<String> {
        let mut rules = Vec::new();
        for flow in self.blueprint.flows().iter().filter(|flow| flow.to.includes(pool, role)) {
            let ending = format!("{}return comment \"{}\"", traffic(flow, port), comment(&flow.reason()));
            rules.extend(self.sources(&flow.from).into_iter().map(|source| format!("{source} {ending}")));
        }
        rules.push("counter drop".to_owned());
        rules
    }

    fn sources(&self, source: &FlowSource) -> Vec<String> {
        if let Some(source) = fixed_source(source) {
            return vec![source.to_owned()];
        }
        let mut sources = Vec::new();
        if matches!(source, FlowSource::Range(_)) || self.nodes.iter().any(|node| is_source(node, source)) {
            sources.push(format!("ip saddr $from_{}", self.source_numbers[source]));
        }
        // With a CNI whose addresses do not identify a node, the node still recognizes its own pods by their devices.
        if let Some(network) = self.network.filter(|network| network.addressing == Addressing::Opaque)
            && is_source(&self.nodes[0], source)
        {
            sources.push(format!("iifname \"{}\" ip saddr {}", network.pod_device, self.pod_cidr));
        }
        sources
    }

    fn prerouting(&self) -> String {
        let pod_cidr = self.pod_cidr;
        let own_pods = self.node.pod_range;
        let mut rules = vec![hook("prerouting", "dstnat - 10"), "iif \"lo\" accept".to_owned()];
        if let Some(network) = self.network.filter(|network| network.addressing == Addressing::Bridge) {
            rules.push(format!("iifname \"{}\" ip saddr != {own_pods} counter drop", network.pod_device));
        }
        // A pod's reply to another node's own address arrives over the nodes' network, not through the tunnel.
        rules.push(ESTABLISHED.to_owned());
        if let Some(network) = self.network {
            let devices = network.tunnel_devices.iter().chain([&network.pod_device]);
            let elsewhere: String = devices.map(|device| format!("iifname != \"{device}\" ")).collect();
            rules.push(format!("ip saddr {pod_cidr} {elsewhere}counter drop"));
        }
        for inside in [pod_cidr, self.blueprint.spec().network.service_cidr] {
            rules.push(format!("ip daddr {inside} ip saddr != $cluster counter drop"));
        }
        block("chain prerouting", rules)
    }

    fn input(&self) -> String {
        let mut rules = vec![hook("input", "filter"), "iif \"lo\" accept".to_owned(), ESTABLISHED.to_owned()];
        let ssh = self.ssh_ports(&self.nodes[0]);
        if !ssh.is_empty() {
            rules.push(format!("tcp dport {} accept comment \"SSH, over IPv6 too\"", braced(ssh)));
        }
        if let Some(network) = self.network {
            rules.push(format!("iifname \"{}\" meta nfproto ipv6 drop", network.pod_device));
            if let Some((mask, value)) = network.proxy_mark {
                rules.push(format!("meta mark & {mask:#x} == {value:#x} accept comment \"to the CNI's own proxy\""));
            }
        }
        if let Some(tunnel) = self.blueprint.tunnel() {
            // The sending node could not tell that a pod's packet to any other address was meant for this tunnel.
            rules.push(format!("ip daddr != {} udp dport {} counter drop", self.node.address, tunnel.port));
        }
        rules.extend(LINK_MAINTENANCE.map(str::to_owned));
        rules.push(self.node_port_check());
        rules.push(format!("jump to_{}", self.chain_numbers[&(self.node.pool.as_str(), self.node.role)]));
        block("chain input", rules)
    }

    /// Filters only traffic that ends at a pod or a node, or came in by a NodePort. The host's other forwarding is left
    /// alone.
    fn forward(&self) -> String {
        let mut rules = vec![hook("forward", "filter"), ESTABLISHED.to_owned()];
        let others = &self.nodes[1..];
        let mut ssh: BTreeSet<String> = BTreeSet::new();
        for node in others {
            for port in self.ssh_ports(node) {
                ssh.insert(format!("{} . {port}", node.address));
            }
        }
        if !ssh.is_empty() {
            rules.push(format!("ip daddr . tcp dport {} accept comment \"SSH to another host\"", braced(ssh)));
        }
        rules.push(self.node_port_check());
        // Inside the cluster every Service address is open, so only connections to a node's own ports are checked.
        rules.push("ct status dnat ip daddr $cluster ct original ip daddr $cluster jump asked".to_owned());
        let from_outside = "ct status dnat ip daddr $cluster ip saddr != $cluster";
        if self.load_balancer_ranges.is_empty() {
            rules.push(format!("{from_outside} jump asked"));
        } else {
            // kube-proxy rewrites exactly the addresses and ports that Services have, so no list of them is kept here.
            rules.push(format!("{from_outside} ct original ip daddr != $balanced jump asked"));
            rules.push("ip daddr $balanced counter drop comment \"no Service has this address and port\"".to_owned());
        }
        if self.network.is_none() {
            // Without a known CNI this node cannot recognize its own pods, so their traffic is filtered where it
            // arrives.
            rules.push(format!("ip saddr {} ct original ip daddr != {} accept", self.pod_cidr, self.node.address));
        }
        let mut targets: BTreeMap<usize, BTreeSet<Ipv4Addr>> = BTreeMap::new();
        for node in others {
            let chain = self.chain_numbers[&(node.pool, node.role)];
            targets.entry(chain).or_default().extend(self.addresses(node));
        }
        for (chain, addresses) in targets {
            rules.push(format!("ip daddr {} jump to_{chain}", braced(addresses)));
        }
        block("chain forward", rules)
    }

    fn node_port_check(&self) -> String {
        let address = self.node.address;
        let ports = self.blueprint.node_ports();
        let checks = format!("ct original ip daddr {address} meta l4proto {{ tcp, udp, sctp }}");
        format!("ct status dnat {checks} ct original proto-dst {ports} jump asked")
    }

    /// The node's own addresses: those of its tunnel and its bridge, if it has them, and its node address.
    fn addresses(&self, node: &FirewallNode) -> Vec<Ipv4Addr> {
        let is_bridged = self.network.is_some_and(|network| network.addressing == Addressing::Bridge);
        let mut addresses = Vec::new();
        if is_bridged && let Some(range) = node.pods {
            let tunnel = u32::from(range.network());
            addresses.extend([tunnel, tunnel.saturating_add(1)].map(Ipv4Addr::from));
        }
        addresses.push(node.address);
        addresses
    }

    fn ssh_ports(&self, node: &FirewallNode) -> BTreeSet<u16> {
        let spec = self.blueprint.spec();
        let mut ports: BTreeSet<u16> = node.ssh_ports.iter().copied().collect();
        if spec.provider.kind() == ProviderKind::Hosts
            && let Some(pool) = spec.pool(node.pool)
        {
            ports.extend(self.blueprint.ssh_ports(pool));
        }
        ports
    }
}

const ESTABLISHED: &str = "ct state established,related accept";

/// What a node needs in order to keep its addresses. ICMP errors are `related`, and pass already.
const LINK_MAINTENANCE: [&str; 4] = [
    "meta nfproto ipv4 udp sport 67 udp dport 68 accept comment \"DHCP\"",
    "ip6 saddr fe80::/10 udp sport 547 udp dport 546 accept comment \"DHCPv6\"",
    "icmpv6 type { mld-listener-query, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert } accept",
    "ip protocol igmp accept",
];

fn is_source(node: &FirewallNode, source: &FlowSource) -> bool {
    match source {
        FlowSource::Nodes(nodes) => nodes.includes(node.pool, node.role),
        FlowSource::Range(range) => range.contains(&node.address),
    }
}

/// The match for a flow's source that needs no variable of its own.
fn fixed_source(source: &FlowSource) -> Option<&'static str> {
    match source {
        FlowSource::Nodes(NodeScope::All) => Some("ip saddr $cluster"),
        FlowSource::Range(range) if range.prefix_len() == 0 => Some("meta nfproto ipv4"),
        _ => None,
    }
}

fn traffic(flow: &Flow, port: &str) -> String {
    // IP in IP is given by number, because nft looks its name up in a file that an image may lack.
    let name = |protocol: Protocol| match protocol {
        Protocol::Ipip => protocol.number().to_string(),
        _ => protocol.to_string(),
    };
    let protocol = flow.protocol.map(|protocol| format!("meta l4proto {} ", name(protocol)));
    let ports = flow.ports.map(|ports| format!("{port} {ports} "));
    protocol.unwrap_or_default() + &ports.unwrap_or_default()
}

/// nft has no way to escape a character in a comment, and takes 128 bytes at most.
fn comment(text: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || " ,.:;'/-_".contains(character);
    text.chars().take(128).map(|character| if is_plain(character) { character } else { '_' }).collect()
}

fn numbered<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    items.collect::<BTreeSet<_>>().into_iter().zip(0..).collect()
}

fn hook(name: &str, priority: &str) -> String {
    format!("type filter hook {name} priority {priority}; policy accept;")
}

/// nft has no way to write an empty anonymous set, so an empty list gets no variable.
fn define(name: &str, ranges: &[Ipv4Net]) -> String {
    if ranges.is_empty() {
        return String::new();
    }
    format!("define {name} = {}\n", braced(Ipv4Net::aggregate(&ranges.to_vec())))
}

fn braced(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{{ {} }}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn block(head: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| format!("    {line}\n")).collect();
    format!("  {head} {{\n{body}  }}\n")
}
