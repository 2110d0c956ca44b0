//! The router's nftables: the cloud's firewall, its public addresses and its load balancers. No I/O.
//!
//! Traffic from a machine to a public address leaves through NAT and returns from outside, so the rules see the same
//! source address as on a cloud.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use super::network::{OUTSIDE, port};
use super::view::HealthProbe;
use super::{CloudView, IngressPeer, IngressRule, Instance, LoadBalancer, METADATA, NAT, SERVICES};

const TCP: u8 = 6;
const WITH_PORTS: [u8; 3] = [TCP, 17, 132];

pub fn render(view: &CloudView, healthy: &BTreeSet<HealthProbe>) -> String {
    let mut admit = Vec::new();
    let mut arrive = Vec::new();
    let mut leave = Vec::new();
    let mut deliver = Vec::new();
    let mut outbound = Vec::new();
    let mut chains = String::new();
    for (balancer, mark) in marked(view) {
        let side = if balancer.is_public { "==" } else { "!=" };
        let address = balancer.address.ip();
        let port = balancer.address.port();
        let to_balancer = format!("iifname {side} {OUTSIDE} ip daddr {address} tcp dport {port}");
        if let Some(ingress) = &balancer.ingress {
            admit.push(format!("{to_balancer} ct state new jump balancer{mark}"));
            chains += &chain(&format!("balancer{mark}"), "", allowing(view, ingress).chain(["drop".into()]));
        }
        let targets = balancer.targets.iter().filter(|target| healthy.contains(&HealthProbe::of(balancer, target)));
        let targets: Vec<_> = targets.collect();
        // Each target takes an equal share of the connections that the targets before it have left.
        arrive.extend(targets.iter().enumerate().map(|(index, target)| {
            format!("{to_balancer} numgen inc mod {} == 0 ct mark set {mark} dnat to {target}", targets.len() - index)
        }));
        arrive.push(format!("{to_balancer} drop"));
        if !balancer.keeps_client_address {
            leave.push(format!("ct mark {mark} snat to {}", balancer.own_address));
        }
        if balancer.is_public {
            outbound.push(format!("oifname {OUTSIDE} ip daddr {address} accept"));
        }
    }
    for instance in &view.instances {
        let address = instance.address;
        let port = port(address);
        admit.push(format!("iifname {port} ip saddr != {address} drop"));
        deliver.push(format!("ip daddr {address} goto {port}"));
        let rules = through_balancers(view, instance).chain(allowing(view, &instance.ingress));
        chains += &chain(&port, "", rules.chain(["drop".into()]));
        if let Some(public) = instance.public_address {
            arrive.push(format!("iifname {OUTSIDE} ip daddr {public} dnat to {address}"));
            leave.push(format!("oifname {OUTSIDE} ip saddr {address} snat to {public}"));
            outbound.push(format!("oifname {OUTSIDE} ip daddr {public} accept"));
        }
    }
    leave.push(format!("oifname {OUTSIDE} snat to {NAT}"));

    let established = || "ct state established,related accept".to_owned();
    let sealed = [format!("oifname {OUTSIDE} reject"), format!("iifname {OUTSIDE} ct status & dnat == 0 drop")];
    let forward =
        [established()].into_iter().chain(outbound).chain(sealed).chain(deliver.clone()).chain(["drop".into()]);
    // The fake controllers run in the router, and not where their pods are.
    let output = [established(), format!("ip saddr {SERVICES} accept")].into_iter().chain(deliver);
    let input = [format!("ip daddr {METADATA} udp dport 53 accept"), format!("iifname {OUTSIDE} drop")];
    let hooks = [
        chain("admit", "type filter hook prerouting priority -150;", admit),
        chain("arrive", "type nat hook prerouting priority -100;", arrive),
        chain("leave", "type nat hook postrouting priority 100;", leave),
        chain("passing", "type filter hook forward priority 0;", forward),
        chain("sent", "type filter hook output priority 0;", output),
        chain("received", "type filter hook input priority 0;", input),
    ];
    format!("table ip cloud\ndelete table ip cloud\ntable ip cloud {{\n{chains}{}}}\n", hooks.concat())
}

fn chain(name: &str, hook: &str, rules: impl IntoIterator<Item = String>) -> String {
    format!("chain {name} {{ {hook}\n{}}}\n", String::from_iter(rules.into_iter().map(|rule| format!("  {rule}\n"))))
}

/// Each balancer, with the mark that its connections carry.
fn marked(view: &CloudView) -> impl Iterator<Item = (&LoadBalancer, u32)> {
    view.balancers.iter().zip(1..)
}

fn allowing<'a>(view: &'a CloudView, rules: &'a [IngressRule]) -> impl Iterator<Item = String> + 'a {
    rules.iter().filter_map(|rule| {
        let sources = match &rule.from {
            IngressPeer::Range(range) => vec![range.trunc().to_string()],
            IngressPeer::Group(group) => members(view, group).iter().map(Ipv4Addr::to_string).collect(),
        };
        let what = match (rule.protocol, rule.ports) {
            (Some(protocol), Some((first, last))) if WITH_PORTS.contains(&protocol) => {
                format!("meta l4proto {protocol} th dport >= {first} th dport <= {last}")
            }
            (Some(protocol), _) => format!("meta l4proto {protocol}"),
            (None, _) => String::new(),
        };
        (!sources.is_empty()).then(|| format!("ip saddr {{ {} }} {what} accept", sources.join(", ")))
    })
}

fn members(view: &CloudView, group: &String) -> BTreeSet<Ipv4Addr> {
    let instances = view.instances.iter().filter(|one| one.groups.contains(group)).map(|one| one.address);
    let balancers = view.balancers.iter().filter(|one| one.groups.contains(group)).map(|one| one.own_address);
    instances.chain(balancers).collect()
}

/// The rules for traffic from load balancers. It still has its client's address here, whatever the target will see.
fn through_balancers<'a>(view: &'a CloudView, instance: &'a Instance) -> impl Iterator<Item = String> + 'a {
    marked(view).filter_map(|(balancer, mark)| {
        let port = balancer.targets.iter().find(|target| *target.ip() == instance.address)?.port();
        let admits = |rule: &IngressRule| {
            let is_sender = match &rule.from {
                IngressPeer::Range(range) => !balancer.keeps_client_address && range.contains(&balancer.own_address),
                IngressPeer::Group(group) => balancer.groups.contains(group),
            };
            let has_port = rule.ports.is_none_or(|(first, last)| (first..=last).contains(&port));
            is_sender && rule.protocol.is_none_or(|protocol| protocol == TCP && has_port)
        };
        if instance.ingress.iter().any(admits) {
            return Some(format!("ct mark {mark} accept"));
        }
        (!balancer.keeps_client_address).then(|| format!("ct mark {mark} drop"))
    })
}
