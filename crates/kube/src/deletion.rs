//! Completes deletions that wait for a finalizer or for a dead kubelet.

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use crate::api::JSON;
use crate::object::{items, name, namespace};
use crate::{Api, Kind, Pod, StatusError, pod};

impl Api {
    /// Removes one finalizer from an object that was read before. It is not an error if either is already gone.
    pub async fn remove_finalizer(&self, object: &Value, finalizer: &str) -> Result<()> {
        let kind = self.kind_of(object).await?;
        let namespace = namespace(object);
        let name = name(object);
        let is_same = |current: &Value| current["metadata"]["uid"] == object["metadata"]["uid"];
        while let Some(current) = self.get(&kind, namespace, name).await?.filter(is_same) {
            let metadata = &current["metadata"];
            let all = items(&metadata["finalizers"]);
            let others: Vec<_> = all.iter().filter(|other| *other != finalizer).collect();
            if others.len() == all.len() {
                break;
            }
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}});
            match self.merge_patch(&kind, namespace, name, &patch).await {
                Err(error) if is_conflict_or_not_found(&error) => {}
                patched => return patched.map(drop),
            }
        }
        Ok(())
    }

    /// Deletes a pod without waiting for its kubelet. That is safe only if its node no longer runs.
    pub async fn force_delete_pod(&self, pod: &Pod) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}});
        let url = Kind::POD.object_path(pod::namespace(pod), pod::name(pod))?;
        match self.json(Method::DELETE, &url, Some((JSON, &options))).await {
            Err(error) if is_conflict_or_not_found(&error) => Ok(()),
            deleted => deleted.map(drop).with_context(|| format!("cannot delete Pod {}", pod::full_name(pod))),
        }
    }
}

/// Whether the object has changed or gone since it was read.
fn is_conflict_or_not_found(error: &anyhow::Error) -> bool {
    StatusError::has_code(error, 404) || StatusError::has_code(error, 409)
}
