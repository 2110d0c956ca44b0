//! The parts of a passthrough network load balancer.

use std::collections::BTreeSet;

use keelyard_engine::{Effect, Key};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Address, Compute, Instance, Kind, Network, Subnet};
use crate::home::Home;
use crate::json::{Labels, items, labels, name_in, number, text, texts};

pub fn scheme(is_internal: bool) -> &'static str {
    if is_internal { "INTERNAL" } else { "EXTERNAL" }
}

/// Over HTTPS.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    #[serde(skip)]
    pub name: String,
    pub port: u32,
    pub path: String,
    /// Also how long an answer may take.
    pub every_seconds: u32,
}

impl HealthCheck {
    pub fn read(item: &Value) -> Self {
        Self {
            name: text(&item["name"]),
            port: number(&item["httpsHealthCheck"]["port"]).unwrap_or_default(),
            path: text(&item["httpsHealthCheck"]["requestPath"]),
            every_seconds: number(&item["checkIntervalSec"]).unwrap_or_default(),
        }
    }
}

impl Kind for HealthCheck {
    const KIND: &str = "health-check";

    fn name(&self) -> String {
        self.name.clone()
    }
}

impl Compute for HealthCheck {
    fn collection(&self, home: &Home) -> String {
        home.regional("healthChecks")
    }

    fn body(&self, _: &Home) -> Value {
        json!({
            "name": self.name,
            "type": "HTTPS",
            "httpsHealthCheck": {"port": self.port, "requestPath": self.path},
            "checkIntervalSec": self.every_seconds,
            "timeoutSec": self.every_seconds,
        })
    }
}

/// An unmanaged instance group: the control-plane machines of one zone.
#[derive(Clone, Debug, Serialize)]
pub struct InstanceGroup {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub zone: String,
    pub network: String,
    pub instances: BTreeSet<String>,
}

impl Kind for InstanceGroup {
    const KIND: &str = "instance-group";

    fn name(&self) -> String {
        format!("{}/{}", self.zone, self.name)
    }

    fn depends_on(&self) -> Vec<Key> {
        self.instances.iter().map(|name| Instance::key(name)).chain([Network::key(&self.network)]).collect()
    }

    fn on_change(&self, path: &str) -> Effect {
        // Google derives the network from the instances.
        if path == "network" { Effect::Nothing } else { Effect::Update }
    }

    fn on_replaced(&self, _: &Key) -> Effect {
        Effect::Update
    }
}

impl Compute for InstanceGroup {
    fn collection(&self, home: &Home) -> String {
        home.zonal(&self.zone, "instanceGroups")
    }

    fn body(&self, home: &Home) -> Value {
        json!({"name": self.name, "network": home.network_link(&self.network)})
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendService {
    #[serde(skip)]
    pub name: String,
    pub internal: bool,
    pub health_check: String,
    /// Each as `zone/name`.
    pub groups: BTreeSet<String>,
}

impl BackendService {
    pub const DRAINING_SECONDS: u32 = 30;

    pub fn read(item: &Value) -> Self {
        let group = |backend: &Value| {
            let url = text(&backend["group"]);
            format!("{}/{}", url.rsplit('/').nth(2).unwrap_or_default(), name_in(&backend["group"]))
        };
        Self {
            name: text(&item["name"]),
            internal: item["loadBalancingScheme"] == scheme(true),
            health_check: name_in(&item["healthChecks"][0]),
            groups: items(&item["backends"]).map(group).collect(),
        }
    }
}

impl Kind for BackendService {
    const KIND: &str = "backend-service";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        self.groups.iter().map(|name| InstanceGroup::key(name)).chain([HealthCheck::key(&self.health_check)]).collect()
    }

    fn on_change(&self, path: &str) -> Effect {
        if path == "internal" { Effect::Replace } else { Effect::Update }
    }
}

impl Compute for BackendService {
    fn collection(&self, home: &Home) -> String {
        home.regional("backendServices")
    }

    fn body(&self, home: &Home) -> Value {
        let backends = self.groups.iter().filter_map(|group| group.split_once('/')).map(|(zone, name)| {
            json!({"group": home.zonal(zone, &format!("instanceGroups/{name}")), "balancingMode": "CONNECTION"})
        });
        json!({
            "name": self.name,
            "loadBalancingScheme": scheme(self.internal),
            "protocol": "TCP",
            "healthChecks": [home.regional(&format!("healthChecks/{}", self.health_check))],
            "backends": Vec::from_iter(backends),
            "connectionDraining": {"drainingTimeoutSec": Self::DRAINING_SECONDS},
        })
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForwardingRule {
    #[serde(skip)]
    pub name: String,
    /// `None` for a public one.
    pub subnet: Option<String>,
    /// The name under which its address is reserved.
    pub address: String,
    pub ports: BTreeSet<String>,
    pub backend_service: String,
    pub labels: Labels,
}

impl ForwardingRule {
    /// Google answers with the address itself, whatever it was given.
    pub fn read(item: &Value, addresses: &[Value]) -> Self {
        let reserved = addresses.iter().find(|address| address["address"] == item["IPAddress"]);
        Self {
            name: text(&item["name"]),
            subnet: item.get("subnetwork").map(name_in),
            address: text(reserved.map_or(&item["IPAddress"], |address| &address["name"])),
            ports: texts(&item["ports"]),
            backend_service: name_in(&item["backendService"]),
            labels: labels(&item["labels"]),
        }
    }
}

impl Kind for ForwardingRule {
    const KIND: &str = "forwarding-rule";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        let own = [Address::key(&self.address), BackendService::key(&self.backend_service)];
        self.subnet.iter().map(|name| Subnet::key(name)).chain(own).collect()
    }

    fn on_change(&self, path: &str) -> Effect {
        if path.starts_with("labels") { Effect::Update } else { Effect::Replace }
    }

    fn on_replaced(&self, _: &Key) -> Effect {
        Effect::Replace
    }
}

impl Compute for ForwardingRule {
    fn collection(&self, home: &Home) -> String {
        home.regional("forwardingRules")
    }

    fn body(&self, home: &Home) -> Value {
        json!({
            "name": self.name,
            "loadBalancingScheme": scheme(self.subnet.is_some()),
            "IPAddress": home.regional(&format!("addresses/{}", self.address)),
            "IPProtocol": "TCP",
            "ports": self.ports,
            "backendService": home.regional(&format!("backendServices/{}", self.backend_service)),
            "network": self.subnet.as_ref().map(|_| home.network_link(&home.network())),
            "subnetwork": self.subnet.as_ref().map(|name| home.subnet_link(name)),
            // For users whose VPN ends in another region.
            "allowGlobalAccess": self.subnet.as_ref().map(|_| true),
        })
    }
}
