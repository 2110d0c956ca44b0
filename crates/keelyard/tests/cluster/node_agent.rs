//! The node agent as a systemd service, which is how a new local cluster runs it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keelyard_kube::{Api, ClientCredentials, Kind, ListScope, StatusError};
use keelyard_model::node_files::paths;
use keelyard_pki::KeyPair;
use serde_json::Value;

use crate::harness::Cluster;

const ACCOUNT: &str = "system:serviceaccount:kube-system:keelyard-network";

pub fn has_no_pod_and_only_its_accounts_permissions(cluster: &Cluster) {
    assert_eq!(cluster.kubectl("get --namespace kube-system daemonsets --output name"), "daemonset.apps/kube-proxy\n");
    let as_kubelet = |arguments: &str| {
        let kubectl = format!("{}/kubectl --kubeconfig {}", paths::BIN, paths::KUBELET_KUBECONFIG);
        cluster.try_on("workers-1", &format!("{kubectl} {arguments}"))
    };
    as_kubelet("get networkpolicies --all-namespaces").exits(1).says("Forbidden");
    as_kubelet(&format!("get networkpolicies --all-namespaces --as {ACCOUNT}")).ok();
    as_kubelet(&format!("get secrets --as {ACCOUNT}")).exits(1).says("cannot list");
    for other in [
        "--as system:serviceaccount:kube-system:kube-proxy",
        "--as system:serviceaccount:default:keelyard-network",
        &format!("--as {ACCOUNT} --as-group system:masters"),
    ] {
        as_kubelet(&format!("get nodes {other}")).exits(1).says("cannot impersonate");
    }
}

/// Runs the agent's client here, with no certificate, then one that may not impersonate, and then a kubelet's.
pub fn its_client_follows_a_renewed_certificate(cluster: &Cluster) {
    let read = |path: &str| cluster.on("control-1", &format!("cat {path}"));
    let ca_pem = read(paths::CA);
    let current = Arc::new(Mutex::new(None::<KeyPair>));
    let credentials = {
        let current = current.clone();
        move || {
            let pair = current.lock().unwrap().clone().ok_or_else(|| anyhow::anyhow!("there is no certificate"))?;
            Ok(ClientCredentials { ca_pem: ca_pem.clone(), cert_pem: pair.cert, key_pem: pair.key })
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let server = format!("{}:6443", cluster.address("control-1"));
    let api = Api::impersonating(&server, ACCOUNT, credentials).unwrap().with_retry_timeout(Duration::ZERO);
    let list = || runtime.block_on(api.list(&Kind::NETWORK_POLICY, &ListScope::all()));

    assert!(format!("{:#}", list().unwrap_err()).contains("there is no certificate"));
    let stem = paths::pki("apiserver-kubelet-client");
    *current.lock().unwrap() = Some(KeyPair { cert: read(&format!("{stem}.crt")), key: read(&format!("{stem}.key")) });
    assert!(StatusError::has_code(&list().unwrap_err(), 403));
    *current.lock().unwrap() = Some(KeyPair::from_combined(&read(paths::KUBELET_CLIENT)).unwrap());
    list().unwrap();
}

pub fn status_names_a_stopped_agent_and_apply_starts_it(cluster: &Cluster) {
    cluster.on("workers-2", "systemctl stop keelyard-agent");
    let status: Value = serde_json::from_str(&cluster.keelyard("status -o json").out).unwrap();
    assert_eq!(status["ready"], false);
    assert!(status["warnings"].to_string().contains("the node agent on workers-2 is not ready"), "{status}");
    cluster.apply();
    assert_eq!(cluster.status()["ready"], true);
}
