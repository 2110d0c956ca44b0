//! Route tables. Routes other than the default one, such as to a peered network, are the user's.

use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{InternetGateway, Listing, NatGateway, Vpc, update_if_kind_in};
use crate::api::{Client, filter};
use crate::ownership::Tags;
use crate::terraform::{Exporter, NETWORK};
use crate::{Aws, Result};

pub const ANYWHERE: &str = "0.0.0.0/0";

/// Where a default route leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RouteTarget {
    InternetGateway(String),
    NatGateway(String),
    /// Any other target, which is only ever observed. It holds the route's state.
    Elsewhere(Option<String>),
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteTable {
    pub vpc: String,
    pub default_route: Option<RouteTarget>,
    pub tags: Tags,
}

#[derive(Clone, Default)]
pub struct Attributes {
    association_ids: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub route_table_id: String,
    vpc_id: String,
    route_set: Vec<Route>,
    pub association_set: Vec<Association>,
    tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    destination_cidr_block: Option<String>,
    gateway_id: Option<String>,
    nat_gateway_id: Option<String>,
    state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Association {
    pub route_table_association_id: String,
    pub subnet_id: Option<String>,
    pub main: bool,
}

impl Reply {
    fn default_route(&self) -> Option<&Route> {
        self.route_set.iter().find(|route| route.destination_cidr_block.as_deref() == Some(ANYWHERE))
    }

    pub fn leads_to_internet_gateway(&self) -> bool {
        self.default_route().and_then(|route| route.gateway_id.as_ref()).is_some_and(|id| id.starts_with("igw-"))
    }

    pub fn association_with(&self, subnet: &str) -> Option<&Association> {
        self.association_set.iter().find(|association| association.subnet_id.as_deref() == Some(subnet))
    }
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    aws.client.ec2("DescribeRouteTables", aws.own_resources_filter(Some(100))).list("routeTableSet").await
}

pub async fn list_in(client: &Client, vpc: &str) -> Result<Vec<Reply>> {
    let request = json!({"Filter": [filter("vpc-id", [vpc])], "MaxResults": 100});
    client.ec2("DescribeRouteTables", request).list("routeTableSet").await
}

impl RouteTable {
    /// The gateway, and the parameter that takes its id.
    fn gateway(&self) -> Option<(ResourceKey, &'static str)> {
        match self.default_route.as_ref()? {
            RouteTarget::InternetGateway(name) => Some((InternetGateway::key(name), "GatewayId")),
            RouteTarget::NatGateway(name) => Some((NatGateway::key(name), "NatGatewayId")),
            RouteTarget::Elsewhere(_) => None,
        }
    }

    async fn put_route(&self, id: &str, has_route: bool, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<()> {
        let Some((key, parameter)) = self.gateway() else { return Ok(()) };
        let gateway = dependencies.id_of(&key)?;
        let route = json!({"RouteTableId": id, "DestinationCidrBlock": ANYWHERE, parameter: gateway});
        if has_route {
            aws.client.ec2("ReplaceRoute", route).execute().await
        } else {
            aws.client.ec2("CreateRoute", route).ignore_errors(&["RouteAlreadyExists"]).execute().await
        }
    }
}

impl ResourceKind for RouteTable {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "route-table";
    const UPDATABLE: &'static [&'static str] = &["defaultRoute", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        [Vpc::key(&self.vpc)].into_iter().chain(self.gateway().map(|(key, _)| key)).collect()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        update_if_kind_in(&[InternetGateway::KIND, NatGateway::KIND], dependency)
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in listing.route_tables.iter().filter(|reply| aws.owns(&reply.tag_set)) {
            let default_route = reply.default_route().map(|route| match (&route.nat_gateway_id, &route.gateway_id) {
                (Some(id), _) => RouteTarget::NatGateway(found.name_or_id(id)),
                (_, Some(id)) => RouteTarget::InternetGateway(found.name_or_id(id)),
                _ => RouteTarget::Elsewhere(route.state.clone()),
            });
            let vpc = found.name_or_id(&reply.vpc_id);
            let table = Self { vpc, default_route, tags: aws.managed_tags(&reply.tag_set) };
            let ids = reply.association_set.iter().map(|association| association.route_table_association_id.clone());
            found.add(table, Handle::new(&reply.route_table_id).with(Attributes { association_ids: ids.collect() }))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let vpc = dependencies.id::<Vpc>(&self.vpc)?;
        let request = json!({"VpcId": vpc, "TagSpecification": [self.tags.tag_specification("route-table")]});
        let id: String =
            aws.client.create_in_ec2("CreateRouteTable", &self.name(), request, "routeTable/routeTableId").await?;
        self.put_route(&id, false, aws, dependencies).await?;
        Ok(Handle::new(id).with(Attributes::default()))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        self.put_route(&current.id, current.resource.default_route.is_some(), aws, dependencies).await?;
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        for association in &current.attributes.association_ids {
            aws.client.ec2("DisassociateRouteTable", json!({"AssociationId": association})).execute_delete().await?;
        }
        aws.client.ec2("DeleteRouteTable", json!({"RouteTableId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { vpc, default_route, tags } = self;
        let table = exporter.block("aws_route_table").set("vpc_id", exporter.vpc_id(vpc)).set("tags", tags);
        let table_id = table.attribute("id");
        exporter.add(NETWORK, table, import);
        let (field, gateway) = match default_route {
            Some(RouteTarget::InternetGateway(name)) => {
                ("gateway_id", exporter.id::<InternetGateway>("aws_internet_gateway", name))
            }
            Some(RouteTarget::NatGateway(name)) => ("nat_gateway_id", attribute("aws_nat_gateway", name, "id")),
            Some(RouteTarget::Elsewhere(_)) | None => return,
        };
        let route = exporter
            .block("aws_route")
            .set("route_table_id", table_id)
            .set("destination_cidr_block", ANYWHERE)
            .set(field, gateway);
        exporter.add_as(NETWORK, route, import.map(|table| format!("{}_{ANYWHERE}", table.id)));
    }
}
