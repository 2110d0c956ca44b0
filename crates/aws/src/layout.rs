//! Which subnets a cluster has. They are chosen once, and kept in state.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_cloud::Slot;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkLayout {
    pub zones: BTreeMap<String, ZoneLayout>,
    /// The internet gateway that a pre-existing VPC came with.
    #[serde(rename = "lentGateway")]
    pub pre_existing_gateway: Option<String>,
    /// The spec's `subnetIds`, from which the zones were resolved.
    #[serde(rename = "lentSubnets")]
    pub pre_existing_subnets: Vec<String>,
}

/// The subnets of one availability zone. A pre-existing subnet may serve all three purposes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneLayout {
    /// For the public balancer and the NAT gateway.
    pub public: SubnetLayout,
    /// For workers and the internal balancer.
    pub private: SubnetLayout,
    /// For the control plane alone, so that nothing else is given one of its fixed addresses.
    pub control: SubnetLayout,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubnetLayout {
    /// The subnet's name in plans, or its id if it is pre-existing.
    pub name: String,
    pub range: Ipv4Net,
    /// Whether its default route is an internet gateway, so that a machine in it needs a public address.
    pub is_public: bool,
}

impl NetworkLayout {
    pub fn zone(&self, name: &str) -> Result<&ZoneLayout> {
        self.zones.get(name).with_context(|| format!("the zone {name} has no subnets"))
    }

    pub fn control_subnet_of(&self, slot: &Slot) -> Result<&SubnetLayout> {
        Ok(&self.zone(slot.zone.as_deref().unwrap_or_default())?.control)
    }

    /// Finds room in `space` for the subnets of one more zone. `None` if there is too little.
    pub fn allocate_zone(
        &self,
        zone: &str,
        space: &[Ipv4Net],
        others: &[Ipv4Net],
        private_api: bool,
    ) -> Option<ZoneLayout> {
        let own = self.zones.values().flat_map(|zone| [zone.public.range, zone.private.range, zone.control.range]);
        let mut taken = Vec::from_iter(own.chain(others.iter().copied()));
        let whole = space.iter().map(Ipv4Net::prefix_len).min()?;
        // Takes the first free range of the wanted prefix length, or else of the next longer one, up to `smallest`.
        let mut allocate = |purpose: &str, wanted: u8, smallest: u8, is_public| {
            let sizes =
                (wanted.min(smallest)..=smallest).flat_map(|size| space.iter().map(move |block| block.subnets(size)));
            let range = sizes.flatten().flatten().find(|range| taken.iter().all(|other| !overlap(*range, *other)))?;
            taken.push(range);
            Some(SubnetLayout { name: format!("{purpose}-{zone}"), range, is_public })
        };
        // An eighth for workers leaves room for seven zones. An application load balancer needs a /27.
        Some(ZoneLayout {
            private: allocate("private", whole + 3, 27, false)?,
            public: allocate("public", whole + 7, 27, true)?,
            control: allocate("control", 28, 28, !private_api)?,
        })
    }
}

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zones_that_fit(space: &str, others: &[Ipv4Net]) -> Result<usize> {
        let space = [space.parse::<Ipv4Net>()?];
        let mut layout = NetworkLayout::default();
        while layout.zones.len() < 7
            && let Some(zone) = layout.allocate_zone("z", &space, others, false)
        {
            layout.zones.insert(layout.zones.len().to_string(), zone);
        }
        let own = layout.zones.values().flat_map(|zone| [zone.public.range, zone.private.range, zone.control.range]);
        let all = Vec::from_iter(own.chain(others.iter().copied()));
        for range in &all {
            assert!(space[0].contains(range));
            assert_eq!(all.iter().filter(|other| overlap(*range, **other)).count(), 1, "{all:?}");
        }
        Ok(layout.zones.len())
    }

    #[test]
    fn zones_get_ranges_of_their_own_until_there_is_no_room() -> Result<()> {
        assert_eq!(zones_that_fit("10.0.0.0/16", &[])?, 7);
        assert_eq!(zones_that_fit("10.0.0.0/16", &["10.0.0.0/17".parse()?, "10.0.200.0/24".parse()?])?.min(3), 3);
        assert_eq!(zones_that_fit("10.0.0.0/24", &[])?, 3);
        assert_eq!(zones_that_fit("10.0.0.0/26", &[])?, 0);
        Ok(())
    }
}
