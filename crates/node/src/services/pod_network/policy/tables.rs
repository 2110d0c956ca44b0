//! Renders permissions for nft. Only numbers and device names reach it, and none of a user's text.
//!
//! The `ip` table filters a connection in `forward`: after kube-proxy has chosen the endpoint, and before anything is
//! masqueraded. Traffic between a pod and its own node does not pass there, and Kubernetes always allows it.
//!
//! The `bridge` table ties each address to its pod's port, so that no other pod gets that address's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::Ipv4Addr;

use aws_lc_rs::digest::{Context, SHA256};
use ipnet::Ipv4Net;

use super::ranges::Ranges;
use super::resolve::{AllowRule, Allowed, Permissions};
use crate::services::pod_network::settings::{BRIDGE, DEVICE};

pub const IP_TABLE: &str = "ip keelyard-policy";
pub const BRIDGE_TABLE: &str = "bridge keelyard-policy";

/// kube-proxy masquerades packets that have this bit in their mark.
const MASQUERADE_MARK: u32 = 0x4000;
const DROP: &str = "counter drop";

#[derive(Clone, Debug, PartialEq)]
pub struct NftTable {
    pub name: &'static str,
    /// Each is named after its content, so that a set that the kernel has need not be sent again.
    pub sets: BTreeMap<String, Ranges>,
    chains: Vec<Chain>,
}

#[derive(Clone, Debug, PartialEq)]
struct Chain {
    /// The chain's name. A base chain is named after its hook.
    name: &'static str,
    is_base: bool,
    rules: Vec<String>,
}

impl Chain {
    fn base(hook: &'static str, rules: Vec<String>) -> Self {
        Self { name: hook, is_base: true, rules }
    }
}

/// What the rules must know about this node's bridge.
pub struct Bridge {
    pub range: Ipv4Net,
    /// The bridge's MAC address, if br_netfilter is missing, so that bridged traffic bypasses `ip` tables.
    pub unfiltered_at: Option<Vec<u8>>,
}

/// Lets pods reach nothing but their node.
pub fn deny_all(pod_cidr: Ipv4Net) -> Vec<NftTable> {
    let routed = vec![format!("iifname \"{BRIDGE}\" {DROP}"), format!("oifname \"{BRIDGE}\" {DROP}")];
    let bridged = vec![format!("ip saddr {0} ip daddr {0} {DROP}", pod_cidr.trunc())];
    let table = |name, rules| NftTable { name, sets: BTreeMap::new(), chains: vec![Chain::base("forward", rules)] };
    vec![table(IP_TABLE, routed), table(BRIDGE_TABLE, bridged)]
}

pub fn enforcing(permissions: &Permissions, bridge: &Bridge) -> Vec<NftTable> {
    vec![ip_table(permissions), bridge_table(&permissions.devices, bridge)]
}

fn ip_table(permissions: &Permissions) -> NftTable {
    let to_other_node = format!("iifname \"{BRIDGE}\" oifname \"{DEVICE}\"");
    let mut forward = vec![
        // Each SYN and each datagram is checked, since conntrack may remember the previous owner of an address.
        "ct state established tcp flags & syn == 0 accept".to_owned(),
        "ct direction reply accept".to_owned(),
        "ct state related accept".to_owned(),
        // A pod that uses a NodePort or a load balancer's address keeps its own, by which the other node knows it.
        format!("{to_other_node} ct status dnat meta mark set meta mark & {:#x}", !MASQUERADE_MARK),
    ];
    if let Some(contested) = braced(&permissions.contested) {
        forward.push(format!("{to_other_node} ip saddr {contested} {DROP}"));
    }
    if let Some(to_itself) = braced(permissions.devices.keys().map(|address| format!("{address} . {address}"))) {
        forward.push(format!("iifname \"{BRIDGE}\" ip saddr . ip daddr {to_itself} accept"));
    }
    forward.push(format!("iifname \"{BRIDGE}\" jump egress"));
    forward.push(format!("oifname \"{BRIDGE}\" jump ingress"));

    let mut sets = BTreeMap::new();
    let egress = direction_rules(&permissions.egress, "saddr", "daddr", &mut sets);
    let ingress = direction_rules(&permissions.ingress, "daddr", "saddr", &mut sets);
    let chains = vec![
        Chain { name: "egress", is_base: false, rules: egress },
        Chain { name: "ingress", is_base: false, rules: ingress },
        Chain::base("forward", forward),
    ];
    NftTable { name: IP_TABLE, sets, chains }
}

