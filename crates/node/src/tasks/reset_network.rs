//! The part of a reset that removes the cluster's links, routes and netfilter rules.

use std::io::Cursor;
use std::path::Path;

use anyhow::Result;
use keelyard_model::firewall;
use keelyard_model::node_files::{metadata, paths, units};

use crate::machine::files::list_directory;
use crate::machine::gate::Permit;
use crate::machine::journal::Journal;
use crate::machine::{command, systemd};
use crate::services::netfilter::forward_chain;
use crate::services::pod_network;

/// The prefixes of the iptables chains of kubelet, kube-proxy and the port-mapping plugin.
const KUBERNETES_CHAINS: &[&str] = &["KUBE-", "CNI-HOSTPORT-", "CNI-DN-"];

/// What a pod network leaves when its pods are gone.
struct Leftovers {
    /// A part of the name of its CNI configuration.
    name: &'static str,
    /// The links to delete. A tunnel would keep its port, so that preflight would refuse the machine.
    links: &'static [&'static str],
    /// Arguments of `ip`, for routes and rules that do not go with a link. They would hide the next cluster's pods.
    routing: &'static [&'static str],
    nft_tables: &'static [&'static str],
    /// The prefixes of its iptables chains.
    chains: &'static [&'static str],
}

const NETWORKS: [Leftovers; 3] = [
    Leftovers {
        name: "flannel",
        links: &["flannel.1", "cni0"],
        routing: &[],
        nft_tables: &["ip flannel-ipv4", "ip6 flannel-ipv6"],
        chains: &["FLANNEL-"],
    },
    Leftovers {
        name: "cilium",
        links: &["cilium_vxlan", "cilium_host", "lxc_health"],
        // The tables that lead to and from its proxy.
        routing: &[
            "rule delete table 2004",
            "rule delete table 2005",
            "route flush table 2004",
            "route flush table 2005",
        ],
        nft_tables: &[],
        chains: &["CILIUM_", "OLD_CILIUM_"],
    },
    Leftovers {
        name: "calico",
        links: &["vxlan.calico"],
        // Felix gives its routes this protocol number. It has a blackhole for each of the node's address blocks.
        routing: &["route flush proto 80"],
        nft_tables: &["ip calico", "ip6 calico", "arp calico-arp"],
        chains: &["cali-"],
    },
];

pub async fn remove(permit: Permit, journal: &Journal, ran_kubelet: bool) -> Result<()> {
    if journal.has_entry(paths::FIREWALL) {
        command::run(permit, "nft", &[&firewall::removal()])?;
    }
    if journal.has_entry(paths::METADATA_REDIRECT) {
        command::run(permit, "nft", &[&metadata::removal()])?;
    }
    if list_directory(paths::CNI_CONFIG).iter().any(|file| file.to_string_lossy().contains("keelyard")) {
        pod_network::remove(Path::new("/")).await?;
    }
    if [units::NETFILTER, units::AGENT].iter().any(|unit| journal.has_entry(systemd::unit_path(unit))) {
        // A table that iptables cannot read never got the chain, and must not keep the machine from being reset.
        if let Err(error) = forward_chain::remove() {
            eprintln!("cannot remove the chain {}: {error:#}", forward_chain::CHAIN);
        }
        remove_table_if_empty(permit, "ip", "filter");
    }
    if ran_kubelet {
        for family in ["ip", "ip6"] {
            let _ = command::run(permit, "nft", &["delete", "table", family, "kube-proxy"]);
        }
        remove_chains(permit, KUBERNETES_CHAINS);
        NETWORKS.iter().try_for_each(|network| network.remove(permit))?;
    }
    Ok(())
}

/// Whether a kernel setting must keep keelyard's value. A Docker that started later found forwarding on, and needs it.
pub fn must_stay(setting: &Path) -> bool {
    setting == Path::new("/proc/sys/net/ipv4/ip_forward") && Path::new("/sys/class/net/docker0").exists()
}

