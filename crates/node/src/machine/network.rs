//! The kernel's nftables tables.

use anyhow::Result;

use super::command;
use super::gate::Permit;

/// Returns the table as `nft` prints it, if the kernel has it.
pub fn loaded_table(table: &str) -> Option<String> {
    command::query("nft", &["--stateless", &format!("list table {table}")]).ok()
}

pub fn load_rules(permit: Permit, file: &str) -> Result<()> {
    command::run(permit, "nft", &["-f", file]).map(drop)
}

pub fn run_nft_script(permit: Permit, script: &str) -> Result<()> {
    command::run(permit, "nft", &[script]).map(drop)
}
