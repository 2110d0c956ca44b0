//! Groups of TCP targets that are given by their addresses.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Vpc, target};
use crate::api::Client;
use crate::ownership::{Tags, elb_tags};
use crate::terraform::{BALANCERS, Exporter};
use crate::{Aws, Result};

pub const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
pub const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
pub const DEREGISTRATION_DELAY: &str = "deregistration_delay.timeout_seconds";
pub const CONNECTION_TERMINATION: &str = "deregistration_delay.connection_termination.enabled";
const ATTRIBUTES: [&str; 4] = [PRESERVE_CLIENT_IP, CROSS_ZONE, DEREGISTRATION_DELAY, CONNECTION_TERMINATION];

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetGroup {
    pub name: String,
    pub vpc: String,
    pub port: u16,
    pub health_check: HealthCheck,
    pub attributes: BTreeMap<String, String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub protocol: String,
    pub port: String,
    pub path: Option<String>,
    pub interval_seconds: u32,
    pub timeout_seconds: u32,
    pub healthy_after: u32,
    pub unhealthy_after: u32,
}

impl HealthCheck {
    fn added_to(&self, mut request: Value) -> Value {
        request["HealthCheckProtocol"] = json!(self.protocol);
        request["HealthCheckPort"] = json!(self.port);
        request["HealthCheckPath"] = json!(self.path);
        request["HealthCheckIntervalSeconds"] = json!(self.interval_seconds);
        request["HealthCheckTimeoutSeconds"] = json!(self.timeout_seconds);
        request["HealthyThresholdCount"] = json!(self.healthy_after);
        request["UnhealthyThresholdCount"] = json!(self.unhealthy_after);
        request
    }

    fn export(&self) -> Block {
        let Self { protocol, port, path, interval_seconds, timeout_seconds, healthy_after, unhealthy_after } = self;
        Block::new("health_check")
            .set("protocol", protocol)
            .set("port", port)
            .set("path", path)
            .set("interval", interval_seconds)
            .set("timeout", timeout_seconds)
            .set("healthy_threshold", healthy_after)
            .set("unhealthy_threshold", unhealthy_after)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub target_group_arn: String,
    target_group_name: String,
    vpc_id: String,
    port: u16,
    health_check_protocol: String,
    health_check_port: String,
    health_check_path: Option<String>,
    health_check_interval_seconds: u32,
    health_check_timeout_seconds: u32,
    healthy_threshold_count: u32,
    unhealthy_threshold_count: u32,
}

impl Reply {
    fn health_check(&self) -> HealthCheck {
        HealthCheck {
            protocol: self.health_check_protocol.clone(),
            port: self.health_check_port.clone(),
            path: if self.health_check_protocol == "TCP" { None } else { self.health_check_path.clone() },
            interval_seconds: self.health_check_interval_seconds,
            timeout_seconds: self.health_check_timeout_seconds,
            healthy_after: self.healthy_threshold_count,
            unhealthy_after: self.unhealthy_threshold_count,
        }
    }
}

pub struct Listed {
    pub reply: Reply,
    pub tags: Tags,
    /// AWS lists attributes in the same form as tags.
    attributes: Tags,
    pub targets: Vec<target::Reply>,
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let client = &aws.client;
    let call =
        client.elb("DescribeTargetGroups", json!({"PageSize": 400})).with_name_suffix("TargetGroupName", &aws.id);
    let groups: Vec<Reply> = call.list("TargetGroups").await?;
    let arns = Vec::from_iter(groups.iter().map(|group| group.target_group_arn.clone()));
    let mut tags = elb_tags(client, arns).await?;
    let mut reads = Vec::new();
    for reply in groups {
        if let Some(tags) = tags.remove(&reply.target_group_arn).filter(|tags| aws.owns(tags)) {
            reads.push(describe(client, reply, tags));
        }
    }
    try_join_all(reads).await
}

async fn describe(client: &Client, reply: Reply, tags: Tags) -> Result<Listed> {
    let call = client.elb("DescribeTargetGroupAttributes", json!({"TargetGroupArn": reply.target_group_arn}));
    let (attributes, targets) = tokio::try_join!(
        call.ignore_not_found().read_if_any::<Tags>("Attributes"),
        target::list_of(client, &reply.target_group_arn),
    )?;
    Ok(Listed { reply, tags, attributes: attributes.unwrap_or_default(), targets })
}

impl TargetGroup {
    async fn put_attributes(&self, arn: &str, client: &Client) -> Result<()> {
        let request = json!({"TargetGroupArn": arn, "Attributes": Tags(self.attributes.clone()).list()});
        client.elb("ModifyTargetGroupAttributes", request).execute().await
    }
}

impl ResourceKind for TargetGroup {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "target-group";
    const UPDATABLE: &'static [&'static str] = &["healthCheck", "attributes", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Vpc::key(&self.vpc)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { reply, tags, attributes, targets: _ } in &listing.target_groups {
            let group = Self {
                name: reply.target_group_name.clone(),
                vpc: found.name_or_id(&reply.vpc_id),
                port: reply.port,
                health_check: reply.health_check(),
                attributes: attributes.filtered(|key| ATTRIBUTES.contains(&key)).0,
                tags: aws.managed_tags(tags),
            };
            found.add(group, Handle::new(&reply.target_group_arn))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let request = self.health_check.added_to(json!({
            "Name": self.name,
            "VpcId": dependencies.id::<Vpc>(&self.vpc)?,
            "TargetType": "ip",
            "Protocol": "TCP",
            "Port": self.port,
            "Tags": self.tags.list(),
        }));
        let call =
            aws.client.elb("CreateTargetGroup", request).not_idempotent().retry_on(&["ValidationError: is not found"]);
        let arn: String = call.read("TargetGroups/member/TargetGroupArn").await?;
        self.put_attributes(&arn, &aws.client).await?;
        Ok(Handle::new(arn))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let previous = &current.resource;
        if self.health_check != previous.health_check {
            let request = self.health_check.added_to(json!({"TargetGroupArn": current.id}));
            aws.client.elb("ModifyTargetGroup", request).execute().await?;
        }
        if self.attributes != previous.attributes {
            self.put_attributes(&current.id, &aws.client).await?;
        }
        self.tags.sync_in_elb(&previous.tags, &current.id, &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.elb("DeleteTargetGroup", json!({"TargetGroupArn": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, vpc, port, health_check, attributes, tags } = self;
        let mut block = exporter
            .block("aws_lb_target_group")
            .set("name", name)
            .set("vpc_id", exporter.vpc_id(vpc))
            .set("target_type", "ip")
            .set("protocol", "TCP")
            .set("port", port);
        for (key, value) in attributes {
            let field = match key.as_str() {
                PRESERVE_CLIENT_IP => "preserve_client_ip",
                CROSS_ZONE => "load_balancing_cross_zone_enabled",
                DEREGISTRATION_DELAY => "deregistration_delay",
                CONNECTION_TERMINATION => "connection_termination",
                // `tofu validate` refuses an unknown field, so the export's test fails on it.
                unknown => unknown,
            };
            block = block.set(field, value);
        }
        let block = block
            .set("tags", tags)
            .nest(health_check.export())
            .ignore_changes("An import cannot read these.", &["lambda_multi_value_headers_enabled", "slow_start"]);
        exporter.add(BALANCERS, block, import);
    }
}
