//! What the join service needs of each cloud.

use std::net::Ipv4Addr;

use anyhow::Result;
use async_trait::async_trait;

use crate::join::JoinError;

#[async_trait]
pub trait IdentityProof: Send + Sync {
    /// Runs on a worker, and returns the name that its Node must have.
    async fn node_name(&self) -> Result<String>;

    /// Runs on a worker, and returns a proof that this instance sent the claim that `binding` identifies.
    async fn create(&self, binding: &str) -> Result<String>;

    /// Runs on the control plane, and returns the instance that created the proof, if it is in the group. `proof` is
    /// untrusted input.
    async fn verify(&self, proof: &str, binding: &str, group: ScalingGroup<'_>) -> Result<VerifiedInstance, JoinError>;
}

#[derive(Clone, Copy)]
pub struct ScalingGroup<'a> {
    pub cluster_id: &'a str,
    pub pool: &'a str,
    pub name: &'a str,
    /// On GCE, the groups for the pool's other machine types.
    pub extra_names: &'a [String],
}

/// An authenticated instance, as its cloud describes it.
pub struct VerifiedInstance {
    /// The cloud never reuses an instance's ID, although it may reuse its name.
    pub id: String,
    pub name: String,
    pub address: Ipv4Addr,
    pub provider_id: String,
}

/// Returns whether the text is safe as a Node's name and as a segment of a URL's path.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
