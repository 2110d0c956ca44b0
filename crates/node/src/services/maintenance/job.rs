//! What the maintenance jobs share: their result, and a connection to the API.

use std::net::Ipv4Addr;

use anyhow::Result;
use keelyard_kube::{Api, ApiClientConfig};
use keelyard_model::node_files::paths;
use keelyard_model::ports;
use keelyard_pki::KeyPair;

/// The result of one run of a maintenance job.
pub enum JobOutcome {
    NothingDue,
    /// The job has to wait, for this reason.
    Postponed(String),
    /// The job has done what this message says.
    Done(String),
}

/// Connects to any ready API server, through this node's proxy.
pub fn connect(client: &KeyPair) -> Result<Api> {
    Api::new(ApiClientConfig {
        server: &format!("https://{}:{}", Ipv4Addr::LOCALHOST, ports::API_PROXY.port),
        ca_pem: &fs_err::read_to_string(paths::CA)?,
        cert_pem: &client.cert,
        key_pem: &client.key,
        tls_server_name: Some("kubernetes"),
    })
}
