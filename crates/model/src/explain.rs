//! What `explain` prints, as rows.

use std::collections::BTreeMap;

use keelyard_spec::Protocol;
use serde::Serialize;

use crate::{Blueprint, FlowSource};

/// A port that is taken on a pool's nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PortRow {
    pub pool: String,
    pub port: u16,
    /// Set when the row is a range, which starts at `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_port: Option<u16>,
    pub protocol: Protocol,
    pub owner: String,
    /// An IP address, or `node` for the node's own.
    pub address: String,
    pub purpose: String,
}

/// One flow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FirewallRow {
    /// A pool, a role, `all nodes` or an address range.
    pub from: String,
    pub to: String,
    /// A protocol, or `all`.
    pub protocol: String,
    /// `5432`, `8000-8010` or `all`.
    pub ports: String,
    pub reason: String,
}

impl Blueprint {
    /// The ledger, by pool and then by port.
    pub fn explain_ports(&self) -> Vec<PortRow> {
        let mut claims: Vec<_> = self.claims().iter().collect();
        claims.sort_by_key(|claim| (claim.ports, claim.protocol));
        let mut rows = vec![Vec::new(); self.pools().len()];
        for claim in claims {
            for &pool in claim.pools.iter() {
                rows[pool].push(PortRow {
                    pool: self.pools()[pool].name.clone(),
                    port: claim.ports.start,
                    last_port: Some(claim.ports.end).filter(|last| *last != claim.ports.start),
                    protocol: claim.protocol,
                    owner: claim.owner.clone(),
                    address: claim.bind.to_string(),
                    purpose: claim.purpose.clone(),
                });
            }
        }
        rows.concat()
    }

    /// The flows. They are listed even when `firewall.enabled` is false, and nothing enforces them.
    pub fn explain_firewall(&self) -> Vec<FirewallRow> {
        let rows = self.flows().iter().map(|flow| FirewallRow {
            from: flow.from.to_string(),
            to: flow.to.to_string(),
            protocol: flow.protocol.map_or("all", Protocol::as_str).to_owned(),
            ports: flow.ports.map_or_else(|| "all".to_owned(), |ports| ports.to_string()),
            reason: flow.reason(),
        });
        rows.collect()
    }

    /// The flows as a Mermaid flowchart, with one arrow for each pair of source and destination.
    pub fn explain_mermaid(&self) -> String {
        let mut numbers: BTreeMap<FlowSource, usize> = BTreeMap::new();
        let mut arrows: BTreeMap<(usize, usize), Vec<String>> = BTreeMap::new();
        let mut text = String::from("flowchart LR\n");
        let mut number_of = |endpoint: FlowSource| {
            if let Some(&number) = numbers.get(&endpoint) {
                return number;
            }
            let number = numbers.len();
            text += &match endpoint {
                FlowSource::Nodes(_) => format!("  n{number}[\"{endpoint}\"]\n"),
                FlowSource::Range(_) => format!("  n{number}([\"{endpoint}\"])\n"),
            };
            numbers.insert(endpoint, number);
            number
        };
        for flow in self.flows() {
            let from = number_of(flow.from.clone());
            let to = number_of(FlowSource::Nodes(flow.to.clone()));
            arrows.entry((from, to)).or_default().push(flow.traffic());
        }
        for ((from, to), traffic) in arrows {
            text += &format!("  n{from} -->|\"{}\"| n{to}\n", traffic.join("<br>"));
        }
        text
    }
}
