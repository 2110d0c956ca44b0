//! The kube-proxy of an adopted cluster. Its settings stay the user's, and its image follows the cluster's version.

use std::time::Duration;

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::object::{full_name, items};
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_protocol::Phase;
use keelyard_spec::KubeProxy;
use keelyard_spec::release::CoreImage;
use serde_json::{Value, json};

use crate::intent::Desired;

const NAME: &str = "kube-proxy";
const NAMESPACE: &str = "kube-system";

fn is_kept_current(desired: &Desired) -> bool {
    desired.spec.network.kube_proxy == KubeProxy::Kubeadm && desired.phases.has(Phase::KubeProxy)
}

/// The part of the DaemonSet that keelyard applies.
pub(super) fn wanted(desired: &Desired) -> Option<Value> {
    let container = json!({"name": NAME, "image": desired.spec.release().image(CoreImage::KubeProxy)});
    is_kept_current(desired).then(|| {
        json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": NAME, "namespace": NAMESPACE},
            "spec": {"template": {"spec": {"containers": [container]}}},
        })
    })
}

/// A DaemonSet that the user has removed stays away, since the pod network may have taken over its job.
pub(super) async fn difference(api: &Api, wanted: &Value) -> Result<Option<Change>> {
    let live = api.get(&Kind::DAEMON_SET, NAMESPACE, NAME).await?.unwrap_or_default();
    let image = |of: &Value| {
        let mut containers = items(&of["spec"]["template"]["spec"]["containers"]).iter();
        containers.find(|container| container["name"] == NAME).map(|container| container["image"].clone())
    };
    let images = image(&live).zip(image(wanted)).filter(|(present, wanted)| present != wanted);
    Ok(images.map(|(present, new)| Change {
        fields: vec![FieldChange::new("image", present, new)],
        ..Change::new(Action::Update, "DaemonSet", full_name(wanted))
    }))
}

pub(super) async fn await_rollout(api: &Api, desired: &Desired, timeout: Duration) -> Result<()> {
    if !is_kept_current(desired) {
        return Ok(());
    }
    let scope = ListScope::namespace(NAMESPACE).named(NAME);
    api.wait_for(&Kind::DAEMON_SET, &scope, timeout, NAME, |found| found.iter().try_for_each(is_rolled_out)).await
}

fn is_rolled_out(daemon_set: &Value) -> Result<(), String> {
    let count = |field: &str| daemon_set["status"][field].as_u64().unwrap_or_default();
    if count("observedGeneration") < daemon_set["metadata"]["generation"].as_u64().unwrap_or_default() {
        return Err("its controller has not seen the change yet".to_owned());
    }
    let wanted = count("desiredNumberScheduled");
    let is_rolled_by_hand = daemon_set["spec"]["updateStrategy"]["type"] == "OnDelete";
    let updated = if is_rolled_by_hand { wanted } else { count("updatedNumberScheduled") };
    let done = updated.min(count("numberAvailable"));
    if done >= wanted { Ok(()) } else { Err(format!("{done} of {wanted} pods are updated and available")) }
}
