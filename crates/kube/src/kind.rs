//! Kinds of object, and their URLs.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::object::{items, qualified_name, text};
use crate::{Lease, Node, Pod};

/// Everything that is needed to build the URLs of one kind's objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
}

/// A kind whose objects are read into a type of their own.
pub trait TypedObject: DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;
}

impl TypedObject for Node {
    const KIND: Kind = Kind::NODE;
}

impl TypedObject for Pod {
    const KIND: Kind = Kind::POD;
}

impl TypedObject for Lease {
    const KIND: Kind = Kind::LEASE;
}

macro_rules! built_in {
    ($($name:ident: $api_version:literal $kind:literal $plural:literal $namespaced:literal,)*) => {
        impl Kind {
            $(pub const $name: Kind = Kind {
                api_version: Cow::Borrowed($api_version),
                kind: Cow::Borrowed($kind),
                plural: Cow::Borrowed($plural),
                namespaced: $namespaced,
            };)*

            /// The kinds that are known without asking a server.
            pub const BUILT_IN: &[Kind] = &[$(Kind::$name),*];
        }
    };
}

built_in! {
    CONFIG_MAP: "v1" "ConfigMap" "configmaps" true,
    ENDPOINTS: "v1" "Endpoints" "endpoints" true,
    EVENT: "v1" "Event" "events" true,
    LIMIT_RANGE: "v1" "LimitRange" "limitranges" true,
    NAMESPACE: "v1" "Namespace" "namespaces" false,
    NODE: "v1" "Node" "nodes" false,
    PERSISTENT_VOLUME: "v1" "PersistentVolume" "persistentvolumes" false,
    PERSISTENT_VOLUME_CLAIM: "v1" "PersistentVolumeClaim" "persistentvolumeclaims" true,
    POD: "v1" "Pod" "pods" true,
    RESOURCE_QUOTA: "v1" "ResourceQuota" "resourcequotas" true,
    SECRET: "v1" "Secret" "secrets" true,
    SERVICE: "v1" "Service" "services" true,
    SERVICE_ACCOUNT: "v1" "ServiceAccount" "serviceaccounts" true,
    DAEMON_SET: "apps/v1" "DaemonSet" "daemonsets" true,
    DEPLOYMENT: "apps/v1" "Deployment" "deployments" true,
    REPLICA_SET: "apps/v1" "ReplicaSet" "replicasets" true,
    STATEFUL_SET: "apps/v1" "StatefulSet" "statefulsets" true,
    CRON_JOB: "batch/v1" "CronJob" "cronjobs" true,
    JOB: "batch/v1" "Job" "jobs" true,
    CLUSTER_ROLE: "rbac.authorization.k8s.io/v1" "ClusterRole" "clusterroles" false,
    CLUSTER_ROLE_BINDING: "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "clusterrolebindings" false,
    ROLE: "rbac.authorization.k8s.io/v1" "Role" "roles" true,
    ROLE_BINDING: "rbac.authorization.k8s.io/v1" "RoleBinding" "rolebindings" true,
    POD_DISRUPTION_BUDGET: "policy/v1" "PodDisruptionBudget" "poddisruptionbudgets" true,
    CUSTOM_RESOURCE_DEFINITION: "apiextensions.k8s.io/v1" "CustomResourceDefinition" "customresourcedefinitions" false,
    API_SERVICE: "apiregistration.k8s.io/v1" "APIService" "apiservices" false,
    MUTATING_WEBHOOK_CONFIGURATION:
        "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "mutatingwebhookconfigurations" false,
    VALIDATING_WEBHOOK_CONFIGURATION:
        "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "validatingwebhookconfigurations" false,
    CERTIFICATE_SIGNING_REQUEST:
        "certificates.k8s.io/v1" "CertificateSigningRequest" "certificatesigningrequests" false,
    LEASE: "coordination.k8s.io/v1" "Lease" "leases" true,
    ENDPOINT_SLICE: "discovery.k8s.io/v1" "EndpointSlice" "endpointslices" true,
    HORIZONTAL_POD_AUTOSCALER: "autoscaling/v2" "HorizontalPodAutoscaler" "horizontalpodautoscalers" true,
    INGRESS: "networking.k8s.io/v1" "Ingress" "ingresses" true,
    INGRESS_CLASS: "networking.k8s.io/v1" "IngressClass" "ingressclasses" false,
    NETWORK_POLICY: "networking.k8s.io/v1" "NetworkPolicy" "networkpolicies" true,
    RUNTIME_CLASS: "node.k8s.io/v1" "RuntimeClass" "runtimeclasses" false,
    PRIORITY_CLASS: "scheduling.k8s.io/v1" "PriorityClass" "priorityclasses" false,
    CSI_DRIVER: "storage.k8s.io/v1" "CSIDriver" "csidrivers" false,
    STORAGE_CLASS: "storage.k8s.io/v1" "StorageClass" "storageclasses" false,
}

