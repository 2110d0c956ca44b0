//! Translates the blueprint's flows to one host into ufw or firewalld commands.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_model::{Blueprint, Flow, FlowSource, ports};
use keelyard_provider::NodeEndpoint;
use keelyard_spec::{Cni, Ipv4Net, PortRange, Protocol};

use super::peer::Peer;
use crate::host_firewall::{FirewallKind, HostFirewall};

/// A rule of ufw takes 15 port numbers, and a range counts as two.
const PORTS_IN_UFW_RULE: usize = 7;
const EVERY_PORT: PortRange = PortRange::new(1, u16::MAX);

/// The ports to open, by source and protocol. `None` means every protocol.
type AllowedPorts = BTreeMap<(Ipv4Net, Option<Protocol>), BTreeSet<PortRange>>;

pub fn allow_flows(
    blueprint: &Blueprint,
    places: &[NodeEndpoint],
    host: &Peer,
    firewall: &HostFirewall,
) -> Vec<String> {
    let allowed_ports = allowed_ports(blueprint, places, host.place);
    let network = &blueprint.spec().network;
    let commands = match firewall.kind {
        FirewallKind::Ufw => ufw(&allowed_ports, network.pod_cidr, network.cni),
        FirewallKind::Firewalld => {
            let link = host.facts.addresses.iter().find(|(address, _)| *address == host.place.address);
            firewalld(&allowed_ports, network.pod_cidr, link.and_then(|(_, link)| firewall.zone_of(link)))
        }
    };
    commands.into_iter().map(|command| format!("sudo {command}")).collect()
}

fn allowed_ports(blueprint: &Blueprint, places: &[NodeEndpoint], host: &NodeEndpoint) -> AllowedPorts {
    let mut allowed_ports = AllowedPorts::new();
    for flow in blueprint.flows().iter().filter(|flow| flow.to.includes(&host.node.pool, host.node.role)) {
        // Both firewalls let ICMP echo in by default, and ufw has no rules for the other protocols.
        if !matches!(flow.protocol, None | Some(Protocol::Tcp | Protocol::Udp)) || is_ssh(flow, host) {
            continue;
        }
        let mut sources = Vec::new();
        match &flow.from {
            FlowSource::Range(range) => sources.push(*range),
            FlowSource::Nodes(nodes) => {
                let is_sender =
                    |place: &&NodeEndpoint| *place != host && nodes.includes(&place.node.pool, place.node.role);
                sources.extend(places.iter().filter(is_sender).map(|place| Ipv4Net::from(place.address)));
                if !is_for_nodes_only(blueprint, flow) {
                    sources.push(blueprint.spec().network.pod_cidr);
                }
            }
        }
        for source in sources {
            allowed_ports.entry((source, flow.protocol)).or_default().insert(flow.ports.unwrap_or(EVERY_PORT));
        }
    }
    allowed_ports
}

/// keelyard has logged in, so SSH is as open as it needs to be.
fn is_ssh(flow: &Flow, host: &NodeEndpoint) -> bool {
    let mut ssh_ports = host.ssh_ports.iter().copied().chain([ports::SSH.port]);
    let is_from_outside = matches!(flow.from, FlowSource::Range(_));
    is_from_outside && ssh_ports.any(|port| flow.ports == Some(PortRange::single(port)))
}

/// A rule for the pod range applies to every pod of the cluster, so it leaves out what no pod needs.
fn is_for_nodes_only(blueprint: &Blueprint, flow: &Flow) -> bool {
    let listeners = [ports::ETCD_CLIENT, ports::ETCD_PEER, ports::LOAD_BALANCER_HEARTBEATS, ports::API_VIP_HEARTBEATS];
    let mut listeners = listeners.into_iter().chain(blueprint.tunnel());
    listeners.any(|one| flow.protocol == Some(one.protocol) && flow.ports == Some(PortRange::single(one.port)))
}

fn ufw(allowed_ports: &AllowedPorts, pods: Ipv4Net, cni: Cni) -> Vec<String> {
    let mut commands = Vec::new();
    for ((source, protocol), ports) in allowed_ports {
        let source = address_or_range(*source);
        let Some(protocol) = protocol else {
            commands.push(format!("ufw allow from {source}"));
            continue;
        };
        let ports: Vec<_> = ports.iter().map(|ports| ports.to_string().replace('-', ":")).collect();
        for ports in ports.chunks(PORTS_IN_UFW_RULE) {
            commands.push(format!("ufw allow proto {protocol} from {source} to any port {}", ports.join(",")));
        }
    }
    // keelyard-netfilter.service lets pods' traffic through the FORWARD chain, but has run only with `builtin`.
    if cni != Cni::Builtin {
        commands.push(format!("ufw route allow from {pods}"));
        commands.push(format!("ufw route allow to {pods}"));
    }
    commands
}

/// Without a zone, the rules go to the default one, which holds every link that has no other.
fn firewalld(allowed_ports: &AllowedPorts, pods: Ipv4Net, zone: Option<&str>) -> Vec<String> {
    let zone = zone.map(|zone| format!(" --zone={zone}")).unwrap_or_default();
    let mut commands = Vec::new();
    for ((source, protocol), ports) in allowed_ports.iter().filter(|((source, _), _)| *source != pods) {
        let rule = format!("rule family=ipv4 source address={}", address_or_range(*source));
        let rules: Vec<_> = match protocol {
            None => vec![rule],
            Some(protocol) => {
                ports.iter().map(|ports| format!("{rule} port port={ports} protocol={protocol}")).collect()
            }
        };
        commands
            .extend(rules.iter().map(|rule| format!("firewall-cmd --permanent{zone} --add-rich-rule='{rule} accept'")));
    }
    // firewalld also rejects forwarded traffic, in a table of its own. This zone lets pods' traffic both in and
    // through.
    commands.push(format!("firewall-cmd --permanent --zone=trusted --add-source={pods}"));
    commands.push("firewall-cmd --reload".to_owned());
    commands
}

fn address_or_range(source: Ipv4Net) -> String {
    if source.prefix_len() == 32 { source.addr().to_string() } else { source.to_string() }
}
