//! The namespace of the checks, and the pods in it from which and to which they connect.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelyard_kube::object::text;
use keelyard_kube::{Kind, ListScope, Pod, pod};
use keelyard_model::node_files::paths;
use keelyard_poll::Poller;
use keelyard_protocol::probe::{ProbeProtocol, ProbeResult, ProbeTarget};
use keelyard_spec::Cni;
use serde_json::{Value, json};

use super::NotApplicable;
use super::cluster_under_test::{ClusterUnderTest, ProbeNode, connect_args};
use crate::run_all;

pub const NAMESPACE: &str = "keelyard-verify";
pub const LABEL: &str = "keelyard.io/probe";
pub const PORT: u16 = 8080;
/// The port that the check of NetworkPolicy closes.
pub const SECOND_PORT: u16 = 8081;
/// The port is unusual, so that no port that `provider.local.ports` forwards reaches the checks' Service.
pub const SERVICE_PORT: u16 = 18080;
const NOBODY: u32 = 65534;

pub struct ProbePods<'a> {
    pub(super) cluster: &'a ClusterUnderTest<'a>,
    /// One on each node, and then a second one on the first node.
    pods: Vec<ProbePod<'a>>,
}

pub(super) struct ProbePod<'a> {
    pub name: String,
    pub node: &'a ProbeNode,
    pub address: Ipv4Addr,
}

pub(super) fn tcp(address: Ipv4Addr, port: u16) -> ProbeTarget {
    ProbeTarget { address: SocketAddr::from((address, port)), protocol: ProbeProtocol::Tcp }
}

pub(super) async fn create_namespace(cluster: &ClusterUnderTest<'_>) -> Result<()> {
    remove_namespace(cluster).await?;
    let labels = json!({LABEL: "namespace", "pod-security.kubernetes.io/enforce": "baseline"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}});
    let created = cluster.api.create(&namespace).await;
    created
        .map(drop)
        .context("etcd may have no quorum or no space, which `keelyard status` shows, or a webhook may be down")
}

/// Removes the namespace if it exists, which it also may after a run that was killed.
pub(super) async fn remove_namespace(cluster: &ClusterUnderTest<'_>) -> Result<()> {
    let api = &cluster.api;
    let Some(namespace) = api.get(&Kind::NAMESPACE, "", NAMESPACE).await? else { return Ok(()) };
    ensure!(
        namespace["metadata"]["labels"][LABEL].is_string(),
        "the cluster has a namespace {NAMESPACE} that is not keelyard's"
    );
    // Delete the objects directly, because the namespace controller would begin only after five seconds.
    for kind in [Kind::POD, Kind::SERVICE, Kind::PERSISTENT_VOLUME_CLAIM] {
        let objects = api.list(&kind, &ListScope::namespace(NAMESPACE)).await?;
        run_all(objects.iter().map(|object| api.delete_if_same_uid(object))).await?;
    }
    api.delete_if_same_uid(&namespace).await?;

    let is_gone = |found: &[Value]| if found.is_empty() { Ok(()) } else { Err("it is still terminating".to_owned()) };
    let what = format!("the namespace {NAMESPACE} to go");
    api.wait_for(&Kind::NAMESPACE, &ListScope::all().named(NAMESPACE), cluster.timeout, &what, is_gone).await?;
    let has_no_volume = |volumes: &[Value]| {
        let is_ours = |volume: &Value| text(&volume["spec"]["claimRef"]["namespace"]) == NAMESPACE;
        if volumes.iter().any(is_ours) { Err("its provisioner has not deleted it".to_owned()) } else { Ok(()) }
    };
    api.wait_for(
        &Kind::PERSISTENT_VOLUME,
        &ListScope::all(),
        cluster.timeout,
        "the check's volume to go",
        has_no_volume,
    )
    .await
}

