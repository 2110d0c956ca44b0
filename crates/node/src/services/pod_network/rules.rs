//! The pod network's nftables tables.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::process::{Output, Stdio};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::settings::{BRIDGE, DEVICE, PodNetworkConfig};

pub const TABLE: &str = "ip keelyard-network";
/// The tunnel's filter has its own table, because it changes whenever a node joins or leaves.
pub const TUNNEL_TABLE: &str = "ip keelyard-tunnel";

/// A base chain: its hook, type, priority and rules.
type Chain = (&'static str, &'static str, i32, Vec<String>);

fn network_chains(network: &PodNetworkConfig, bridge_is_filtered: bool) -> [Chain; 2] {
    let pods = network.pod_cidr.trunc();
    let services = network.service_cidr.trunc();
    // A packet dropped here leaves no conntrack entry, so its retransmission gets a fresh chance.
    let forward = vec![
        // kube-proxy has no rule for it yet.
        format!("ip daddr {services} drop"),
        // A range with no route yet would follow the default route.
        format!(r#"ip daddr {pods} oifname != "{BRIDGE}" oifname != "{DEVICE}" drop"#),
    ];
    // With these, every reply takes the path that its request took, as a strict rp_filter and clouds demand.
    let mut postrouting = vec![
        // Other nodes' own addresses count as outside: they are not reached through the tunnel.
        format!("ip saddr {pods} ip daddr != {pods} ip daddr != 224.0.0.0/3 masquerade fully-random"),
        format!(r#"ip saddr != {pods} oifname "{DEVICE}" masquerade fully-random"#),
    ];
    if !bridge_is_filtered {
        // A reply from a Service's pod on the same bridge would pass conntrack by, and keep the pod's address.
        postrouting.push(format!(r#"iifname "{BRIDGE}" oifname "{BRIDGE}" ct status dnat masquerade"#));
    }
    // Priority 110 runs after kube-proxy, whose masquerading also clears its packet mark.
    [("forward", "filter", 0, forward), ("postrouting", "nat", 110, postrouting)]
}

/// VXLAN has no authentication, and the packet inside may name any source. So only other nodes may send to its port.
fn tunnel_chains(own: Ipv4Addr, senders: &BTreeSet<Ipv4Addr>, port: u16) -> [Chain; 2] {
    let to_tunnel = format!("udp dport {port}");
    let mut input = Vec::new();
    let mut forward = Vec::new();
    if !senders.is_empty() {
        // The set is anonymous, because a named one from the host's nft may crash kube-proxy's older nft.
        let senders: Vec<_> = senders.iter().map(Ipv4Addr::to_string).collect();
        let senders = format!("{{ {} }}", senders.join(", "));
        input.push(format!("{to_tunnel} ip daddr {own} ip saddr {senders} accept"));
        // A pod's packet would be masqueraded, and so arrive from this node's address.
        forward.push(format!("{to_tunnel} ip daddr {senders} ip saddr != {senders} counter drop"));
    }
    input.push(format!("{to_tunnel} counter drop"));
    [("input", "filter", 0, input), ("forward", "filter", 0, forward)]
}

/// Returns the table as `nft` reads it, and the digest that each of its rules carries as a comment.
fn table(name: &str, chains: &[Chain]) -> (String, String) {
    let checksum = hex::encode(&digest(&SHA256, format!("{chains:?}").as_bytes()).as_ref()[..6]);
    let mut table = format!("table {name} {{\n");
    for (hook, kind, priority, rules) in chains {
        table += &format!("chain {hook} {{\ntype {kind} hook {hook} priority {priority}; policy accept;\n");
        table.extend(rules.iter().map(|rule| format!("{rule} comment \"{checksum}\"\n")));
        table += "}\n";
    }
    (table + "}\n", checksum)
}

/// Returns whether [`TABLE`] had to be written.
pub async fn ensure(network: &PodNetworkConfig, bridge_is_filtered: bool) -> Result<bool> {
    ensure_table(TABLE, &network_chains(network, bridge_is_filtered)).await
}

/// Returns whether [`TUNNEL_TABLE`] had to be written.
pub async fn ensure_tunnel_filter(own: Ipv4Addr, senders: &BTreeSet<Ipv4Addr>, port: u16) -> Result<bool> {
    ensure_table(TUNNEL_TABLE, &tunnel_chains(own, senders, port)).await
}

/// Replaces the table in one transaction unless it is as it should be. Returns whether it did.
async fn ensure_table(name: &str, chains: &[Chain]) -> Result<bool> {
    let (wanted, checksum) = table(name, chains);
    // Each version of nft formats a listing differently, but the lines and their comments stay the same.
    let outline = |text: &str| -> Vec<_> {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.map(|line| (line.contains(&checksum), line.contains("policy accept"))).collect()
    };
    let listed = nft(&format!("list table {name}\n")).await.context(CANNOT_RUN)?;
    if outline(&String::from_utf8_lossy(&listed.stdout)) == outline(&wanted) {
        return Ok(false);
    }
    succeeded(nft(&(deletion(name) + &wanted)).await.context(CANNOT_RUN)?)?;
    Ok(true)
}

pub async fn remove() -> Result<()> {
    match nft(&(deletion(TABLE) + &deletion(TUNNEL_TABLE))).await {
        // A host that has no nft was never prepared.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        output => succeeded(output.context(CANNOT_RUN)?),
    }
}

pub const CANNOT_RUN: &str = "cannot run nft, which the package nftables provides";

/// Adding first makes the deletion succeed when there is no table.
fn deletion(name: &str) -> String {
    format!("add table {name}\ndelete table {name}\n")
}

fn succeeded(output: Output) -> Result<()> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "nft could not change the pod network's tables: {}", stderr.trim());
    Ok(())
}

pub async fn nft(script: &str) -> std::io::Result<Output> {
    let mut command = Command::new("nft");
    command.args(["-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(script.as_bytes()).await?;
    }
    child.wait_with_output().await
}
