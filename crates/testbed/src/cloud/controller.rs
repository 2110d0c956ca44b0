//! A fake of the cloud controller manager's node controllers.
//!
//! Like the real one, it works only while its pod runs, initialises only a Node that it can match with an instance, and
//! deletes a Node only once the Node is not Ready and its instance has terminated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use keelyard_kube::object::{is_condition_true, items, name, text};
use keelyard_kube::{Api, ApiClientConfig, Kind, ListScope};
use keelyard_model::node_files::paths;
use keelyard_model::ports;
use keelyard_pki::Kubeconfig;
use serde_json::{Value, json};

use super::shared::Shared;
use super::{CloudView, Instance, services, volumes};
use crate::mutex::lock;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub async fn run(shared: Arc<Shared>) -> Result<()> {
    let mut api = None;
    for attempt in 0.. {
        tokio::time::sleep(Duration::from_millis(500)).await;
        api = api.or_else(|| connect(&shared, attempt));
        let Some(current) = &api else { continue };
        // An API server may be restarting or gone, and a Node may have changed since it was read.
        match tokio::time::timeout(Duration::from_secs(5), reconcile_nodes(&shared, current)).await {
            Ok(Ok(())) => *lock(&shared.api) = api.clone(),
            _ => api = None,
        }
    }
    Ok(())
}

/// Provisions load balancers for Services and volumes for claims. Whatever fails is retried in the next round.
pub async fn serve_workloads(shared: Arc<Shared>) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Some(api) = lock(&shared.api).clone() else { continue };
        let round = futures::future::join(services::reconcile(&shared, &api), volumes::reconcile(&shared, &api));
        let _ = tokio::time::timeout(Duration::from_secs(5), round).await;
    }
}

/// Connects with the admin kubeconfig of a control-plane machine. Each attempt uses the next machine.
fn connect(shared: &Shared, attempt: usize) -> Option<Api> {
    let view = shared.view();
    let machines = lock(&shared.machines).clone();
    let read = |instance: &Instance| {
        let file = machines.get(&instance.id)?.path(&format!("{}/super-admin.conf", paths::KUBERNETES));
        Some((instance.address, Kubeconfig::parse(&std::fs::read_to_string(file).ok()?).ok()?))
    };
    let configs: Vec<_> = view.instances.iter().filter_map(read).collect();
    let (address, config) = configs.get(attempt % configs.len().max(1))?;
    let server = format!("https://{address}:{}", ports::API_SERVER.port);
    let client = config.embedded_client()?;
    let access = ApiClientConfig {
        server: &server,
        ca_pem: config.embedded_ca()?,
        cert_pem: &client.cert,
        key_pem: &client.key,
        tls_server_name: None,
    };
    let api = Api::new(access).ok()?;
    Some(api.with_retry_timeout(Duration::ZERO))
}

async fn reconcile_nodes(shared: &Shared, api: &Api) -> Result<()> {
    let nodes = api.list(&Kind::NODE, &ListScope::all()).await?;
    let view = shared.view();
    let is_terminated = |node: &Value| {
        let id = text(&node["spec"]["providerID"]);
        !id.is_empty()
            && !is_condition_true(node, "Ready")
            && view.instances.iter().all(|instance| instance.provider_id != id)
    };
    let pending: Vec<_> = nodes.iter().filter(|node| is_uninitialised(node) || is_terminated(node)).collect();
    if pending.is_empty() || !has_pod(api).await? {
        return Ok(());
    }
    for node in pending {
        match instance_of(&view, node) {
            Ok(Some(instance)) => initialise(api, node, instance).await?,
            Ok(None) if is_terminated(node) => api.delete_if_same_uid(node).await?,
            Ok(None) => {}
            Err(error) => shared.fault(format!("the cloud controller refuses Node {}: {error}", name(node))),
        }
    }
    Ok(())
}

fn is_uninitialised(node: &Value) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == UNINITIALIZED)
}

