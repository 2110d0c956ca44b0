//! An address and a zone for each node.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_cloud::{CloudChoices, Slot};
use keelyard_model::cloud::CloudNames;

use crate::design::addresses;
use crate::ownership::MAX_NAME_LENGTH;
use crate::{Openstack, notes};

impl Openstack {
    pub(super) async fn find_new_slots(&self, known: &CloudChoices) -> Result<CloudChoices> {
        let mut found = CloudChoices::default();
        if known.nodes_without_slots(&self.spec, false).is_empty() {
            return Ok(found);
        }
        let Some(network_id) = &self.settings.network_id else {
            found.slots = self.slots_in_own_subnet(known)?;
            return Ok(found);
        };

        let subnet = self.find_pre_existing_subnet(network_id, known).await?;
        if !known.has(&notes::SUBNET) {
            found.set(&notes::SUBNET, subnet.id.clone())?;
            found.set(&notes::SUBNET_RANGE, subnet.range)?;
            found.set(&notes::SHARED_NETWORK, subnet.is_shared)?;
            found.set(&notes::CONFIG_DRIVE, subnet.may_lack_metadata)?;
        }
        found.slots = if subnet.is_shared {
            self.new_slots(known, |node, taken| Ok(addresses::placeholder(node, |address| taken.contains(&address))))?
        } else {
            self.slots_at(known, subnet.range, subnet.free_addresses())?
        };
        Ok(found)
    }

    pub(super) fn slots_in_own_subnet(&self, known: &CloudChoices) -> Result<Vec<Slot>> {
        let range = addresses::own_range(&self.spec)?;
        self.slots_at(known, range, addresses::for_nodes(range)?)
    }

    fn slots_at(
        &self,
        known: &CloudChoices,
        range: Ipv4Net,
        mut free: impl Iterator<Item = Ipv4Addr>,
    ) -> Result<Vec<Slot>> {
        self.new_slots(known, |node, taken| {
            let address = free.find(|address| !taken.contains(address));
            address.with_context(|| format!("{range} has no address left for {node}; use a larger range"))
        })
    }

    /// A slot for each node that has none. `next_address` is given the node's name and the other slots' addresses.
    fn new_slots(
        &self,
        known: &CloudChoices,
        mut next_address: impl FnMut(&str, &BTreeSet<Ipv4Addr>) -> Result<Ipv4Addr>,
    ) -> Result<Vec<Slot>> {
        let mut choices = known.clone();
        let mut taken: BTreeSet<Ipv4Addr> = known.slots.iter().map(|slot| slot.address).collect();
        for node in known.nodes_without_slots(&self.spec, false) {
            let address = next_address(&node.name, &taken)?;
            taken.insert(address);
            let zone = self.spec.pool(&node.pool).and_then(|pool| choices.next_zone(pool));
            let name = CloudNames::new(&self.spec, &self.id).of(&node.name, MAX_NAME_LENGTH);
            choices.slots.push(Slot { node, name, zone, address });
        }
        Ok(choices.slots.split_off(known.slots.len()))
    }
}
