//! `keelyard-node credential-provider`. Doc comments here are the text of `--help`.

use std::io::Read;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use clap::Subcommand;
use keelyard_node::services::credential_provider::{Environment, artifact_registry, ecr, requested_registry};

use crate::output::print_json;

#[derive(Subcommand)]
pub enum Command {
    /// For Amazon ECR, with the instance's role
    Ecr,
    /// For Artifact Registry, with the machine's service account
    ArtifactRegistry {
        /// The metadata server
        #[arg(long, value_name = "ADDRESS")]
        metadata: Ipv4Addr,
    },
}

pub async fn run(command: Command) -> Result<()> {
    let mut request = Vec::new();
    std::io::stdin().read_to_end(&mut request).context("cannot read the request")?;
    let registry = requested_registry(&request)?;
    let environment = Environment::from_process();
    let login = match command {
        Command::Ecr => ecr::login(&registry, &environment).await?,
        Command::ArtifactRegistry { metadata } => artifact_registry::login(metadata, &environment).await?,
    };
    print_json(&login.response(&registry))
}
