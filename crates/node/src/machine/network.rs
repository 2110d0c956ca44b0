//! The kernel's nftables tables, and the first settings of the builtin pod network.

use std::path::Path;

use anyhow::Result;

use super::gate::Permit;
use super::journal::Journal;
use super::{command, kernel};
use crate::services::pod_network::{self, Network, Peer};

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

pub async fn prepare_pod_network(
    permit: Permit,
    journal: &mut Journal,
    own: Peer,
    network: &Network,
    enforces_policies: bool,
) -> Result<()> {
    kernel::allow_forwarding(permit, journal)?;
    if enforces_policies {
        pod_network::policy::close_if_unused(network.pod_cidr).await?;
    }
    pod_network::prepare(own, &[], network, Path::new("/")).await?;
    Ok(())
}
