//! Runs the add-ons that can run on the twin, and validates the others with a server-side dry run.

use anyhow::Result;
use keelyard_addons::{Addon, AddonManager};
use keelyard_kube::Api;
use keelyard_model::{Blueprint, ClusterFacts};

use crate::bundles;
use crate::checks::{CheckResult, CheckVerdict};
use crate::operation::Operation;

/// `original` is the blueprint that the twin stands for, which alone has the cloud's add-ons.
pub async fn try_all(
    operation: &Operation<'_>,
    original: &Blueprint,
    api: &Api,
    cluster_facts: &ClusterFacts,
    pods_work: bool,
) -> Vec<CheckResult> {
    let blueprint = operation.blueprint;
    let manager = AddonManager::new(api.clone());
    let is_listed =
        |addon: &keelyard_model::RenderedAddon| blueprint.spec().addons.iter().any(|listed| listed.name == addon.name);
    let listed = blueprint.addons(cluster_facts).into_iter().filter(is_listed);
    let clouds =
        original.addons(&ClusterFacts::placeholder(original.spec())).into_iter().filter(|addon| addon.calls_cloud);
    let mut checks = Vec::new();
    for model in blueprint.replaced_cni(cluster_facts).into_iter().chain(clouds).chain(listed) {
        let name = format!("add-on {}", model.name);
        operation.tools.step(format!("trying {name}"));
        let Ok(files) = bundles::release_files(operation.tools, blueprint, model.release_files).await else {
            checks.push(CheckResult::new(
                name,
                CheckVerdict::NotRun,
                "its manifests could not be fetched; try `keelyard bundle fetch`",
            ));
            continue;
        };
        let tried = async {
            let addon = Addon::from_model(&model, &files)?;
            let can_run = model.runs_from_bundle && is_listed(&model);
            if !can_run {
                validate(&manager, &addon, "no bundle holds its images").await
            } else if pods_work {
                run(operation, &manager, addon).await
            } else {
                validate(&manager, &addon, "it needs pod traffic").await
            }
        };
        let (verdict, detail) = tried.await.unwrap_or_else(|error| (CheckVerdict::Failed, format!("{error:#}")));
        checks.push(CheckResult::new(name, verdict, keelyard_addons::secrets::redact(&detail)));
    }

    checks
}

async fn run(operation: &Operation<'_>, manager: &AddonManager, addon: Addon) -> Result<(CheckVerdict, String)> {
    let addons = [addon];
    manager.apply(&addons, operation.tools.timeout).await?;
    // The twin is Ready, so its network needs no wait.
    manager.apply_in_order(&addons, false, operation.tools.timeout, std::future::ready(Ok(()))).await?;
    manager.wait(&addons, operation.tools.timeout).await?;
    Ok((CheckVerdict::Passed, "rolled out".to_owned()))
}

async fn validate(manager: &AddonManager, addon: &Addon, why: &str) -> Result<(CheckVerdict, String)> {
    let dry_run = manager.dry_run(addon).await?;
    let all = dry_run.accepted + dry_run.unchecked.len();
    Ok((
        CheckVerdict::NotRun,
        format!("{why}; the API server accepted {} of its {all} objects in a dry run", dry_run.accepted),
    ))
}
