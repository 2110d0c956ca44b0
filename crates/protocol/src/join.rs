//! The join service's two files: its configuration, and what it offers to workers. Both hold private keys.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ipnet::Ipv4Net;
use keelyard_model::cloud::{CloudFacts, CloudNames, fact};
use keelyard_pki::Authority;
use keelyard_spec::{Arch, ProviderSpec, Role, Spec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::parse_versioned;

/// The newest format of [`JoinServiceConfig`] and [`JoinOffer`].
pub const FORMAT_VERSION: u32 = 1;

/// What the service reads when it starts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinServiceConfig {
    pub version: u32,
    pub cluster_id: String,
    /// The join CA.
    pub authority: Authority,
    pub cloud: InstanceIdentityProvider,
    pub listen: SocketAddr,
    pub api_server: String,
    pub offer: PathBuf,
    /// The directory that holds the offer's blobs.
    pub store: PathBuf,
}

/// The cloud whose instance identity workers authenticate with. It holds no secret, since workers read it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum InstanceIdentityProvider {
    Aws { region: String, account: String, worker_role: String },
    Gce { project: String, metadata_address: Ipv4Addr },
}

/// What a joining worker receives. The service reads it at each request, so a change needs no restart.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinOffer {
    pub version: u32,
    pub cluster_name: String,
    /// The cluster's CA.
    pub signer: Authority,
    /// Every CA that nodes trust.
    pub trust: String,
    /// The certificates that servers send after their own.
    pub chain: String,
    /// The pod ranges of nodes that keelyard registers. The controller-manager considers them free until then.
    pub reserved_ranges: Vec<Ipv4Net>,
    pub pools: BTreeMap<String, PoolOffer>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolOffer {
    /// The name of the pool's scaling group.
    pub group: String,
    /// GCE: the groups for the pool's other machine types.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_groups: Vec<String>,
    pub arch: Arch,
    /// The SHA-256 of the pool's `keelyard-node` binary.
    #[serde(rename = "program")]
    pub node_binary: String,
    /// The SHA-256 of each binary and image archive, including `keelyard-node`.
    pub blobs: BTreeSet<String>,
    /// A Node with only the pool's labels, annotations and taints.
    #[serde(rename = "marks")]
    pub labels_and_taints: Value,
    /// A [`crate::NodeSetup`] that lacks the worker's identity. Only the pool's own `keelyard-node` is sure to
    /// understand it.
    pub setup: Value,
    /// Set if the pool's `maxPods` needs larger pod ranges than the controller-manager hands out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub large_ranges: Option<LargeRanges>,
}

/// Pod ranges that the join service allocates itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LargeRanges {
    pub pod_cidr: Ipv4Net,
    pub prefix_length: u8,
}

impl InstanceIdentityProvider {
    pub fn of(spec: &Spec, cloud: &CloudFacts) -> Result<Self> {
        Ok(match &spec.provider {
            ProviderSpec::Aws(aws) => Self::Aws {
                region: aws.region.clone(),
                account: cloud.values.get(fact::ACCOUNT).context("the AWS account is not known")?.clone(),
                worker_role: CloudNames::new(spec, &cloud.id).machine_role(Role::Worker),
            },
            ProviderSpec::Gce(gce) => {
                Self::Gce { project: gce.project.clone(), metadata_address: gce.metadata_address }
            }
            other => bail!("machines on `{}` have no instance identity to authenticate with", other.kind()),
        })
    }
}

impl JoinServiceConfig {
    pub fn read(path: &Path) -> Result<Self> {
        read(path)
    }
}

impl JoinOffer {
    pub fn read(path: &Path) -> Result<Self> {
        read(path)
    }

    pub fn blobs(&self) -> BTreeSet<&str> {
        self.pools.values().flat_map(|pool| &pool.blobs).map(String::as_str).collect()
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    // serde's own message is dropped, because it may quote a private key.
    let redact = |error: anyhow::Error| match error.downcast_ref::<serde_json::Error>() {
        Some(error) => anyhow!("it is damaged at line {}; `keelyard apply` writes it again", error.line()),
        None => error,
    };
    let parsed = parse_versioned(&fs_err::read(path)?, FORMAT_VERSION).map_err(redact);
    parsed.with_context(|| format!("cannot use {}", path.display()))
}
