//! Network load balancers.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use keelyard_cloud::terraform::address;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Instance, Listing, SecurityGroup, Subnet, listener, update_if_kind_in};
use crate::api::Client;
use crate::ownership::{Tags, elb_tags};
use crate::terraform::{BALANCERS, Exporter, internet_route};
use crate::{Aws, Result};

/// The balancer at which users reach the API, unless that is private.
pub const PUBLIC: &str = "api";
/// The balancer at which workers join.
pub const INTERNAL: &str = "internal";

/// The balancer at which users reach the API.
pub fn for_users(private_api: bool) -> &'static str {
    if private_api { INTERNAL } else { PUBLIC }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancer {
    pub name: String,
    pub internal: bool,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    /// The instances that must have their fixed addresses before the load balancer picks its own.
    #[serde(skip)]
    pub after: Vec<String>,
    pub tags: Tags,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attributes {
    pub dns_name: String,
    /// The hosted zone of that name, which an alias record names too.
    pub canonical_hosted_zone_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    load_balancer_arn: String,
    load_balancer_name: String,
    scheme: String,
    availability_zones: Vec<AvailabilityZone>,
    security_groups: Vec<String>,
    #[serde(rename = ".")]
    attributes: Attributes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AvailabilityZone {
    subnet_id: String,
}

pub struct Listed {
    reply: Reply,
    pub tags: Tags,
    pub listeners: Vec<listener::Listed>,
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let client = &aws.client;
    let call =
        client.elb("DescribeLoadBalancers", json!({"PageSize": 400})).with_name_suffix("LoadBalancerName", &aws.id);
    let balancers: Vec<Reply> = call.list("LoadBalancers").await?;
    let arns = Vec::from_iter(balancers.iter().map(|balancer| balancer.load_balancer_arn.clone()));
    let mut tags = elb_tags(client, arns).await?;
    let mut reads = Vec::new();
    for reply in balancers {
        if let Some(tags) = tags.remove(&reply.load_balancer_arn).filter(|tags| aws.owns(tags)) {
            reads.push(describe(client, reply, tags));
        }
    }
    try_join_all(reads).await
}

async fn describe(client: &Client, reply: Reply, tags: Tags) -> Result<Listed> {
    let listeners = listener::list_of(client, &reply.load_balancer_arn).await?;
    Ok(Listed { reply, tags, listeners })
}

impl ResourceKind for LoadBalancer {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "load-balancer";
    const UPDATABLE: &'static [&'static str] = &["subnets", "securityGroups", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let subnets = self.subnets.iter().map(|name| Subnet::key(name));
        let groups = self.security_groups.iter().map(|name| SecurityGroup::key(name));
        subnets.chain(groups).chain(self.after.iter().map(|name| Instance::key(name))).collect()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if dependency.kind == Instance::KIND {
            ChangeEffect::Nothing
        } else {
            update_if_kind_in(&[SecurityGroup::KIND], dependency)
        }
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { reply, tags, listeners: _ } in &listing.balancers {
            let balancer = Self {
                name: reply.load_balancer_name.clone(),
                internal: reply.scheme == "internal",
                subnets: reply.availability_zones.iter().map(|zone| found.name_or_id(&zone.subnet_id)).collect(),
                security_groups: reply.security_groups.iter().map(|id| found.name_or_id(id)).collect(),
                after: Vec::new(),
                tags: aws.managed_tags(tags),
            };
            found.add(balancer, Handle::new(&reply.load_balancer_arn).with(reply.attributes.clone()))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let request = json!({
            "Name": self.name,
            "Type": "network",
            "Scheme": if self.internal { "internal" } else { "internet-facing" },
            "Subnets": dependencies.ids::<Subnet>(&self.subnets)?,
            "SecurityGroups": dependencies.ids::<SecurityGroup>(&self.security_groups)?,
            "Tags": self.tags.list(),
        });
        let call = aws.client.elb("CreateLoadBalancer", request).not_idempotent().retry_on(&["InvalidSecurityGroup"]);
        let reply: Reply = call.read("LoadBalancers/member").await?;
        Ok(Handle::new(reply.load_balancer_arn).with(reply.attributes))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        let client = &aws.client;
        let previous = &current.resource;
        if self.subnets != previous.subnets {
            let subnets = dependencies.ids::<Subnet>(&self.subnets)?;
            client.elb("SetSubnets", json!({"LoadBalancerArn": current.id, "Subnets": subnets})).execute().await?;
        }
        if self.security_groups != previous.security_groups {
            let groups = dependencies.ids::<SecurityGroup>(&self.security_groups)?;
            let request = json!({"LoadBalancerArn": current.id, "SecurityGroups": groups});
            client.elb("SetSecurityGroups", request).retry_on(&["InvalidSecurityGroup"]).execute().await?;
        }
        self.tags.sync_in_elb(&previous.tags, &current.id, client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.elb("DeleteLoadBalancer", json!({"LoadBalancerArn": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, internal, subnets, security_groups, after, tags } = self;
        let mut first = Vec::from_iter(after.iter().map(|name| address("aws_instance", name)));
        if !internal && subnets.iter().all(|name| exporter.is_own::<Subnet>(name)) {
            first.push(internet_route());
        }
        let block = exporter
            .block("aws_lb")
            .set("name", name)
            .set("load_balancer_type", "network")
            .set("internal", internal)
            .set("subnets", exporter.subnet_ids(subnets))
            .set("security_groups", exporter.security_group_ids(security_groups))
            .set("tags", tags)
            .set("depends_on", first);
        exporter.add(BALANCERS, block, import);
    }
}
