//! Restarts an add-on's pods when its Service or ServiceAccount is recreated.
//!
//! The pods hold tokens of the former ServiceAccount, and the former Service's address.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelyard_kube::Kind;
use keelyard_kube::k8s_openapi::jiff::Timestamp;
use keelyard_kube::object::is_being_deleted;
use serde_json::json;

use crate::desired::DesiredObject;
use crate::kinds::served;
use crate::snapshot::AddonSnapshot;
use crate::{AddonManager, ObjectAction, ObjectChange, ObjectFieldChange};

const ANNOTATION: &str = "keelyard.io/restarted-at";

impl AddonManager {
    /// Marks the add-ons whose Service or ServiceAccount was applied before and is gone.
    pub(crate) async fn flag_restarts(&self, snapshot: &mut AddonSnapshot) -> Result<()> {
        let is_depended_on = |item: &&DesiredObject| item.id.is(&Kind::SERVICE) || item.id.is(&Kind::SERVICE_ACCOUNT);
        let applied = snapshot.desired.iter().filter(is_depended_on).filter(|item| snapshot.was_applied(&item.id));
        let applied: Vec<_> = applied.collect();
        let live = try_join_all(applied.iter().map(|item| self.live(&item.id)).collect::<Vec<_>>()).await?;
        for (desired, live) in applied.iter().zip(live) {
            if live.as_ref().is_some_and(|live| !is_being_deleted(live)) {
                continue;
            }
            for addon in &desired.addons {
                snapshot.inventories.entry(addon.clone()).and_modify(|inventory| inventory.needs_restart = true);
            }
        }
        Ok(())
    }

    /// Starts a rollout, as `kubectl rollout restart` does.
    pub(crate) async fn restart(&self, workload: &DesiredObject) -> Result<()> {
        let id = &workload.id;
        let kind = served(&self.api, id).await?.with_context(|| format!("cannot restart {id}"))?;
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {ANNOTATION: Timestamp::now().to_string()}}}}});
        let patched = self.api.merge_patch(&kind, &id.namespace, &id.name, &patch).await;
        patched.map(drop).with_context(|| format!("add-on {}", workload.addon()))
    }
}

/// Adds the restarts to `changes`, and returns their workloads. A workload that `changes` creates needs no restart.
pub(crate) fn add_restarts<'a>(snapshot: &'a AddonSnapshot, changes: &mut Vec<ObjectChange>) -> Vec<&'a DesiredObject> {
    let needs_restart =
        |addon: &String| snapshot.inventories.get(addon).is_some_and(|inventory| inventory.needs_restart);
    let mut restarted = Vec::new();
    for workload in
        snapshot.desired.iter().filter(|item| item.id.is_workload() && item.addons.iter().any(needs_restart))
    {
        if changes.iter().any(|change| change.object == workload.id && change.action == ObjectAction::Create) {
            continue;
        }
        let field = ObjectFieldChange {
            path: format!("spec.template.metadata.annotations.{ANNOTATION}"),
            from: None,
            to: Some(json!("now, since a Service or ServiceAccount is made again").to_string()),
        };
        ObjectChange::add_fields(changes, workload.addon(), &workload.id, vec![field]);
        restarted.push(workload);
    }
    restarted
}
