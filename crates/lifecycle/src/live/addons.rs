//! The blueprint's add-ons, as far as the command's phases include them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use keelyard_addons::{self as addons, Addon, AddonManager};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_model::catalog::ingress;
use keelyard_model::cloud::{self, secret};
use keelyard_model::{ClassKind, ClusterFacts};
use keelyard_pki::{Authority, CA_LIFETIME, CertificateProfile};
use keelyard_protocol::Phase;
use keelyard_spec::ProviderKind;
use serde_json::Value;

use super::{LiveCluster, StepContext, config_check, dns};
use crate::snapshot::{AddonChange, Snapshot};
use crate::{bundles, run_all};

pub(super) async fn render(live: &LiveCluster<'_>, mut cluster_facts: ClusterFacts) -> Result<Vec<Addon>> {
    let blueprint = live.operation.blueprint;
    for addon in blueprint.addons_with_webhooks() {
        cluster_facts.cloud.secrets.extend(webhook_secrets(addon)?);
    }
    let mut rendered = Vec::new();
    for addon in blueprint.addons(&cluster_facts) {
        let phase = match addon.name.as_str() {
            _ if addon.calls_cloud => Phase::CloudAddons,
            name if blueprint.spec().addons.iter().any(|listed| listed.name == name) => Phase::ListedAddons,
            "kube-proxy" => Phase::KubeProxy,
            "coredns" => Phase::Coredns,
            cloud::METADATA_PROXY => Phase::MetadataProxy,
            _ => Phase::Cni,
        };
        if live.desired.phases.has(phase) {
            let files = bundles::release_files(live.operation.tools, blueprint, addon.release_files).await?;
            rendered.push(Addon::from_model(&addon, &files)?);
        }
    }
    // A cloud's add-on may have `dependsOn` too, and a command without the listed add-ons applies nothing in order.
    if !live.desired.has_ordered_addons {
        rendered.iter_mut().for_each(|addon| addon.depends_on.clear());
    }
    Ok(rendered)
}

/// Generates a webhook's CA and certificate. The cluster keeps the first that it gets. The CA signs nothing else, so it
/// may be valid for as long as a cluster's CA.
fn webhook_secrets(addon: &str) -> Result<[(String, String); 3]> {
    let name = format!("{addon}.kube-system.svc");
    let now = Timestamp::now();
    let ca = Authority::generate(addon, now)?;
    let pair = ca.issue(
        &CertificateProfile {
            lifetime: CA_LIFETIME,
            ..CertificateProfile::server(&name, vec![name.clone()], Vec::new())
        },
        now,
    )?;
    let pems = [(secret::WEBHOOK_CA, ca.cert), (secret::WEBHOOK_CERT, pair.cert), (secret::WEBHOOK_KEY, pair.key)];
    Ok(pems.map(|(key, pem)| (secret::of_addon(addon, key), pem)))
}

/// Renders the add-ons. `api` is `None` for a cluster that is being created.
pub(super) async fn wanted(live: &LiveCluster<'_>, snapshot: &Snapshot, api: Option<&Api>) -> Result<Vec<Addon>> {
    // Add-ons are applied while the nodes that are being removed still exist, and must not depend on those nodes.
    let staying: BTreeSet<_> = snapshot.machines.survey.node_endpoints.iter().map(|place| &place.node.name).collect();
    let mut cluster_facts = live.cluster_facts(snapshot)?;
    cluster_facts.nodes.retain(|node| staying.contains(&node.name));
    if let Some(api) = api {
        cluster_facts.other_default_classes = other_default_classes(live, api).await?;
        if live.desired.spec.provider.kind() == ProviderKind::Gce {
            cluster_facts.unmanaged_storage_classes = unmanaged_storage_classes(api).await?;
        }
    }
    render(live, cluster_facts).await
}

async fn unmanaged_storage_classes(api: &Api) -> Result<BTreeMap<String, bool>> {
    let mut unmanaged = BTreeMap::new();
    for class in api.list(&Kind::STORAGE_CLASS, &ListScope::all()).await? {
        if !addons::is_prunable(&class) {
            let name = keelyard_kube::object::text(&class["metadata"]["name"]);
            unmanaged.insert(name.to_owned(), ClassKind::StorageClass.is_default(&class));
        }
    }
    Ok(unmanaged)
}

async fn other_default_classes(live: &LiveCluster<'_>, api: &Api) -> Result<BTreeSet<ClassKind>> {
    let mut found = BTreeSet::new();
    // The blueprint knows the classes that the add-ons will have once this run has pruned the rest.
    let is_known = |class: &Value| may_prune(live) && addons::is_prunable(class);
    let blueprint = live.operation.blueprint;
    let kinds = [
        (ClassKind::StorageClass, Kind::STORAGE_CLASS, blueprint.spec().storage.enabled),
        (ClassKind::IngressClass, Kind::INGRESS_CLASS, blueprint.has_addon(ingress::NAME)),
    ];
    for (class_kind, kind, _) in kinds.into_iter().filter(|(.., has_own)| *has_own) {
        let classes = api.list(&kind, &ListScope::all()).await?;
        if classes.iter().any(|class| class_kind.is_other_default(class) && !is_known(class)) {
            found.insert(class_kind);
        }
    }
    Ok(found)
}

