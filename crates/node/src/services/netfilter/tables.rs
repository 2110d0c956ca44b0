//! Lists the kernel's nftables tables.

use anyhow::Result;

use crate::machine::command;

/// Returns nft's listing of the IPv4 tables, with the names of their chains.
///
/// `list tables` would also read every set, and an older nft crashes on those that a newer one in a pod has created.
pub fn nft_tables() -> Result<String> {
    command::query("nft", &["list", "chains", "ip"])
}

pub fn has_table(tables: &str, table: &str) -> bool {
    let heading = format!("table {table} {{");
    tables.lines().any(|line| line.starts_with(&heading))
}
