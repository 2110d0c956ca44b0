//! The VXLAN device, and what leads through it to each peer.
//!
//! A node's end of the tunnel has the first address of its pod range. A peer takes three entries: a route from
//! its range to that address, an ARP entry from that to its MAC, and a forwarding entry from that to its node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::InfoVxlan;
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::{LinkUnspec, LinkVxlan, RouteMessageBuilder};

use super::netlink::{Link, Netlink, Route};
use super::settings::{DEVICE, Peer};

const NETWORK_ID: u32 = 1;
/// The outer IPv4, UDP and VXLAN headers, and the inner Ethernet header.
const OVERHEAD: u32 = 50;
/// No IPv4 packet is larger, whatever the link allows.
const LARGEST_PACKET: u32 = 65535;

/// Derives a locally administered MAC address, which is as unique as the range.
fn mac(range: Ipv4Net) -> Vec<u8> {
    [0x02, 0x6b].into_iter().chain(range.network().octets()).collect()
}

/// The node address that the device was created with, if there is a device.
pub async fn local_address(netlink: &Netlink) -> Result<Option<Ipv4Addr>> {
    let settings = netlink.link_named(DEVICE).await?.map(|device| device.vxlan).unwrap_or_default();
    Ok(settings.iter().find_map(|setting| if let InfoVxlan::Local(address) = setting { Some(*address) } else { None }))
}

/// The addresses of all nodes that the tunnel leads to once [`ensure_peers`] has run with the same arguments.
pub async fn senders(netlink: &Netlink, peers: &[Peer], spare: impl Fn(Ipv4Net) -> bool) -> Result<BTreeSet<Ipv4Addr>> {
    let mut addresses: BTreeSet<_> = peers.iter().map(|peer| peer.address).collect();
    let Some(device) = netlink.link_named(DEVICE).await? else { return Ok(addresses) };
    let peer_ranges: BTreeSet<_> = peers.iter().map(|peer| peer.pod_cidr).collect();
    let routed = netlink.routes(device.index).await?.into_iter().map(|route| route.destination);
    let spared: BTreeSet<_> = routed.filter(|range| !peer_ranges.contains(range) && spare(*range)).map(mac).collect();
    let forwarding = netlink.neighbours(device.index, AddressFamily::Bridge).await?;
    addresses.extend(forwarding.iter().filter(|entry| spared.contains(&entry.mac)).filter_map(|entry| entry.address));
    Ok(addresses)
}

pub async fn ensure_device(netlink: &Netlink, own: Peer, port: u16, changes: &mut Vec<String>) -> Result<Link> {
    let addresses = netlink.addresses().await?;
    let underlay = match addresses.iter().find(|assigned| assigned.address == own.address) {
        Some(assigned) => netlink.link_at(assigned.link).await?,
        None => None,
    };
    let underlay = underlay.with_context(|| format!("no network interface has the node's address {}", own.address))?;
    let mtu = underlay.mtu.min(LARGEST_PACKET).saturating_sub(OVERHEAD);
    let mac = mac(own.pod_cidr);

    let fixed =
        [InfoVxlan::Id(NETWORK_ID), InfoVxlan::Local(own.address), InfoVxlan::Port(port), InfoVxlan::Learning(false)];
    let mut device = match netlink.link_named(DEVICE).await? {
        Some(device) if fixed.iter().all(|setting| device.vxlan.contains(setting)) => device,
        outdated => {
            if let Some(device) = outdated {
                netlink.delete_link(&device).await?;
            }
            let message = LinkVxlan::new(DEVICE, NETWORK_ID).local(own.address).port(port).learning(false);
            // The MAC is set at creation, so that udev does not assign its own.
            let created = netlink.handle.link().add(message.address(mac.clone()).mtu(mtu).build()).execute().await;
            created.with_context(|| {
                format!("cannot create {DEVICE}: it needs VXLAN in the kernel, and no other tunnel on port {port}")
            })?;
            changes.push(format!("created {DEVICE}"));
            netlink.link_named(DEVICE).await?.with_context(|| format!("{DEVICE} vanished"))?
        }
    };
    if !device.up || device.mtu != mtu || device.mac != mac {
        let message = LinkUnspec::new_with_index(device.index).mtu(mtu).address(mac).up().build();
        let changed = netlink.handle.link().set(message).execute().await;
        changed.with_context(|| format!("cannot bring up {DEVICE} with MTU {mtu} on port {port}/udp"))?;
        changes.push(format!("brought up {DEVICE} with MTU {mtu}"));
        device.mtu = mtu;
    }

    let wanted = own.pod_cidr.network();
    let (current, stale): (Vec<_>, Vec<_>) = addresses
        .into_iter()
        .filter(|assigned| assigned.link == device.index)
        .partition(|assigned| assigned.address == wanted);
    if current.is_empty() {
        let added = netlink.handle.address().add(device.index, wanted.into(), 32).replace().execute().await;
        added.with_context(|| format!("cannot add the address {wanted} to {DEVICE}"))?;
        changes.push(format!("added the address {wanted} to {DEVICE}"));
    }
    for assigned in stale {
        let removed = netlink.handle.address().del(assigned.message).execute().await;
        removed.with_context(|| format!("cannot remove the address {} from {DEVICE}", assigned.address))?;
        changes.push(format!("removed the address {} from {DEVICE}", assigned.address));
    }
    Ok(device)
}

