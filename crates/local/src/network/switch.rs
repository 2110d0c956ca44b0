//! The bridge that connects a cluster's nodes to each other and to this machine, and is their gateway.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::addresses::{self, mac};
use super::namespace::{self, inside, ip};
use crate::host::files;
use crate::host::lock::FileLock;
use crate::layout::{Layout, NodeLayout};

const BRIDGE: &str = "switch";
const HOST_PORT: &str = "machine";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub range: Ipv4Net,
    pub mtu: u32,
}

/// The switch as it exists now.
#[derive(Default)]
pub struct ObservedSwitch {
    /// The switch's settings, if it is completely set up and connected to this machine.
    pub working: Option<Switch>,
    /// The links in its namespace, if the bridge is one of them.
    pub links: Vec<String>,
}

impl ObservedSwitch {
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

pub fn observe(layout: &Layout) -> Result<ObservedSwitch> {
    let links = namespace::links(&layout.tag());
    if !links.iter().any(|link| link == BRIDGE) {
        return Ok(ObservedSwitch::default());
    }
    let is_connected = namespace::has_route_over(&layout.link())?;
    let working = if is_connected { files::load_volatile(&record(layout)) } else { None };
    Ok(ObservedSwitch { working, links })
}

/// Creates what is missing, and leaves the nodes' links alone. The switch rejects traffic for `cluster_ranges`, which
/// are the pod and Service ranges.
pub fn start(layout: &Layout, lock: &FileLock, switch: &Switch, cluster_ranges: &[Ipv4Net]) -> Result<()> {
    let Switch { range, mtu } = switch;
    let tag = layout.tag();
    let link = layout.link();
    let host = addresses::host(*range);
    let gateway = addresses::gateway(*range);
    let prefix = range.prefix_len();
    files::remove(&record(layout))?;
    namespace::remove_link(lock, &link)?;
    let mut host_commands = String::new();
    let mut switch_commands = String::new();
    if observe(layout)?.links.is_empty() {
        namespace::remove(&tag)?;
        host_commands += &format!("netns add {tag}\n");
        switch_commands += &format!("link add {BRIDGE} address {} type bridge\n", mac(gateway));
    }
    host_commands += &format!(
        "link add {link} address {} mtu {mtu} type veth peer name {HOST_PORT} mtu {mtu} netns {tag}",
        mac(host)
    );
    ip(lock, &host_commands)?;
    // This machine must not forward the nodes' packets or accept their IPv6 routes, whatever it does on other links.
    namespace::set_sysctl(&format!("ipv4/conf/{link}/forwarding"), "0")?;
    if Path::new("/proc/sys/net/ipv6/conf").join(&link).exists() {
        namespace::set_sysctl(&format!("ipv6/conf/{link}/disable_ipv6"), "1")?;
    }
    switch_commands += &format!(
        "link set lo up\nlink set {HOST_PORT} master {BRIDGE} up\nlink set {BRIDGE} mtu {mtu} up\n\
         address replace {gateway}/{prefix} dev {BRIDGE}\n"
    );
    // A pod that calls a Service before kube-proxy knows it fails at once, and does not hang on the uplink.
    switch_commands.extend(cluster_ranges.iter().map(|range| format!("route replace unreachable {range}\n")));
    inside(&tag, || {
        namespace::set_sysctl("ipv4/ip_forward", "1")?;
        ip(lock, &switch_commands)
    })?;
    ip(lock, &format!("address add {host}/{prefix} dev {link}\nlink set {link} up"))?;
    files::save_volatile(&record(layout), switch)
}

/// The `ip` commands that give a node a new namespace, with a link to the switch.
pub struct ConnectCommands {
    pub in_switch: String,
    pub in_node: String,
}

pub fn connect_commands(switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> ConnectCommands {
    let Switch { range, mtu } = switch;
    let name = &node.namespace;
    let port = port(address);
    let pair = format!("type veth peer name eth0 address {} mtu {mtu} netns {name}", mac(address));
    let gateway = addresses::gateway(*range);
    let prefix = range.prefix_len();
    ConnectCommands {
        in_switch: format!("netns add {name}\nlink add {port} mtu {mtu} master {BRIDGE} up {pair}\n"),
        in_node: format!(
            "link set lo up\naddress add {address}/{prefix} dev eth0\nlink set eth0 up\n\
             route add default via {gateway}\n"
        ),
    }
}

pub fn connect(layout: &Layout, lock: &FileLock, switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> Result<()> {
    let commands = connect_commands(switch, node, address);
    inside(&layout.tag(), || ip(lock, &commands.in_switch))?;
    inside(&node.namespace, || ip(lock, &commands.in_node))
}

pub fn disconnect(layout: &Layout, lock: &FileLock, node: &NodeLayout, address: Option<Ipv4Addr>) -> Result<()> {
    if let Some(port) = address.map(port).filter(|port| namespace::links(&layout.tag()).contains(port)) {
        inside(&layout.tag(), || namespace::remove_link(lock, &port))?;
    }
    namespace::remove(&node.namespace)
}
