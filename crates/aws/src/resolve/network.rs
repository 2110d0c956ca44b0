//! Gives each zone its subnets, and each control-plane machine its address.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::Context;
use ipnet::Ipv4Net;
use keelyard_cloud::{CloudChoices, Slot};
use serde::Deserialize;
use serde_json::json;

use crate::api::filter;
use crate::kinds::instance::private_name;
use crate::kinds::route_table;
use crate::kinds::vpc::{self, Network};
use crate::layout::{NetworkLayout, SubnetLayout, ZoneLayout, overlap};
use crate::{Aws, Result, notes};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    private_ip_address: Option<Ipv4Addr>,
    private_ip_addresses_set: Vec<InterfaceAddress>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InterfaceAddress {
    private_ip_address: Ipv4Addr,
}

/// Returns false, with nothing changed, if a pre-existing VPC must be read first.
pub fn resolve_offline(aws: &Aws, choices: &mut CloudChoices) -> anyhow::Result<bool> {
    let settings = &aws.settings;
    let mut layout = choices.get(&notes::LAYOUT)?.unwrap_or_default();
    if settings.vpc_id.is_none() {
        let range = aws.spec.network.node_cidr.context("the spec has no network.nodeCIDR")?;
        let full = |zone| format!("{range} has no room for the subnets of {zone}; use a larger network.nodeCIDR");
        allocate_missing_zones(aws, &mut layout, &[range], &[]).map_err(|zone| anyhow::anyhow!(full(zone)))?;
    } else {
        let has_zones = settings.zones.iter().all(|zone| layout.zones.contains_key(zone));
        let shares_subnets =
            !settings.subnet_ids.is_empty() && !choices.nodes_without_slots(&aws.spec, true).is_empty();
        if !has_zones || layout.pre_existing_subnets != settings.subnet_ids || shares_subnets {
            return Ok(false);
        }
    }
    assign_slots(aws, &layout, choices, BTreeSet::new()).map(|()| true)
}

/// The error is the zone for which there is no room.
fn allocate_missing_zones(
    aws: &Aws,
    layout: &mut NetworkLayout,
    space: &[Ipv4Net],
    others: &[Ipv4Net],
) -> std::result::Result<(), String> {
    for name in &aws.settings.zones {
        if !layout.zones.contains_key(name) {
            let zone = layout.allocate_zone(name, space, others, aws.settings.common.private_api).ok_or(name)?;
            layout.zones.insert(name.clone(), zone);
        }
    }
    Ok(())
}

fn assign_slots(
    aws: &Aws,
    layout: &NetworkLayout,
    choices: &mut CloudChoices,
    mut taken: BTreeSet<Ipv4Addr>,
) -> anyhow::Result<()> {
    taken.extend(choices.slots.iter().map(|slot| slot.address));
    for node in choices.nodes_without_slots(&aws.spec, true) {
        let zone = aws.spec.pool(&node.pool).and_then(|pool| choices.next_zone(pool));
        let SubnetLayout { name, range, .. } = &layout.zone(zone.as_deref().unwrap_or_default())?.control;
        // AWS reserves the first four addresses of a subnet, and the last.
        let address = range.hosts().skip(3).find(|address| !taken.contains(address));
        let address = address.with_context(|| format!("the subnet {name} has no free address for {}", node.name))?;
        taken.insert(address);
        choices.slots.push(Slot {
            name: private_name(&aws.settings.region, &address.to_string()),
            node,
            zone,
            address,
        });
    }
    choices.set(&notes::LAYOUT, layout.clone())
}

