//! Changes admission webhooks ahead of all else, so that a broken one cannot block its own repair.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::object::{items, text};
use keelyard_kube::{Kind, WriteMode};
use serde_json::{Value, json};

use crate::desired::DesiredObject;
use crate::diff::{changed_fields, is_satisfied};
use crate::{Addon, AddonManager, FIELD_MANAGER, ObjectChange, ObjectFieldChange, ObjectRef};

pub(crate) fn is_webhook_configuration(id: &ObjectRef) -> bool {
    id.is(&Kind::MUTATING_WEBHOOK_CONFIGURATION) || id.is(&Kind::VALIDATING_WEBHOOK_CONFIGURATION)
}

/// A write of a configuration that exists, ahead of the rest of its add-on.
pub(crate) struct EarlyUpdate {
    pub addon: String,
    id: ObjectRef,
    live: Value,
    body: Value,
    /// The webhooks, by position, that are set to `Ignore` although the add-on says `Fail`.
    suspended: Vec<usize>,
}

impl EarlyUpdate {
    /// A pre-hook that fails must leave its add-on as it was, but a webhook that is down could block that very hook.
    pub(crate) fn precedes_hooks(&self) -> bool {
        !self.suspended.is_empty()
    }

    /// Adds the suspension, which no comparison with the add-on shows, to a plan.
    pub(crate) fn add_to(&self, changes: &mut Vec<ObjectChange>) {
        let fields = self.suspended.iter().map(|index| ObjectFieldChange {
            path: format!("webhooks[{index}].failurePolicy"),
            from: Some(json!("Fail").to_string()),
            to: Some(json!("Ignore until its backend is rolled out").to_string()),
        });
        ObjectChange::add_fields(changes, &self.addon, &self.id, fields.collect());
    }
}

impl AddonManager {
    /// Deletes the webhook configurations that leave these add-ons, if `may_prune`, and updates those that change.
    ///
    /// It writes nothing else, so no webhook can block it. [`AddonManager::apply`] must follow, because:
    /// - A webhook that needs a backend which may not be up yet is left for `apply`.
    /// - A webhook that is down while its add-on changes is set to `Ignore`, and `apply` sets it back.
    pub async fn update_webhooks(&self, addons: &[Addon], may_prune: bool) -> Result<Vec<ObjectChange>> {
        let detailed = self.plan_in_detail(addons).await?;
        let mut changes = Vec::new();
        if may_prune {
            for (change, live) in detailed.prune_plan.deletions() {
                let is_down =
                    fail_closed_webhooks(live).any(|webhook| detailed.unreachable.contains(text(&webhook["name"])));
                let must_wait = detailed.held_by_hooks.contains(&change.addon) && !is_down;
                if is_webhook_configuration(&change.object) && !must_wait {
                    self.api.delete_if_same_uid(live).await.with_context(|| format!("add-on {}", change.addon))?;
                    changes.push(change);
                }
            }
        }
        for update in detailed.early_updates {
            let applied = self.api.apply(&update.body, FIELD_MANAGER, WriteMode::Persist).await;
            let applied = applied.with_context(|| format!("add-on {}", update.addon))?;
            ObjectChange::add_fields(&mut changes, &update.addon, &update.id, changed_fields(&update.live, &applied));
        }
        Ok(changes)
    }

    /// `unreachable` names the webhooks that failed the dry runs which found `changes`.
    pub(crate) async fn plan_early_updates(
        &self,
        desired: &[DesiredObject],
        changes: &[ObjectChange],
        mut unreachable: BTreeSet<String>,
    ) -> Result<Vec<EarlyUpdate>> {
        let mut by_addon: BTreeMap<&str, Vec<(&DesiredObject, Value)>> = BTreeMap::new();
        for configuration in desired.iter().filter(|item| is_webhook_configuration(&item.id)) {
            if changes.iter().any(|change| configuration.addons.contains(&change.addon))
                && let Some(live) = self.live(&configuration.id).await?
            {
                by_addon.entry(configuration.addon()).or_default().push((configuration, live));
            }
        }

        // A webhook may also block what no dry run has tried: an inventory, or its own backend's pods.
        let configurations = by_addon.values().flatten();
        let blocking = configurations.flat_map(|(_, live)| fail_closed_webhooks(live));
        let namespaces = blocking.flat_map(|webhook| ["kube-system", text(&service(webhook)["namespace"])]);
        let namespaces: BTreeSet<_> = namespaces.collect();
        for namespace in namespaces {
            if !namespace.is_empty() {
                unreachable.extend(self.api.unreachable_webhooks(namespace).await?.into_keys());
            }
        }

        let mut updates = Vec::new();
        for configurations in by_addon.into_values() {
            // The server names only the first webhook that fails, and those of one add-on usually share a backend.
            let is_unreachable = |webhook: &Value| unreachable.contains(text(&webhook["name"]));
            let is_down = configurations.iter().any(|(_, live)| fail_closed_webhooks(live).any(is_unreachable));
            for (configuration, live) in configurations {
                let is_changed = changes.iter().any(|change| change.object == configuration.id);
                if is_down || (is_changed && needs_no_new_backend(&live, &configuration.object)) {
                    updates.push(early_update(configuration, live, is_down));
                }
            }
        }
        Ok(updates)
    }

