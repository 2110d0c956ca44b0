//! What is known about the kinds that add-ons use, including those that the cluster does not serve yet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_kube::object::text;
use keelyard_kube::{Api, Kind, ListScope, StatusError};
use serde_json::Value;

use crate::ObjectRef;

/// Whether each kind is namespaced, by group and kind.
pub(crate) struct KindScopes(BTreeMap<(String, String), bool>);

impl KindScopes {
    /// Knows the built-in kinds, and those that CRDs among `objects` define.
    pub(crate) fn offline<'a>(objects: impl Iterator<Item = &'a Value>) -> Self {
        let mut scopes = Self(BTreeMap::new());
        for kind in Kind::BUILT_IN.iter() {
            scopes.learn(kind);
        }
        for crd in objects.filter(|object| ObjectRef::of(object).is(&Kind::CUSTOM_RESOURCE_DEFINITION)) {
            let spec = &crd["spec"];
            let key = (text(&spec["group"]).to_owned(), text(&spec["names"]["kind"]).to_owned());
            scopes.0.insert(key, spec["scope"] == "Namespaced");
        }
        scopes
    }

    /// Asks the server about the kinds that are still unknown.
    pub(crate) async fn discover(&mut self, api: &Api, ids: &[ObjectRef]) -> Result<()> {
        let unknown = ids.iter().filter(|id| self.is_namespaced(id).is_none());
        let unknown: BTreeMap<_, _> = unknown.map(|id| ((&id.api_version, &id.kind), id)).collect();
        let found = try_join_all(unknown.into_values().map(|id| served(api, id)).collect::<Vec<_>>()).await?;
        for kind in found.iter().flatten() {
            self.learn(kind);
        }
        Ok(())
    }

    fn learn(&mut self, kind: &Kind) {
        self.0.insert((Kind::group_of(&kind.api_version).to_owned(), kind.kind.to_string()), kind.namespaced);
    }

    pub(crate) fn is_namespaced(&self, id: &ObjectRef) -> Option<bool> {
        self.0.get(&(id.group().to_owned(), id.kind.clone())).copied()
    }

    /// Defaults or clears the namespace as the server would, so that one object has one identity.
    pub(crate) fn normalize_namespace(&self, id: &mut ObjectRef) {
        match self.is_namespaced(id) {
            Some(false) => id.namespace.clear(),
            Some(true) if id.namespace.is_empty() => id.namespace = "default".to_owned(),
            _ => {}
        }
    }
}

/// Looks up the object's kind. Returns `None` if it is not served, which includes an aggregated API whose server is not
/// up.
pub(crate) async fn served(api: &Api, id: &ObjectRef) -> Result<Option<Kind>> {
    let error = match api.with_retry_timeout(Duration::ZERO).find_kind(&id.api_version, &id.kind).await {
        Ok(found) => return Ok(found),
        Err(error) => error,
    };
    let is_unavailable = StatusError::of(&error).is_some_and(|status| status.code == 503);
    if is_unavailable && aggregated_versions(api).await?.contains(&id.api_version) {
        return Ok(None);
    }
    api.find_kind(&id.api_version, &id.kind).await
}

/// The `apiVersion`s that a pod serves. They can be down for long while the API server is healthy.
pub(crate) async fn aggregated_versions(api: &Api) -> Result<BTreeSet<String>> {
    let services = api.list(&Kind::API_SERVICE, &ListScope::all()).await?;
    let specs = services.iter().map(|service| &service["spec"]).filter(|spec| spec["service"].is_object());
    Ok(specs.map(|spec| format!("{}/{}", text(&spec["group"]), text(&spec["version"]))).collect())
}

/// Finds a kind that was recorded under a version which may since have been retired.
pub(crate) async fn served_in_any_version(api: &Api, id: &ObjectRef) -> Result<Option<Kind>> {
    if let Some(kind) = api.find_kind(&id.api_version, &id.kind).await? {
        return Ok(Some(kind));
    }
    for api_version in api.api_versions().await? {
        if Kind::group_of(&api_version) == id.group()
            && let Some(kind) = api.find_kind(&api_version, &id.kind).await?
        {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

pub(crate) fn is_system_namespace(name: &str) -> bool {
    matches!(name, "default" | "kube-system" | "kube-public" | "kube-node-lease")
}

/// Whether the group is Kubernetes' own, so that no CRD or operator will ever add a kind to it.
pub(crate) fn is_built_in_group(id: &ObjectRef) -> bool {
    let groups: BTreeSet<_> = Kind::BUILT_IN.iter().map(|kind| Kind::group_of(&kind.api_version)).collect();
    !id.group().contains('.') || groups.contains(id.group())
}
