//! The iptables chain that lets the cluster's traffic past a FORWARD chain that drops by default.
//!
//! A packet must pass every table, so an accept in a table of keelyard's own cannot undo Docker's or ufw's drop. For
//! the same reason this chain cannot undo a drop by NetworkPolicy or by the cluster's firewall, which have their own
//! tables.

use std::collections::BTreeSet;
use std::io::Cursor;

use anyhow::Result;
use ipnet::Ipv4Net;

use super::tables::{has_table, nft_tables};
use crate::machine::command;
use crate::machine::gate::Permit;

pub const CHAIN: &str = "KEELYARD-FORWARD";

/// The targets that, without a match, stand for the chain's default. ufw logs a packet as blocked before it drops it.
const DEFAULT_TARGETS: [&str; 3] = ["DROP", "REJECT", "ufw-after-logging-forward"];

/// Writes the chain in each iptables backend where it differs, and returns the binaries that wrote it.
///
/// It does so even while nothing drops, so that no packet is lost when Docker or ufw starts later.
pub fn ensure(pod_cidr: Ipv4Net) -> Result<Vec<&'static str>> {
    ensure_beside(pod_cidr, nft_tables().ok().as_deref())
}

/// Like [`ensure`], for a caller that has listed nftables' tables already.
pub(super) fn ensure_beside(pod_cidr: Ipv4Net, nft_tables: Option<&str>) -> Result<Vec<&'static str>> {
    change_each_backend(nft_tables, |listing| repair(listing, pod_cidr))
}

pub fn remove() -> Result<()> {
    change_each_backend(nft_tables().ok().as_deref(), removal).map(drop)
}

/// `commands` turns a listing of the filter table into input for iptables-restore, if any is needed.
fn change_each_backend(
    nft_tables: Option<&str>,
    commands: impl Fn(&str) -> Option<String>,
) -> Result<Vec<&'static str>> {
    let mut changed = Vec::new();
    let mut failure = None;
    for binary in binaries(nft_tables) {
        match change(binary, &commands) {
            Ok(true) => changed.push(binary),
            Ok(false) => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(changed), Err)
}

/// The host's default, and each backend that has a filter table. The kernel applies the rules of both backends.
///
/// A backend without one is left alone, since other programs choose theirs by where they find rules.
fn binaries(nft_tables: Option<&str>) -> Vec<&'static str> {
    let legacy_tables = std::fs::read_to_string("/proc/thread-self/net/ip_tables_names").unwrap_or_default();
    let mut binaries = vec!["iptables"];
    if legacy_tables.lines().any(|table| table == "filter") {
        binaries.push("iptables-legacy");
    }
    if nft_tables.is_some_and(|tables| has_table(tables, "ip filter")) {
        binaries.push("iptables-nft");
    }
    // The default is usually a link to one of the other two, whose backend is then listed only once.
    let mut programs = BTreeSet::new();
    binaries.retain(|binary| command::resolve(binary).is_some_and(|program| programs.insert(program)));
    binaries
}

fn change(binary: &str, commands: impl Fn(&str) -> Option<String>) -> Result<bool> {
    let listing = command::query(binary, &["--wait", "--list-rules"])?;
    let Some(commands) = commands(&listing) else { return Ok(false) };
    let script = Cursor::new(format!("*filter\n{commands}COMMIT\n"));
    command::run_with_input(Permit::for_task(), &format!("{binary}-restore"), &["--wait", "--noflush"], script)?;
    Ok(true)
}

/// Returns the chain's rules, exactly as iptables lists them.
fn rules(pod_cidr: Ipv4Net) -> [String; 4] {
    let pods = pod_cidr.trunc();
    [
        // From a pod, or from another node through the tunnel.
        format!("-s {pods} -j ACCEPT"),
        // To a pod through a Service or a hostPort.
        format!("-d {pods} -m conntrack --ctstate DNAT -j ACCEPT"),
        // To a Service's endpoint in another node's host network, which kube-proxy marks for masquerading.
        "-m mark --mark 0x4000/0x4000 -j ACCEPT".to_owned(),
        "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT".to_owned(),
    ]
}

