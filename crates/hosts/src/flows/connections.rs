//! Chooses the connections to probe for the blueprint's flows.

use std::collections::BTreeSet;

use keelyard_model::{Blueprint, Flow, FlowSource, NodeScope, ports};
use keelyard_spec::{Protocol, Role};

use super::peer::Peer;

/// One port of one flow, from one host to another.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub from: Peer<'a>,
    pub to: Peer<'a>,
    pub protocol: Protocol,
    pub port: u16,
    pub flow: &'a Flow,
}

impl Connection<'_> {
    /// Formats the port as in `6443/tcp`.
    pub fn port_and_protocol(&self) -> String {
        format!("{}/{}", self.port, self.protocol)
    }

    /// Whether a process on the destination already listens on the port.
    pub fn is_served(&self) -> bool {
        self.to.facts.listeners.iter().any(|listener| {
            let is_on_node_address = listener.address.is_none_or(|address| address == self.to.place.address);
            listener.protocol == self.protocol && listener.port == self.port && is_on_node_address
        })
    }

    /// Whether no cluster can work without it.
    pub fn is_required(&self, blueprint: &Blueprint) -> bool {
        let mut required = vec![ports::API_SERVER];
        required.extend(blueprint.tunnel());
        if self.from.place.node.role == Role::ControlPlane {
            required.extend([ports::ETCD_CLIENT, ports::ETCD_PEER, ports::KUBELET]);
        }
        required.iter().any(|listener| listener.protocol == self.protocol && listener.port == self.port)
    }

    fn can_be_probed(&self) -> bool {
        if self.to.facts.has_keelyard_firewall {
            // keelyard's firewall lets a new node in only after `apply` has updated it.
            return false;
        }
        if self.is_served() {
            // Another process does not report which datagrams it has received.
            return self.protocol == Protocol::Tcp;
        }
        // On a node, a test listener could take the port of a component that is restarting.
        !self.to.facts.is_set_up
    }
}

/// Every connection to or from a host that is not set up yet. The first port of a range stands for all of it.
pub fn to_probe<'a>(blueprint: &'a Blueprint, peers: &[Peer<'a>]) -> Vec<Connection<'a>> {
    let among = |nodes: &NodeScope| -> Vec<Peer<'a>> {
        peers.iter().copied().filter(|peer| nodes.includes(&peer.place.node.pool, peer.place.node.role)).collect()
    };
    let mut seen = BTreeSet::new();
    let mut connections = Vec::new();
    for flow in blueprint.flows() {
        let FlowSource::Nodes(senders) = &flow.from else { continue };
        let Some(protocol @ (Protocol::Tcp | Protocol::Udp)) = flow.protocol else { continue };
        let Some(port) = flow.ports.map(|ports| ports.start) else { continue };
        let destinations = among(&flow.to);
        for from in among(senders) {
            for &to in &destinations {
                let connection = Connection { from, to, protocol, port, flow };
                let are_both_nodes = from.facts.is_set_up && to.facts.is_set_up;
                let is_wanted = !are_both_nodes && from.name() != to.name() && connection.can_be_probed();
                if is_wanted && seen.insert((from.name(), to.name(), protocol, port)) {
                    connections.push(connection);
                }
            }
        }
    }
    connections
}
