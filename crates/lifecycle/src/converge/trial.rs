//! Has an add-on's own program judge new settings before they replace those that work.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_kube::object::{name, namespace, text};
use keelyard_kube::{Api, Kind, Scope, Write};
use keelyard_model::Trial;
use serde_json::{Value, json};

use super::run::Run;

const LINES_SHOWN: usize = 30;

impl Run<'_> {
    /// Gives the trials that were passed. Settings that are the first of their kind, or unchanged, need none.
    pub(super) async fn try_settings(&self, api: &Api, addons: &[keelyard_addons::Addon]) -> Result<Vec<Trial>> {
        let mut passed = Vec::new();
        for (addon, trial) in
            self.goal.blueprint.trials().filter(|(name, _)| addons.iter().any(|one| one.name == *name))
        {
            let live = api.get(&Kind::SECRET, namespace(&trial.settings), name(&trial.settings)).await?;
            if live.is_some_and(|live| live["data"] != trial.settings["data"]) {
                self.step(format!("checking the new settings of {addon}"));
                let verdict = self.judge(api, &trial).await;
                api.delete(&Kind::POD, namespace(&trial.pod), name(&trial.pod)).await?;
                api.delete(&Kind::SECRET, namespace(&trial.copy), name(&trial.copy)).await?;
                verdict.with_context(|| format!("the add-on {addon} keeps its settings; correct its `options`"))?;
                passed.push(trial);
            }
        }
        Ok(passed)
    }

    async fn judge(&self, api: &Api, Trial { copy, pod, .. }: &Trial) -> Result<()> {
        let (scope, patience) = (Scope::namespace(namespace(pod)).named(name(pod)), self.goal.tools.patience);
        // One that a killed run has left has judged other settings.
        api.delete(&Kind::POD, namespace(pod), name(pod)).await?;
        let is_gone = |found: &[Value]| if found.is_empty() { Ok(()) } else { Err("it is still there".to_owned()) };
        api.wait_for(&Kind::POD, &scope, patience, "an earlier check to end", is_gone).await?;
        api.apply(copy, "keelyard", Write::Store).await?;
        api.create(pod).await?;
        let has_ended = |found: &[Value]| match found.first().map_or("gone", |pod| text(&pod["status"]["phase"])) {
            phase @ ("Succeeded" | "Failed") => Ok(phase == "Succeeded"),
            phase => Err(format!("the pod {}/{} is {phase}", namespace(pod), name(pod))),
        };
        if !api.wait_for(&Kind::POD, &scope, patience, "the check", has_ended).await? {
            bail!("{}", api.logs(namespace(pod), name(pod), None, LINES_SHOWN).await?.trim());
        }
        Ok(())
    }
}

/// kubelet refreshes a pod's files when the pod changes, and otherwise only every minute or two.
pub async fn refresh_readers(api: &Api, Trial { settings, readers, .. }: &Trial) -> Result<()> {
    let touch = json!({"metadata": {"annotations": {"keelyard.io/settings-changed": Timestamp::now().to_string()}}});
    for pod in api.list(&Kind::POD, &Scope::namespace(namespace(settings)).labels(readers)).await? {
        // One that has just ended needs none.
        let _ = api.merge_patch(&Kind::POD, namespace(&pod), name(&pod), &touch).await;
    }
    Ok(())
}