/// The rules of one chain, each without the chain's name.
fn rules_of<'a>(listing: &'a str, chain: &str) -> Vec<&'a str> {
    let prefix = format!("-A {chain} ");
    listing.lines().filter_map(|line| line.strip_prefix(&prefix)).map(str::trim_end).collect()
}

fn jump() -> String {
    format!("-j {CHAIN}")
}

fn is_default_rule(rule: &str) -> bool {
    let target = rule.strip_prefix("-j ").and_then(|rest| rest.split(' ').next());
    target.is_some_and(|target| DEFAULT_TARGETS.contains(&target))
}

/// The jump comes just before the chain's default, so that the administrator's own rules keep their effect on pods.
fn repair(listing: &str, pod_cidr: Ipv4Net) -> Option<String> {
    let jump = jump();
    let forward = rules_of(listing, "FORWARD");
    let mut wanted: Vec<&str> = forward.iter().copied().filter(|rule| *rule != jump).collect();
    let first_default = wanted.iter().position(|rule| is_default_rule(rule));
    wanted.insert(first_default.unwrap_or(wanted.len()), &jump);
    let rules = rules(pod_cidr);
    if forward == wanted && rules_of(listing, CHAIN) == rules {
        return None;
    }

    // Declaring the chain creates it, or flushes it.
    let mut commands = format!(":{CHAIN} - [0:0]\n");
    commands.extend(rules.iter().map(|rule| format!("-A {CHAIN} {rule}\n")));
    commands += &jump_removals(listing);
    match first_default {
        Some(index) => commands += &format!("-I FORWARD {} {jump}\n", index + 1),
        None => commands += &format!("-A FORWARD {jump}\n"),
    }
    Some(commands)
}

fn removal(listing: &str) -> Option<String> {
    let exists = listing.lines().any(|line| line.strip_prefix("-N ") == Some(CHAIN));
    exists.then(|| format!("{}-F {CHAIN}\n-X {CHAIN}\n", jump_removals(listing)))
}

fn jump_removals(listing: &str) -> String {
    let jump = jump();
    let count = rules_of(listing, "FORWARD").into_iter().filter(|rule| *rule == jump).count();
    format!("-D FORWARD {jump}\n").repeat(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "-j KEELYARD-FORWARD";

    /// What a repair does to a FORWARD chain with these rules, when keelyard's own chain is in order.
    fn changes_to(forward: &[&str]) -> Vec<String> {
        let pod_cidr = "10.244.0.0/16".parse().unwrap();
        let mut listing = format!("-P FORWARD DROP\n-N {CHAIN}\n");
        listing.extend(forward.iter().map(|rule| format!("-A FORWARD {rule}\n")));
        listing.extend(rules(pod_cidr).map(|rule| format!("-A {CHAIN} {rule}\n")));
        let commands = repair(&listing, pod_cidr).unwrap_or_default();
        commands.lines().filter(|line| line.contains(" FORWARD ")).map(|line| line.replace(OURS, "ours")).collect()
    }

    #[test]
    fn the_jump_comes_after_the_hosts_own_rules_and_before_its_default() {
        assert_eq!(changes_to(&[]), ["-A FORWARD ours"]);
        assert_eq!(changes_to(&["-j DOCKER-USER", "-d 192.0.2.1/32 -j DROP"]), ["-A FORWARD ours"]);
        assert_eq!(changes_to(&["-j REJECT --reject-with icmp-host-prohibited"]), ["-I FORWARD 1 ours"]);
        let ufw_came_later = [OURS, "-j ufw-before-forward", "-j ufw-after-logging-forward", "-j ufw-reject-forward"];
        assert_eq!(changes_to(&ufw_came_later), ["-D FORWARD ours", "-I FORWARD 2 ours"]);
        assert_eq!(changes_to(&[OURS, OURS]), ["-D FORWARD ours", "-D FORWARD ours", "-A FORWARD ours"]);
        assert_eq!(changes_to(&["-j DOCKER-USER", OURS, "-j DROP"]), [""; 0]);
    }
}
