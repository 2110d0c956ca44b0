//! The ConfigMaps and RBAC that a kubeadm cluster has, under the names by which `kubeadm join` finds them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, diff};
use keelyard_kube::object::{full_name, name, namespace, text};
use keelyard_kube::{Api, Kind, Refusal, Write};
use keelyard_model::node_files::{paths, shared_kubelet_config};
use keelyard_node::phases as phase;
use keelyard_pki::{Credentials, Kubeconfig, Trust};
use keelyard_spec::yaml;
use serde_json::{Value, json};

use super::run::Run;
use crate::credentials::{ADMINS, API_SERVER_AS_CLIENT};
use crate::token::JOINERS;
use crate::{access, together};

const MANAGER: &str = "keelyard";
const RBAC: &str = "rbac.authorization.k8s.io";
const SYSTEM: &str = "kube-system";
const NODES: &str = "system:nodes";
const CERTIFICATES: &str = "system:certificates.k8s.io:certificatesigningrequests";

impl Run<'_> {
    pub fn system_objects(&self) -> Result<Vec<Value>> {
        let (spec, founder) = (self.spec(), self.founder()?);
        let endpoint = access::endpoint(&*self.provider, &founder.record.place);
        let cluster = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "clusterName": spec.name,
            "kubernetesVersion": format!("v{}", spec.kubernetes.version),
            "controlPlaneEndpoint": endpoint,
            "certificatesDir": paths::PKI,
            "encryptionAlgorithm": "ECDSA-P256",
            "etcd": {"local": {"dataDir": paths::ETCD_DATA}},
            "networking": {
                "dnsDomain": "cluster.local",
                "podSubnet": spec.network.pod_cidr,
                "serviceSubnet": spec.network.service_cidr,
            },
        });
        let mut kubelet = shared_kubelet_config(spec.kubernetes.version, &spec.network, &founder.facts().conditions);
        kubelet["containerRuntimeEndpoint"] = json!("");
        let trust = Trust::Embedded(self.keys()?.cluster.bundle());
        let info = Kubeconfig::new("", &format!("https://{endpoint}"), trust, "", Credentials::Anonymous).render();

        let (joiners, nodes) = (subject("Group", JOINERS), subject("Group", NODES));
        let readers = [joiners.clone(), nodes.clone()];
        let get_nodes = json!({"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]});
        let by_phase = [
            (
                phase::UPLOAD_KUBEADM,
                shared(
                    SYSTEM,
                    "kubeadm-config",
                    json!({"ClusterConfiguration": yaml::to_string(&cluster)?}),
                    "kubeadm:nodes-kubeadm-config",
                    &readers,
                ),
            ),
            (
                phase::UPLOAD_KUBELET,
                shared(
                    SYSTEM,
                    "kubelet-config",
                    json!({"kubelet": yaml::to_string(&kubelet)?}),
                    "kubeadm:kubelet-config",
                    &readers,
                ),
            ),
            (
                phase::UPLOAD_RBAC,
                vec![
                    grant(ADMINS, "cluster-admin", &subject("Group", ADMINS)),
                    grant(
                        "kubeadm:apiserver-kubelet-client",
                        "system:kubelet-api-admin",
                        &subject("User", API_SERVER_AS_CLIENT),
                    ),
                ],
            ),
            (phase::UPLOAD_RBAC, first_pods_settings(&nodes)),
            (
                phase::BOOTSTRAP_TOKEN,
                shared(
                    "kube-public",
                    "cluster-info",
                    json!({"kubeconfig": info}),
                    "kubeadm:bootstrap-signer-clusterinfo",
                    &[subject("User", "system:anonymous")],
                ),
            ),
            (
                phase::BOOTSTRAP_TOKEN,
                vec![
                    rbac("ClusterRole", "", "kubeadm:get-nodes", get_nodes),
                    grant("kubeadm:get-nodes", "kubeadm:get-nodes", &joiners),
                    grant("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", &joiners),
                    grant("kubeadm:node-autoapprove-bootstrap", &format!("{CERTIFICATES}:nodeclient"), &joiners),
                ],
            ),
            (
                phase::CERT_ROTATION,
                vec![grant(
                    "kubeadm:node-autoapprove-certificate-rotation",
                    &format!("{CERTIFICATES}:selfnodeclient"),
                    &nodes,
                )],
            ),
        ];
        Ok(by_phase
            .into_iter()
            .filter(|(phase, _)| self.goal.phases.has(phase))
            .flat_map(|(_, objects)| objects)
            .collect())
    }

    pub async fn plan_system_objects(&self, api: &Api) -> Result<Vec<Change>> {
        let objects = self.system_objects()?;
        Ok(together(objects.iter().map(|object| difference(api, object))).await?.into_iter().flatten().collect())
    }

    pub async fn apply_system_objects(&self, api: &Api) -> Result<Vec<Change>> {
        let began = Instant::now();
        let apply = async |object: &Value| {
            let Some(change) = difference(api, object).await? else { return Ok(None) };
            self.changed_anything.set(true);
            // A new API server makes its own namespaces a moment after it starts to answer.
            while let Err(error) = api.apply(object, MANAGER, Write::Store).await {
                if Refusal::of(&error).is_none_or(|refusal| refusal.code != 404) || began.elapsed().as_secs() > 30 {
                    return Err(error);
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            Ok(Some(change))
        };
        let objects = self.system_objects()?;
        let changes = self.goal.timeline.time("upload the settings", together(objects.iter().map(apply))).await?;
        Ok(changes.into_iter().flatten().collect())
    }
}

async fn difference(api: &Api, object: &Value) -> Result<Option<Change>> {
    let kind = Kind::built_in(text(&object["apiVersion"]), text(&object["kind"])).context("an unknown kind")?;
    let change = |action| Change::new(action, kind.kind.clone(), full_name(object));
    let Some(mut live) = api.get(&kind, namespace(object), name(object)).await? else {
        return Ok(Some(change(Action::Create)));
    };
    // The tokens' signatures in cluster-info are a controller's.
    if let Some(data) = live.get_mut("data").and_then(Value::as_object_mut) {
        data.retain(|key, _| object["data"].get(key).is_some());
    }
    let content = |of: &Value| json!({"data": of["data"], "rules": of["rules"], "subjects": of["subjects"]});
    let fields = diff(&content(&live), &content(object));
    Ok((!fields.is_empty()).then(|| Change { fields, ..change(Action::Update) }))
}

/// A ConfigMap, and the right to read it.
fn shared(namespace: &str, name: &str, data: Value, role: &str, readers: &[Value]) -> Vec<Value> {
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role}, "subjects": readers});
    vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data}),
        rbac("Role", namespace, role, json!({"rules": [rule]})),
        rbac("RoleBinding", namespace, role, binding),
    ]
}

/// A node may read its pods' ConfigMaps only a moment after it learns of the pods, and a kubelet that is refused waits
/// for over a second. None of these is secret, and every node needs them.
fn first_pods_settings(nodes: &Value) -> Vec<Value> {
    let (role, names) = ("keelyard:node-settings", ["coredns", "kube-proxy", "kube-root-ca.crt"]);
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": names, "verbs": ["get", "list", "watch"]});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role}, "subjects": [nodes]});
    vec![rbac("Role", SYSTEM, role, json!({"rules": [rule]})), rbac("RoleBinding", SYSTEM, role, binding)]
}

fn grant(name: &str, role: &str, to: &Value) -> Value {
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, "subjects": [to]});
    rbac("ClusterRoleBinding", "", name, binding)
}

fn rbac(kind: &str, namespace: &str, name: &str, mut object: Value) -> Value {
    (object["apiVersion"], object["kind"]) = (json!(format!("{RBAC}/v1")), json!(kind));
    object["metadata"] =
        if namespace.is_empty() { json!({"name": name}) } else { json!({"name": name, "namespace": namespace}) };
    object
}

fn subject(kind: &str, name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": kind, "name": name})
}
