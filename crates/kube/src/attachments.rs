//! Waits until the volumes of a drained node are detached.
//!
//! If a machine is terminated while its kubelet still reports a volume as in use, Kubernetes waits six minutes before
//! it lets another node attach that volume.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::storage::v1::VolumeAttachment;

use crate::{Api, Kind, ListScope, Pod, TypedObject, pod};

impl TypedObject for VolumeAttachment {
    const KIND: Kind = Kind {
        api_version: Cow::Borrowed("storage.k8s.io/v1"),
        kind: Cow::Borrowed("VolumeAttachment"),
        plural: Cow::Borrowed("volumeattachments"),
        namespaced: false,
    };
}

impl Api {
    /// The volumes of pods that a drain leaves on the node, such as DaemonSets', are not waited for.
    pub async fn wait_for_detach(&self, node: &str, timeout: Duration) -> Result<()> {
        let in_use = self.volumes_of_pods_on(node).await?;
        let check = |attachments: &[VolumeAttachment]| {
            let pending = pending_detachments(attachments, node, &in_use);
            if pending.is_empty() { Ok(()) } else { Err(format!("still attached: {}", pending.join(", "))) }
        };
        self.wait_for_typed(&ListScope::all(), timeout, &format!("the volumes of node {node} to detach"), check).await
    }

    /// The names of the PersistentVolumes that the node's remaining pods use.
    async fn volumes_of_pods_on(&self, node: &str) -> Result<BTreeSet<String>> {
        let pods = self.list_typed::<Pod>(&ListScope::all().field("spec.nodeName", node)).await?;
        let mut volumes = BTreeSet::new();
        for pod in pods.iter().filter(|pod| !pod::is_being_deleted(pod)) {
            for name in claim_names(pod) {
                let claim = self.get(&Kind::PERSISTENT_VOLUME_CLAIM, pod::namespace(pod), &name).await?;
                if let Some(claim) = claim
                    && let Some(volume) = claim["spec"]["volumeName"].as_str()
                {
                    volumes.insert(volume.to_owned());
                }
            }
        }
        Ok(volumes)
    }
}

fn claim_names(pod: &Pod) -> Vec<String> {
    let mut names = Vec::new();
    for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
        if let Some(claim) = &volume.persistent_volume_claim {
            names.push(claim.claim_name.clone());
        } else if volume.ephemeral.is_some() {
            names.push(format!("{}-{}", pod::name(pod), volume.name));
        }
    }
    names
}

/// The volumes that the node has yet to detach, each with the CSI driver's error if there is one.
fn pending_detachments(attachments: &[VolumeAttachment], node: &str, in_use: &BTreeSet<String>) -> Vec<String> {
    let mut pending = Vec::new();
    for attachment in attachments.iter().filter(|attachment| attachment.spec.node_name == node) {
        // An inline volume has no PersistentVolume, so there is no way to tell which pod it belongs to.
        let Some(volume) = &attachment.spec.source.persistent_volume_name else { continue };
        if in_use.contains(volume) {
            continue;
        }
        let error = attachment.status.as_ref().and_then(|status| status.detach_error.as_ref()?.message.as_ref());
        pending.push(match error {
            Some(error) => format!("{volume} ({error})"),
            None => volume.clone(),
        });
    }
    pending
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn attachment(node: &str, volume: &str, status: Value) -> VolumeAttachment {
        let spec = json!({"attacher": "csi", "nodeName": node, "source": {"persistentVolumeName": volume}});
        serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn only_this_nodes_volumes_are_awaited_and_not_those_of_pods_that_stay() {
        let attachments = [
            attachment("a", "database", json!({"attached": true})),
            attachment("a", "logs", json!({"attached": true})),
            attachment("a", "stuck", json!({"attached": true, "detachError": {"message": "denied"}})),
            attachment("b", "elsewhere", json!({"attached": true})),
        ];
        let in_use = BTreeSet::from(["logs".to_owned()]);
        assert_eq!(pending_detachments(&attachments, "a", &in_use), ["database", "stuck (denied)"]);
    }

    #[test]
    fn an_ephemeral_volume_has_a_claim_that_is_named_after_its_pod() {
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": "shared"}},
            {"name": "scratch", "ephemeral": {}},
            {"name": "cache", "emptyDir": {}},
        ]);
        let pod = json!({"metadata": {"name": "agent-x"}, "spec": {"containers": [], "volumes": volumes}});
        assert_eq!(claim_names(&serde_json::from_value(pod).unwrap()), ["shared", "agent-x-scratch"]);
    }
}
