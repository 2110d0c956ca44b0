//! Subnets, each with its association to a route table.

use ipnet::Ipv4Net;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, RouteTable, Vpc, name_if_any, update_if_kind_in};
use crate::api::{Client, filter};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    pub vpc: String,
    pub zone: String,
    pub range: String,
    pub route_table: String,
    /// Whether every machine in it gets a public address.
    pub public_addresses: bool,
    pub tags: Tags,
}

#[derive(Clone)]
pub struct Association {
    id: String,
    route_table_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub subnet_id: String,
    vpc_id: String,
    pub availability_zone: String,
    /// A subnet of the user's may have IPv6 only.
    pub cidr_block: Option<Ipv4Net>,
    map_public_ip_on_launch: bool,
    pub tag_set: Tags,
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    aws.client.ec2("DescribeSubnets", aws.own_resources_filter(Some(1000))).list("subnetSet").await
}

pub async fn list_in(client: &Client, vpc: &str) -> Result<Vec<Reply>> {
    let request = json!({"Filter": [filter("vpc-id", [vpc])], "MaxResults": 1000});
    client.ec2("DescribeSubnets", request).list("subnetSet").await
}

fn association_of(listing: &Listing, subnet: &str) -> Option<Association> {
    let in_own_vpcs = listing.vpcs.iter().flat_map(|vpc| &vpc.route_tables);
    in_own_vpcs.chain(&listing.pre_existing_network.route_tables).find_map(|table| {
        let id = table.association_with(subnet)?.route_table_association_id.clone();
        Some(Association { id, route_table_id: table.route_table_id.clone() })
    })
}

impl ResourceKind for Subnet {
    type Cloud = Aws;
    type Attributes = Option<Association>;

    const KIND: &'static str = "subnet";
    const UPDATABLE: &'static [&'static str] = &["routeTable", "publicAddresses", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Vpc::key(&self.vpc), RouteTable::key(&self.route_table)]
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        update_if_kind_in(&[RouteTable::KIND], dependency)
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in listing.pre_existing_network.subnets.iter().filter(|reply| !aws.owns(&reply.tag_set)) {
            found.add_pre_existing::<Self>(&reply.subnet_id, &reply.subnet_id);
        }
        for reply in listing.subnets.iter().filter(|reply| aws.owns(&reply.tag_set)) {
            let id = &reply.subnet_id;
            let range = reply.cidr_block.ok_or_else(|| anyhow::anyhow!("AWS lists no cidrBlock for {id}"))?;
            let association = association_of(listing, id);
            let subnet = Self {
                vpc: found.name_or_id(&reply.vpc_id),
                zone: reply.availability_zone.clone(),
                range: range.to_string(),
                route_table: name_if_any(found, association.as_ref().map(|own| own.route_table_id.as_str())),
                public_addresses: reply.map_public_ip_on_launch,
                tags: aws.managed_tags(&reply.tag_set),
            };
            found.add(subnet, Handle::new(id).with(association))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Option<Association>>> {
        let request = json!({
            "VpcId": dependencies.id::<Vpc>(&self.vpc)?,
            "AvailabilityZone": self.zone,
            "CidrBlock": self.range,
            "TagSpecification": [self.tags.tag_specification("subnet")],
        });
        let id: String = aws.client.ec2("CreateSubnet", request).not_idempotent().read("subnet/subnetId").await?;
        let as_created = Existing::new(Self { public_addresses: false, ..self.clone() }, Handle::new(id).with(None));
        self.update(&as_created, aws, dependencies).await
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Option<Association>>> {
        let client = &aws.client;
        let table = dependencies.id::<RouteTable>(&self.route_table)?;
        let association_id: String = match &current.attributes {
            None => {
                let request = json!({"RouteTableId": table, "SubnetId": current.id});
                client.ec2("AssociateRouteTable", request).not_idempotent().read("associationId").await?
            }
            Some(association) if current.resource.route_table != self.route_table => {
                let request = json!({"RouteTableId": table, "AssociationId": association.id});
                client.ec2("ReplaceRouteTableAssociation", request).not_idempotent().read("newAssociationId").await?
            }
            Some(association) => association.id.clone(),
        };
        if current.resource.public_addresses != self.public_addresses {
            let request = json!({"SubnetId": current.id, "MapPublicIpOnLaunch": {"Value": self.public_addresses}});
            client.ec2("ModifySubnetAttribute", request).execute().await?;
        }
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], client).await?;
        let association = Association { id: association_id, route_table_id: table.to_owned() };
        Ok(Handle::new(&current.id).with(Some(association)))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("DeleteSubnet", json!({"SubnetId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { vpc, zone, range, route_table, public_addresses, tags } = self;
        let subnet = exporter
            .block("aws_subnet")
            .set("vpc_id", exporter.vpc_id(vpc))
            .set("availability_zone", zone)
            .set("cidr_block", range)
            .set("map_public_ip_on_launch", public_addresses)
            .set("tags", tags);
        let association = exporter
            .block("aws_route_table_association")
            .set("subnet_id", subnet.attribute("id"))
            .set("route_table_id", attribute("aws_route_table", route_table, "id"));
        let association_id =
            import.and_then(|subnet| Some(format!("{}/{}", subnet.id, subnet.attributes.as_ref()?.route_table_id)));
        exporter.add(NETWORK, subnet, import);
        exporter.add_as(NETWORK, association, association_id);
    }
}
