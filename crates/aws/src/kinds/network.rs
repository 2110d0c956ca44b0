//! The VPC, its subnets and its internet gateway.

use futures::future::try_join_all;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::json;

use super::{Address, NatGateway, RouteTable, Tagged, large_pages};
use crate::client::{Client, Xml, filter};
use crate::resource::{Context, Found, Handle, Kind, Lent};
use crate::tags::Tags;
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Vpc {
    pub range: String,
    pub dns_support: bool,
    pub dns_hostnames: bool,
    pub tags: Tags,
}

impl Kind for Vpc {
    const KIND: &'static str = "vpc";
    const CHANGEABLE: &'static [&'static str] = &["dnsSupport", "dnsHostnames", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        Vec::new()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"CidrBlock": self.range, "TagSpecification": [self.tags.on("vpc")]});
        let id = cx.client.ec2("CreateVpc", request).once().xml().await?.required("vpc/vpcId")?;
        self.update(&Self { dns_support: true, dns_hostnames: false, ..self.clone() }, &Handle::new(id), cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let switches = [
            ("EnableDnsSupport", was.dns_support, self.dns_support),
            ("EnableDnsHostnames", was.dns_hostnames, self.dns_hostnames),
        ];
        for (name, was, now) in switches {
            if was != now {
                cx.client.ec2("ModifyVpcAttribute", json!({"VpcId": handle.id, name: {"Value": now}})).done().await?;
            }
        }
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await?;
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteVpc", json!({"VpcId": handle.id})).remove().await
    }
}

/// Its handle's detail is the id of the VPC that it is attached to.
#[derive(Clone, Debug, Serialize)]
pub struct InternetGateway {
    pub vpc: String,
    pub tags: Tags,
}

impl Kind for InternetGateway {
    const KIND: &'static str = "internet-gateway";
    const CHANGEABLE: &'static [&'static str] = &["vpc", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Vpc::named(&self.vpc)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"TagSpecification": [self.tags.on("internet-gateway")]});
        let made = cx.client.ec2("CreateInternetGateway", request).once().xml().await?;
        self.update(self, &Handle::new(made.required("internetGateway/internetGatewayId")?), cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let vpc = cx.id::<Vpc>(&self.vpc)?;
        if handle.detail != vpc {
            detach(handle, cx.client).await?;
            let request = json!({"InternetGatewayId": handle.id, "VpcId": vpc});
            cx.client.ec2("AttachInternetGateway", request).once().done().await?;
        }
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await?;
        Ok(handle.clone().with(vpc))
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        detach(handle, client).await?;
        client.ec2("DeleteInternetGateway", json!({"InternetGatewayId": handle.id})).remove().await
    }
}

async fn detach(gateway: &Handle, client: &Client) -> Result<()> {
    if gateway.detail.is_empty() {
        return Ok(());
    }
    let request = json!({"InternetGatewayId": gateway.id, "VpcId": gateway.detail});
    client.ec2("DetachInternetGateway", request).unless(&["Gateway.NotAttached"]).remove().await
}

/// Its handle's detail is the id of its association with a route table, and the part is that table.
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

impl Kind for Subnet {
    const KIND: &'static str = "subnet";
    const CHANGEABLE: &'static [&'static str] = &["routeTable", "publicAddresses", "tags"];
    const OUTLIVES: &'static [&'static str] = &[RouteTable::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Vpc::named(&self.vpc), RouteTable::named(&self.route_table)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({
            "VpcId": cx.id::<Vpc>(&self.vpc)?,
            "AvailabilityZone": self.zone,
            "CidrBlock": self.range,
            "TagSpecification": [self.tags.on("subnet")],
        });
        let id = cx.client.ec2("CreateSubnet", request).once().xml().await?.required("subnet/subnetId")?;
        self.update(&Self { public_addresses: false, ..self.clone() }, &Handle::new(id), cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let (table, mut handle) = (cx.id::<RouteTable>(&self.route_table)?, handle.clone());
        if handle.detail.is_empty() {
            let request = json!({"RouteTableId": table, "SubnetId": handle.id});
            handle.detail = cx.client.ec2("AssociateRouteTable", request).once().xml().await?.string("associationId");
        } else if was.route_table != self.route_table {
            let request = json!({"RouteTableId": table, "AssociationId": handle.detail});
            let replaced = cx.client.ec2("ReplaceRouteTableAssociation", request).once().xml().await?;
            handle.detail = replaced.string("newAssociationId");
        }
        if was.public_addresses != self.public_addresses {
            let request = json!({"SubnetId": handle.id, "MapPublicIpOnLaunch": {"Value": self.public_addresses}});
            cx.client.ec2("ModifySubnetAttribute", request).done().await?;
        }
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await?;
        Ok(handle)
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteSubnet", json!({"SubnetId": handle.id})).remove().await
    }
}

