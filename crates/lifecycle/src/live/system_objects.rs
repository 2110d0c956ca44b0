//! The ConfigMaps and RBAC that a kubeadm cluster has, under the names by which `kubeadm join` finds them.

use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change, diff};
use keelyard_kube::object::{full_name, name, namespace, text};
use keelyard_kube::{Api, Kind, StatusError, WriteMode};
use keelyard_model::node_files::{paths, shared_kubelet_config};
use keelyard_pki::{Kubeconfig, KubeconfigCa, KubeconfigCredentials};
use keelyard_poll::Poller;
use keelyard_protocol::{Phase, renewal};
use keelyard_spec::yaml;
use serde_json::{Value, json};

use super::{LiveCluster, StepContext, kubeadm_proxy};
use crate::credentials::{API_SERVER_KUBELET_CLIENT, BOOTSTRAPPERS, CLUSTER_ADMINS};
use crate::snapshot::{NodeAction, NodeSnapshot, Snapshot};
use crate::{access, run_all};

const MANAGER: &str = "keelyard";
const RBAC: &str = "rbac.authorization.k8s.io";
const SYSTEM: &str = "kube-system";
const NODES: &str = "system:nodes";
const CERTIFICATES: &str = "system:certificates.k8s.io:certificatesigningrequests";

pub(super) fn wanted(live: &LiveCluster, snapshot: &Snapshot) -> Result<Vec<Value>> {
    let spec = &live.desired.spec;
    // The endpoint is always the same node, healthy or not, so that these objects do not change whenever a node is
    // down.
    let first = snapshot.control_plane().find(|node| node.action != NodeAction::Remove);
    let first = first.context("the cluster has no control-plane node")?;
    let endpoint = access::endpoint(live.provider()?, &first.record.place);
    let facts = snapshot.control_plane().find_map(NodeSnapshot::facts);
    let conditions = facts.map(|facts| facts.conditions.clone()).unwrap_or_default();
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
            "dnsDomain": spec.kubernetes.cluster_domain,
            "podSubnet": spec.network.pod_cidr,
            "serviceSubnet": spec.network.service_cidr,
        },
    });
    let mut kubelet = shared_kubelet_config(&spec.kubernetes, &spec.network, &conditions);
    kubelet["containerRuntimeEndpoint"] = json!("");
    let trust = KubeconfigCa::Embedded(live.keys.get()?.cluster.bundle());
    let info =
        Kubeconfig::new("", &format!("https://{endpoint}"), trust, "", KubeconfigCredentials::Anonymous).render();

    let bootstrappers = subject("Group", BOOTSTRAPPERS);
    let nodes = subject("Group", NODES);
    let readers = [bootstrappers.clone(), nodes.clone()];
    let get_nodes = json!({"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]});
    let by_phase = [
        (
            Phase::UploadKubeadm,
            config_map_with_readers(
                SYSTEM,
                "kubeadm-config",
                json!({"ClusterConfiguration": yaml::to_string(&cluster)?}),
                "kubeadm:nodes-kubeadm-config",
                &readers,
            ),
        ),
        (
            Phase::UploadKubelet,
            config_map_with_readers(
                SYSTEM,
                "kubelet-config",
                json!({"kubelet": yaml::to_string(&kubelet)?}),
                "kubeadm:kubelet-config",
                &readers,
            ),
        ),
        (
            Phase::UploadRbac,
            vec![
                cluster_role_binding(CLUSTER_ADMINS, "cluster-admin", &subject("Group", CLUSTER_ADMINS)),
                cluster_role_binding(
                    "kubeadm:apiserver-kubelet-client",
                    "system:kubelet-api-admin",
                    &subject("User", API_SERVER_KUBELET_CLIENT),
                ),
            ],
        ),
        (Phase::UploadRbac, system_config_access(&nodes)),
        (
            Phase::BootstrapToken,
            config_map_with_readers(
                "kube-public",
                "cluster-info",
                json!({"kubeconfig": info}),
                "kubeadm:bootstrap-signer-clusterinfo",
                &[subject("User", "system:anonymous")],
            ),
        ),
        (
            Phase::BootstrapToken,
            vec![
                rbac("ClusterRole", "", "kubeadm:get-nodes", get_nodes),
                cluster_role_binding("kubeadm:get-nodes", "kubeadm:get-nodes", &bootstrappers),
                cluster_role_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", &bootstrappers),
                cluster_role_binding(
                    "kubeadm:node-autoapprove-bootstrap",
                    &format!("{CERTIFICATES}:nodeclient"),
                    &bootstrappers,
                ),
            ],
        ),
        (
            Phase::CertRotation,
            vec![cluster_role_binding(
                "kubeadm:node-autoapprove-certificate-rotation",
                &format!("{CERTIFICATES}:selfnodeclient"),
                &nodes,
            )],
        ),
        (Phase::CertRotation, if spec.certificates.auto_renew { renewal_rbac() } else { Vec::new() }),
    ];
    Ok(by_phase
        .into_iter()
        .filter(|(phase, _)| live.desired.phases.has(*phase))
        .flat_map(|(_, objects)| objects)
        .chain(kubeadm_proxy::wanted(live.desired))
        .collect())
}

pub(super) async fn diff_all(api: &Api, objects: &[Value]) -> Result<Vec<Change>> {
    Ok(run_all(objects.iter().map(|object| difference(api, object))).await?.into_iter().flatten().collect())
}

pub(super) async fn apply(cx: StepContext<'_>) -> Result<Vec<Change>> {
    let objects = wanted(cx.live, cx.snapshot)?;
    let apply_all = async |api: Api| run_all(objects.iter().map(|object| apply_one(&api, object))).await;
    Ok(cx.with_api("upload the settings", apply_all).await?.into_iter().flatten().collect())
}

async fn apply_one(api: &Api, object: &Value) -> Result<Option<Change>> {
    let mut poller = Poller::every(Duration::from_millis(25)).with_timeout(Duration::from_secs(30));
    let Some(change) = difference(api, object).await? else { return Ok(None) };
    // A new API server creates its own namespaces a moment after it starts to answer.
    while let Err(error) = api.apply(object, MANAGER, WriteMode::Persist).await {
        if StatusError::of(&error).is_none_or(|refusal| refusal.code != 404) || poller.has_timed_out() {
            return Err(error);
        }
        poller.wait().await;
    }
    Ok(Some(change))
}

async fn difference(api: &Api, object: &Value) -> Result<Option<Change>> {
    let kind = Kind::built_in(text(&object["apiVersion"]), text(&object["kind"])).context("an unknown kind")?;
    if kind == Kind::DAEMON_SET {
        return kubeadm_proxy::difference(api, object).await;
    }
    let change = |action| Change::new(action, kind.kind.clone(), full_name(object));
    let Some(mut live) = api.get(&kind, namespace(object), name(object)).await? else {
        return Ok(Some(change(Action::Create)));
    };
    // The bootstrap signer adds the tokens' signatures to cluster-info, so keys that keelyard does not set are ignored.
    if let Some(data) = live.get_mut("data").and_then(Value::as_object_mut) {
        data.retain(|key, _| object["data"].get(key).is_some());
    }
    let content = |of: &Value| json!({"data": of["data"], "rules": of["rules"], "subjects": of["subjects"]});
    let fields = diff(&content(&live), &content(object));
    Ok((!fields.is_empty()).then(|| Change { fields, ..change(Action::Update) }))
}

/// A ConfigMap, and the RBAC that lets `readers` read it.
fn config_map_with_readers(namespace: &str, name: &str, data: Value, role: &str, readers: &[Value]) -> Vec<Value> {
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role}, "subjects": readers});
    vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data}),
        rbac("Role", namespace, role, json!({"rules": [rule]})),
        rbac("RoleBinding", namespace, role, binding),
    ]
}