/// A pod that runs `keelyard-node` with these arguments, without any privilege.
pub(super) fn pod_running(cluster: &ClusterUnderTest, name: &str, role: &str, arguments: &[String]) -> Value {
    let container = json!({
        "name": "probe", "image": cluster.cluster_facts.node_image, "imagePullPolicy": "Never", "args": arguments,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let spec = json!({
        "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}], "containers": [container],
        "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsUser": NOBODY, "runAsGroup": NOBODY, "fsGroup": NOBODY},
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": NAMESPACE, "labels": {LABEL: role}}, "spec": spec})
}

/// Adds why the pods with this role do not run, as far as their statuses and events tell.
pub(super) async fn with_causes(cluster: &ClusterUnderTest<'_>, role: &str, error: anyhow::Error) -> anyhow::Error {
    let stuck = cluster.api.explain_stuck_pods(&scope_of(role)).await.unwrap_or_default();
    let causes: String = stuck.iter().map(|pod| format!("\n{}", pod.summary())).collect();
    anyhow::anyhow!("{error:#}{causes}")
}

pub(super) fn scope_of(role: &str) -> ListScope {
    ListScope::namespace(NAMESPACE).labels(&format!("{LABEL}={role}"))
}

/// Repeats an attempt that fails, since rules reach the nodes a moment after their objects are stored.
pub(super) async fn eventually<T>(timeout: Duration, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    Poller::every(Duration::from_millis(250)).with_timeout(timeout).until_ok(|_| {}, attempt).await
}

impl<'a> ProbePods<'a> {
    pub(super) async fn start(cluster: &'a ClusterUnderTest<'a>) -> Result<Self> {
        let Some(first) = cluster.nodes.first() else {
            let has_no_network = cluster.expected.spec().network.cni == Cni::None;
            bail!(NotApplicable(if has_no_network {
                "with `cni: none` there is no pod network"
            } else {
                "no node is Ready"
            }));
        };
        let api = &cluster.api;
        let timeout = cluster.short_timeout();
        let exists = |found: &[Value]| {
            if found.is_empty() { Err("is the controller-manager running?".to_owned()) } else { Ok(()) }
        };
        api.wait_for(
            &Kind::SERVICE_ACCOUNT,
            &ListScope::namespace(NAMESPACE).named("default"),
            timeout,
            "a ServiceAccount",
            exists,
        )
        .await?;

        let placed: Vec<_> = cluster
            .nodes
            .iter()
            .chain([first])
            .zip(1..)
            .map(|(node, number)| (format!("probe-{number}"), node))
            .collect();
        let arguments =
            ["probe", "listen", "--seconds=1800", &PORT.to_string(), &SECOND_PORT.to_string()].map(str::to_owned);
        let create = async |(name, node): &(String, &ProbeNode)| {
            let mut pod = pod_running(cluster, name, "listen", &arguments);
            pod["spec"]["nodeName"] = node.name().into();
            let probe = json!({"tcpSocket": {"port": SECOND_PORT}, "periodSeconds": 1, "failureThreshold": 60});
            pod["spec"]["containers"][0]["startupProbe"] = probe;
            api.create(&pod).await
        };
        run_all(placed.iter().map(create)).await?;

        let all_ready = |found: &[Pod]| {
            let ready = |(name, node): &(String, &'a ProbeNode)| {
                let pod = found.iter().find(|pod| pod::name(pod) == name && pod::is_ready(pod));
                let address = pod.and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok());
                let address = address.ok_or_else(|| format!("the pod on {} is not Ready", node.name()))?;
                Ok(ProbePod { name: name.clone(), node, address })
            };
            placed.iter().map(ready).collect::<Result<Vec<_>, String>>()
        };
        match api.wait_for_typed(&scope_of("listen"), timeout, "the probe pods", all_ready).await {
            Ok(pods) => Ok(Self { cluster, pods }),
            Err(error) => Err(with_causes(cluster, "listen", error).await),
        }
    }

    pub(super) fn all(&self) -> &[ProbePod<'a>] {
        &self.pods
    }

    pub(super) fn one_per_node(&self) -> &[ProbePod<'a>] {
        &self.pods[..self.cluster.nodes.len()]
    }

    /// Runs `keelyard-node` in a pod with the real kubectl, and returns its output.
    pub(super) async fn exec(&self, pod: &ProbePod<'_>, arguments: &[String]) -> Result<Vec<u8>> {
        let binary = keelyard_bundle::node_image_command(&pod.node.remote.binary.path)?;
        let kubectl = format!("{}/kubectl", paths::BIN);
        // With this directory, kubectl leaves no cache on the node.
        let mut args = vec![kubectl.as_str(), "--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/dev/null"];
        args.extend(["--namespace", NAMESPACE, "exec", &pod.name, "--"]);
        args.extend(binary.iter().chain(arguments).map(String::as_str));
        let reply =
            tokio::time::timeout(self.cluster.short_timeout(), self.cluster.kubectl_node.machine.run(&args, &[]));
        reply.await.with_context(|| format!("the pod on {} does not answer", pod.node.name()))?
    }

    pub(super) async fn connect(&self, from: &ProbePod<'_>, targets: &[ProbeTarget]) -> Result<Vec<ProbeResult>> {
        Ok(serde_json::from_slice(&self.exec(from, &connect_args(targets)).await?)?)
    }

    pub(super) async fn check_logs_and_exec(&self) -> Result<String> {
        let api = self.cluster.api.with_retry_timeout(Duration::ZERO);
        let try_one = async |pod: &ProbePod<'_>| {
            let both = async {
                let log = tokio::time::timeout(self.cluster.short_timeout(), api.logs(NAMESPACE, &pod.name, None, 1))
                    .await??;
                ensure!(log.contains(&PORT.to_string()), "the pod's log is empty");
                self.connect(pod, &[tcp(Ipv4Addr::LOCALHOST, PORT)]).await
            };
            let cause = "the API server may not reach its kubelet on 10250/tcp, or not trust its certificate";
            both.await.with_context(|| format!("{}: {cause}", pod.node.name()))
        };
        run_all(self.one_per_node().iter().map(try_one)).await?;
        Ok("both work on every node".to_owned())
    }

    /// Creates a Service in front of the pods, and returns it as the API stored it.
    pub(super) async fn create_service(&self, name: &str, kind: &str) -> Result<Value> {
        let spec =
            json!({"type": kind, "selector": {LABEL: "listen"}, "ports": [{"port": SERVICE_PORT, "targetPort": PORT}]});
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.cluster
            .api
            .create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
            .await
    }
}
