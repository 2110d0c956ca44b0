//! Restarts an add-on's pods when its Service or ServiceAccount is made again.
//!
//! The pods hold tokens of the former ServiceAccount, and the former Service's address.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelyard_kube::Kind;
use keelyard_kube::k8s_openapi::jiff::Timestamp;
use keelyard_kube::object::is_being_deleted;
use serde_json::json;

use crate::kinds::served;
use crate::survey::Survey;
use crate::wanted::Wanted;
use crate::{Action, Change, FieldChange, Manager};

const ANNOTATION: &str = "keelyard.io/restarted-at";

impl Manager {
    /// Marks the add-ons whose Service or ServiceAccount was applied before and is gone.
    pub(crate) async fn note_restarts(&self, survey: &mut Survey) -> Result<()> {
        let is_depended_on = |one: &&Wanted| one.id.is(&Kind::SERVICE) || one.id.is(&Kind::SERVICE_ACCOUNT);
        let applied = survey.wanted.iter().filter(is_depended_on).filter(|one| survey.was_applied(&one.id));
        let applied: Vec<_> = applied.collect();
        let live = try_join_all(applied.iter().map(|one| self.live(&one.id)).collect::<Vec<_>>()).await?;
        for (wanted, live) in applied.iter().zip(live) {
            if live.as_ref().is_some_and(|live| !is_being_deleted(live)) {
                continue;
            }
            for addon in &wanted.addons {
                survey.inventories.entry(addon.clone()).and_modify(|inventory| inventory.needs_restart = true);
            }
        }
        Ok(())
    }

    /// Starts a rollout, as `kubectl rollout restart` does.
    pub(crate) async fn restart(&self, workload: &Wanted) -> Result<()> {
        let id = &workload.id;
        let kind = served(&self.api, id).await?.with_context(|| format!("cannot restart {id}"))?;
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {ANNOTATION: Timestamp::now().to_string()}}}}});
        let patched = self.api.merge_patch(&kind, &id.namespace, &id.name, &patch).await;
        patched.map(drop).with_context(|| format!("add-on {}", workload.addon()))
    }
}

/// Adds the restarts to `changes`, and returns their workloads. One that `changes` creates needs none.
pub(crate) fn add_restarts<'a>(survey: &'a Survey, changes: &mut Vec<Change>) -> Vec<&'a Wanted> {
    let needs_restart = |addon: &String| survey.inventories.get(addon).is_some_and(|inventory| inventory.needs_restart);
    let mut restarted = Vec::new();
    for workload in survey.wanted.iter().filter(|one| one.id.is_workload() && one.addons.iter().any(needs_restart)) {
        if changes.iter().any(|change| change.object == workload.id && change.action == Action::Create) {
            continue;
        }
        let field = FieldChange {
            path: format!("spec.template.metadata.annotations.{ANNOTATION}"),
            from: None,
            to: Some(json!("now, since a Service or ServiceAccount is made again").to_string()),
        };
        Change::add_fields(changes, workload.addon(), &workload.id, vec![field]);
        restarted.push(workload);
    }
    restarted
}
