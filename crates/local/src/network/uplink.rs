//! The nodes' outbound connectivity: slirp4netns turns their packets into ordinary connections of this machine.

use std::net::Ipv4Addr;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use ipnet::Ipv4Net;

use super::addresses;
use super::namespace::{self, inside, ip};
use super::switch::ObservedSwitch;
use crate::host::lock::FileLock;
use crate::host::{cgroups, files, processes, tool, wait_until};
use crate::layout::Layout;

const TAP: &str = "uplink";
/// The network between the switch and slirp4netns. It is reserved for IETF protocol assignments, so it hides no address
/// that a user needs.
const TRANSIT: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 128), 25);
/// No node's link has a larger MTU, so nothing that a node sends is too large.
const MTU: u32 = 9216;

fn cgroup(layout: &Layout) -> String {
    format!("{}/uplink", layout.tag())
}

/// Returns whether the uplink works, or `None` if it does not exist.
pub fn observe(layout: &Layout, switch: &ObservedSwitch) -> Result<Option<bool>> {
    // The link lives exactly as long as the process, and gets its routes last.
    if switch.links.iter().any(|link| link == TAP) {
        return inside(&layout.tag(), || namespace::has_route_over(TAP)).map(Some);
    }
    Ok(layout.run.join("uplink.log").exists().then_some(false))
}

pub fn start(layout: &Layout, lock: &FileLock) -> Result<()> {
    stop(layout)?;
    let tag = layout.tag();
    let log = layout.run.join("uplink.log");
    let output = std::fs::File::from(fs_err::File::create(&log)?);
    let mut command = tool::detached("slirp4netns");
    command.args(["--disable-host-loopback", "--enable-seccomp"]);
    command.args([format!("--mtu={MTU}"), format!("--cidr={TRANSIT}")]);
    command.arg("--netns-type=path").arg(namespace::path(&tag)).arg(TAP);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let mut child = command.spawn().context("cannot run slirp4netns")?;
    let pid = child.id();
    wait_until("slirp4netns to create its link", 30, || match child.try_wait()? {
        Some(status) => bail!("slirp4netns exited ({status}): {}", files::log_tail(&log)),
        None => Ok(namespace::links(&tag).iter().any(|link| link == TAP)),
    })?;
    // Reap the child, so that it does not stay a zombie if it exits before keelyard.
    std::thread::spawn(move || child.wait());
    cgroups::adopt(&cgroup(layout), pid)?;

    let address = addresses::nth(TRANSIT, 100);
    let gateway = addresses::gateway(TRANSIT);
    inside(&tag, || {
        // slirp4netns assumes that every sender is on its link. Proxy ARP makes that work without NAT, so this machine
        // needs no nftables.
        namespace::set_sysctl(&format!("ipv4/conf/{TAP}/proxy_arp"), "1")?;
        namespace::set_sysctl(&format!("ipv4/neigh/{TAP}/proxy_delay"), "0")?;
        let lines = format!(
            "link set {TAP} mtu {MTU} up\naddress add {address}/32 dev {TAP}\n\
             route add default via {gateway} dev {TAP} onlink"
        );
        ip(lock, &lines)
    })
}

pub fn stop(layout: &Layout) -> Result<()> {
    // Find slirp4netns by its arguments, which contain the cluster's id, because a killed run may not have moved it
    // into its cgroup.
    processes::kill_by_last_args(&[&namespace::path(&layout.tag()).to_string_lossy(), TAP])?;
    cgroups::remove(&cgroup(layout))?;
    Ok(files::remove(&layout.run.join("uplink.log"))?)
}

fn host_resolv_conf() -> String {
    std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default()
}

pub fn host_resolvers() -> Vec<Ipv4Addr> {
    let server = |line: &str| line.trim_start().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    host_resolv_conf().lines().filter_map(server).collect()
}

/// A node's resolv.conf.
pub fn resolv_conf(has_uplink: bool) -> String {
    if has_uplink { derive_resolv_conf(&host_resolv_conf()) } else { String::new() }
}

/// slirp4netns passes queries for its third address to the machine's resolver, even to one on loopback.
fn derive_resolv_conf(host_conf: &str) -> String {
    let search = host_conf.lines().rfind(|line| matches!(line.split_whitespace().next(), Some("search" | "domain")));
    let domains: Vec<_> = search.unwrap_or_default().split_whitespace().skip(1).filter(|name| *name != ".").collect();
    let search = if domains.is_empty() { String::new() } else { format!("search {}\n", domains.join(" ")) };
    format!("nameserver {}\n{search}", addresses::nth(TRANSIT, 3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_get_the_hosts_search_domains_but_not_its_servers() {
        assert_eq!(derive_resolv_conf("nameserver 127.0.0.53\nsearch .\n"), "nameserver 192.0.0.131\n");
        let text = derive_resolv_conf("domain old\n# search not\nsearch a.test  b.test\nnameserver 192.0.2.53");
        assert_eq!(text, "nameserver 192.0.0.131\nsearch a.test b.test\n");
    }
}
