//! The address of a control-plane machine in a target group.

use keelyard_cloud::terraform::{self, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Subnet, TargetGroup};
use crate::api::Client;
use crate::terraform::{BALANCERS, Exporter};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct Target {
    pub group: String,
    pub address: String,
    pub port: u16,
    /// AWS takes only an address of a subnet that exists.
    #[serde(skip)]
    pub subnet: Option<String>,
}

#[derive(Clone)]
pub struct Attributes {
    group_arn: String,
}

#[derive(Deserialize)]
pub struct Reply {
    #[serde(rename = "Target/Id")]
    address: String,
    #[serde(rename = "Target/Port")]
    port: u16,
    #[serde(rename = "TargetHealth/State")]
    state: String,
}

pub async fn list_of(client: &Client, group: &str) -> Result<Vec<Reply>> {
    let call = client.elb("DescribeTargetHealth", json!({"TargetGroupArn": group}));
    call.ignore_not_found().list("TargetHealthDescriptions").await
}

impl Target {
    fn request(&self, group: &str) -> Value {
        json!({"TargetGroupArn": group, "Targets": [{"Id": self.address, "Port": self.port}]})
    }
}

impl ResourceKind for Target {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "target";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        format!("{}: {}:{}", self.group, self.address, self.port)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        [TargetGroup::key(&self.group)].into_iter().chain(self.subnet.as_deref().map(Subnet::key)).collect()
    }

    fn read(_: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for group in &listing.target_groups {
            for reply in group.targets.iter().filter(|reply| reply.state != "draining") {
                let address = reply.address.clone();
                let attributes = Attributes { group_arn: group.reply.target_group_arn.clone() };
                let handle = Handle::new(&address).with(attributes);
                found.add(Self { group: group.tags.name(), address, port: reply.port, subnet: None }, handle)?;
            }
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let group = dependencies.id::<TargetGroup>(&self.group)?;
        aws.client.elb("RegisterTargets", self.request(group)).retry_on(&["InvalidTarget"]).execute().await?;
        Ok(Handle::new(&self.address).with(Attributes { group_arn: group.to_owned() }))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let request = current.resource.request(&current.attributes.group_arn);
        aws.client.elb("DeregisterTargets", request).ignore_errors(&["InvalidTarget"]).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { group, address, port, subnet } = self;
        let own_subnet = subnet.iter().filter(|name| exporter.is_own::<Subnet>(name));
        let block = exporter
            .block("aws_lb_target_group_attachment")
            .set("target_group_arn", attribute("aws_lb_target_group", group, "arn"))
            .set("target_id", address)
            .set("port", port)
            .set("depends_on", Vec::from_iter(own_subnet.map(|name| terraform::address("aws_subnet", name))));
        exporter.add_as(
            BALANCERS,
            block,
            import.map(|target| format!("{},{address},{port}", target.attributes.group_arn)),
        );
    }
}