pub async fn ensure_peers(
    netlink: &Netlink,
    device: u32,
    peers: &[Peer],
    spare: impl Fn(Ipv4Net) -> bool,
    changes: &mut Vec<String>,
) -> Result<()> {
    let routes = netlink.routes(device).await?;
    let arp = netlink.neighbours(device, AddressFamily::Inet).await?;
    let forwarding = netlink.neighbours(device, AddressFamily::Bridge).await?;
    let wanted: BTreeMap<_, _> = peers.iter().map(|peer| (peer.pod_cidr, peer.address)).collect();

    for (&range, &address) in &wanted {
        let gateway = range.network();
        let mac = mac(range);
        let routed = routes.iter().any(|route| route.destination == range && route.gateway == Some(gateway));
        let resolved = arp.iter().any(|entry| entry.address == Some(gateway) && entry.mac == mac && entry.permanent);
        let forwarded = forwarding.iter().any(|entry| entry.address == Some(address) && entry.mac == mac);
        if !(routed && resolved && forwarded) {
            let added = add_peer(netlink, device, range, address).await;
            added.with_context(|| format!("cannot route {range} to {address}"))?;
            changes.push(format!("routed {range} to {address}"));
        }
    }

    let mut staying: BTreeSet<_> = wanted.into_keys().collect();
    for Route { destination, message, .. } in routes {
        if staying.contains(&destination) || spare(destination) {
            staying.insert(destination);
        } else {
            let removed = netlink.handle.route().del(message).execute().await;
            removed.with_context(|| format!("cannot remove the route to {destination}"))?;
            changes.push(format!("removed the route to {destination}"));
        }
    }
    let gateways: BTreeSet<_> = staying.iter().map(|range| Some(range.network())).collect();
    let macs: BTreeSet<_> = staying.into_iter().map(mac).collect();
    // The kernel's own ARP entries expire by themselves.
    let stale_arp = arp.into_iter().filter(|entry| entry.permanent && !gateways.contains(&entry.address));
    for entry in stale_arp.chain(forwarding.into_iter().filter(|entry| !macs.contains(&entry.mac))) {
        let Some(address) = entry.address else { continue };
        let removed = netlink.handle.neighbours().del(entry.message).execute().await;
        removed.with_context(|| format!("cannot remove the neighbour {address}"))?;
        changes.push(format!("removed the neighbour {address}"));
    }
    Ok(())
}

/// The route comes last, so that no packet finds half a path.
async fn add_peer(netlink: &Netlink, device: u32, range: Ipv4Net, address: Ipv4Addr) -> Result<(), rtnetlink::Error> {
    let gateway = range.network();
    let mac = mac(range);
    let neighbours = netlink.handle.neighbours();
    let forwarding = neighbours.add_bridge(device, &mac).flags(NeighbourFlags::Own).destination(address.into());
    forwarding.replace().execute().await?;
    neighbours.add(device, gateway.into()).link_layer_address(&mac).replace().execute().await?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(gateway, range.prefix_len());
    let route = route.gateway(gateway).output_interface(device).onlink().build();
    netlink.handle.route().add(route).replace().execute().await
}