impl Kind {
    pub fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        Self::BUILT_IN.iter().find(|known| known.api_version == api_version && known.kind == kind).cloned()
    }

    /// The API group of an `apiVersion`; empty for the core group.
    pub fn group_of(api_version: &str) -> &str {
        api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The kinds of an APIResourceList that can be stored and listed.
    pub(crate) fn from_discovery(list: &Value) -> Vec<Self> {
        items(&list["resources"])
            .iter()
            .filter(|resource| !text(&resource["name"]).contains('/'))
            .filter(|resource| ["list", "create"].iter().all(|&verb| items(&resource["verbs"]).contains(&verb.into())))
            .map(|resource| Self {
                api_version: text(&list["groupVersion"]).to_owned().into(),
                kind: text(&resource["kind"]).to_owned().into(),
                plural: text(&resource["name"]).to_owned().into(),
                namespaced: resource["namespaced"] == true,
            })
            .collect()
    }

    pub(crate) fn decode<K: DeserializeOwned>(&self, mut object: Value) -> anyhow::Result<K> {
        anyhow::ensure!(object.is_object(), "the API server sent a {} that is not a JSON object", self.kind);
        // The server leaves these two fields out of a list's items.
        object["apiVersion"] = json!(self.api_version);
        object["kind"] = json!(self.kind);
        serde_json::from_value(object).map_err(|error| anyhow::anyhow!("cannot read a {}: {error}", self.kind))
    }

    /// An empty namespace means all namespaces.
    pub(crate) fn collection_path(&self, namespace: &str) -> String {
        let root = root_path(&self.api_version);
        let plural = escape(&self.plural);
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/namespaces/{}/{plural}", escape(namespace))
        } else {
            format!("{root}/{plural}")
        }
    }

    pub(crate) fn object_path(&self, namespace: &str, name: &str) -> anyhow::Result<String> {
        // With no name, the URL would mean every object of the kind.
        anyhow::ensure!(!matches!(name, "" | "." | ".."), "{name:?} is not a valid name for a {}", self.kind);
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        Ok(format!("{}/{}", self.collection_path(namespace), escape(name)))
    }

    pub(crate) fn describe(&self, namespace: &str, name: &str) -> String {
        let namespace = if self.namespaced { namespace } else { "" };
        format!("{} {}", self.kind, qualified_name(namespace, name))
    }
}

pub(crate) fn root_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_url() {
        let path = Kind::ROLE.object_path("a b", "x/../y?z").unwrap();
        assert_eq!(path, "/apis/rbac.authorization.k8s.io/v1/namespaces/a%20b/roles/x%2F..%2Fy%3Fz");
        assert_eq!(Kind::NODE.object_path("ignored", "n").unwrap(), "/api/v1/nodes/n");
        assert!(Kind::POD.object_path("default", "").is_err());
    }
}
