//! The external network, and the user's own network, security groups and DNS zone.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, bail, ensure};
use futures::try_join;
use ipnet::{IpNet, Ipv4AddrRange, Ipv4Net};
use keelyard_cloud::CloudChoices;
use serde::Deserialize;

use super::{find_by_id_or_name, names, require_no_problems};
use crate::api::CommonFields;
use crate::api::Service::{Designate, Neutron};
use crate::design::absolute_name;
use crate::kinds::{PortReply, SubnetReply};
use crate::{Openstack, is_uuid, notes};

#[derive(Deserialize)]
struct NetworkReply {
    #[serde(flatten)]
    common: CommonFields,
    project_id: String,
    /// Also true if it is shared with this project alone.
    shared: bool,
    #[serde(rename = "router:external", default)]
    is_external: bool,
    is_default: Option<bool>,
    port_security_enabled: Option<bool>,
}

impl AsRef<CommonFields> for NetworkReply {
    fn as_ref(&self) -> &CommonFields {
        &self.common
    }
}

/// The subnet of `networkId` that the nodes are in.
pub(super) struct PreExistingSubnet {
    pub id: String,
    pub range: Ipv4Net,
    /// Whether it is another project's.
    pub is_shared: bool,
    /// Servers reach the metadata service through a router, by a route that they get from DHCP.
    pub may_lack_metadata: bool,
    pools: Vec<(Ipv4Addr, Ipv4Addr)>,
    used: BTreeSet<IpAddr>,
}

impl PreExistingSubnet {
    /// The free addresses from the top down, since Neutron gives its own ports the first ones.
    pub fn free_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        let all = self.pools.iter().flat_map(|(start, end)| Ipv4AddrRange::new(*start, *end));
        all.rev().filter(|address| !self.used.contains(&IpAddr::V4(*address)))
    }
}

impl Openstack {
    pub(super) async fn find_external_network(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let requested = &self.settings.external_network;
        let is_private = self.settings.common.private_api;
        let before = known.get(&notes::EXTERNAL_NETWORK)?.flatten();
        let is_same = known.get(&notes::EXTERNAL_NETWORK_REQUESTED)?.as_ref() == Some(requested);
        let is_decided = if before.is_some() { is_same || requested.is_none() } else { is_same && is_private };
        if is_decided {
            return Ok(found);
        }

        let all: Vec<NetworkReply> = self.look_up(Neutron, "networks", &[("router:external", "true")]).await?;
        let default = all.iter().find(|network| network.is_default == Some(true));
        let network = match (requested, &all[..], default) {
            (Some(requested), ..) => Some(find_by_id_or_name("external network", requested, &all)?),
            (None, [usual], _) | (None, _, Some(usual)) => Some(usual),
            _ if is_private && (all.is_empty() || self.settings.network_id.is_some()) => None,
            (None, [], _) => {
                bail!("this cloud has no external network for floating IPs; set provider.openstack.privateAPI")
            }
            _ => bail!("set provider.openstack.externalNetwork to one of: {}", names(&all)),
        };
        let id = network.map(|network| network.common.id.clone());
        if let Some(before) = before.filter(|before| Some(before) != id.as_ref()) {
            bail!("the cluster's addresses are in the external network {before}; set externalNetwork back to it");
        }
        found.set(&notes::EXTERNAL_NETWORK, id)?;
        found.set(&notes::EXTERNAL_NETWORK_REQUESTED, requested.clone())?;
        Ok(found)
    }

