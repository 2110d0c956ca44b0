//! Lets a worker in a scaling group join the cluster without any secret in its user data.
//!
//! The [`worker`] sends an [`JoinRequest`] with a [`proof`] of its instance identity. The [`service`], on a
//! control-plane node, responds with a [`JoinResponse`]. The two may come from different releases, so their protocol is
//! versioned by its path, `/v1`.

pub mod proof;
pub mod service;
pub mod worker;

use std::net::Ipv4Addr;

use aws_lc_rs::digest::{SHA256, digest};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use keelyard_protocol::join::{
    FORMAT_VERSION, InstanceIdentityProvider, JoinOffer, JoinServiceConfig, LargeRanges, PoolOffer,
};

/// The body of `POST /v1/clusters/<id>/pools/<pool>/join`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    pub claim: JoinClaim,
    /// The sender's instance identity, signed by its cloud and bound to [`JoinClaim::binding`].
    pub proof: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinClaim {
    /// When the claim was created. Each attempt is later than the one before, which distinguishes it from a replay.
    pub made_at: Timestamp,
    /// Signing requests for kubelet's two keys, as PEM.
    pub client_request: String,
    pub serving_request: String,
    pub cpus: usize,
    pub memory_bytes: u64,
}

impl JoinClaim {
    /// Returns the value that the identity proof must sign. It matches no other claim, pool or cluster.
    pub fn binding(&self, cluster_id: &str, pool: &str) -> String {
        let Self { made_at, client_request, serving_request, cpus, memory_bytes } = self;
        let all = json!([pool, made_at.as_millisecond(), client_request, serving_request, cpus, memory_bytes]);
        format!("{cluster_id}/{}", sha256(all.to_string().as_bytes()))
    }
}

/// The response to an authenticated worker. It may hold registry passwords.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinResponse {
    pub name: String,
    pub address: Ipv4Addr,
    pub provider_id: String,
    pub pod_range: Ipv4Net,
    pub client_certificate: String,
    pub serving_certificate: String,
    /// A certificate for the client key, if the cluster's nodes renew their own certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal_certificate: Option<String>,
    /// The certificate of the CA that signed the certificates above.
    pub signer: String,
    /// This field and the next two are copied from the [`JoinOffer`].
    pub cluster_name: String,
    pub trust: String,
    pub chain: String,
    /// This field and the next are copied from the [`PoolOffer`].
    #[serde(rename = "program")]
    pub binary_digest: String,
    pub setup: Value,
}

/// The reason why a join request failed.
#[derive(Debug)]
pub enum JoinError {
    /// The request is invalid, and the response tells the caller why.
    Denied(String),
    /// The service itself failed. The cause is logged, and not sent to the caller.
    Internal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for JoinError {
    fn from(error: E) -> Self {
        Self::Internal(error.into())
    }
}

/// Denies the request with this reason, unless the condition is true.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::join::JoinError::Denied(format!($($reason)+)));
        }
    };
}
use require;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