/// Shows a lent subnet to the cluster's controllers. Its key holds the cluster's id.
#[derive(Clone, Debug, Serialize)]
pub struct SubnetTag {
    pub subnet: String,
    pub key: String,
}

impl SubnetTag {
    pub const VALUE: &str = "shared";
}

impl Kind for SubnetTag {
    const KIND: &'static str = "subnet-tag";
    const CHANGEABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        self.subnet.clone()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Subnet::named(&self.subnet)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        Tags::default().with(&self.key, Self::VALUE).put_in_ec2(&Tags::default(), &[&self.subnet], cx.client).await?;
        Ok(Handle::new(&self.subnet))
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteTags", json!({"ResourceId": [handle.id], "Tag": [{"Key": self.key}]})).remove().await
    }
}

pub struct Listing {
    vpcs: Vec<(Vpc, Handle)>,
    gateways: Vec<Tagged>,
    subnets: Vec<Tagged>,
    tables: Vec<Tagged>,
    addresses: Vec<Tagged>,
    nat_gateways: Vec<Tagged>,
    lent: LentListing,
}

#[derive(Default)]
struct LentListing {
    vpcs: Vec<Xml>,
    gateways: Vec<Xml>,
    subnets: Vec<Xml>,
    /// With the user's own, since one of them may have taken a subnet of the cluster's.
    tables: Vec<Xml>,
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let ((vpcs, tables_in_vpc), gateways, subnets, tables, addresses, nat_gateways, mut lent) = tokio::try_join!(
        list_vpcs(aws),
        aws.own_in_ec2("DescribeInternetGateways", "internetGatewaySet", large_pages()),
        aws.own_in_ec2("DescribeSubnets", "subnetSet", large_pages()),
        aws.own_in_ec2("DescribeRouteTables", "routeTableSet", json!({"MaxResults": 100})),
        aws.own_in_ec2("DescribeAddresses", "addressesSet", json!({})),
        aws.own_in_ec2("DescribeNatGateways", "natGatewaySet", large_pages()),
        list_lent(aws),
    )?;
    lent.tables.extend(tables_in_vpc);
    Ok(Listing { vpcs, gateways, subnets, tables, addresses, nat_gateways, lent })
}

/// The cluster's own VPCs, and every route table in them.
async fn list_vpcs(aws: &Aws) -> Result<(Vec<(Vpc, Handle)>, Vec<Xml>)> {
    let own = aws.own_in_ec2("DescribeVpcs", "vpcSet", large_pages()).await?;
    let read = own.into_iter().map(|Tagged { item, tags }| async move {
        let id = item.string("vpcId");
        let ask = |name: &str| aws.client.ec2("DescribeVpcAttribute", json!({"VpcId": id, "Attribute": name}));
        let (support, names) = (ask("enableDnsSupport").unless_gone(), ask("enableDnsHostnames").unless_gone());
        let (support, names, tables) = tokio::try_join!(support.xml(), names.xml(), route_tables(&aws.client, &id))?;
        let (dns_support, dns_hostnames) =
            (support.flag("enableDnsSupport/value"), names.flag("enableDnsHostnames/value"));
        let vpc = Vpc { range: item.string("cidrBlock"), dns_support, dns_hostnames, tags };
        Result::Ok(((vpc, Handle::new(id)), tables))
    });
    let (vpcs, tables): (Vec<_>, Vec<_>) = try_join_all(read).await?.into_iter().unzip();
    Ok((vpcs, tables.concat()))
}

