//! A VPC firewall rule for incoming traffic.

use std::collections::BTreeSet;

use keelyard_engine::{Effect, Key};
use keelyard_spec::Protocol;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Compute, Kind, Network};
use crate::home::Home;
use crate::json::{items, name_in, number, text, texts};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Firewall {
    #[serde(skip)]
    pub name: String,
    pub description: String,
    pub network: String,
    pub direction: String,
    pub denies: bool,
    /// Each as gcloud spells it: `tcp:6443`, `udp:30000-32767`, `icmp` or `all`.
    pub traffic: BTreeSet<String>,
    pub source_ranges: BTreeSet<String>,
    pub source_tags: BTreeSet<String>,
    pub target_tags: BTreeSet<String>,
    pub priority: u32,
    pub disabled: bool,
}

impl Firewall {
    pub fn read(item: &Value) -> Self {
        let entries = items(&item["allowed"]).chain(items(&item["denied"]));
        let traffic = entries.flat_map(|entry| {
            let spelt = text(&entry["IPProtocol"]).to_ascii_lowercase();
            let by_number = Protocol::ALL.iter().find(|protocol| protocol.number().to_string() == spelt);
            let protocol = by_number.map_or(spelt, ToString::to_string);
            let ports: Vec<_> = items(&entry["ports"]).map(|ports| format!("{protocol}:{}", text(ports))).collect();
            if ports.is_empty() { vec![protocol] } else { ports }
        });
        Self {
            name: text(&item["name"]),
            description: text(&item["description"]),
            network: name_in(&item["network"]),
            direction: text(&item["direction"]),
            denies: items(&item["denied"]).next().is_some(),
            traffic: traffic.collect(),
            source_ranges: texts(&item["sourceRanges"]),
            source_tags: texts(&item["sourceTags"]),
            target_tags: texts(&item["targetTags"]),
            priority: number(&item["priority"]).unwrap_or_default(),
            disabled: item["disabled"] == true,
        }
    }
}

impl Kind for Firewall {
    const KIND: &str = "firewall-rule";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        vec![Network::key(&self.network)]
    }

    fn on_change(&self, path: &str) -> Effect {
        if matches!(path, "network" | "direction" | "denies") { Effect::Replace } else { Effect::Update }
    }
}

impl Compute for Firewall {
    fn collection(&self, home: &Home) -> String {
        home.global("firewalls")
    }

    fn body(&self, home: &Home) -> Value {
        let entries = self.traffic.iter().map(|traffic| match traffic.split_once(':') {
            Some((protocol, ports)) => json!({"IPProtocol": protocol, "ports": [ports]}),
            None => json!({"IPProtocol": traffic}),
        });
        json!({
            "name": self.name,
            "description": self.description,
            "network": home.network_link(&self.network),
            "direction": self.direction,
            (if self.denies { "denied" } else { "allowed" }): Vec::from_iter(entries),
            "sourceRanges": self.source_ranges,
            "sourceTags": self.source_tags,
            "targetTags": self.target_tags,
            "priority": self.priority,
            "disabled": self.disabled,
        })
    }
}
