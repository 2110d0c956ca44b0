//! Renders a pool's user data without asking the cloud.

use anyhow::Result;
use keelyard_engine::ClusterState;
use keelyard_model::cloud::CloudFacts;
use keelyard_model::user_data::{self, JoinParameters, UserData};
use keelyard_spec::{Pool, Role, Spec};

use crate::state::CloudState;

const HOST: &str = "internal-endpoint.placeholder.invalid";
const JOIN_CA: &str = "-----BEGIN CERTIFICATE-----\nplaceholder\n-----END CERTIFICATE-----\n";
const SSH_KEY: &str = "ecdsa-sha2-nistp256 placeholder keelyard";

/// The internal endpoint is a placeholder. So are the id and the keys, unless `state` has them.
pub async fn preview_user_data(spec: &Spec, pool: &Pool, state: Option<&ClusterState>) -> Result<String> {
    let stored = match state {
        Some(state) => state.read::<CloudState>().await?,
        None => None,
    };
    let [cluster_id, ca, own_key] = match &stored {
        Some(stored) => [&stored.id, &stored.join_authority.cert, &stored.ssh_key.public].map(String::as_str),
        None => [CloudFacts::PLACEHOLDER_ID, JOIN_CA, SSH_KEY],
    };
    let mut keys = vec![own_key.to_owned()];
    if let Some(cloud) = spec.provider.cloud() {
        keys.extend_from_slice(&cloud.ssh.authorized_keys);
    }
    let joins = spec.provider.kind().has_scaling_groups() && pool.role == Role::Worker;
    let join = joins.then_some(JoinParameters { cluster_id, host: HOST, ca });
    Ok(user_data::render(&UserData { pool, authorized_keys: &keys, join, proxy: user_data::first_boot_proxy(spec) }))
}
