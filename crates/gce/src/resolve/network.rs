//! The fixed addresses, and the checks of a pre-existing network.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_cloud::{CloudChoices, Slot};
use keelyard_engine::ProviderError;
use serde::Deserialize;

use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::inventory::InstanceSummary;
use crate::kinds::router::RouterReply;
use crate::kinds::subnet::SubnetReply;
use crate::notes::INTERNAL_ADDRESS;

/// Anybody's reserved address or forwarding rule.
#[derive(Deserialize)]
struct AddressHolder {
    subnetwork: Option<Link>,
    /// It may be an IPv6 address or range.
    #[serde(alias = "IPAddress")]
    address: Option<String>,
}

impl Gce {
    fn node_range(&self) -> Result<Ipv4Net> {
        self.spec.network.node_cidr.context("the spec has no network.nodeCIDR")
    }

    /// Assigns addresses from the top of the range down, since Google gives workers theirs from the bottom up.
    pub(super) fn assign_addresses(&self, choices: &mut CloudChoices, mut taken: BTreeSet<Ipv4Addr>) -> Result<()> {
        let range = self.node_range()?;
        taken.extend(choices.slots.iter().map(|slot| slot.address));
        taken.extend(choices.get(&INTERNAL_ADDRESS)?);
        // Google reserves two addresses at each end.
        let usable = u32::from(range.network()).saturating_add(2)..u32::from(range.broadcast()).saturating_sub(1);
        let mut free = usable.rev().map(Ipv4Addr::from).filter(|address| !taken.contains(address));
        let mut next = || free.next().with_context(|| format!("{range} has no free address left"));
        if !choices.has(&INTERNAL_ADDRESS) {
            choices.set(&INTERNAL_ADDRESS, next()?)?;
        }
        for node in choices.nodes_without_slots(&self.spec, true) {
            let zone = self.spec.pool(&node.pool).and_then(|pool| choices.next_zone(pool));
            choices.slots.push(Slot { name: self.project.name(&node.name), node, zone, address: next()? });
        }
        Ok(())
    }

    /// The addresses of the subnet that anybody uses or has reserved.
    pub(super) async fn taken_addresses(&self) -> Result<BTreeSet<Ipv4Addr>, ProviderError> {
        let (instances, reserved, rules) = tokio::try_join!(
            self.list_zonal::<InstanceSummary>("instances", None),
            self.api.list::<AddressHolder>(Compute.get(self.project.regional("addresses"))),
            self.api.list::<AddressHolder>(Compute.get(self.project.regional("forwardingRules"))),
        )?;
        let subnet = self.project.subnet();
        let is_inside = |link: &Option<Link>| link.as_ref().is_some_and(|link| link.name() == subnet);
        let mut taken = BTreeSet::new();
        for interface in instances.iter().flat_map(|instance| &instance.network_interfaces) {
            if is_inside(&interface.subnetwork) {
                taken.extend(interface.address);
            }
        }
        for holder in reserved.iter().chain(&rules).filter(|holder| is_inside(&holder.subnetwork)) {
            taken.extend(holder.address.as_ref().and_then(|address| address.parse::<Ipv4Addr>().ok()));
        }
        Ok(taken)
    }

    pub(super) async fn check_pre_existing_network(&self) -> Result<Vec<String>, ProviderError> {
        let network = self.project.network();
        if self.api.find::<Meta>(Compute.get(self.project.network_path(&network))).await?.is_none() {
            return Ok(vec![format!("there is no network {network}; create it, or leave `network` out")]);
        }
        let range = self.node_range()?;
        if let Some(name) = &self.project.settings.subnet {
            let subnet: Option<SubnetReply> = self.api.find(Compute.get(self.project.subnet_path(name))).await?;
            let subnet = subnet.filter(|subnet| subnet.network.name() == network);
            let region = &self.project.settings.region;
            return Ok(match subnet.map(|subnet| subnet.ip_cidr_range) {
                Some(Some(own)) if own == range => Vec::new(),
                Some(Some(own)) => vec![format!("the subnet {name} has the range {own}; set network.nodeCIDR to that")],
                Some(None) => {
                    vec![format!("the subnet {name} has no IPv4 range; choose another, or leave `subnet` out")]
                }
                None => vec![format!("{network} has no subnet {name} in {region}; create it, or leave `subnet` out")],
            });
        }
        let subnets: Vec<SubnetReply> = self.api.list(Compute.get(self.project.regional("subnetworks"))).await?;
        let mut problems = Vec::new();
        for subnet in subnets {
            let is_neighbour = subnet.network.name() == network && !subnet.meta.belongs_to(&self.project.cluster_id);
            let Some(other) = subnet.ip_cidr_range else { continue };
            if is_neighbour && (other.contains(&range) || range.contains(&other)) {
                let name = subnet.meta.name;
                problems.push(format!(
                    "{range} overlaps the subnet {name} ({other}); set network.nodeCIDR to a free range"
                ));
            }
        }
        Ok(problems)
    }

    pub(super) async fn has_pre_existing_nat(&self) -> Result<bool, ProviderError> {
        let mut routers: Vec<RouterReply> = self.api.list(Compute.get(self.project.regional("routers"))).await?;
        let network = self.project.network();
        routers.retain(|router| router.network.as_ref().is_some_and(|link| link.name() == network));
        routers.retain(|router| !router.meta.belongs_to(&self.project.cluster_id));
        let subnet = self.project.subnet();
        Ok(routers.iter().flat_map(|router| &router.nats).any(|nat| nat.covers(&subnet)))
    }
}
