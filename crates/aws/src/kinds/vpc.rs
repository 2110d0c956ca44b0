//! The VPC.

use futures::future::try_join_all;
use ipnet::Ipv4Net;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, internet_gateway, route_table, subnet};
use crate::api::{Client, filter};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Vpc {
    pub range: String,
    pub dns_support: bool,
    pub dns_hostnames: bool,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub vpc_id: String,
    cidr_block: Ipv4Net,
    cidr_block_association_set: Vec<RangeAssociation>,
    tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RangeAssociation {
    cidr_block: Ipv4Net,
    #[serde(rename = "cidrBlockState/state")]
    state: String,
}

impl Reply {
    pub fn ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        let associated = self.cidr_block_association_set.iter().filter(|range| range.state == "associated");
        associated.map(|range| range.cidr_block).chain([self.cidr_block])
    }
}

pub struct Listed {
    reply: Reply,
    dns_support: bool,
    dns_hostnames: bool,
    /// This includes the user's own route tables, since one of them may be associated with a subnet of the cluster.
    pub route_tables: Vec<route_table::Reply>,
}

/// The pre-existing VPC of `vpcId`, and all that is in it, whoever created that.
#[derive(Default)]
pub struct Network {
    pub vpc: Option<Reply>,
    pub gateways: Vec<internet_gateway::Reply>,
    pub subnets: Vec<subnet::Reply>,
    pub route_tables: Vec<route_table::Reply>,
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let mut vpcs: Vec<Reply> =
        aws.client.ec2("DescribeVpcs", aws.own_resources_filter(Some(1000))).list("vpcSet").await?;
    vpcs.retain(|vpc| aws.owns(&vpc.tag_set));
    try_join_all(vpcs.into_iter().map(|reply| describe(&aws.client, reply))).await
}

async fn describe(client: &Client, reply: Reply) -> Result<Listed> {
    let (dns_support, dns_hostnames, route_tables) = tokio::try_join!(
        is_enabled(client, &reply.vpc_id, "enableDnsSupport"),
        is_enabled(client, &reply.vpc_id, "enableDnsHostnames"),
        route_table::list_in(client, &reply.vpc_id),
    )?;
    Ok(Listed { reply, dns_support, dns_hostnames, route_tables })
}

async fn is_enabled(client: &Client, vpc: &str, attribute: &str) -> Result<bool> {
    let call = client.ec2("DescribeVpcAttribute", json!({"VpcId": vpc, "Attribute": attribute})).ignore_not_found();
    Ok(call.read_if_any::<bool>(&format!("{attribute}/value")).await? == Some(true))
}

pub async fn list_pre_existing_network(aws: &Aws) -> Result<Network> {
    let Some(id) = &aws.settings.vpc_id else { return Ok(Network::default()) };
    let client = &aws.client;
    let (vpc, gateways, subnets, route_tables) = tokio::try_join!(
        client.ec2("DescribeVpcs", json!({"Filter": [filter("vpc-id", [id])]})).first::<Reply>("vpcSet"),
        internet_gateway::list_in(client, id),
        subnet::list_in(client, id),
        route_table::list_in(client, id),
    )?;
    Ok(Network { vpc, gateways, subnets, route_tables })
}

impl Vpc {
    async fn change(&self, previous: &Self, id: &str, client: &Client) -> Result<Handle> {
        let switches = [
            ("EnableDnsSupport", previous.dns_support, self.dns_support),
            ("EnableDnsHostnames", previous.dns_hostnames, self.dns_hostnames),
        ];
        for (name, present, wanted) in switches {
            if present != wanted {
                client.ec2("ModifyVpcAttribute", json!({"VpcId": id, name: {"Value": wanted}})).execute().await?;
            }
        }
        self.tags.sync_in_ec2(&previous.tags, &[id], client).await?;
        Ok(Handle::new(id))
    }
}

impl ResourceKind for Vpc {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "vpc";
    const UPDATABLE: &'static [&'static str] = &["dnsSupport", "dnsHostnames", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        if let Some(vpc) = &listing.pre_existing_network.vpc {
            found.add_pre_existing::<Self>(&vpc.vpc_id, &vpc.vpc_id);
        }
        for Listed { reply, dns_support, dns_hostnames, route_tables: _ } in &listing.vpcs {
            let vpc = Self {
                range: reply.cidr_block.to_string(),
                dns_support: *dns_support,
                dns_hostnames: *dns_hostnames,
                tags: aws.managed_tags(&reply.tag_set),
            };
            found.add(vpc, Handle::new(&reply.vpc_id))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({"CidrBlock": self.range, "TagSpecification": [self.tags.tag_specification("vpc")]});
        let id: String = aws.client.ec2("CreateVpc", request).not_idempotent().read("vpc/vpcId").await?;
        let as_created = Self { dns_support: true, dns_hostnames: false, ..self.clone() };
        self.change(&as_created, &id, &aws.client).await
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        self.change(&current.resource, &current.id, &aws.client).await
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("DeleteVpc", json!({"VpcId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { range, dns_support, dns_hostnames, tags } = self;
        let block = exporter
            .block("aws_vpc")
            .set("cidr_block", range)
            .set("enable_dns_support", dns_support)
            .set("enable_dns_hostnames", dns_hostnames)
            .set("tags", tags);
        exporter.add(NETWORK, block, import);
    }
}