    /// Waits for the pods behind each webhook that begins to fail closed, since it could keep them from being created.
    ///
    /// A configuration that is new is not held back, because a new cluster may have no node to run the pods yet.
    pub(crate) async fn await_backends(&self, desired: &[DesiredObject], timeout: Duration) -> Result<()> {
        for configuration in desired.iter().filter(|item| is_webhook_configuration(&item.id)) {
            let Some(live) = self.live(&configuration.id).await? else { continue };
            let mut workloads = Vec::new();
            for webhook in fail_closed_webhooks(&configuration.object) {
                let is_in_force = counterpart(&live, webhook).is_some_and(|live| has_same_service(live, webhook));
                if !is_in_force {
                    workloads.extend(backends(service(webhook), desired));
                }
            }
            self.await_rollouts(&workloads, timeout).await.with_context(|| {
                format!("{} is not enforced as its add-on says until its backend is rolled out", configuration.id)
            })?;
        }
        Ok(())
    }
}

fn early_update(configuration: &DesiredObject, live: Value, is_down: bool) -> EarlyUpdate {
    let mut body = configuration.body(Some(&live));
    let mut suspended = Vec::new();
    if is_down && let Some(webhooks) = body.get_mut("webhooks").and_then(Value::as_array_mut) {
        for (index, webhook) in webhooks.iter_mut().enumerate().filter(|(_, webhook)| fails_closed(webhook)) {
            webhook["failurePolicy"] = json!("Ignore");
            suspended.push(index);
        }
    }
    EarlyUpdate { addon: configuration.addon().to_owned(), id: configuration.id.clone(), live, body, suspended }
}

/// `Fail` is the default.
fn fails_closed(webhook: &Value) -> bool {
    webhook.is_object() && webhook["failurePolicy"] != "Ignore"
}

fn fail_closed_webhooks(configuration: &Value) -> impl Iterator<Item = &Value> {
    items(&configuration["webhooks"]).iter().filter(|webhook| fails_closed(webhook))
}

fn service(webhook: &Value) -> &Value {
    &webhook["clientConfig"]["service"]
}

fn has_same_service(a: &Value, b: &Value) -> bool {
    service(a)["namespace"] == service(b)["namespace"] && service(a)["name"] == service(b)["name"]
}

/// The live webhook of the same name, if it fails closed already.
fn counterpart<'a>(live: &'a Value, webhook: &Value) -> Option<&'a Value> {
    fail_closed_webhooks(live).find(|candidate| candidate["name"] == webhook["name"])
}

/// Whether every backend that the wanted configuration depends on is one that the cluster depends on already.
fn needs_no_new_backend(live: &Value, desired: &Value) -> bool {
    fail_closed_webhooks(desired).all(|webhook| {
        counterpart(live, webhook).is_some_and(|live| is_satisfied(&live["clientConfig"], &webhook["clientConfig"]))
    })
}

/// The workloads whose pods a webhook's Service selects.
fn backends(service: &Value, desired: &[DesiredObject]) -> Vec<DesiredObject> {
    let in_namespace = || desired.iter().filter(|item| service["namespace"] == item.id.namespace);
    let found = in_namespace().find(|item| item.id.is(&Kind::SERVICE) && service["name"] == item.id.name);
    let Some(selector) = found.map(|item| &item.object["spec"]["selector"]).filter(|selector| selector.is_object())
    else {
        return Vec::new();
    };
    let is_selected =
        |item: &&DesiredObject| is_satisfied(&item.object["spec"]["template"]["metadata"]["labels"], selector);
    in_namespace().filter(|item| item.id.is_workload()).filter(is_selected).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configuration(policy: &str, service: Value) -> Value {
        json!({"webhooks": [{"name": "a.io", "failurePolicy": policy, "clientConfig": {"service": service}}]})
    }

    #[test]
    fn only_an_update_that_needs_no_new_backend_goes_first() {
        let live = |policy| configuration(policy, json!({"name": "old", "port": 443}));
        let desired = |policy, name: &str| configuration(policy, json!({"name": name}));
        assert!(needs_no_new_backend(&live("Fail"), &desired("Fail", "old")));
        assert!(needs_no_new_backend(&live("Fail"), &desired("Ignore", "new")));
        assert!(!needs_no_new_backend(&live("Fail"), &desired("Fail", "new")));
        assert!(!needs_no_new_backend(&live("Ignore"), &desired("Fail", "old")));
    }
}