async fn has_pod(api: &Api) -> Result<bool> {
    let running = api.list(&Kind::POD, &ListScope::namespace("kube-system").field("status.phase", "Running")).await?;
    Ok(running.iter().any(|pod| name(pod).contains("cloud-controller")))
}

/// The Node's instance, or `None` if no instance has the Node's name or provider id.
fn instance_of<'v>(view: &'v CloudView, node: &Value) -> Result<Option<&'v Instance>> {
    let id = text(&node["spec"]["providerID"]);
    let address = text(&node["metadata"]["annotations"][NODE_IP]);
    let is_named = |instance: &Instance| instance.node_names.iter().any(|known| known == name(node));
    let by_id = view.instances.iter().find(|instance| instance.provider_id == id);
    let Some(instance) = by_id.or_else(|| view.instances.iter().find(|instance| is_named(instance))) else {
        return Ok(None);
    };
    if !is_named(instance) {
        Err(anyhow!("the cloud knows {id} as {}", instance.node_names.join(" or ")))
    } else if !id.is_empty() && id != instance.provider_id {
        // The Node of a former machine in the same place is not wrong, only out of date.
        if is_uninitialised(node) {
            Err(anyhow!("its provider id is {id}, not {}", instance.provider_id))
        } else {
            Ok(None)
        }
    } else if !address.is_empty() && address != instance.address.to_string() {
        Err(anyhow!("its --node-ip is {address}, not {}", instance.address))
    } else {
        Ok(Some(instance))
    }
}

async fn initialise(api: &Api, node: &Value, instance: &Instance) -> Result<()> {
    let public = instance.public_address.map(|address| json!({"type": "ExternalIP", "address": address}));
    let private = json!({"type": "InternalIP", "address": instance.address});
    let hostname = json!({"type": "Hostname", "address": instance.hostname});
    let status =
        json!({"status": {"addresses": Vec::from_iter([private].into_iter().chain(public).chain([hostname]))}});
    let mut node = node.clone();
    node["apiVersion"] = "v1".into();
    node["kind"] = "Node".into();
    let node = api.merge_patch_subresource(&node, "status", &status).await?;

    let taints: Vec<_> = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != UNINITIALIZED).collect();
    let labels = json!({"topology.kubernetes.io/zone": instance.zone});
    let patch = json!({
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels},
        "spec": {"taints": taints, "providerID": instance.provider_id},
    });
    api.merge_patch(&Kind::NODE, "", name(&node), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_name_id_or_address_is_refused() {
        let instance = Instance {
            id: "i-1".into(),
            hostname: "one".into(),
            node_names: vec!["one".into()],
            provider_id: "cloud:///i-1".into(),
            zone: None,
            address: [10, 0, 0, 5].into(),
            public_address: None,
            user_data: Vec::new(),
            groups: Vec::new(),
            ingress: Vec::new(),
        };
        let view = CloudView { instances: vec![instance], balancers: Vec::new() };
        let has_instance = |name: &str, id: &str, address: &str| {
            let spec = json!({"providerID": id, "taints": [{"key": UNINITIALIZED}]});
            let node = json!({"metadata": {"name": name, "annotations": {NODE_IP: address}}, "spec": spec});
            instance_of(&view, &node).map(|found| found.is_some()).map_err(|error| error.to_string())
        };
        assert_eq!(has_instance("one", "cloud:///i-1", "10.0.0.5"), Ok(true));
        assert_eq!(has_instance("one", "", ""), Ok(true));
        assert_eq!(has_instance("two", "cloud:///i-2", ""), Ok(false));
        assert_eq!(has_instance("two", "cloud:///i-1", ""), Err("the cloud knows cloud:///i-1 as one".into()));
        assert!(has_instance("one", "cloud://i-1", "").unwrap_err().contains("provider id"));
        assert!(has_instance("one", "cloud:///i-1", "10.0.0.6").unwrap_err().contains("--node-ip"));
    }
}