impl Leftovers {
    /// Removes the leftovers, any of which may be missing. The configuration goes last, because it tells a second run
    /// that there is work to do.
    fn remove(&self, permit: Permit) -> Result<()> {
        let mut configurations = list_directory(paths::CNI_CONFIG);
        configurations.retain(|file| file.to_string_lossy().contains(self.name));
        if configurations.is_empty() {
            return Ok(());
        }
        for link in self.links {
            let _ = command::run(permit, "ip", &["link", "delete", link]);
        }
        for arguments in self.routing {
            let _ = command::run(permit, "ip", &Vec::from_iter(arguments.split(' ')));
        }
        for table in self.nft_tables {
            let _ = command::run(permit, "nft", &[&format!("delete table {table}")]);
        }
        remove_chains(permit, self.chains);
        Ok(configurations.into_iter().try_for_each(fs_err::remove_file)?)
    }
}

/// Removes the iptables chains whose names have one of these prefixes, and the rules that lead to them.
fn remove_chains(permit: Permit, prefixes: &[&str]) {
    for (binary, family) in [("iptables", "ip"), ("ip6tables", "ip6")] {
        for table in ["filter", "nat", "mangle", "raw"] {
            let Ok(listing) = command::query(binary, &["--wait", "-t", table, "-S"]) else { continue };
            let commands = chain_removals(&listing, prefixes);
            if commands.is_empty() {
                continue;
            }
            let script = Cursor::new(format!("*{table}\n{commands}COMMIT\n"));
            let _ = command::run_with_input(permit, &format!("{binary}-restore"), &["--wait", "--noflush"], script);
            remove_table_if_empty(permit, family, table);
        }
    }
}

/// Input for iptables-restore, from what `iptables -S` prints.
fn chain_removals(listing: &str, prefixes: &[&str]) -> String {
    let is_ours = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let chains: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix("-N ")).filter(|name| is_ours(name)).collect();
    let leads_to_ours = |rule: &&str| {
        let args: Vec<_> = rule.split(' ').collect();
        !is_ours(args[0]) && args.windows(2).any(|pair| ["-j", "-g"].contains(&pair[0]) && is_ours(pair[1]))
    };
    let jumps = listing.lines().filter_map(|line| line.strip_prefix("-A ")).filter(leads_to_ours);

    let mut commands: String = jumps.map(|rule| format!("-D {rule}\n")).collect();
    // All chains are flushed first, since a chain that another still jumps to cannot be deleted.
    commands.extend(chains.iter().map(|chain| format!("-F {chain}\n")));
    commands.extend(chains.iter().map(|chain| format!("-X {chain}\n")));
    commands
}

/// iptables creates a table in nftables on first use, and never removes it.
fn remove_table_if_empty(permit: Permit, family: &str, table: &str) {
    let is_frame = |line: &str| {
        let line = line.trim();
        ["table ", "chain ", "#", "}"].iter().any(|start| line.starts_with(start))
            || line.is_empty()
            || line.ends_with("policy accept;")
    };
    let listing = command::run(permit, "nft", &["list", "table", family, table]);
    if listing.is_ok_and(|listed| listed.lines().all(is_frame)) {
        let _ = command::run(permit, "nft", &["delete", "table", family, table]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_chains_and_the_jumps_to_them_go() {
        let listing = "-P FORWARD DROP\n-N DOCKER-USER\n-N FLANNEL-FWD\n-A FORWARD -j DOCKER-USER\n\
            -A FORWARD -m comment --comment \"before FLANNEL-FWD\" -j ACCEPT\n\
            -A FORWARD -m comment --comment \"flanneld forward\" -j FLANNEL-FWD\n\
            -A FLANNEL-FWD -s 10.244.0.0/16 -j ACCEPT\n";
        let expected = "-D FORWARD -m comment --comment \"flanneld forward\" -j FLANNEL-FWD\n\
            -F FLANNEL-FWD\n-X FLANNEL-FWD\n";
        assert_eq!(chain_removals(listing, &["FLANNEL-"]), expected);
        assert_eq!(chain_removals(listing, KUBERNETES_CHAINS), "");
    }
}