/// Lets every node read the system pods' ConfigMaps. The node authorizer allows that only a moment after it learns of
/// the pods, and a kubelet that is refused backs off for over a second. None of these ConfigMaps is secret.
fn system_config_access(nodes: &Value) -> Vec<Value> {
    let role = "keelyard:node-settings";
    let names = ["coredns", "kube-proxy", "kube-root-ca.crt"];
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": names, "verbs": ["get", "list", "watch"]});
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role}, "subjects": [nodes]});
    vec![rbac("Role", SYSTEM, role, json!({"rules": [rule]})), rbac("RoleBinding", SYSTEM, role, binding)]
}

/// The only permissions of a worker's renewal certificate: to create certificate signing requests, and to read them.
fn renewal_rbac() -> Vec<Value> {
    let role = "keelyard:certificate-renewal";
    let rule = json!({
        "apiGroups": ["certificates.k8s.io"],
        "resources": ["certificatesigningrequests"],
        "verbs": ["create", "get", "list", "watch"],
    });
    vec![
        rbac("ClusterRole", "", role, json!({"rules": [rule]})),
        cluster_role_binding(role, role, &subject("Group", renewal::GROUP)),
    ]
}

fn cluster_role_binding(name: &str, role: &str, to: &Value) -> Value {
    let binding = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, "subjects": [to]});
    rbac("ClusterRoleBinding", "", name, binding)
}

fn rbac(kind: &str, namespace: &str, name: &str, mut object: Value) -> Value {
    object["apiVersion"] = json!(format!("{RBAC}/v1"));
    object["kind"] = json!(kind);
    object["metadata"] =
        if namespace.is_empty() { json!({"name": name}) } else { json!({"name": name, "namespace": namespace}) };
    object
}

fn subject(kind: &str, name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": kind, "name": name})
}
