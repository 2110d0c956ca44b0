//! Jobs that change, and Jobs that delete themselves.
//!
//! A Job with `ttlSecondsAfterFinished` could be gone before keelyard has seen how it ended. So it is created without
//! that field, and gets it once the inventory says that it has completed.

use anyhow::Result;
use keelyard_kube::object::is_condition_true;
use keelyard_kube::{Kind, StatusError};
use serde_json::{Value, json};

use crate::desired::{DesiredObject, TTL_FIELD, is_managed};
use crate::inventory::Inventory;
use crate::{AddonManager, ObjectFieldChange};

/// Whether a change that the server would accept in place needs a new Job all the same, since this one has ended.
pub(crate) fn must_run_again(desired: &DesiredObject, live: &Value, fields: &[ObjectFieldChange]) -> bool {
    let has_ended = is_condition_true(live, "Complete") || is_condition_true(live, "Failed");
    let changes_spec = fields.iter().any(|field| field.path.starts_with("spec."));
    desired.id.is(&Kind::JOB) && is_managed(live) && has_ended && changes_spec
}

impl AddonManager {
    /// Records the completed Jobs that have a TTL, and then lets Kubernetes delete them.
    pub(crate) async fn record_completed_jobs(&self, desired: &[DesiredObject]) -> Result<()> {
        for job in desired {
            let Some(digest) = job.spec_digest() else { continue };
            let Some(live) = self.live(&job.id).await? else { continue };
            if !is_condition_true(&live, "Complete") {
                continue;
            }
            for addon in &job.addons {
                let record_completion = |inventory: &mut Inventory| {
                    inventory.completed_jobs.insert(job.id.to_string(), digest.clone());
                };
                Inventory::update(&self.api, addon, record_completion).await?;
            }
            self.set_ttl(job, &live).await?;
        }
        Ok(())
    }

    /// Sets the TTL with a merge patch, so that the next server-side apply does not own the field and remove it.
    pub(crate) async fn set_ttl(&self, job: &DesiredObject, live: &Value) -> Result<()> {
        let Some(ttl) = job.ttl.filter(|ttl| live["spec"][TTL_FIELD] != *ttl) else { return Ok(()) };
        let patch = json!({"spec": {TTL_FIELD: ttl}});
        match self.api.merge_patch(&Kind::JOB, &job.id.namespace, &job.id.name, &patch).await {
            Err(error) if StatusError::has_code(&error, 404) => Ok(()),
            patched => patched.map(drop),
        }
    }
}
