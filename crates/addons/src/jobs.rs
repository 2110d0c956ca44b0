//! Jobs that change, and Jobs that delete themselves.
//!
//! A Job with `ttlSecondsAfterFinished` could be gone before keelyard has seen how it ended. So it is made without that
//! field, and gets it once the inventory says that it has completed.

use anyhow::Result;
use keelyard_kube::object::holds;
use keelyard_kube::{Kind, Refusal};
use serde_json::{Value, json};

use crate::addon::digest_of;
use crate::inventory::Inventory;
use crate::wanted::{Wanted, is_marked};
use crate::{FieldChange, Manager};

pub(crate) const TTL_FIELD: &str = "ttlSecondsAfterFinished";

/// What an inventory remembers of a Job that deletes itself. `None` for any other object.
pub(crate) fn spec_digest(wanted: &Wanted) -> Option<String> {
    wanted.ttl.map(|_| digest_of(wanted.object["spec"].clone()))
}

/// Whether a change that the server would accept in place needs a new Job all the same, since this one has ended.
pub(crate) fn must_run_again(wanted: &Wanted, live: &Value, fields: &[FieldChange]) -> bool {
    let has_ended = holds(live, "Complete") || holds(live, "Failed");
    let changes_spec = fields.iter().any(|field| field.path.starts_with("spec."));
    wanted.id.is(&Kind::JOB) && is_marked(live) && has_ended && changes_spec
}

impl Manager {
    /// Records the completed Jobs that have a TTL, and then lets Kubernetes delete them.
    pub(crate) async fn retire_completed_jobs(&self, wanted: &[Wanted]) -> Result<()> {
        for job in wanted {
            let Some(digest) = spec_digest(job) else { continue };
            let Some(live) = self.live(&job.id).await? else { continue };
            if !holds(&live, "Complete") {
                continue;
            }
            for addon in &job.addons {
                let note = |inventory: &mut Inventory| {
                    inventory.completed_jobs.insert(job.id.to_string(), digest.clone());
                };
                Inventory::update(&self.api, addon, note).await?;
            }
            self.set_ttl(job, &live).await?;
        }
        Ok(())
    }

    /// It is a patch, so that the field is not one of those that an apply would remove again.
    pub(crate) async fn set_ttl(&self, job: &Wanted, live: &Value) -> Result<()> {
        let Some(ttl) = job.ttl.filter(|ttl| live["spec"][TTL_FIELD] != *ttl) else { return Ok(()) };
        let patch = json!({"spec": {TTL_FIELD: ttl}});
        match self.api.merge_patch(&Kind::JOB, &job.id.namespace, &job.id.name, &patch).await {
            Err(error) if Refusal::has_code(&error, 404) => Ok(()),
            patched => patched.map(drop),
        }
    }
}
