//! Finds each pool's image, and checks that its zones offer its machines.

use futures::future::try_join_all;
use keelyard_cloud::CloudChoices;
use keelyard_engine::ProviderError;
use keelyard_spec::{Arch, Pool};
use serde::Deserialize;

use super::images::family;
use crate::Gce;
use crate::api::Compute;

/// A machine type or a disk type.
#[derive(Deserialize)]
struct TypeReply {
    architecture: Option<String>,
}

/// Google leaves `architecture` out of what is older than its Arm machines.
fn has_other_arch(architecture: Option<&str>, pool: &Pool) -> bool {
    architecture == Some(if pool.arch == Arch::Arm64 { "X86_64" } else { "ARM64" })
}

impl Gce {
    /// Returns the problems of all pools.
    pub(super) async fn resolve_pools(&self, choices: &mut CloudChoices) -> Result<Vec<String>, ProviderError> {
        let unchecked = choices.unchecked_pools(&self.spec);
        let checks: Vec<_> =
            unchecked.iter().map(|equivalent| self.check_pool(equivalent.pools[0], equivalent.image.clone())).collect();
        let results = try_join_all(checks).await?;
        let mut all_problems = Vec::new();
        for (equivalent, (image, problems)) in unchecked.iter().zip(results) {
            for pool in &equivalent.pools {
                all_problems.extend(problems.iter().map(|problem| format!("pool {}: {problem}", pool.name)));
                choices.mark_checked(pool, &image);
            }
        }
        Ok(all_problems)
    }

    /// The pool's image, and its problems.
    async fn check_pool(&self, pool: &Pool, pinned: Option<String>) -> Result<(String, Vec<String>), ProviderError> {
        let mut problems = self.check_types(pool).await?;
        let is_pinned = pinned.is_some();
        let requested = pinned.or(pool.image.clone()).unwrap_or_else(|| family(pool.os, pool.arch));
        let Some(image) = self.find_image(&requested).await? else {
            problems.push(if is_pinned {
                format!(
                    "its image {requested} is no longer available; run `keelyard apply --update-image {}`",
                    pool.name
                )
            } else {
                format!("there is no image {requested}; set `image` to NAME, PROJECT/NAME or PROJECT/family/FAMILY")
            });
            return Ok((requested, problems));
        };
        if has_other_arch(image.architecture.as_deref(), pool) {
            problems.push(format!("the image {requested} is not {}; change `arch` or `image`", pool.arch));
        }
        let min_size_gb = image.disk_size_gb;
        if pool.disk.as_ref().is_some_and(|disk| disk.size_gb < min_size_gb) {
            problems.push(format!("the image {requested} needs {min_size_gb} GiB; raise `disk.sizeGB`"));
        }
        Ok((image.self_link.path().to_owned(), problems))
    }

    async fn check_types(&self, pool: &Pool) -> Result<Vec<String>, ProviderError> {
        let mut types = Vec::from_iter(pool.machine_types().map(|name| ("machineTypes", name)));
        types.extend(pool.disk.as_ref().and_then(|disk| disk.kind.as_deref()).map(|name| ("diskTypes", name)));
        let mut problems = Vec::new();
        for zone in &pool.zones {
            for (kind, name) in &types {
                let path = self.project.zonal(zone, &format!("{kind}/{name}"));
                match self.api.find::<TypeReply>(Compute.get(path)).await? {
                    None => problems.push(format!("{zone} does not offer {name}; choose another type or zone")),
                    Some(found) if has_other_arch(found.architecture.as_deref(), pool) => {
                        problems.push(format!("{name} is not {}; change `arch` or `machineType`", pool.arch));
                    }
                    Some(_) => {}
                }
            }
        }
        problems.dedup();
        Ok(problems)
    }
}
