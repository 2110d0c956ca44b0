//! Target groups, and the control plane's addresses in them.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::{Value, json};

use super::balancer::{retag, with_tags};
use super::{Subnet, Tagged, Vpc};
use crate::client::{Client, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

pub const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
pub const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
pub const DEREGISTRATION_DELAY: &str = "deregistration_delay.timeout_seconds";
pub const END_CONNECTIONS: &str = "deregistration_delay.connection_termination.enabled";
const ATTRIBUTES: [&str; 4] = [PRESERVE_CLIENT_IP, CROSS_ZONE, DEREGISTRATION_DELAY, END_CONNECTIONS];

/// A group of TCP targets that are given by their addresses.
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
    fn read(item: &Xml) -> Self {
        let protocol = item.string("HealthCheckProtocol");
        let number = |name| item.number(name).unwrap_or_default();
        Self {
            path: item.optional("HealthCheckPath").filter(|_| protocol != "TCP"),
            protocol,
            port: item.string("HealthCheckPort"),
            interval_seconds: number("HealthCheckIntervalSeconds"),
            timeout_seconds: number("HealthCheckTimeoutSeconds"),
            healthy_after: number("HealthyThresholdCount"),
            unhealthy_after: number("UnhealthyThresholdCount"),
        }
    }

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
}

impl Kind for TargetGroup {
    const KIND: &'static str = "target-group";
    const CHANGEABLE: &'static [&'static str] = &["healthCheck", "attributes", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Vpc::named(&self.vpc)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = self.health_check.added_to(json!({
            "Name": self.name,
            "VpcId": cx.id::<Vpc>(&self.vpc)?,
            "TargetType": "ip",
            "Protocol": "TCP",
            "Port": self.port,
            "Tags": self.tags.list(),
        }));
        let call = cx.client.elb("CreateTargetGroup", request).once().awaiting(&["ValidationError: is not found"]);
        let handle = Handle::new(call.xml().await?.required("TargetGroups/member/TargetGroupArn")?);
        self.update(&Self { attributes: BTreeMap::new(), ..self.clone() }, &handle, cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        if self.health_check != was.health_check {
            let request = self.health_check.added_to(json!({"TargetGroupArn": handle.id}));
            cx.client.elb("ModifyTargetGroup", request).done().await?;
        }
        if self.attributes != was.attributes {
            let request = json!({"TargetGroupArn": handle.id, "Attributes": Tags(self.attributes.clone()).list()});
            cx.client.elb("ModifyTargetGroupAttributes", request).done().await?;
        }
        retag(&self.tags, &was.tags, handle, cx.client).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.elb("DeleteTargetGroup", json!({"TargetGroupArn": handle.id})).remove().await
    }
}

/// Its handle's detail is its group's ARN.
#[derive(Clone, Debug, Serialize)]
pub struct Target {
    pub group: String,
    pub address: String,
    pub port: u16,
    /// AWS takes only an address of a subnet that exists.
    #[serde(skip)]
    pub subnet: Option<String>,
}

impl Target {
    fn request(&self, group: &str) -> Value {
        json!({"TargetGroupArn": group, "Targets": [{"Id": self.address, "Port": self.port}]})
    }
}

impl Kind for Target {
    const KIND: &'static str = "target";
    const CHANGEABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        format!("{}: {}:{}", self.group, self.address, self.port)
    }

    fn needs(&self) -> Vec<Key> {
        [TargetGroup::named(&self.group)].into_iter().chain(self.subnet.as_deref().map(Subnet::named)).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let group = cx.id::<TargetGroup>(&self.group)?;
        cx.client.elb("RegisterTargets", self.request(group)).awaiting(&["InvalidTarget"]).done().await?;
        Ok(Handle::new(&self.address).with(group))
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.elb("DeregisterTargets", self.request(&handle.detail)).unless(&["InvalidTarget"]).remove().await
    }
}

pub async fn all_groups(client: &Client) -> Result<Vec<Xml>> {
    client.elb("DescribeTargetGroups", json!({"PageSize": 400})).list("TargetGroups").await
}

/// Each group, with its attributes and its targets.
pub struct Listing(Vec<(Tagged, Xml, Xml)>);

pub async fn list(aws: &Aws) -> Result<Listing> {
    let client = &aws.client;
    let mut groups = all_groups(client).await?;
    groups.retain(|item| aws.may_own(item.text("TargetGroupName")));
    let mut groups = with_tags(client, groups, "TargetGroupArn").await?;
    groups.retain(|one| one.tags.mark(&aws.id));
    let in_full = groups.into_iter().map(|group| async move {
        let request = json!({"TargetGroupArn": group.item.text("TargetGroupArn")});
        let (attributes, targets) = tokio::try_join!(
            client.elb("DescribeTargetGroupAttributes", request.clone()).unless_gone().xml(),
            client.elb("DescribeTargetHealth", request).unless_gone().xml(),
        )?;
        Result::Ok((group, attributes, targets))
    });
    Ok(Listing(try_join_all(in_full).await?))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for (Tagged { item, tags }, attributes, targets) in self.0 {
            let (arn, name) = (item.text("TargetGroupArn"), tags.name());
            let mut attributes = Tags::of(attributes.at("Attributes")).0;
            attributes.retain(|key, _| ATTRIBUTES.contains(&key.as_str()));
            let group = TargetGroup {
                name: item.string("TargetGroupName"),
                vpc: found.name(item.text("VpcId")),
                port: item.number("Port").unwrap_or_default(),
                health_check: HealthCheck::read(&item),
                attributes,
                tags,
            };
            found.add(group, Handle::new(arn))?;
            for one in
                targets.list("TargetHealthDescriptions").filter(|one| one.text("TargetHealth/State") != "draining")
            {
                let (address, port) = (one.string("Target/Id"), one.number("Target/Port").unwrap_or_default());
                let handle = Handle::new(&address).with(arn);
                found.add(Target { group: name.clone(), address, port, subnet: None }, handle)?;
            }
        }
        Ok(())
    }
}