pub(super) async fn of_round<'a>(cx: StepContext<'a>) -> Result<&'a [Addon]> {
    let render = async || {
        // The observer's connection may lead through a node that an earlier step has removed.
        let api = if cx.snapshot.stored.initialized { Some(cx.api().await?) } else { None };
        wanted(cx.live, cx.snapshot, api.as_ref()).await
    };
    Ok(cx.live.round.addons.get_or_try_init(render).await?)
}

/// An add-on whose phase is skipped has not been removed from the spec, and must not be pruned.
pub(super) fn may_prune(live: &LiveCluster) -> bool {
    live.desired.phases.covers(&[Phase::Addons])
}

pub(super) async fn update_webhooks(cx: StepContext<'_>) -> Result<Vec<Change>> {
    let addons = of_round(cx).await?;
    let update = async |api| AddonManager::new(api).update_webhooks(addons, may_prune(cx.live)).await;
    Ok(announce(cx, "changed the webhooks of", cx.with_api("update the webhooks", update).await?))
}

pub(super) async fn apply(cx: StepContext<'_>) -> Result<Vec<Change>> {
    let addons = of_round(cx).await?;
    if addons.is_empty() {
        return Ok(Vec::new());
    }
    let apply = async |api: Api| {
        let tried = config_check::validate_configs(cx.tools(), cx.live.operation.blueprint, &api, addons).await?;
        let changes = AddonManager::new(api.clone()).apply(addons, cx.tools().timeout).await?;
        run_all(tried.iter().map(|check| config_check::refresh_readers(&api, check))).await?;
        Ok(changes)
    };
    Ok(announce(cx, "applied", cx.with_api("apply the add-ons", apply).await?))
}

pub(super) async fn apply_in_order(cx: StepContext<'_>, dns_on: &[String]) -> Result<Vec<Change>> {
    let addons = of_round(cx).await?;
    let has_load_balancers = cx.live.operation.blueprint.spec().network.load_balancer.enabled;
    let apply = async |api| {
        let manager = AddonManager::new(api).with_load_balancers(has_load_balancers);
        manager.apply_in_order(addons, may_prune(cx.live), cx.tools().timeout, dns::await_on_nodes(cx, dns_on)).await
    };
    Ok(announce(cx, "applied", cx.with_api("apply the add-ons that have hooks or dependencies", apply).await?))
}

pub(super) async fn prune(cx: StepContext<'_>) -> Result<Vec<Change>> {
    let addons = of_round(cx).await?;
    let prune = async |api| AddonManager::new(api).prune(addons, cx.tools().timeout).await;
    let pruned = cx.with_api("prune the add-ons", prune).await?;
    let planned = cx.snapshot.api.as_ref().and_then(|api| api.objects.as_ref().ok());
    let is_new = |warning: &String| planned.is_none_or(|planned| !planned.warnings.contains(warning));
    pruned.kept.iter().map(ToString::to_string).filter(is_new).for_each(|warning| cx.tools().warn(warning));
    Ok(announce(cx, "pruned", pruned.changes))
}

fn announce(cx: StepContext<'_>, done: &str, changes: Vec<addons::ObjectChange>) -> Vec<Change> {
    for change in &changes {
        if let addons::ObjectAction::RunHook(event) = change.action {
            cx.tools().step(format!("ran the {event} hook {} of {}", change.object, change.addon));
        }
    }
    let names: BTreeSet<_> = changes.iter().map(|change| change.addon.as_str()).collect();
    if !names.is_empty() {
        cx.tools().step(format!("{done} {}", Vec::from_iter(names).join(", ")));
    }
    changes.into_iter().map(|change| for_plan(change).change).collect()
}

pub(super) fn for_plan(change: addons::ObjectChange) -> AddonChange {
    let action = match change.action {
        addons::ObjectAction::Create | addons::ObjectAction::RunHook(_) => Action::Create,
        addons::ObjectAction::Update => Action::Update,
        addons::ObjectAction::Replace => Action::Replace,
        addons::ObjectAction::Delete => Action::Delete,
    };
    let value = |shown: Option<String>| {
        shown.map(|text| serde_json::from_str(&text).unwrap_or(serde_json::Value::String(text)))
    };
    let shown = |field: addons::ObjectFieldChange| FieldChange::new(field.path, value(field.from), value(field.to));
    let mut fields: Vec<_> = change.fields.into_iter().map(shown).collect();
    if let addons::ObjectAction::RunHook(event) = change.action {
        fields.push(FieldChange::new("hook", Value::Null, event.to_string()));
    }
    let planned = Change::new(action, change.object.kind.clone(), change.object.full_name());
    AddonChange { addon: change.addon, change: Change { fields, ..planned } }
}
