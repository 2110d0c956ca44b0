//! The blueprint's add-ons, as far as the run's phases include them.

use anyhow::Result;
use jiff::Timestamp;
use keelyard_addons::{self as addons, Addon, Manager};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::Api;
use keelyard_model::Site;
use keelyard_model::cloud::{self, secret};
use keelyard_node::phases as phase;
use keelyard_pki::{Authority, CA_LIFETIME, Profile};

use super::Goal;
use super::run::Run;
use crate::bundles;

impl Goal<'_> {
    pub async fn addons(&self, site: &Site) -> Result<Vec<Addon>> {
        let mut ready = Vec::new();
        let mut site = site.clone();
        if self.blueprint.has_addon(cloud::LOAD_BALANCER_CONTROLLER) {
            site.cloud.secrets.extend(webhook_secrets()?);
        }
        for addon in self.blueprint.addons(&site) {
            let phase = match addon.name.as_str() {
                _ if addon.calls_cloud => phase::CLOUD_ADDONS,
                name if self.blueprint.spec().addons.iter().any(|listed| listed.name == name) => phase::LISTED_ADDONS,
                "kube-proxy" => phase::KUBE_PROXY,
                "coredns" => phase::COREDNS,
                cloud::METADATA_PROXY => phase::METADATA_PROXY,
                _ => phase::CNI,
            };
            if self.phases.has(phase) {
                let files = bundles::release_files(self.tools, self.blueprint, addon.release_files).await?;
                ready.push(Addon::from_model(&addon, &files)?);
            }
        }
        Ok(ready)
    }

    /// An add-on that was left out is not one that was dropped.
    fn may_prune(&self) -> bool {
        self.phases.covers(&[phase::ADDONS])
    }
}

/// The cluster keeps the first that it gets. Its CA signs nothing else, so it may last as long as a cluster's CA.
fn webhook_secrets() -> Result<[(String, String); 3]> {
    let (name, now) = (format!("{}.kube-system.svc", cloud::LOAD_BALANCER_CONTROLLER), Timestamp::now());
    let ca = Authority::generate(cloud::LOAD_BALANCER_CONTROLLER, now)?;
    let pair =
        ca.issue(&Profile { lifetime: CA_LIFETIME, ..Profile::server(&name, vec![name.clone()], Vec::new()) }, now)?;
    let pems = [(secret::WEBHOOK_CA, ca.cert), (secret::WEBHOOK_CERT, pair.cert), (secret::WEBHOOK_KEY, pair.key)];
    Ok(pems.map(|(key, pem)| (key.to_owned(), pem)))
}

impl Run<'_> {
    pub async fn addons(&self) -> Result<Vec<Addon>> {
        // They are applied before the nodes that leave are gone, and must not depend on those.
        let mut site = self.site();
        site.nodes.retain(|node| self.survey.places.iter().any(|place| place.node.name == node.name));
        self.goal.addons(&site).await
    }

    pub async fn plan_addons(&self, api: &Api) -> Result<Vec<Change>> {
        let mut planned = Manager::new(api.clone()).plan(&self.addons().await?).await?;
        if self.goal.may_prune() {
            planned.kept.iter().for_each(|kept| self.goal.tools.warn(kept.to_string()));
        } else {
            planned.changes.retain(|change| change.action != addons::Action::Delete);
        }
        Ok(planned.changes.into_iter().map(for_plan).collect())
    }

    pub async fn apply_addons(&self, api: &Api, addons: &[Addon]) -> Result<Vec<Change>> {
        if addons.is_empty() {
            return Ok(Vec::new());
        }
        let (manager, tried) = (Manager::new(api.clone()), self.try_settings(api, addons).await?);
        let changes =
            self.goal.timeline.time("apply the add-ons", manager.apply(addons, self.goal.tools.patience)).await?;
        self.tell("applied", &changes);
        crate::together(tried.iter().map(|trial| super::trial::refresh_readers(api, trial))).await?;
        Ok(changes.into_iter().map(for_plan).collect())
    }

    pub async fn prune_addons(&self, api: &Api, addons: &[Addon]) -> Result<()> {
        if self.goal.may_prune() && self.before.founded {
            let pruned = Manager::new(api.clone()).prune(addons, self.goal.tools.patience).await?;
            self.tell("pruned", &pruned.changes);
            pruned.kept.iter().for_each(|kept| self.goal.tools.warn(kept.to_string()));
        }
        Ok(())
    }

    fn tell(&self, done: &str, changes: &[addons::Change]) {
        let names: std::collections::BTreeSet<_> = changes.iter().map(|change| change.addon.as_str()).collect();
        if !names.is_empty() {
            self.step(format!("{done} {}", Vec::from_iter(names).join(", ")));
            self.changed_anything.set(true);
        }
    }
}

fn for_plan(change: addons::Change) -> Change {
    let action = match change.action {
        addons::Action::Create => Action::Create,
        addons::Action::Update => Action::Update,
        addons::Action::Replace => Action::Replace,
        addons::Action::Delete => Action::Delete,
    };
    let value = |shown: Option<String>| {
        shown.map(|text| serde_json::from_str(&text).unwrap_or(serde_json::Value::String(text)))
    };
    let fields =
        change.fields.into_iter().map(|field| FieldChange::new(field.path, value(field.from), value(field.to)));
    Change { fields: fields.collect(), ..Change::new(action, change.object.kind.clone(), change.object.full_name()) }
}
