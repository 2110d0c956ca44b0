//! The VPC's internet gateway.

use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, Vpc, name_if_any};
use crate::api::{Client, filter};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct InternetGateway {
    pub vpc: String,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Attributes {
    /// The VPC that it is attached to.
    vpc_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub internet_gateway_id: String,
    #[serde(rename = "attachmentSet/item/vpcId")]
    vpc_id: Option<String>,
    pub tag_set: Tags,
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    aws.client.ec2("DescribeInternetGateways", aws.own_resources_filter(Some(1000))).list("internetGatewaySet").await
}

pub async fn list_in(client: &Client, vpc: &str) -> Result<Vec<Reply>> {
    let request = json!({"Filter": [filter("attachment.vpc-id", [vpc])]});
    client.ec2("DescribeInternetGateways", request).list("internetGatewaySet").await
}

async fn attach(client: &Client, id: &str, vpc: &str) -> Result<()> {
    client.ec2("AttachInternetGateway", json!({"InternetGatewayId": id, "VpcId": vpc})).not_idempotent().execute().await
}

async fn detach(client: &Client, gateway: &Existing<InternetGateway>) -> Result<()> {
    let Some(vpc) = &gateway.attributes.vpc_id else { return Ok(()) };
    let request = json!({"InternetGatewayId": gateway.id, "VpcId": vpc});
    client.ec2("DetachInternetGateway", request).ignore_errors(&["Gateway.NotAttached"]).execute_delete().await
}

impl ResourceKind for InternetGateway {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "internet-gateway";
    const UPDATABLE: &'static [&'static str] = &["vpc", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Vpc::key(&self.vpc)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in listing.pre_existing_network.gateways.iter().filter(|reply| !aws.owns(&reply.tag_set)) {
            found.add_pre_existing::<Self>(&reply.internet_gateway_id, &reply.internet_gateway_id);
        }
        for reply in listing.gateways.iter().filter(|reply| aws.owns(&reply.tag_set)) {
            let vpc = name_if_any(found, reply.vpc_id.as_deref());
            let handle = Handle::new(&reply.internet_gateway_id).with(Attributes { vpc_id: reply.vpc_id.clone() });
            found.add(Self { vpc, tags: aws.managed_tags(&reply.tag_set) }, handle)?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let vpc = dependencies.id::<Vpc>(&self.vpc)?;
        let request = json!({"TagSpecification": [self.tags.tag_specification("internet-gateway")]});
        let call = aws.client.ec2("CreateInternetGateway", request).not_idempotent();
        let id: String = call.read("internetGateway/internetGatewayId").await?;
        attach(&aws.client, &id, vpc).await?;
        Ok(Handle::new(id).with(Attributes { vpc_id: Some(vpc.to_owned()) }))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        let vpc = dependencies.id::<Vpc>(&self.vpc)?;
        if current.attributes.vpc_id.as_deref() != Some(vpc) {
            detach(&aws.client, current).await?;
            attach(&aws.client, &current.id, vpc).await?;
        }
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(Handle::new(&current.id).with(Attributes { vpc_id: Some(vpc.to_owned()) }))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        detach(&aws.client, current).await?;
        aws.client.ec2("DeleteInternetGateway", json!({"InternetGatewayId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { vpc, tags } = self;
        let block = exporter.block("aws_internet_gateway").set("vpc_id", exporter.vpc_id(vpc)).set("tags", tags);
        exporter.add(NETWORK, block, import);
    }
}