/// Rules that return if the packet is allowed. `own` and `peer` are the fields that hold the two addresses.
fn direction_rules(allowed: &Allowed, own: &str, peer: &str, sets: &mut BTreeMap<String, Ranges>) -> Vec<String> {
    let mut rules = Vec::from_iter(braced(&allowed.unrestricted).map(|pods| format!("ip {own} {pods} return")));
    for (rule, pods) in &allowed.allow_rules {
        let (Some(pods), Some(ports)) = (braced(pods), port_match(rule)) else { continue };
        let mut matches = format!("ip {own} {pods}{ports}");
        if rule.peers != Ranges::everything() {
            let name = set_name(&rule.peers);
            matches += &format!(" ip {peer} @{name}");
            sets.entry(name).or_insert_with(|| rule.peers.clone());
        }
        rules.push(format!("{matches} return"));
    }
    rules.push(DROP.to_owned());
    rules
}

/// Returns `None` if no packet can match.
fn port_match(rule: &AllowRule) -> Option<String> {
    let Some((protocol, numbers)) = &rule.ports else { return Some(String::new()) };
    let numbers = braced(numbers.iter().map(|(first, last)| interval(first, last)))?;
    Some(format!(" meta l4proto {} th dport {numbers}", protocol.number()?))
}

fn set_name(addresses: &Ranges) -> String {
    let mut digest = Context::new(&SHA256);
    for (first, last) in addresses.iter() {
        digest.update(&(u64::from(first) << 32 | u64::from(last)).to_be_bytes());
    }
    format!("peers_{}", hex::encode(&digest.finish().as_ref()[..12]))
}

fn bridge_table(devices: &BTreeMap<Ipv4Addr, String>, bridge: &Bridge) -> NftTable {
    let range = bridge.range;
    let pairs = braced(devices.iter().map(|(address, device)| format!("{address} . \"{device}\"")));
    let unless_paired = |fields: &str| pairs.as_ref().map(|pairs| format!(" {fields} != {pairs}")).unwrap_or_default();

    let mut prerouting = vec![format!("ip saddr {range}{} {DROP}", unless_paired("ip saddr . iifname"))];
    let postrouting = vec![format!("ip daddr {range}{} {DROP}", unless_paired("ip daddr . oifname"))];
    let mut forward = Vec::new();
    if let Some(ports) = braced(devices.values().map(|device| format!("\"{device}\""))) {
        let foreign_address = unless_paired("arp saddr ip . iifname");
        prerouting.push(format!("ether type arp iifname {ports}{foreign_address} {DROP}"));

        if bridge.unfiltered_at.is_none() {
            forward.push("ether type ip accept".to_owned());
        }
        // Pods also have IPv6 link-local addresses, by which they would reach each other past the `ip` table.
        forward.push(format!("iifname {ports} ether type != arp {DROP}"));
        forward.push(format!("oifname {ports} ether type != arp {DROP}"));
    }
    if let Some(mac) = &bridge.unfiltered_at {
        // The node then routes the packet to the other pod, and so filters it.
        let mac = mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
        prerouting.push(format!("ip saddr {range} ip daddr {range} meta pkttype set host ether daddr set {mac}"));
    }
    let chains = vec![
        Chain::base("prerouting", prerouting),
        Chain::base("forward", forward),
        Chain::base("postrouting", postrouting),
    ];
    NftTable { name: BRIDGE_TABLE, sets: BTreeMap::new(), chains }
}

impl NftTable {
    /// The table as nft reads it, without the sets that the kernel has already.
    pub fn script(&self, loaded_sets: &BTreeSet<&str>) -> String {
        let mut script = format!("table {} {{\n", self.name);
        for (name, addresses) in self.sets.iter().filter(|(name, _)| !loaded_sets.contains(name.as_str())) {
            let elements = addresses.iter().map(|(first, last)| interval(Ipv4Addr::from(first), Ipv4Addr::from(last)));
            let elements = braced(elements).map(|elements| format!("elements = {elements}\n")).unwrap_or_default();
            script += &format!("set {name} {{\ntype ipv4_addr; flags interval;\n{elements}}}\n");
        }
        for Chain { name, is_base, rules } in &self.chains {
            script += &format!("chain {name} {{\n");
            if *is_base {
                // In the bridge family, this priority is before br_netfilter's.
                script += &format!("type filter hook {name} priority filter; policy accept;\n");
            }
            script.extend(rules.iter().map(|rule| format!("{rule}\n")));
            script += "}\n";
        }
        script + "}\n"
    }
}

fn interval<T: Display + PartialEq>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// Returns `None` if there are no items, because nft has no syntax for an empty set.
fn braced(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{{ {} }}", items.join(", ")))
}
