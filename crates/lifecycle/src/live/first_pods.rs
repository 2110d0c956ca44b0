//! Creates the first pods of keelyard's own workloads, while the controller-manager cannot yet.

use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::{Api, Kind, StatusError};
use keelyard_model::node_files::units;
use keelyard_spec::NodeAgent;
use serde_json::Value;

use super::StepContext;
use crate::{first_pods, run_all};

const NAMESPACE: &str = "kube-system";
const DNS: &str = "coredns";

/// Creates what the pods need, and lets these nodes' kubelets connect to the API server before it is ready.
pub(super) async fn prepare(cx: StepContext<'_>, nodes: &[String]) -> Result<()> {
    let prerequisites = first_pods::prerequisites(&cx.live.keys.get()?.cluster.bundle());
    let admit_kubelet = async |node: &String| {
        let command = ["systemctl", "kill", "--signal=SIGUSR1", units::API_PROXY];
        cx.remote(node)?.machine.run(&command, &[]).await.map(drop)
    };
    as_shortcut(cx, "prepare the first pods", async |api| {
        let objects = run_all(prerequisites.iter().map(|object| create_unless_present(api, object)));
        tokio::try_join!(objects, run_all(nodes.iter().map(admit_kubelet))).map(drop)
    })
    .await
}

pub(super) async fn create(cx: StepContext<'_>, nodes: &[String], dns_on: &[String]) -> Result<()> {
    let names: &[&str] = match cx.live.desired.spec.node_agent {
        NodeAgent::DaemonSet => &["kube-proxy", "keelyard-network"],
        NodeAgent::Service => &["kube-proxy"],
    };
    as_shortcut(cx, "create the first pods", async |api| {
        let daemon_sets = run_all(names.iter().map(|name| create_daemon_set_pods(api, name, nodes)));
        tokio::try_join!(daemon_sets, create_dns_pods(api, dns_on)).map(drop)
    })
    .await
}

/// Runs work that only saves time. The controllers do whatever it leaves undone, so a failure is logged and no more.
async fn as_shortcut(cx: StepContext<'_>, name: &str, work: impl AsyncFnOnce(&Api) -> Result<()>) -> Result<()> {
    let attempt = async |api: Api| {
        // A request that is repeated could create a second pod.
        let api = api.with_retry_timeout(Duration::ZERO);
        // The controller-manager connects once the default roles exist, and would then create the same pods.
        if api.get_raw("/readyz/poststarthook/rbac/bootstrap-roles").await.is_ok() {
            tracing::info!("leaving the first pods to their controllers, which may be running already");
        } else if let Err(error) = work(&api).await {
            tracing::info!("cannot {name}, so their controllers create them: {error:#}");
        }
        Ok(())
    };
    cx.with_api(name, attempt).await
}

async fn create_unless_present(api: &Api, object: &Value) -> Result<()> {
    match api.create(object).await {
        Err(error) if StatusError::has_code(&error, 409) => Ok(()),
        result => result.map(drop),
    }
}

async fn create_daemon_set_pods(api: &Api, name: &str, nodes: &[String]) -> Result<()> {
    let daemon_set =
        api.get(&Kind::DAEMON_SET, NAMESPACE, name).await?.with_context(|| format!("{name} is missing"))?;
    let pods: Vec<_> = nodes.iter().map(|node| first_pods::daemon_set_pod(&daemon_set, node)).collect();
    run_all(pods.iter().map(|pod| api.create(pod))).await.map(drop)
}

async fn create_dns_pods(api: &Api, nodes: &[String]) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let deployment = api.get(&Kind::DEPLOYMENT, NAMESPACE, DNS).await?.with_context(|| format!("{DNS} is missing"))?;
    let replica_set = api.create(&first_pods::replica_set(&deployment)).await?;
    let pods = first_pods::replica_set_pods(&replica_set, nodes);
    run_all(pods.iter().map(|pod| api.create(pod))).await.map(drop)
}
