//! The hosts that take part in the connectivity check.

use keelyard_provider::{NodeEndpoint, ProviderConfig};

use crate::facts::HostFacts;
use crate::observation::HostObservation;

/// A reachable host of the spec that no other cluster has claimed.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub place: &'a NodeEndpoint,
    pub facts: &'a HostFacts,
    /// The SSH route to the host, as messages show it.
    pub route: &'a str,
    /// Whether state does not record the host yet. Only a new host can be rejected.
    pub is_new: bool,
}

impl<'a> Peer<'a> {
    /// `places` and `observations` must both list the spec's nodes, in the spec's order.
    pub fn all(cluster: &ProviderConfig, places: &'a [NodeEndpoint], observations: &'a [HostObservation]) -> Vec<Self> {
        let mut peers = Vec::new();
        for (place, observation) in places.iter().zip(observations) {
            let Ok(facts) = &observation.facts else { continue };
            if facts.owner.as_ref().is_some_and(|owner| *owner != cluster.id) {
                continue;
            }
            let is_new = cluster.known_nodes.iter().all(|known| known.node.name != place.node.name);
            peers.push(Self { place, facts, route: &observation.route, is_new });
        }
        peers
    }

    pub fn name(&self) -> &'a str {
        &self.place.node.name
    }
}
