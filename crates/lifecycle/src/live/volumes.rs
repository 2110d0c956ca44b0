//! The steps that check and delete local volumes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelyard_kube::k8s_openapi::api::core::v1::Volume as PodVolume;
use keelyard_kube::object::{full_name, name, namespace, text};
use keelyard_kube::{Api, Kind, ListScope, Node, Pod, pod};
use keelyard_model::storage::FINALIZER;
use serde_json::Value;

use super::StepContext;
use crate::run_all;
use crate::volume::Volume;

pub(super) async fn list(api: &Api) -> Result<Vec<Volume>> {
    Ok(api.list(&Kind::PERSISTENT_VOLUME, &ListScope::all()).await?.iter().filter_map(Volume::of).collect())
}

pub(super) async fn check(cx: StepContext<'_>, node: &str, known: &[String]) -> Result<()> {
    let all = list(&cx.api().await?).await?;
    let new = all.iter().filter(|volume| volume.node == node && !known.contains(&volume.name));
    let new: Vec<_> = new.map(Volume::to_string).collect();
    ensure!(
        new.is_empty(),
        "{node} has volumes that the plan did not list: {}; run the command again to see the new plan",
        new.join(", ")
    );
    Ok(())
}

pub(super) async fn delete(cx: StepContext<'_>, names: &[String]) -> Result<()> {
    let delete_all = async |api: Api| run_all(names.iter().map(|name| delete_volume(cx, &api, name))).await;
    cx.with_api("delete the volumes", delete_all).await.map(drop)
}

pub(super) async fn delete_lost(cx: StepContext<'_>, volumes: &[Volume]) -> Result<()> {
    // The nodes are inspected before the volumes are listed, so one that was created in between looks lost.
    for volume in volumes.iter().filter(|volume| cx.snapshot.node(&volume.node).is_some()) {
        let path = volume.directory.path();
        let is_gone = cx.remote(&volume.node)?.machine.run(&["test", "!", "-e", &path], &[]).await;
        is_gone.with_context(|| format!("{path} may exist on {} after all; run the command again", volume.node))?;
    }
    delete(cx, &Vec::from_iter(volumes.iter().map(|volume| volume.name.clone()))).await
}

/// The PersistentVolume is deleted last, because the run after an interruption finds the other objects through it.
async fn delete_volume(cx: StepContext<'_>, api: &Api, name: &str) -> Result<()> {
    let Some(volume) = api.get(&Kind::PERSISTENT_VOLUME, "", name).await? else { return Ok(()) };
    let timeout = cx.tools().timeout;
    let reference = &volume["spec"]["claimRef"];
    if let Some(claim_name) = reference["name"].as_str() {
        let namespace = text(&reference["namespace"]);
        let claim = api.get(&Kind::PERSISTENT_VOLUME_CLAIM, namespace, claim_name).await?;
        if let Some(claim) = claim.filter(|claim| claim["metadata"]["uid"] == reference["uid"]) {
            delete_claim(api, &claim, timeout).await?;
            cx.tools().warn(format!(
                "the claim {} has lost its data, and is deleted. Its StatefulSet, or `keelyard apply` for an add-on, \
                 makes an empty one; any other pod that needs it waits until you do",
                full_name(&claim)
            ));
        }
        restart_waiting_members(api, namespace, claim_name).await?;
    }
    // The agent that would remove the finalizer may be gone with its node.
    api.remove_finalizer(&volume, FINALIZER).await?;
    api.delete_if_same_uid(&volume).await?;
    await_deletion(api, &Kind::PERSISTENT_VOLUME, &volume, timeout).await
}

/// Kubernetes keeps a claim for as long as a pod that has a node uses it.
async fn delete_claim(api: &Api, claim: &Value, timeout: Duration) -> Result<()> {
    api.delete_if_same_uid(claim).await?;
    for pod in pods_using(api, namespace(claim), name(claim)).await? {
        let Some(node) = pod::node_name(&pod) else { continue };
        match api.get_typed::<Node>("", node).await? {
            Some(_) => api.delete_if_same_uid(&serde_json::to_value(&pod)?).await?,
            None => api.force_delete_pod(&pod).await?,
        }
    }
    await_deletion(api, &Kind::PERSISTENT_VOLUME_CLAIM, claim, timeout).await
}

/// A StatefulSet creates its claims along with a pod, and does not notice when one is deleted.
async fn restart_waiting_members(api: &Api, namespace: &str, claim: &str) -> Result<()> {
    for pod in pods_using(api, namespace, claim).await? {
        let is_member = pod.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "StatefulSet");
        if is_member && pod::node_name(&pod).is_none() {
            api.delete_if_same_uid(&serde_json::to_value(&pod)?).await?;
        }
    }
    Ok(())
}

async fn pods_using(api: &Api, namespace: &str, claim: &str) -> Result<Vec<Pod>> {
    let mut pods = api.list_typed::<Pod>(&ListScope::namespace(namespace)).await?;
    pods.retain(|pod| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.any(|volume| claim_of(pod, volume).as_deref() == Some(claim))
    });
    Ok(pods)
}

fn claim_of(pod: &Pod, volume: &PodVolume) -> Option<String> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(source.claim_name.clone()),
        None => volume.ephemeral.is_some().then(|| format!("{}-{}", pod::name(pod), volume.name)),
    }
}

async fn await_deletion(api: &Api, kind: &Kind, object: &Value, timeout: Duration) -> Result<()> {
    let scope = ListScope::namespace(namespace(object)).named(name(object));
    let is_gone = |found: &[Value]| match found.iter().find(|one| one["metadata"]["uid"] == object["metadata"]["uid"]) {
        Some(held) => Err(format!("it has the finalizers {}", held["metadata"]["finalizers"])),
        None => Ok(()),
    };
    api.wait_for(kind, &scope, timeout, &format!("{} {} to go", kind.kind, full_name(object)), is_gone).await
}
