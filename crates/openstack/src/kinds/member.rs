//! One API server in the load balancer's pool.

use std::net::IpAddr;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::octavia::{ParentLoadBalancer, ProvisioningState};
use super::{API, Listing, LoadBalancer, LoadBalancerPool, Port, PortReply, Reference, Subnet};
use crate::Openstack;
use crate::api::CommonFields;
use crate::terraform::{self, Exporter, file};

/// Creation times have whole seconds, and a port reaches OVN a moment after Neutron has stored it.
const PORT_CREATION_MARGIN: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, Serialize)]
pub struct PoolMember {
    /// The address and port, by which Octavia tells members apart. Where Neutron chooses the address, the node's name.
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub subnet: Reference,
    /// `None` for whichever address Neutron gives the node's port.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// The logical name of the node's port. OVN never sends traffic to a member that is older than its port.
    #[serde(skip)]
    pub node: Option<String>,
    #[serde(flatten)]
    pub condition: ProvisioningState,
}

#[derive(Deserialize)]
pub struct MemberReply {
    #[serde(flatten)]
    common: CommonFields,
    provisioning_status: String,
    operating_status: String,
    address: IpAddr,
    protocol_port: u16,
    subnet_id: Option<String>,
    created_at: Option<String>,
}

impl MemberReply {
    fn has_address_of(&self, port: &PortReply) -> bool {
        port.ipv4()
            .is_some_and(|(address, subnet_id)| address == self.address && self.subnet_id.as_deref() == Some(subnet_id))
    }

    /// Whether OVN found no port for it, and so never checks its health. Any other member in ERROR recovers by itself.
    fn is_in_error_and_predates(&self, port: &PortReply) -> bool {
        // Both times are in UTC, but only Neutron's ends in `Z`.
        let time = |text: &Option<String>| text.as_deref()?.trim_end_matches('Z').parse::<DateTime>().ok();
        let Some((own_time, ports_time)) = time(&self.created_at).zip(time(&port.created_at)) else { return false };
        self.operating_status == "ERROR" && own_time.duration_since(ports_time) < PORT_CREATION_MARGIN
    }
}

impl PoolMember {
    fn parent(pool: &Existing<LoadBalancerPool>) -> ParentLoadBalancer {
        ParentLoadBalancer::new(&pool.attributes.load_balancer_id, &format!("lbaas/pools/{}/members", pool.id))
    }

    fn from_reply(reply: &MemberReply, cloud: &Openstack, listing: &Listing, found: &FoundResources) -> Self {
        let is_own = |port: &PortReply| cloud.logical_name_of(&port.common).is_some();
        let port = listing.ports.iter().find(|port| reply.has_address_of(port) && is_own(port));
        let is_on_shared_network = |port: &&PortReply| listing.networks.iter().all(|own| own.id != port.network_id);
        let node_name = port.filter(is_on_shared_network).and_then(|port| cloud.logical_name_of(&port.common));

        let mut condition = ProvisioningState::read(&reply.provisioning_status);
        let is_ovn = found.all::<LoadBalancer>().any(|one| one.resource.provider.as_deref() == Some(LoadBalancer::OVN));
        if is_ovn && port.is_some_and(|port| reply.is_in_error_and_predates(port)) {
            condition.failure = Some("made before its port".to_owned());
        }
        Self {
            logical_name: node_name.unwrap_or_else(|| format!("{}:{}", reply.address, reply.protocol_port)),
            name: reply.common.name.clone(),
            subnet: Reference::read(found, reply.subnet_id.as_deref()),
            address: Some(reply.address),
            port: reply.protocol_port,
            node: None,
            condition,
        }
    }

    fn resolved_address(&self, dependencies: &Dependencies<'_>) -> Result<IpAddr> {
        if let Some(address) = self.address {
            return Ok(address);
        }
        let node = self.node.as_deref().context("it has neither an address nor a node")?;
        let address = dependencies.get::<Port>(node)?.attributes.address;
        address.map(IpAddr::V4).with_context(|| format!("Neutron has given {node} no IPv4 address"))
    }
}

impl ResourceKind for PoolMember {
    type Cloud = Openstack;
    type Attributes = ParentLoadBalancer;

    const KIND: &'static str = "load-balancer-member";
    const UPDATABLE: &'static [&'static str] = &["name", "status"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![LoadBalancerPool::key(API)];
        keys.extend(self.subnet.key::<Subnet>());
        keys.extend(self.node.as_deref().map(Port::key));
        keys
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "address" && self.address.is_none()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        let keeps_its_address = dependency.kind == Port::KIND && self.address.is_some();
        if keeps_its_address { ChangeEffect::Nothing } else { ChangeEffect::Replace }
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for (pool_id, replies) in &listing.octavia.members {
            let own_pool = found.all::<LoadBalancerPool>().find(|own| own.id == *pool_id);
            let Some(parent) = own_pool.map(Self::parent) else { continue };
            for reply in replies {
                let member = Self::from_reply(reply, cloud, listing, found);
                found.add(member, Handle::new(&reply.common.id).with(parent.clone()))?;
            }
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let parent = Self::parent(dependencies.get::<LoadBalancerPool>(API)?);
        let fields = json!({
            "name": self.name,
            "subnet_id": self.subnet.id::<Subnet>(dependencies)?,
            "address": self.resolved_address(dependencies)?,
            "protocol_port": self.port,
        });
        let id = parent.create_child(cloud, fields).await?;
        Ok(Handle::new(id).with(parent))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        current.attributes.update_child(cloud, &current.id, json!({"name": self.name})).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        current.attributes.delete_child(cloud, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, subnet, address, port, node, condition: _ } = self;
        let waits_for: Vec<ResourceKey> = node.iter().map(|node| Port::key(node)).collect();
        let address =
            address.map(|address| address.to_string()).or_else(|| node.as_deref().map(Port::exported_address));
        let block = terraform::block("openstack_lb_member_v2", logical_name, &waits_for)
            .set("name", name)
            .set("pool_id", attribute(LoadBalancerPool::TERRAFORM_TYPE, API, "id"))
            .set("subnet_id", subnet.exported(Subnet::TERRAFORM_TYPE))
            .set("address", address)
            .set("protocol_port", port);
        let import_id = import.and_then(|member| {
            let pool_id = member.attributes.collection.strip_prefix("lbaas/pools/")?.strip_suffix("/members")?;
            Some(format!("{pool_id}/{}", member.id))
        });
        exporter.module.add_resource(file::LOAD_BALANCER, block, import_id);
    }
}
