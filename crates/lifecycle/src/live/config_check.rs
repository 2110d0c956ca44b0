//! Validates an add-on's new configuration with the add-on's own binary, before it replaces one that works.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_kube::object::{name, namespace};
use keelyard_kube::{Api, Kind, ListScope, Pod, WriteMode, pod};
use keelyard_model::{Blueprint, ConfigCheck};
use serde_json::json;

use crate::CommandContext;

const LINES_SHOWN: usize = 30;

/// Returns the checks that passed. A configuration that is new or unchanged needs no check.
pub(super) async fn validate_configs(
    tools: &CommandContext,
    blueprint: &Blueprint,
    api: &Api,
    addons: &[keelyard_addons::Addon],
) -> Result<Vec<ConfigCheck>> {
    let mut passed = Vec::new();
    for (addon, check) in blueprint.config_checks().filter(|(name, _)| addons.iter().any(|one| one.name == *name)) {
        let live = api.get(&Kind::SECRET, namespace(&check.secret), name(&check.secret)).await?;
        if live.is_some_and(|live| live["data"] != check.secret["data"]) {
            tools.step(format!("checking the new settings of {addon}"));
            let verdict = run_check(api, &check, tools.timeout).await;
            api.delete(&Kind::POD, namespace(&check.pod), name(&check.pod)).await?;
            api.delete(&Kind::SECRET, namespace(&check.candidate_secret), name(&check.candidate_secret)).await?;
            verdict.with_context(|| format!("the add-on {addon} keeps its settings; correct its `options`"))?;
            passed.push(check);
        }
    }
    Ok(passed)
}

async fn run_check(
    api: &Api,
    ConfigCheck { candidate_secret: copy, pod, .. }: &ConfigCheck,
    timeout: Duration,
) -> Result<()> {
    let scope = ListScope::namespace(namespace(pod)).named(name(pod));
    // A pod that a killed run has left behind has checked another configuration.
    api.delete(&Kind::POD, namespace(pod), name(pod)).await?;
    let is_gone = |found: &[Pod]| if found.is_empty() { Ok(()) } else { Err("it is still there".to_owned()) };
    api.wait_for_typed(&scope, timeout, "an earlier check to end", is_gone).await?;
    api.apply(copy, "keelyard", WriteMode::Persist).await?;
    api.create(pod).await?;
    let has_ended = |found: &[Pod]| match found.first().map_or("gone", |found| pod::phase(found).unwrap_or("Pending")) {
        phase @ ("Succeeded" | "Failed") => Ok(phase == "Succeeded"),
        phase => Err(format!("the pod {}/{} is {phase}", namespace(pod), name(pod))),
    };
    if !api.wait_for_typed(&scope, timeout, "the check", has_ended).await? {
        bail!("{}", api.logs(namespace(pod), name(pod), None, LINES_SHOWN).await?.trim());
    }
    Ok(())
}

/// kubelet refreshes a pod's files when the pod changes, and otherwise only every minute or two.
pub async fn refresh_readers(
    api: &Api,
    ConfigCheck { secret: settings, reader_selector, .. }: &ConfigCheck,
) -> Result<()> {
    let touch = json!({"metadata": {"annotations": {"keelyard.io/settings-changed": Timestamp::now().to_string()}}});
    for reader in api.list_typed::<Pod>(&ListScope::namespace(namespace(settings)).labels(reader_selector)).await? {
        // A pod that has just been deleted needs no refresh, so errors are ignored.
        let _ = api.merge_patch(&Kind::POD, pod::namespace(&reader), pod::name(&reader), &touch).await;
    }
    Ok(())
}
