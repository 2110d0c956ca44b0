//! The network, its way out, and its addresses.

use std::net::Ipv4Addr;

use keelyard_engine::{Effect, Key};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Compute, Kind};
use crate::home::Home;
use crate::json::{Labels, items, labels, name_in, text};

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub is_lent: bool,
}

impl Kind for Network {
    const KIND: &str = "network";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn is_lent(&self) -> bool {
        self.is_lent
    }
}

impl Compute for Network {
    fn collection(&self, home: &Home) -> String {
        home.global("networks")
    }

    fn body(&self, _: &Home) -> Value {
        json!({"name": self.name, "autoCreateSubnetworks": false})
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    #[serde(skip)]
    pub name: String,
    pub network: String,
    pub range: String,
    /// Lets machines with no public address reach Google's APIs.
    pub private_google_access: bool,
    #[serde(skip)]
    pub is_lent: bool,
}

impl Subnet {
    pub fn read(item: &Value, is_lent: bool) -> Self {
        Self {
            name: text(&item["name"]),
            network: name_in(&item["network"]),
            range: text(&item["ipCidrRange"]),
            private_google_access: item["privateIpGoogleAccess"] == true,
            is_lent,
        }
    }
}

impl Kind for Subnet {
    const KIND: &str = "subnet";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        vec![Network::key(&self.network)]
    }

    fn on_change(&self, path: &str) -> Effect {
        // A range can only have been widened, which cannot be undone and does no harm.
        if path == "privateGoogleAccess" { Effect::Update } else { Effect::Nothing }
    }

    fn is_lent(&self) -> bool {
        self.is_lent
    }
}

impl Compute for Subnet {
    fn collection(&self, home: &Home) -> String {
        home.regional("subnetworks")
    }

    fn body(&self, home: &Home) -> Value {
        json!({
            "name": self.name,
            "network": home.network_link(&self.network),
            "ipCidrRange": self.range,
            "privateIpGoogleAccess": self.private_google_access,
        })
    }
}

/// A Cloud Router with one Cloud NAT gateway.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Router {
    #[serde(skip)]
    pub name: String,
    pub network: String,
    /// Those whose machines it takes to the internet.
    pub nat_subnets: Vec<String>,
}

impl Router {
    pub const NAT: &str = "nodes";

    pub fn read(item: &Value) -> Self {
        let subnets = items(&item["nats"]).flat_map(|nat| items(&nat["subnetworks"]));
        Self {
            name: text(&item["name"]),
            network: name_in(&item["network"]),
            nat_subnets: subnets.map(|subnet| name_in(&subnet["name"])).collect(),
        }
    }
}

impl Kind for Router {
    const KIND: &str = "router";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        self.nat_subnets.iter().map(|name| Subnet::key(name)).chain([Network::key(&self.network)]).collect()
    }
}

impl Compute for Router {
    fn collection(&self, home: &Home) -> String {
        home.regional("routers")
    }

    fn body(&self, home: &Home) -> Value {
        let subnet = |name: &String| json!({"name": home.subnet_link(name), "sourceIpRangesToNat": ["ALL_IP_RANGES"]});
        let nat = json!({
            "name": Self::NAT,
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
            "subnetworks": Vec::from_iter(self.nat_subnets.iter().map(subnet)),
            // All pods of a node would otherwise share 64 ports.
            "type": "PUBLIC",
            "enableDynamicPortAllocation": true,
            "enableEndpointIndependentMapping": false,
        });
        json!({"name": self.name, "network": home.network_link(&self.network), "nats": [nat]})
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Address {
    #[serde(skip)]
    pub name: String,
    /// `None` for a public one.
    pub subnet: Option<String>,
    /// Google picks a public one.
    pub address: Option<Ipv4Addr>,
    pub labels: Labels,
}

impl Address {
    pub fn read(item: &Value) -> Self {
        Self {
            name: text(&item["name"]),
            subnet: item.get("subnetwork").map(name_in),
            address: text(&item["address"]).parse().ok(),
            labels: labels(&item["labels"]),
        }
    }
}

impl Kind for Address {
    const KIND: &str = "address";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        self.subnet.iter().map(|name| Subnet::key(name)).collect()
    }

    fn on_change(&self, path: &str) -> Effect {
        match path {
            "address" if self.address.is_none() => Effect::Nothing,
            "address" | "subnet" => Effect::Replace,
            _ => Effect::Update,
        }
    }
}

impl Compute for Address {
    fn collection(&self, home: &Home) -> String {
        home.regional("addresses")
    }

    fn body(&self, home: &Home) -> Value {
        json!({
            "name": self.name,
            "addressType": if self.subnet.is_some() { "INTERNAL" } else { "EXTERNAL" },
            "subnetwork": self.subnet.as_ref().map(|name| home.subnet_link(name)),
            "address": self.address,
        })
    }
}
