//! The NAT gateway of a zone.

use anyhow::anyhow;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ElasticIp, Listing, Subnet, name_if_any};
use crate::api::{Client, backoff};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK, internet_route};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct NatGateway {
    pub subnet: String,
    pub address: String,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    nat_gateway_id: String,
    state: String,
    /// A regional gateway has none.
    subnet_id: Option<String>,
    nat_gateway_address_set: Vec<AddressReply>,
    failure_code: Option<String>,
    failure_message: Option<String>,
    tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AddressReply {
    allocation_id: Option<String>,
    is_primary: Option<bool>,
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    aws.client.ec2("DescribeNatGateways", aws.own_resources_filter(Some(1000))).list("natGatewaySet").await
}

/// `None` if AWS does not list it, or not yet.
async fn describe(client: &Client, id: &str) -> Result<Option<Reply>> {
    client.ec2("DescribeNatGateways", json!({"NatGatewayId": [id]})).ignore_not_found().first("natGatewaySet").await
}

impl ResourceKind for NatGateway {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "nat-gateway";
    const UPDATABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Subnet::key(&self.subnet), ElasticIp::key(&self.address)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        // Subnets are read later, since they refer to route tables, which refer to NAT gateways.
        for subnet in listing.subnets.iter().filter(|subnet| aws.owns(&subnet.tag_set)) {
            found.reserve_name(&subnet.subnet_id, &subnet.tag_set.name());
        }
        for reply in listing.nat_gateways.iter().filter(|reply| aws.owns(&reply.tag_set)) {
            if !matches!(reply.state.as_str(), "pending" | "available") {
                continue;
            }
            // The user may have added more addresses.
            let primary = reply.nat_gateway_address_set.iter().find(|address| address.is_primary != Some(false));
            let gateway = Self {
                subnet: name_if_any(found, reply.subnet_id.as_deref()),
                address: name_if_any(found, primary.and_then(|address| address.allocation_id.as_deref())),
                tags: aws.managed_tags(&reply.tag_set),
            };
            found.add(gateway, Handle::new(&reply.nat_gateway_id))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let client = &aws.client;
        let request = json!({
            "SubnetId": dependencies.id::<Subnet>(&self.subnet)?,
            "AllocationId": dependencies.id::<ElasticIp>(&self.address)?,
            "ConnectivityType": "public",
            "TagSpecification": [self.tags.tag_specification("natgateway")],
        });
        let id: String =
            client.create_in_ec2("CreateNatGateway", &self.name(), request, "natGateway/natGatewayId").await?;
        let mut backoff = backoff();
        loop {
            match describe(client, &id).await? {
                Some(reply) if reply.state == "available" => return Ok(Handle::new(id)),
                Some(Reply { state, failure_code, failure_message, .. }) if state != "pending" => {
                    let cause = Vec::from_iter(failure_code.into_iter().chain(failure_message)).join(": ");
                    return Err(anyhow!("AWS left {id} in the state `{state}`: {cause}").into());
                }
                _ => {}
            }
            backoff.wait().await;
        }
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("DeleteNatGateway", json!({"NatGatewayId": current.id})).execute_delete().await?;
        let mut backoff = backoff();
        while let Some(reply) = describe(&aws.client, &current.id).await? {
            if matches!(reply.state.as_str(), "deleted" | "failed") {
                break;
            }
            backoff.wait().await;
        }
        Ok(())
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { subnet, address, tags } = self;
        let block = exporter
            .block("aws_nat_gateway")
            .set("subnet_id", exporter.subnet_id(subnet))
            .set("allocation_id", attribute("aws_eip", address, "id"))
            .set("tags", tags)
            .set("depends_on", [internet_route()]);
        exporter.add(NETWORK, block, import);
    }
}
