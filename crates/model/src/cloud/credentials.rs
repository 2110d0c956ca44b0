//! The one rule by which a workload gets cloud credentials.
//!
//! No pod in the pod network can reach a machine's credentials. A workload that needs credentials therefore either runs
//! in the control plane's host network or, under IRSA, exchanges its service account's token for a role of its own.

use std::collections::BTreeSet;

use keelyard_spec::{ProviderSpec, Spec};
use serde_json::{Value, json};

use super::{CloudFacts, CloudNames, STS_AUDIENCE, aws_partition, fact, iam};
use crate::catalog::{Component, Placement, control_plane_tolerations, merged};
use crate::object::items;
use crate::{Blueprint, CONTROL_PLANE_LABEL, Object, ProxyEnvironment};

const TOKEN_VOLUME: &str = "keelyard-aws-token";
const TOKEN_DIR: &str = "/var/run/secrets/keelyard.io/aws";

/// The issuers of service-account tokens, of which the first signs. On AWS both issuers are listed whether or not IRSA
/// is on, so that switching it leaves every token valid.
pub fn issuers(spec: &Spec, id: &str) -> Vec<String> {
    let mut issuers = vec![spec.kubernetes.default_issuer()];
    if let ProviderSpec::Aws(aws) = &spec.provider {
        let position = if aws.irsa { 0 } else { 1 };
        issuers.insert(position, CloudNames::new(spec, id).issuer(&aws.region));
    }
    issuers
}

/// The ARN of [`CloudNames::addon_role`].
pub(crate) fn role_arn(spec: &Spec, cloud: &CloudFacts, addon: &str) -> String {
    let name = CloudNames::new(spec, &cloud.id).addon_role(addon);
    format!("arn:{}:iam::{}:role/{name}", aws_partition(iam::region(spec)), cloud.fact(fact::ACCOUNT))
}

pub(super) fn subject(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// The service account of a workload's pods.
pub(crate) fn account(object: &Object) -> Option<&str> {
    let pod = &object.pod_template()?["spec"];
    let mut named = ["serviceAccountName", "serviceAccount"].into_iter().filter_map(|field| pod[field].as_str());
    Some(named.find(|name| !name.is_empty()).unwrap_or("default"))
}

pub(super) fn subjects(objects: &[Object], namespace: &str) -> Vec<String> {
    let subject_of = |object: &Object| Some(subject(object.namespace().unwrap_or(namespace), account(object)?));
    let unique: BTreeSet<String> = objects.iter().filter_map(subject_of).collect();
    unique.into_iter().collect()
}

impl Blueprint {
    /// Whether these objects define a service account of `serviceAccountRoles`, or run pods as one.
    pub(crate) fn uses_service_account_role(&self, objects: &[Object], default_namespace: &str) -> bool {
        let roles = self.spec().service_account_roles();
        objects.iter().any(|object| {
            let namespace = object.namespace().unwrap_or(default_namespace);
            let name = if object.kind() == "ServiceAccount" { Some(object.name()) } else { account(object) };
            roles.iter().any(|role| role.namespace == namespace && Some(role.name.as_str()) == name)
        })
    }

    /// Where a component runs in this cluster. The result is never [`Placement::WithCredentials`].
    pub fn placement(&self, component: &Component) -> Placement {
        match component.placement {
            Placement::WithCredentials if self.spec().uses_irsa() => Placement::PodNetwork,
            Placement::WithCredentials => Placement::ControlPlane,
            other => other,
        }
    }

    /// Without IRSA, moves a workload to the control plane's host network. It then takes host ports, so this must run
    /// before the ledger is built.
    pub(crate) fn move_to_control_plane(&self, object: &mut Object) {
        if !self.spec().provider.kind().is_cloud() || self.spec().uses_irsa() {
            return;
        }
        let Some(pod) = object.pod_mut() else { return };
        let mut changes = json!({"hostNetwork": true, "nodeSelector": {CONTROL_PLANE_LABEL: ""}});
        // In the host network, `ClusterFirst` silently falls back to the node's resolver.
        if !matches!(pod["dnsPolicy"].as_str(), Some("Default" | "None")) {
            changes["dnsPolicy"] = json!("ClusterFirstWithHostNet");
        }
        *pod = merged(pod.take(), changes);
        add_missing(pod, "tolerations", control_plane_tolerations(self));

        // A surge pod would wait forever for the ports of the pod that it is to replace.
        let field = match object.kind() {
            "Deployment" => "strategy",
            "DaemonSet" => "updateStrategy",
            _ => return,
        };
        if !matches!(object.value["spec"][field]["type"].as_str(), Some("Recreate" | "OnDelete")) {
            let one_by_one = json!({"spec": {field: {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}});
            object.value = merged(object.value.take(), one_by_one);
        }
    }

    /// On AWS, gives a workload its region and, under IRSA, its role's ARN and a projected token.
    pub(crate) fn inject_credentials(&self, object: &mut Object, addon: &str, cloud: &CloudFacts) {
        let ProviderSpec::Aws(aws) = &self.spec().provider else { return };
        let Some(pod) = object.pod_mut() else { return };
        let mut variables = vec![json!({"name": "AWS_REGION", "value": aws.region})];
        let mut mounts = Vec::new();
        if aws.irsa {
            let role = role_arn(self.spec(), cloud, addon);
            variables.extend([
                json!({"name": "AWS_ROLE_ARN", "value": role}),
                json!({"name": "AWS_WEB_IDENTITY_TOKEN_FILE", "value": format!("{TOKEN_DIR}/token")}),
                json!({"name": "AWS_STS_REGIONAL_ENDPOINTS", "value": "regional"}),
            ]);
            mounts.push(json!({"name": TOKEN_VOLUME, "mountPath": TOKEN_DIR, "readOnly": true}));
            let token = json!({"audience": STS_AUDIENCE, "expirationSeconds": 3600, "path": "token"});
            let volume = json!({"name": TOKEN_VOLUME, "projected": {"sources": [{"serviceAccountToken": token}]}});
            add_missing(pod, "volumes", vec![volume]);
        }
        for list in ["initContainers", "containers"] {
            for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                add_missing(container, "env", variables.clone());
                add_missing(container, "volumeMounts", mounts.clone());
            }
        }
    }

    /// Lets a controller reach the cloud's API through the cluster's proxy. The proxy's login is left out, since it
    /// would show in the manifest.
    pub(crate) fn inject_proxy_env(&self, object: &mut Object) {
        let Some(proxy) = ProxyEnvironment::of(self.spec()) else { return };
        let Some(pod) = object.pod_mut() else { return };
        for container in pod.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten() {
            add_missing(container, "env", proxy.to_container_env());
        }
    }
}

/// Adds each item that a list lacks, comparing by name if there is one. A malformed list is left for the API server to
/// refuse.
fn add_missing(parent: &mut Value, list: &str, mut extra: Vec<Value>) {
    let present = items(&parent[list]).to_vec();
    let is_same = |old: &Value, new: &Value| old == new || (new["name"].is_string() && old["name"] == new["name"]);
    extra.retain(|new| !present.iter().any(|old| is_same(old, new)));
    if !extra.is_empty() && parent.is_object() && (parent[list].is_null() || parent[list].is_array()) {
        parent[list] = Value::Array([present, extra].concat());
    }
}
