//! The bridge that joins a cluster's nodes to each other and to this machine, and is their gateway.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::addresses::{self, mac};
use super::namespace::{self, inside, ip};
use crate::host::files;
use crate::host::lock::Lock;
use crate::layout::{Layout, NodeLayout};

const BRIDGE: &str = "switch";
const MACHINE_PORT: &str = "machine";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub range: Ipv4Net,
    pub mtu: u32,
}

/// What is there now.
#[derive(Default)]
pub struct Seen {
    /// Its settings, if it is whole.
    pub working: Option<Switch>,
    /// The links in its namespace, if the bridge is one of them.
    pub links: Vec<String>,
}

impl Seen {
    pub fn has_node(&self, address: Ipv4Addr) -> bool {
        self.links.contains(&port(address))
    }
}

fn record(layout: &Layout) -> PathBuf {
    layout.run.join("switch.json")
}

/// The switch's end of the link to the node that has this address.
pub fn port(address: Ipv4Addr) -> String {
    format!("n{:08x}", u32::from(address))
}

pub fn observe(layout: &Layout) -> Result<Seen> {
    let links = namespace::links(&layout.tag());
    if !links.iter().any(|link| link == BRIDGE) {
        return Ok(Seen::default());
    }
    let is_joined = namespace::has_route_over(&layout.link())?;
    Ok(Seen { working: files::recall(&record(layout)).filter(|_| is_joined), links })
}

/// Makes what is missing, and leaves the nodes' links alone. Traffic for the `inner` ranges goes no further than here.
pub fn start(layout: &Layout, lock: &Lock, switch: &Switch, inner: &[Ipv4Net]) -> Result<()> {
    let (tag, link, Switch { range, mtu }) = (layout.tag(), layout.link(), switch);
    let (machine, gateway, prefix) = (addresses::machine(*range), addresses::gateway(*range), range.prefix_len());
    files::remove(&record(layout))?;
    namespace::remove_link(lock, &link)?;
    let (mut outside, mut within) = (String::new(), String::new());
    if observe(layout)?.links.is_empty() {
        namespace::remove(&tag)?;
        outside += &format!("netns add {tag}\n");
        within += &format!("link add {BRIDGE} address {} type bridge\n", mac(gateway));
    }
    outside += &format!(
        "link add {link} address {} mtu {mtu} type veth peer name {MACHINE_PORT} mtu {mtu} netns {tag}",
        mac(machine)
    );
    ip(lock, &outside)?;
    // Whatever the machine does for other links, it routes nothing for the nodes and takes no routes from them.
    namespace::set(&format!("ipv4/conf/{link}/forwarding"), "0")?;
    if Path::new("/proc/sys/net/ipv6/conf").join(&link).exists() {
        namespace::set(&format!("ipv6/conf/{link}/disable_ipv6"), "1")?;
    }
    within += &format!(
        "link set lo up\nlink set {MACHINE_PORT} master {BRIDGE} up\nlink set {BRIDGE} mtu {mtu} up\n\
         address replace {gateway}/{prefix} dev {BRIDGE}\n"
    );
    // A pod that calls a Service before kube-proxy knows it fails at once, and does not hang on the uplink.
    within.extend(inner.iter().map(|range| format!("route replace unreachable {range}\n")));
    inside(&tag, || {
        namespace::set("ipv4/ip_forward", "1")?;
        ip(lock, &within)
    })?;
    ip(lock, &format!("address add {machine}/{prefix} dev {link}\nlink set {link} up"))?;
    files::note(&record(layout), switch)
}

/// The `ip` commands that give a node a new namespace, with a link to the switch.
pub struct PlugCommands {
    pub in_switch: String,
    pub in_node: String,
}

pub fn plug_commands(switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> PlugCommands {
    let (name, port, Switch { range, mtu }) = (&node.namespace, port(address), switch);
    let pair = format!("type veth peer name eth0 address {} mtu {mtu} netns {name}", mac(address));
    let (gateway, prefix) = (addresses::gateway(*range), range.prefix_len());
    PlugCommands {
        in_switch: format!("netns add {name}\nlink add {port} mtu {mtu} master {BRIDGE} up {pair}\n"),
        in_node: format!(
            "link set lo up\naddress add {address}/{prefix} dev eth0\nlink set eth0 up\n\
             route add default via {gateway}\n"
        ),
    }
}

pub fn plug(layout: &Layout, lock: &Lock, switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> Result<()> {
    let commands = plug_commands(switch, node, address);
    inside(&layout.tag(), || ip(lock, &commands.in_switch))?;
    inside(&node.namespace, || ip(lock, &commands.in_node))
}

pub fn unplug(layout: &Layout, lock: &Lock, node: &NodeLayout, address: Option<Ipv4Addr>) -> Result<()> {
    if let Some(port) = address.map(port).filter(|port| namespace::links(&layout.tag()).contains(port)) {
        inside(&layout.tag(), || namespace::remove_link(lock, &port))?;
    }
    namespace::remove(&node.namespace)
}
