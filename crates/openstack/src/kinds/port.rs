//! A node's port, which holds its address while its server is replaced.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use futures::try_join;
use keelyard_cloud::reply::null_as_default;
use keelyard_cloud::terraform::{Block, label, raw_expression};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Network, Reference, SecurityGroup, SecurityGroupRule, Subnet, neutron};
use crate::Openstack;
use crate::api::CommonFields;
use crate::api::Service::Neutron;
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "ports";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
    pub network: Reference,
    pub subnet: Reference,
    /// `None` on another project's network. Only a network's owner may set a port's address, its allowed sources and
    /// its port security.
    pub address: Option<Ipv4Addr>,
    /// The groups that the cloud controller adds are left out.
    pub security_groups: BTreeSet<Reference>,
    /// The ranges that it may send from, besides its own address.
    pub allowed_sources: BTreeSet<String>,
    pub port_security: bool,
    /// The rules that must be in place before the port changes groups.
    #[serde(skip)]
    pub waits_for: Vec<ResourceKey>,
}

#[derive(Clone, Debug)]
pub struct PortAttributes {
    /// The address that it has, whoever chose it.
    pub address: Option<Ipv4Addr>,
    /// The id of the server that holds the port, or the empty string.
    pub(super) device_id: String,
}

#[derive(Deserialize)]
pub struct PortReply {
    #[serde(flatten)]
    pub common: CommonFields,
    pub network_id: String,
    pub fixed_ips: Vec<FixedIp>,
    pub device_id: String,
    device_owner: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub security_groups: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    allowed_address_pairs: Vec<AddressPair>,
    /// Absent on a cloud where it cannot be switched off.
    port_security_enabled: Option<bool>,
    pub(super) created_at: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct FixedIp {
    pub subnet_id: String,
    pub ip_address: IpAddr,
}

#[derive(Deserialize)]
struct AddressPair {
    ip_address: String,
}

impl PortReply {
    /// Whether it is an interface of a plain, a distributed or a replicated router.
    pub fn is_router_interface(&self) -> bool {
        self.device_owner.starts_with("network:router_interface")
            || self.device_owner == "network:ha_router_replicated_interface"
    }

    /// Its first IPv4 address, with the id of the subnet.
    pub(super) fn ipv4(&self) -> Option<(Ipv4Addr, &str)> {
        self.fixed_ips.iter().find_map(|fixed_ip| match fixed_ip.ip_address {
            IpAddr::V4(address) => Some((address, fixed_ip.subnet_id.as_str())),
            IpAddr::V6(_) => None,
        })
    }

    fn handle(&self) -> Handle<PortAttributes> {
        let address = self.ipv4().map(|(address, _)| address);
        Handle::new(&self.common.id).with(PortAttributes { address, device_id: self.device_id.clone() })
    }
}

impl Port {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_port_v2";