async fn list_lent(aws: &Aws) -> Result<LentListing> {
    let Some(vpc) = &aws.settings.vpc_id else { return Ok(LentListing::default()) };
    let client = &aws.client;
    let (vpcs, gateways, subnets, tables) =
        tokio::try_join!(vpcs(client, vpc), gateways(client, vpc), subnets(client, vpc), route_tables(client, vpc))?;
    Ok(LentListing { vpcs, gateways, subnets, tables })
}

pub async fn vpcs(client: &Client, id: &str) -> Result<Vec<Xml>> {
    client.ec2("DescribeVpcs", json!({"Filter": [filter("vpc-id", [id])]})).list("vpcSet").await
}

pub async fn gateways(client: &Client, vpc: &str) -> Result<Vec<Xml>> {
    let request = json!({"Filter": [filter("attachment.vpc-id", [vpc])]});
    client.ec2("DescribeInternetGateways", request).list("internetGatewaySet").await
}

pub async fn subnets(client: &Client, vpc: &str) -> Result<Vec<Xml>> {
    let request = json!({"Filter": [filter("vpc-id", [vpc])], "MaxResults": 1000});
    client.ec2("DescribeSubnets", request).list("subnetSet").await
}

pub async fn route_tables(client: &Client, vpc: &str) -> Result<Vec<Xml>> {
    let request = json!({"Filter": [filter("vpc-id", [vpc])], "MaxResults": 100});
    client.ec2("DescribeRouteTables", request).list("routeTableSet").await
}

impl Listing {
    pub fn read(self, aws: &Aws, found: &mut Found) -> Result<()> {
        self.lent.read(aws, found)?;
        for (vpc, handle) in self.vpcs {
            found.add(vpc, handle)?;
        }
        for Tagged { item, tags } in self.gateways {
            let vpc = item.text("attachmentSet/item/vpcId");
            let handle = Handle::new(item.text("internetGatewayId")).with(vpc);
            found.add(InternetGateway { vpc: found.name(vpc), tags }, handle)?;
        }
        // Subnets, NAT gateways and route tables refer to each other in a circle of kinds.
        for (id, list) in [("subnetId", &self.subnets), ("routeTableId", &self.tables)] {
            list.iter().for_each(|one| found.expect(one.item.text(id), one.tags.name()));
        }
        for Tagged { item, tags } in self.addresses {
            found.add(Address { tags }, Handle::new(item.text("allocationId")))?;
        }
        self.nat_gateways.into_iter().try_for_each(|one| NatGateway::read(one, found))?;
        self.tables.into_iter().try_for_each(|one| RouteTable::read(one, found))?;
        for Tagged { item, tags } in self.subnets {
            let id = item.text("subnetId");
            let mut associations = self.lent.tables.iter().flat_map(|table| table.list("associationSet"));
            let association = associations.find(|one| one.text("subnetId") == id);
            let [table, association] =
                ["routeTableId", "routeTableAssociationId"].map(|name| association.map_or("", |one| one.text(name)));
            let subnet = Subnet {
                vpc: found.name(item.text("vpcId")),
                zone: item.string("availabilityZone"),
                range: item.string("cidrBlock"),
                route_table: found.name(table),
                public_addresses: item.flag("mapPublicIpOnLaunch"),
                tags,
            };
            found.add(subnet, Handle { parts: vec![table.to_owned()], ..Handle::new(id).with(association) })?;
        }
        Ok(())
    }
}

impl LentListing {
    fn read(&self, aws: &Aws, found: &mut Found) -> Result<()> {
        let is_lent = |item: &&Xml| !Tags::of_ec2(item).mark(&aws.id);
        for id in self.vpcs.iter().map(|vpc| vpc.text("vpcId")) {
            found.add(Lent::resource::<Vpc>(id), Handle::new(id))?;
        }
        for id in self.gateways.iter().filter(is_lent).map(|gateway| gateway.text("internetGatewayId")) {
            found.add(Lent::resource::<InternetGateway>(id), Handle::new(id))?;
        }
        let key = aws.names().controllers_tag();
        for subnet in self.subnets.iter().filter(is_lent) {
            let id = subnet.text("subnetId");
            found.add(Lent::resource::<Subnet>(id), Handle::new(id))?;
            if Tags::of_ec2(subnet).get(&key).is_some() {
                found.add(SubnetTag { subnet: id.to_owned(), key: key.clone() }, Handle::new(id))?;
            }
        }
        Ok(())
    }
}
