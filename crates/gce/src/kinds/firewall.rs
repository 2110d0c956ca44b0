//! A VPC firewall rule for incoming traffic.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use keelyard_spec::Protocol;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Network};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::project::Project;
use crate::terraform::Exporter;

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirewallReply {
    #[serde(flatten)]
    pub meta: Meta,
    network: Link,
    direction: String,
    priority: u32,
    #[serde(default)]
    allowed: Vec<TrafficReply>,
    #[serde(default)]
    denied: Vec<TrafficReply>,
    #[serde(default)]
    source_ranges: BTreeSet<String>,
    #[serde(default)]
    source_tags: BTreeSet<String>,
    #[serde(default)]
    pub target_tags: BTreeSet<String>,
    #[serde(default)]
    disabled: bool,
}

#[derive(Deserialize)]
struct TrafficReply {
    /// A name or a number.
    #[serde(rename = "IPProtocol")]
    protocol: String,
    #[serde(default)]
    ports: Vec<String>,
}

impl TrafficReply {
    fn in_gcloud_syntax(&self) -> Vec<String> {
        let by_number = Protocol::ALL.iter().find(|known| known.number().to_string() == self.protocol);
        let protocol = by_number.map_or_else(|| self.protocol.to_ascii_lowercase(), ToString::to_string);
        if self.ports.is_empty() {
            return vec![protocol];
        }
        self.ports.iter().map(|ports| format!("{protocol}:{ports}")).collect()
    }
}

fn protocol_and_ports(traffic: &str) -> (&str, Option<[&str; 1]>) {
    match traffic.split_once(':') {
        Some((protocol, ports)) => (protocol, Some([ports])),
        None => (traffic, None),
    }
}

impl Firewall {
    fn body(&self, project: &Project) -> Value {
        let entries = self.traffic.iter().map(|traffic| {
            let (protocol, ports) = protocol_and_ports(traffic);
            json!({"IPProtocol": protocol, "ports": ports})
        });
        json!({
            "description": self.description,
            "network": project.network_path(&self.network),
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

impl ResourceKind for Firewall {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "firewall-rule";
    const UPDATABLE: &'static [&'static str] =
        &["description", "traffic", "sourceRanges", "sourceTags", "targetTags", "priority", "disabled"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Network::key(&self.network)]
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.firewalls {
            let rule = Self {
                name: reply.meta.name.clone(),
                description: reply.meta.description.clone().unwrap_or_default(),
                network: reply.network.name().to_owned(),
                direction: reply.direction.clone(),
                denies: !reply.denied.is_empty(),
                traffic: reply.allowed.iter().chain(&reply.denied).flat_map(TrafficReply::in_gcloud_syntax).collect(),
                source_ranges: reply.source_ranges.clone(),
                source_tags: reply.source_tags.clone(),
                target_tags: reply.target_tags.clone(),
                priority: reply.priority,
                disabled: reply.disabled,
            };
            found.add_owned_by(reply.meta.owner(), rule, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.insert(gce.project.global("firewalls"), &self.name, self.body(&gce.project)).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = gce.named_body(&self.name, self.body(&gce.project));
        gce.api.run_operation(Compute.put(&current.id).body(body)).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self {
            name,
            description,
            network: _,
            direction,
            denies,
            traffic,
            source_ranges,
            source_tags,
            target_tags,
            priority,
            disabled,
        } = self;
        let entries = traffic.iter().map(|traffic| {
            let (protocol, ports) = protocol_and_ports(traffic);
            Block::new(if *denies { "deny" } else { "allow" }).set("protocol", protocol).set("ports", ports)
        });
        let block = Block::resource("google_compute_firewall", exporter.label(name))
            .set("name", name)
            .set("description", description)
            .set("network", exporter.network())
            .set("direction", direction)
            .set("priority", priority)
            .set("disabled", disabled.then_some(true))
            .set("source_ranges", source_ranges)
            .set("source_tags", source_tags)
            .set("target_tags", target_tags)
            .nest_all(entries);
        exporter.add("firewall", block, import);
    }
}
