//! `render user-data`.

use anyhow::Result;

use crate::{LoadedSpec, load, refuse};

/// Returns the user data that the machines of a cloud's pool boot with. It reads state, and does not call the cloud.
pub async fn user_data(loaded: &LoadedSpec, pool: &str, passphrase: Option<String>) -> Result<String> {
    let spec = loaded.blueprint.spec();
    if spec.provider.cloud().is_none() {
        refuse!("user data is for clouds; on `{}`, keelyard sets every node up itself", spec.provider.kind());
    }
    let Some(pool) = spec.pool(pool) else {
        let names: Vec<_> = spec.pools.iter().map(|pool| pool.name.as_str()).collect();
        refuse!("{} has no pool `{pool}`; it has {}", spec.name, names.join(", "));
    };
    let state = if loaded.previous.is_some() { Some(load::state(&spec.state, &spec.name, passphrase)?) } else { None };
    keelyard_cloud::preview_user_data(spec, pool, state.as_ref()).await
}
