//! Keeps charts' secret values, and all that a chart derives from them, out of what keelyard shows.
//!
//! Objects are shown by their [`fields`], so those are hidden exactly. Free text can only be searched, which
//! [`redaction`] does. Reading the values is the job of [`crate::sources`].

pub(crate) mod fields;
pub(crate) mod redaction;

use futures::future::join_all;
use keelyard_kube::Kind;

pub use self::fields::with_fields_hidden;
pub use self::redaction::redact;
use crate::inventory::Inventory;
use crate::{AddonManager, ObjectRef};

impl AddonManager {
    /// Lets [`redact`] know the secret values in the cluster's add-ons, as far as the API server answers.
    pub async fn learn_secret_values(&self) {
        let inventories = Inventory::read_all(&self.api).await.unwrap_or_default();
        join_all(inventories.iter().map(|inventory| self.learn_secret_values_of(inventory))).await;
    }

    /// Only what reaches a pod can turn up in a log or an event.
    pub(crate) async fn learn_secret_values_of(&self, inventory: &Inventory) {
        let reaches_pods = |id: &&ObjectRef| {
            matches!(id.group(), "apps" | "batch")
                || [Kind::POD, Kind::SECRET, Kind::CONFIG_MAP].iter().any(|kind| id.is(kind))
        };
        let objects = inventory.objects.iter().chain(&inventory.dropped).chain(&inventory.release.hook_objects);
        // Reading an object is enough to have its secret fields remembered.
        join_all(objects.filter(reaches_pods).map(|id| self.live(id))).await;
    }
}
