//! Builds the first pods of keelyard's own workloads, in the form in which their controllers keep them.
//!
//! A new API server stores objects about three seconds before the controller-manager has created any pod. The nodes
//! would be idle for that time, so keelyard creates these pods itself.

use keelyard_kube::object::{name, namespace, text};
use serde_json::{Value, json};

/// The DaemonSet controller counts a pod as up to date if this label has the value of [`TEMPLATE_GENERATION`].
const POD_GENERATION: &str = "pod-template-generation";
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const TEMPLATE_HASH: &str = "pod-template-hash";
/// The length of the hashes that the Deployment controller makes.
const HASH_LENGTH: usize = 10;

/// The objects without which these pods are not admitted, or do not start.
///
/// The API server and the controller-manager create the same ones later, and accept those that exist.
pub fn prerequisites(ca_bundle: &str) -> [Value; 3] {
    let priority_class = |name: &str, value: u32, description: &str| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
            "description": description,
        })
    };
    let root_ca = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kube-root-ca.crt", "namespace": "kube-system"},
        "data": {"ca.crt": ca_bundle},
    });
    [
        priority_class("system-node-critical", 2_000_001_000, "For system pods that their node cannot do without."),
        priority_class("system-cluster-critical", 2_000_000_000, "For system pods that the cluster cannot do without."),
        root_ca,
    ]
}

/// The pod of a stored DaemonSet for one node.
pub fn daemon_set_pod(daemon_set: &Value, node: &str) -> Value {
    let mut pod = pod_of(daemon_set, node);
    pod["metadata"]["labels"][POD_GENERATION] = daemon_set["metadata"]["annotations"][TEMPLATE_GENERATION].clone();
    pod
}

/// The first ReplicaSet of a stored Deployment.
///
/// The Deployment controller finds its current ReplicaSet by comparing templates without the hash, so any hash will do.
pub fn replica_set(deployment: &Value) -> Value {
    let uid = text(&deployment["metadata"]["uid"]);
    let hash: String = uid.chars().filter(char::is_ascii_alphanumeric).take(HASH_LENGTH).collect();
    let spec = &deployment["spec"];
    let mut selector = spec["selector"].clone();
    selector["matchLabels"][TEMPLATE_HASH] = json!(hash);
    let mut template = spec["template"].clone();
    template["metadata"]["labels"][TEMPLATE_HASH] = json!(hash);
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "name": format!("{}-{hash}", name(deployment)),
            "namespace": namespace(deployment),
            "labels": template["metadata"]["labels"],
            "ownerReferences": [controller_reference(deployment)],
        },
        "spec": {"replicas": spec["replicas"], "selector": selector, "template": template},
    })
}

/// The pods of a stored ReplicaSet, one on each of the first nodes. Its controller creates any that are still missing.
pub fn replica_set_pods(replica_set: &Value, nodes: &[String]) -> Vec<Value> {
    let replicas = replica_set["spec"]["replicas"].as_u64().unwrap_or_default();
    nodes.iter().zip(0..replicas).map(|(node, _)| pod_of(replica_set, node)).collect()
}

fn pod_of(owner: &Value, node: &str) -> Value {
    let template = &owner["spec"]["template"];
    let mut spec = template["spec"].clone();
    spec["nodeName"] = json!(node);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": format!("{}-", name(owner)),
            "namespace": namespace(owner),
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [controller_reference(owner)],
        },
        "spec": spec,
    })
}

fn controller_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name(owner),
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(kind: &str) -> Value {
        let labels = json!({"k8s-app": "dns"});
        json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {
                "name": "dns",
                "namespace": "kube-system",
                "uid": "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9",
                "annotations": {TEMPLATE_GENERATION: "1"},
            },
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "dns"}]}},
            },
        })
    }

    #[test]
    fn a_daemon_sets_pod_is_bound_owned_and_up_to_date() {
        let daemon_set = workload("DaemonSet");
        let pod = daemon_set_pod(&daemon_set, "workers-1");
        assert_eq!(pod["spec"], json!({"containers": [{"name": "dns"}], "nodeName": "workers-1"}));
        assert_eq!(pod["metadata"]["labels"], json!({"k8s-app": "dns", "pod-template-generation": "1"}));
        assert_eq!(pod["metadata"]["ownerReferences"][0]["uid"], daemon_set["metadata"]["uid"]);
    }

    #[test]
    fn a_replica_set_has_the_deployments_template_and_no_more_pods_than_replicas() {
        let deployment = workload("Deployment");
        let replica_set = replica_set(&deployment);
        assert_eq!(name(&replica_set), "dns-0a1b2c3d4e");
        assert_eq!(replica_set["spec"]["template"]["spec"], deployment["spec"]["template"]["spec"]);

        let nodes = ["a", "b", "c"].map(str::to_owned);
        let pods = replica_set_pods(&replica_set, &nodes);
        assert_eq!(Vec::from_iter(pods.iter().map(|pod| text(&pod["spec"]["nodeName"]))), ["a", "b"]);
        assert_eq!(pods[0]["metadata"]["labels"], replica_set["spec"]["selector"]["matchLabels"]);
        assert_eq!(replica_set_pods(&replica_set, &nodes[..1]).len(), 1);
    }
}
