//! The way out of the VPC: route tables, and NAT gateways with their addresses.

use anyhow::anyhow;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::json;

use super::{InternetGateway, Subnet, Tagged, Vpc};
use crate::Result;
use crate::client::{Client, Pauses, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;

pub const ANYWHERE: &str = "0.0.0.0/0";

/// Where a default route leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Way {
    InternetGateway(String),
    NatGateway(String),
    /// Only ever observed.
    Elsewhere(String),
}

/// Routes other than the default one, such as to a peered network, are the user's. Its handle's parts are its
/// associations.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteTable {
    pub vpc: String,
    pub default_route: Option<Way>,
    pub tags: Tags,
}

impl RouteTable {
    pub(super) fn read(Tagged { item, tags }: Tagged, found: &mut Found) -> Result<()> {
        let route = item.list("routeSet").find(|route| route.text("destinationCidrBlock") == ANYWHERE);
        let default_route = route.map(|route| match (route.optional("natGatewayId"), route.optional("gatewayId")) {
            (Some(id), _) => Way::NatGateway(found.name(&id)),
            (_, Some(id)) => Way::InternetGateway(found.name(&id)),
            _ => Way::Elsewhere(route.string("state")),
        });
        let parts = item.list("associationSet").map(|one| one.string("routeTableAssociationId")).collect();
        let table = Self { vpc: found.name(item.text("vpcId")), default_route, tags };
        found.add(table, Handle { parts, ..Handle::new(item.text("routeTableId")) })
    }

    /// The gateway, and the parameter that takes its id.
    fn gateway(&self) -> Option<(Key, &'static str)> {
        match self.default_route.as_ref()? {
            Way::InternetGateway(name) => Some((InternetGateway::named(name), "GatewayId")),
            Way::NatGateway(name) => Some((NatGateway::named(name), "NatGatewayId")),
            Way::Elsewhere(_) => None,
        }
    }
}

impl Kind for RouteTable {
    const KIND: &'static str = "route-table";
    const CHANGEABLE: &'static [&'static str] = &["defaultRoute", "tags"];
    const OUTLIVES: &'static [&'static str] = &[InternetGateway::KIND, NatGateway::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        [Vpc::named(&self.vpc)].into_iter().chain(self.gateway().map(|(key, _)| key)).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"VpcId": cx.id::<Vpc>(&self.vpc)?, "TagSpecification": [self.tags.on("route-table")]});
        let made = cx.client.create_in_ec2("CreateRouteTable", &self.name(), request).await?;
        let handle = Handle::new(made.required("routeTable/routeTableId")?);
        self.update(&Self { default_route: None, ..self.clone() }, &handle, cx).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        if let Some((key, parameter)) = self.gateway() {
            let gateway = &cx.handle(&key)?.id;
            let route = json!({"RouteTableId": handle.id, "DestinationCidrBlock": ANYWHERE, parameter: gateway});
            match was.default_route {
                None => cx.client.ec2("CreateRoute", route).unless(&["RouteAlreadyExists"]).done().await?,
                Some(_) => cx.client.ec2("ReplaceRoute", route).done().await?,
            }
        }
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await?;
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        for association in &handle.parts {
            client.ec2("DisassociateRouteTable", json!({"AssociationId": association})).remove().await?;
        }
        client.ec2("DeleteRouteTable", json!({"RouteTableId": handle.id})).remove().await
    }
}

/// An Elastic IP address.
#[derive(Clone, Debug, Serialize)]
pub struct Address {
    pub tags: Tags,
}

impl Kind for Address {
    const KIND: &'static str = "address";
    const CHANGEABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        Vec::new()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"Domain": "vpc", "TagSpecification": [self.tags.on("elastic-ip")]});
        Ok(Handle::new(cx.client.ec2("AllocateAddress", request).once().xml().await?.required("allocationId")?))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await.map(|()| handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        // What EC2 says while a NAT gateway that is ending still holds the address.
        let held = ["AuthFailure: permission to access the specified resource"];
        client.ec2("ReleaseAddress", json!({"AllocationId": handle.id})).blocked_by(&held).remove().await
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct NatGateway {
    pub subnet: String,
    pub address: String,
    pub tags: Tags,
}

impl NatGateway {
    pub(super) fn read(Tagged { item, tags }: Tagged, found: &mut Found) -> Result<()> {
        if !matches!(item.text("state"), "pending" | "available") {
            return Ok(());
        }
        // The user may have added more addresses.
        let primary = item.list("natGatewayAddressSet").find(|one| one.text("isPrimary") != "false");
        let address = found.name(primary.map_or("", |one| one.text("allocationId")));
        let gateway = Self { subnet: found.name(item.text("subnetId")), address, tags };
        found.add(gateway, Handle::new(item.text("natGatewayId")))
    }
}

impl Kind for NatGateway {
    const KIND: &'static str = "nat-gateway";
    const CHANGEABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Subnet::named(&self.subnet), Address::named(&self.address)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({
            "SubnetId": cx.id::<Subnet>(&self.subnet)?,
            "AllocationId": cx.id::<Address>(&self.address)?,
            "ConnectivityType": "public",
            "TagSpecification": [self.tags.on("natgateway")],
        });
        let made = cx.client.create_in_ec2("CreateNatGateway", &self.name(), request).await?;
        let id = made.required("natGateway/natGatewayId")?;
        let gateway = wait(cx.client, &id, |state| !matches!(state, "" | "pending")).await?;
        match gateway.text("state") {
            "available" => Ok(Handle::new(id)),
            state => {
                let (code, message) = (gateway.text("failureCode"), gateway.text("failureMessage"));
                Err(anyhow!("AWS left {id} in the state `{state}`: {code}: {message}").into())
            }
        }
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await.map(|()| handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteNatGateway", json!({"NatGatewayId": handle.id})).remove().await?;
        wait(client, &handle.id, |state| matches!(state, "" | "deleted" | "failed")).await.map(drop)
    }
}

/// The state of a gateway that AWS does not list is empty.
async fn wait(client: &Client, id: &str, is_awaited: fn(&str) -> bool) -> Result<Xml> {
    let mut pauses = Pauses::default();
    loop {
        let call = client.ec2("DescribeNatGateways", json!({"NatGatewayId": [id]})).unless_gone();
        let gateway = call.list("natGatewaySet").await?.pop().unwrap_or_default();
        if is_awaited(gateway.text("state")) {
            return Ok(gateway);
        }
        pauses.wait().await;
    }
}
