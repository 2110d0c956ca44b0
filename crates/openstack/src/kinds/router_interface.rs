//! The interface between the cluster's router and its subnet.

use anyhow::Result;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::Serialize;
use serde_json::json;

use super::{Listing, NODES, PortReply, Router, Subnet, neutron};
use crate::Openstack;
use crate::api::Service::Neutron;
use crate::api::{IgnoreStatus, api_error};
use crate::terraform::{Exporter, file};

/// Its id is that of its port.
#[derive(Clone, Debug, Serialize)]
pub struct RouterInterface {
    #[serde(skip)]
    pub logical_name: String,
}

#[derive(Clone, Debug)]
pub struct InterfaceAttributes {
    router_id: String,
}

impl RouterInterface {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_router_interface_v2";
}

impl ResourceKind for RouterInterface {
    type Cloud = Openstack;
    type Attributes = InterfaceAttributes;

    const KIND: &'static str = "router-interface";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Router::key(NODES), Subnet::key(NODES)]
    }

    fn read(_: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let routers: Vec<Existing<Router>> = found.all().cloned().collect();
        for router in routers {
            let joins_own_network = |port: &&PortReply| {
                port.device_id == router.id && port.is_router_interface() && found.name_of(&port.network_id).is_some()
            };
            if let Some(port) = listing.ports.iter().find(joins_own_network) {
                let handle = Handle::new(&port.common.id).with(InterfaceAttributes { router_id: router.id });
                found.add(Self { logical_name: router.resource.logical_name }, handle)?;
            }
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<InterfaceAttributes>, ProviderError> {
        let router_id = dependencies.id::<Router>(NODES)?.to_owned();
        let body = json!({"subnet_id": dependencies.id::<Subnet>(NODES)?});
        // This PUT is not idempotent, so after a lost reply the engine must read the cloud again.
        match cloud.api()?.put(Neutron, &format!("routers/{router_id}/add_router_interface"), body).await {
            Ok(reply) => Ok(Handle::new(reply.field::<String>("port_id")?).with(InterfaceAttributes { router_id })),
            Err(failure) if api_error(&failure).is_some_and(|error| error.message.contains("already has a port")) => {
                Err(ProviderError::NotYet { last_seen: "the router has an interface that was not seen".into() })
            }
            Err(failure) => Err(failure),
        }
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        let api = cloud.api()?;
        let path = format!("routers/{}/remove_router_interface", current.attributes.router_id);
        let remove = || api.put(Neutron, &path, json!({"port_id": current.id}));
        neutron::retry_while_in_use(remove).await.ignore_status(&[404]).map(drop)
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name } = self;
        let block = Block::resource(Self::TERRAFORM_TYPE, logical_name)
            .set("router_id", attribute(Router::TERRAFORM_TYPE, NODES, "id"))
            .set("subnet_id", attribute(Subnet::TERRAFORM_TYPE, NODES, "id"));
        exporter.add(file::NETWORK, block, import);
    }
}
