//! Has an add-on's own program judge new settings before they replace those that work.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_kube::object::{name, namespace};
use keelyard_kube::{Api, Kind, Pod, Scope, Write, pod};
use keelyard_model::{Blueprint, Trial};
use serde_json::json;

use crate::Tools;

const LINES_SHOWN: usize = 30;

/// Gives the trials that were passed. Settings that are the first of their kind, or unchanged, need none.
pub(super) async fn try_settings(
    tools: &Tools,
    blueprint: &Blueprint,
    api: &Api,
    addons: &[keelyard_addons::Addon],
) -> Result<Vec<Trial>> {
    let mut passed = Vec::new();
    for (addon, trial) in blueprint.trials().filter(|(name, _)| addons.iter().any(|one| one.name == *name)) {
        let live = api.get(&Kind::SECRET, namespace(&trial.settings), name(&trial.settings)).await?;
        if live.is_some_and(|live| live["data"] != trial.settings["data"]) {
            tools.step(format!("checking the new settings of {addon}"));
            let verdict = run_check(api, &trial, tools.timeout).await;
            api.delete(&Kind::POD, namespace(&trial.pod), name(&trial.pod)).await?;
            api.delete(&Kind::SECRET, namespace(&trial.copy), name(&trial.copy)).await?;
            verdict.with_context(|| format!("the add-on {addon} keeps its settings; correct its `options`"))?;
            passed.push(trial);
        }
    }
    Ok(passed)
}

async fn run_check(api: &Api, Trial { copy, pod, .. }: &Trial, timeout: Duration) -> Result<()> {
    let scope = Scope::namespace(namespace(pod)).named(name(pod));
    // One that a killed run has left has judged other settings.
    api.delete(&Kind::POD, namespace(pod), name(pod)).await?;
    let is_gone = |found: &[Pod]| if found.is_empty() { Ok(()) } else { Err("it is still there".to_owned()) };
    api.wait_for_typed(&scope, timeout, "an earlier check to end", is_gone).await?;
    api.apply(copy, "keelyard", Write::Store).await?;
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
pub async fn refresh_readers(api: &Api, Trial { settings, readers, .. }: &Trial) -> Result<()> {
    let touch = json!({"metadata": {"annotations": {"keelyard.io/settings-changed": Timestamp::now().to_string()}}});
    for reader in api.list_typed::<Pod>(&Scope::namespace(namespace(settings)).labels(readers)).await? {
        // One that has just ended needs none.
        let _ = api.merge_patch(&Kind::POD, pod::namespace(&reader), pod::name(&reader), &touch).await;
    }
    Ok(())
}