/// Returns the problems with the VPC and its subnets.
pub async fn resolve_in_pre_existing_vpc(aws: &Aws, choices: &mut CloudChoices) -> Result<Vec<String>> {
    let client = &aws.client;
    let settings = &aws.settings;
    let id = settings.vpc_id.as_deref().unwrap_or_default();
    let network = vpc::list_pre_existing_network(aws).await?;
    let Some(vpc) = &network.vpc else { return Ok(vec![format!("there is no VPC {id}; check `vpcId` and `region`")]) };
    let space = BTreeSet::from_iter(vpc.ranges());
    let mut layout = choices.get(&notes::LAYOUT)?.unwrap_or_default();
    let mut problems = Vec::new();
    let mut taken = BTreeSet::new();
    for (field, own) in [("podCIDR", aws.spec.network.pod_cidr), ("serviceCIDR", aws.spec.network.service_cidr)] {
        if let Some(block) = space.iter().find(|block| overlap(**block, own)) {
            problems.push(format!("network.{field} overlaps {block} of {id}; choose another range"));
        }
    }
    if settings.subnet_ids.is_empty() {
        let pre_existing = network.gateways.iter().find(|gateway| !aws.owns(&gateway.tag_set));
        layout.pre_existing_gateway = pre_existing.map(|gateway| gateway.internet_gateway_id.clone());
        let others = Vec::from_iter(network.subnets.iter().filter_map(|subnet| subnet.cidr_block));
        if let Err(zone) = allocate_missing_zones(aws, &mut layout, &Vec::from_iter(space), &others) {
            problems.push(format!("{id} has no room for the subnets of {zone}; add a range to it, or set `subnetIds`"));
        }
    } else {
        problems.extend(assign_pre_existing_subnets(aws, &mut layout, &network));
        let request = json!({"Filter": [filter("subnet-id", &settings.subnet_ids)], "MaxResults": 1000});
        let call = client.ec2("DescribeNetworkInterfaces", request);
        let interfaces: Vec<Interface> = call.list("networkInterfaceSet").await?;
        for interface in interfaces {
            taken.extend(interface.private_ip_address);
            taken.extend(interface.private_ip_addresses_set.iter().map(|own| own.private_ip_address));
        }
    }
    if problems.is_empty() {
        layout.pre_existing_subnets.clone_from(&settings.subnet_ids);
        assign_slots(aws, &layout, choices, taken)?;
    }
    Ok(problems)
}

/// A subnet with no table of its own follows the VPC's main one.
fn is_public(subnet: &str, tables: &[route_table::Reply]) -> bool {
    let own = tables.iter().find(|table| table.association_with(subnet).is_some());
    let main = tables.iter().find(|table| table.association_set.iter().any(|association| association.main));
    own.or(main).is_some_and(route_table::Reply::leads_to_internet_gateway)
}

fn assign_pre_existing_subnets(aws: &Aws, layout: &mut NetworkLayout, network: &Network) -> Vec<String> {
    let settings = &aws.settings;
    let mut problems = Vec::new();
    let mut subnet_layouts = Vec::new();
    for id in &settings.subnet_ids {
        let found = network.subnets.iter().find(|subnet| subnet.subnet_id == *id);
        match found.and_then(|subnet| Some((subnet.availability_zone.as_str(), subnet.cidr_block?))) {
            Some((zone, range)) => {
                let is_public = is_public(id, &network.route_tables);
                subnet_layouts.push((zone, SubnetLayout { name: id.clone(), range, is_public }));
            }
            None => problems.push(format!("the VPC has no IPv4 subnet {id}; check `subnetIds`")),
        }
    }
    for name in &settings.zones {
        let first =
            |is_public| subnet_layouts.iter().find(|(zone, subnet)| zone == name && subnet.is_public == is_public);
        let public = first(true).map(|(_, subnet)| subnet);
        let private = first(false).map(|(_, subnet)| subnet).or(public);
        let api_subnet = if settings.common.private_api { private } else { public };
        let (Some(private), Some(api_subnet)) = (private, api_subnet) else {
            problems.push(match private {
                None => format!("`subnetIds` has no subnet in {name}; add one, or take the zone out"),
                Some(_) => format!("no subnet in {name} leads to an internet gateway; add one, or set `privateAPI`"),
            });
            continue;
        };
        // The control plane keeps its subnet, so that no machine moves.
        let control = layout.zones.get(name).map_or(api_subnet, |zone| &zone.control).clone();
        layout.zones.insert(name.clone(), ZoneLayout { public: api_subnet.clone(), private: private.clone(), control });
    }
    problems
}