    /// Checks that nodes can be put on the user's network.
    pub(super) async fn find_pre_existing_subnet(
        &self,
        network_id: &str,
        known: &CloudChoices,
    ) -> Result<PreExistingSubnet> {
        let network_filter = [("id", network_id)];
        let subnet_filter = [("network_id", network_id), ("ip_version", "4")];
        let port_filter = [("network_id", network_id)];
        let (networks, subnets, ports) = try_join!(
            self.look_up::<NetworkReply>(Neutron, "networks", &network_filter),
            self.look_up::<SubnetReply>(Neutron, "subnets", &subnet_filter),
            self.look_up::<PortReply>(Neutron, "ports", &port_filter),
        )?;
        let network = networks
            .first()
            .with_context(|| format!("there is no network with the id {network_id}; check networkId"))?;
        let session = self.session().await?;
        let is_shared = network.project_id != session.project;
        if is_shared {
            ensure!(
                network.shared || session.has_role("admin"),
                "the network {network_id} is not shared with this project, so no server can be on it; \
                 give another networkId, or remove it"
            );
            ensure!(
                network.port_security_enabled != Some(false),
                "the network {network_id} has port security off, so its ports take no security groups, and only its \
                 owner may change that; ask for that, or give another networkId"
            );
        }

        let subnet = match (known.get(&notes::SUBNET)?.or(self.settings.subnet_id.clone()), &subnets[..]) {
            (Some(requested), all) => find_by_id_or_name("IPv4 subnet of the network", &requested, all)?,
            (None, [only]) => only,
            (None, []) => bail!("the network {network_id} has no IPv4 subnet; add one"),
            (None, all) => bail!("set provider.openstack.subnetId to one of: {}", names(all)),
        };
        let IpNet::V4(range) = subnet.cidr else { bail!("the subnet {} has no IPv4 range", subnet.common.id) };
        for (field, own) in [("podCIDR", self.spec.network.pod_cidr), ("serviceCIDR", self.spec.network.service_cidr)] {
            let overlaps = own.contains(&range) || range.contains(&own);
            ensure!(!overlaps, "the subnet {range} overlaps network.{field}; move that");
        }

        let is_here = |port: &&PortReply| port.fixed_ips.iter().any(|fixed_ip| fixed_ip.subnet_id == subnet.common.id);
        let has_router = ports.iter().filter(is_here).any(PortReply::is_router_interface);
        // Another project's router cannot be seen. An external network has a physical one, which takes no floating IP.
        let may_have_router = has_router || is_shared && !network.is_external;
        ensure!(
            self.settings.common.private_api || may_have_router,
            "the subnet {range} has no router, so floating IPs cannot reach it; add one, or set privateAPI to use the \
             nodes' own addresses"
        );
        Ok(PreExistingSubnet {
            id: subnet.common.id.clone(),
            range,
            is_shared,
            may_lack_metadata: !has_router || !subnet.enable_dhcp,
            pools: subnet.ipv4_pools(),
            used: ports.iter().flat_map(|port| &port.fixed_ips).map(|fixed_ip| fixed_ip.ip_address).collect(),
        })
    }

    pub(super) async fn find_security_groups(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let named = &self.settings.security_groups;
        let mut unknown: BTreeSet<&String> = named.control_plane.iter().chain(&named.workers).collect();
        unknown.retain(|requested| !known.has(&notes::SECURITY_GROUPS.of(requested)));
        if unknown.is_empty() {
            return Ok(found);
        }
        let all: Vec<CommonFields> = self.look_up(Neutron, "security-groups", &[]).await?;
        let mut problems = Vec::new();
        for requested in unknown {
            match find_by_id_or_name("security group", requested, &all) {
                Ok(group) => found.set(&notes::SECURITY_GROUPS.of(requested), group.id.clone())?,
                Err(error) => problems.push(error.to_string()),
            }
        }
        require_no_problems(problems).map(|()| found)
    }

    pub(super) async fn find_dns_zone(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        let Some(requested) = self.spec.api_dns().and_then(|dns| dns.zone.as_ref()) else { return Ok(found) };
        ensure!(
            self.session().await?.has(Designate),
            "this cloud has no Designate; remove provider.openstack.apiDNS.zone, and create the record yourself"
        );
        let note = notes::DNS_ZONES.of(requested);
        if !known.has(&note) {
            let all: Vec<CommonFields> = self.look_up(Designate, "zones", &[]).await?;
            let name_or_id = if is_uuid(requested) { requested.clone() } else { absolute_name(requested) };
            found.set(&note, find_by_id_or_name("DNS zone", &name_or_id, &all)?.id.clone())?;
        }
        Ok(found)
    }
}
