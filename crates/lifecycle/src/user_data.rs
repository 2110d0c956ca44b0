//! `render user-data`.

use anyhow::Result;

use crate::{Loaded, load, refuse};

/// What the machines of a cloud's pool are told at their first boot. It reads state, and asks the cloud nothing.
pub async fn user_data(loaded: &Loaded, pool: &str, passphrase: Option<String>) -> Result<String> {
    let spec = loaded.blueprint.spec();
    if spec.provider.cloud().is_none() {
        refuse!("user data is for clouds; on `{}`, keelyard sets every node up itself", spec.provider.kind());
    }
    let Some(pool) = spec.pool(pool) else {
        let names: Vec<_> = spec.pools.iter().map(|pool| pool.name.as_str()).collect();
        refuse!("{} has no pool `{pool}`; it has {}", spec.name, names.join(", "));
    };
    let state = loaded.previous.as_ref().map(|_| load::state(&spec.state, &spec.name, passphrase)).transpose()?;
    keelyard_cloud::preview_user_data(spec, pool, state.as_ref()).await
}