    /// A Terraform expression for the IPv4 address of the port with this logical name.
    pub(super) fn exported_address(logical_name: &str) -> String {
        let addresses = format!("{}.{}.all_fixed_ips", Self::TERRAFORM_TYPE, label(logical_name));
        raw_expression(format!(r#"[for address in {addresses} : address if !can(regex(":", address))][0]"#))
    }

    fn group_ids(&self, dependencies: &Dependencies<'_>) -> Result<Vec<String>> {
        self.security_groups.iter().map(|group| group.id::<SecurityGroup>(dependencies)).collect()
    }

    /// `other_ips` are kept beside the port's own address.
    fn updatable_fields(&self, subnet_id: &str, groups: &[String], other_ips: &[&FixedIp]) -> Value {
        let mut fields = json!({"name": self.name, "security_groups": groups});
        if let Some(address) = self.address {
            let own_ip = json!({"subnet_id": subnet_id, "ip_address": address});
            let pairs = self.allowed_sources.iter().map(|range| json!({"ip_address": range}));
            fields["fixed_ips"] = [own_ip].into_iter().chain(other_ips.iter().map(|other| json!(other))).collect();
            fields["allowed_address_pairs"] = pairs.collect();
            fields["port_security_enabled"] = self.port_security.into();
        }
        fields
    }
}

impl ResourceKind for Port {
    type Cloud = Openstack;
    type Attributes = PortAttributes;

    const KIND: &'static str = "port";
    const UPDATABLE: &'static [&'static str] =
        &["name", "labels", "address", "securityGroups", "allowedSources", "portSecurity"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys: Vec<ResourceKey> =
            self.security_groups.iter().filter_map(Reference::key::<SecurityGroup>).collect();
        keys.extend(self.network.key::<Network>());
        keys.extend(self.subnet.key::<Subnet>());
        keys.extend(self.waits_for.iter().cloned());
        keys
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        self.address.is_none() && ["address", "allowedSources", "portSecurity"].contains(&path)
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        match dependency.kind.as_str() {
            SecurityGroupRule::KIND => ChangeEffect::Nothing,
            SecurityGroup::KIND => ChangeEffect::Update,
            _ => ChangeEffect::Replace,
        }
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let controllers = controller_groups(listing.security_groups.iter().map(|group| &group.common));
        for reply in &listing.ports {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let groups = reply.security_groups.iter().filter(|id| !controllers.contains(*id));
            let port = Self {
                logical_name,
                name: reply.common.name.clone(),
                labels: ownership::labels(&reply.common),
                network: Reference::read(found, Some(&reply.network_id)),
                subnet: Reference::read(found, reply.ipv4().map(|(_, subnet_id)| subnet_id)),
                address: reply.ipv4().map(|(address, _)| address),
                security_groups: groups.map(|id| Reference::read(found, Some(id))).collect(),
                allowed_sources: reply.allowed_address_pairs.iter().map(|pair| pair.ip_address.clone()).collect(),
                port_security: reply.port_security_enabled.unwrap_or(true),
                waits_for: Vec::new(),
            };
            found.add(port, reply.handle())?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<PortAttributes>, ProviderError> {
        let subnet_id = self.subnet.id::<Subnet>(dependencies)?;
        let mut fields = self.updatable_fields(&subnet_id, &self.group_ids(dependencies)?, &[]);
        fields["network_id"] = self.network.id::<Network>(dependencies)?.into();
        if self.address.is_none() {
            fields["fixed_ips"] = json!([{"subnet_id": subnet_id}]);
        }
        let reply: PortReply = neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, fields).await?;
        Ok(reply.handle())
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<PortAttributes>, ProviderError> {
        let api = cloud.api()?;
        let path = format!("{COLLECTION}/{}", current.id);
        // The cloud controller may have added a group since the port was read.
        let (all_groups, now) =
            try_join!(api.list_own::<CommonFields>(Neutron, "security-groups"), api.get(Neutron, &path))?;
        let now: PortReply = now.field("port")?;
        let controllers = controller_groups(&all_groups);
        let mut groups = self.group_ids(dependencies)?;
        groups.extend(now.security_groups.iter().filter(|id| controllers.contains(*id)).cloned());

        let ipv6: Vec<&FixedIp> = now.fixed_ips.iter().filter(|fixed_ip| fixed_ip.ip_address.is_ipv6()).collect();
        let fields = self.updatable_fields(&self.subnet.id::<Subnet>(dependencies)?, &groups, &ipv6);
        let reply: PortReply = neutron::update(cloud, COLLECTION, &current.id, &self.labels, fields).await?;
        Ok(reply.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self {
            logical_name,
            name,
            labels,
            network,
            subnet,
            address,
            security_groups,
            allowed_sources,
            port_security,
            waits_for,
        } = self;
        let groups: Vec<String> =
            security_groups.iter().filter_map(|group| group.exported(SecurityGroup::TERRAFORM_TYPE)).collect();
        let fixed_ip =
            Block::new("fixed_ip").set("subnet_id", subnet.exported(Subnet::TERRAFORM_TYPE)).set("ip_address", address);
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, waits_for)
            .set("network_id", network.exported(Network::TERRAFORM_TYPE))
            .set("port_security_enabled", address.is_some().then_some(port_security))
            .set("security_group_ids", &groups)
            .set("tags", ownership::tags(labels))
            .nest(fixed_ip)
            .nest_all(allowed_sources.iter().map(|range| Block::new("allowed_address_pairs").set("ip_address", range)));
        let block = match address {
            Some(_) => block.ignore_changes("The cloud controller adds groups of its own.", &["security_group_ids"]),
            None => block.ignore_changes(
                "The cloud controller adds groups of its own, and only the network's owner may set an address again.",
                &["security_group_ids", "fixed_ip"],
            ),
        };
        let association = Block::resource("openstack_networking_port_secgroup_associate_v2", logical_name)
            .set("port_id", block.attribute("id"))
            .set("enforce", false)
            .set("security_group_ids", groups);
        exporter.add(file::MACHINES, block, import);
        exporter.module.add(file::MACHINES, association);
    }
}

/// The ids of the security groups that a cloud controller created.
fn controller_groups<'g>(groups: impl IntoIterator<Item = &'g CommonFields>) -> BTreeSet<String> {
    groups
        .into_iter()
        .filter(|group| ownership::is_created_by_controller(group))
        .map(|group| group.id.clone())
        .collect()
}
