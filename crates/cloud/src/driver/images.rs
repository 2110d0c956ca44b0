//! Checks that each pool's pinned image still exists, before a machine is terminated in order to be replaced.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use keelyard_engine::retrying;

use super::CloudDriver;
use crate::{Cloud, CloudChoices, PinnedImage};

impl<C: Cloud> CloudDriver<C> {
    /// Forgets the images that the user has asked to update, so that they are looked up again.
    pub(super) fn unpin_images(&self, choices: &mut CloudChoices) {
        if let Some(desired_state) = &self.desired_state {
            choices.images.retain(|pool, _| !desired_state.update_images.contains(pool));
        }
    }

    /// Returns the cause and its fix, by pool. An image that this survey looks up again needs no check.
    pub(super) async fn pools_whose_image_is_gone(&self) -> Result<BTreeMap<String, String>> {
        let images = self.retained_choices().await?.images;
        let mut pinned = Vec::new();
        for pool in &self.cluster.spec.pools {
            if let Some(image) = images.get(&pool.name)
                && image.requested == PinnedImage::requested_by(pool)
            {
                pinned.push((&pool.name, image.id.as_str()));
            }
        }
        let ids: BTreeSet<&str> = pinned.iter().map(|(_, id)| *id).collect();
        if ids.is_empty() {
            return Ok(BTreeMap::new());
        }

        let missing = retrying(&self.limits, || self.cloud.missing_images(&ids)).await?;
        let mut causes = BTreeMap::new();
        for (pool, id) in pinned.into_iter().filter(|(_, id)| missing.contains(*id)) {
            let cause = format!(
                "its image {id} is no longer available; run `keelyard apply --update-image {pool}`, or give the pool \
                 another `image`"
            );
            causes.insert(pool.clone(), cause);
        }
        Ok(causes)
    }
}
