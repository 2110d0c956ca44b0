//! Turns the failed connections and the hosts' firewalls into an error or into warnings.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use keelyard_model::Blueprint;
use keelyard_provider::NodeEndpoint;

use super::commands;
use super::connections::Connection;
use super::peer::Peer;
use crate::host_firewall::HostFirewall;

const MAX_SENDERS_SHOWN: usize = 5;

/// Returns the warnings. Fails if a new host lacks a flow without which the cluster cannot work.
pub fn report(
    blueprint: &Blueprint,
    places: &[NodeEndpoint],
    peers: &[Peer],
    closed: &[Connection],
) -> Result<Vec<String>> {
    let mut lines = closed_ports(closed);
    let has_no_known_cause = |connection: &Connection| connection.to.facts.host_firewall.is_none();
    if closed.iter().any(has_no_known_cause) {
        lines.push(
            "open the closed ports on the hosts and in the network between them; \
             `keelyard explain firewall` lists every flow"
                .to_owned(),
        );
    }
    for peer in peers {
        let Some(firewall) = &peer.facts.host_firewall else { continue };
        let Some(reason) = why_rules_are_needed(blueprint, peer, firewall, peers, closed) else { continue };
        let commands = commands::allow_flows(blueprint, places, peer, firewall).join("\n    ");
        let name = peer.name();
        let route = peer.route;
        let kind = firewall.kind;
        lines.push(format!(
            "{name} ({route}): {kind} is active, and {reason}. These commands open the cluster's flows there:\n    \
             {commands}"
        ));
    }

    let is_fatal =
        |connection: &Connection| connection.is_required(blueprint) && (connection.from.is_new || connection.to.is_new);
    ensure!(
        !closed.iter().any(is_fatal),
        "the hosts cannot reach each other, so none was changed:\n  {}",
        lines.join("\n  ")
    );
    Ok(lines)
}

/// One line for each port of each host.
fn closed_ports(closed: &[Connection]) -> Vec<String> {
    let mut by_port = BTreeMap::<_, Vec<&Connection>>::new();
    for connection in closed {
        by_port.entry((connection.to.name(), connection.port, connection.protocol)).or_default().push(connection);
    }
    let line = |connections: Vec<&Connection>| {
        let first = connections[0];
        let named: Vec<_> =
            connections.iter().take(MAX_SENDERS_SHOWN).map(|connection| connection.from.name()).collect();
        let mut senders = named.join(", ");
        if connections.len() > named.len() {
            senders += &format!(" and {} more", connections.len() - named.len());
        }
        let name = first.to.name();
        let address = first.to.place.address;
        let port = first.port_and_protocol();
        format!("{name}: port {port} of {address} cannot be reached from {senders} ({})", first.flow.reason())
    };
    by_port.into_values().map(line).collect()
}

/// Why the host's firewall needs more rules, if it seems to.
fn why_rules_are_needed(
    blueprint: &Blueprint,
    peer: &Peer,
    firewall: &HostFirewall,
    peers: &[Peer],
    closed: &[Connection],
) -> Option<String> {
    if closed.iter().any(|connection| connection.to.name() == peer.name()) {
        return Some("is the likely cause".to_owned());
    }
    // No pod exists yet from which a connection could be probed.
    let pods = blueprint.spec().network.pod_cidr;
    if !firewall.has_rule_for(pods) {
        return Some(format!("has no rule for the pod range {pods}, so pods may not reach the API server or kubelet"));
    }
    // Not every port of a running node can be probed, so look for a rule that admits each new host.
    if !peer.facts.is_set_up {
        return None;
    }
    let mut new_hosts = peers.iter().filter(|other| !other.facts.is_set_up);
    let unknown = new_hosts.find(|other| !firewall.has_rule_for(other.place.address.into()))?;
    Some(format!("has no rule for the new host {}", unknown.name()))
}
