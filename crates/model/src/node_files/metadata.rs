//! The nftables rules that redirect pods' requests for GCE's metadata to the proxy.
//!
//! The node loads them, not the proxy, so that a pod's connection is refused while no proxy listens.

use std::net::Ipv4Addr;

use super::NodeSettings;
use crate::ports;

/// The table's family and name.
pub const TABLE: &str = "ip keelyard-metadata";

/// Only these ports are redirected, because the same address is also the DNS resolver.
const SERVED: &str = "tcp dport { 80, 8080 }";

/// The script that removes the table, whether or not it exists.
pub fn removal() -> String {
    format!("table {TABLE} {{}}\ndelete table {TABLE}\n")
}

/// The script for `nft -f`, on a node that conceals its metadata.
pub fn of(node: &NodeSettings) -> Option<String> {
    let metadata_server = node.cloud.as_ref()?.concealed_metadata?;
    Some(redirect(metadata_server, node.address))
}

/// The node's own processes never pass `prerouting` or `forward`, and so reach the server itself.
pub fn redirect(server: Ipv4Addr, node: Ipv4Addr) -> String {
    let removal = removal();
    let port = ports::METADATA_PROXY.port;
    format!(
        "{removal}table {TABLE} {{
    chain prerouting {{
        type nat hook prerouting priority -110; policy accept;
        ip daddr {server} {SERVED} dnat to {node}:{port}
    }}
    # Connections that are older than these rules, or that another table has led here.
    chain forward {{
        type filter hook forward priority -10; policy accept;
        ip daddr {server} {SERVED} drop
    }}
    # The proxy hands out this machine's token, so it serves no other machine's pods.
    chain input {{
        type filter hook input priority -10; policy accept;
        iifname \"lo\" accept
        tcp dport {port} ct state invalid,untracked drop
        tcp dport {port} ct original ip daddr != {server} drop
        tcp dport {port} meta iifkind \"vxlan\" drop
        tcp dport {port} meta iifkind \"ipip\" drop
    }}
}}
"
    )
}
