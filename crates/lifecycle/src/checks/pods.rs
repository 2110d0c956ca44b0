//! The namespace of the checks, and the pods in it from which and to which they connect.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use keelyard_kube::object::text;
use keelyard_kube::{Kind, Pod, Scope, pod};
use keelyard_model::node_files::paths;
use keelyard_protocol::probe::{Probed, Protocol, Target};
use keelyard_spec::Cni;
use serde_json::{Value, json};

use super::NotApplicable;
use super::subject::{Node, Subject, connect_words};
use crate::together;

pub const NAMESPACE: &str = "keelyard-verify";
pub const LABEL: &str = "keelyard.io/probe";
pub const PORT: u16 = 8080;
/// The port that the check of NetworkPolicy closes.
pub const SECOND_PORT: u16 = 8081;
/// It is unusual, so that no port that `provider.local.ports` forwards is led to the checks' Service.
pub const SERVICE_PORT: u16 = 18080;
const NOBODY: u32 = 65534;

pub struct ProbePods<'a> {
    pub(super) subject: &'a Subject<'a>,
    /// One on each node, and then a second one on the first node.
    pods: Vec<ProbePod<'a>>,
}

pub(super) struct ProbePod<'a> {
    pub name: String,
    pub node: &'a Node,
    pub address: Ipv4Addr,
}

pub(super) fn tcp(address: Ipv4Addr, port: u16) -> Target {
    Target { address: SocketAddr::from((address, port)), protocol: Protocol::Tcp }
}

pub(super) async fn make_namespace(subject: &Subject<'_>) -> Result<()> {
    remove_namespace(subject).await?;
    let labels = json!({LABEL: "namespace", "pod-security.kubernetes.io/enforce": "baseline"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}});
    let created = subject.api.create(&namespace).await;
    created
        .map(drop)
        .context("etcd may have no quorum or no space, which `keelyard status` shows, or a webhook may be down")
}

/// A run that was killed may have left it.
pub(super) async fn remove_namespace(subject: &Subject<'_>) -> Result<()> {
    let api = &subject.api;
    let Some(namespace) = api.get(&Kind::NAMESPACE, "", NAMESPACE).await? else { return Ok(()) };
    ensure!(
        namespace["metadata"]["labels"][LABEL].is_string(),
        "the cluster has a namespace {NAMESPACE} that is not keelyard's"
    );
    // The namespace's controller would begin only after five seconds.
    for kind in [Kind::POD, Kind::SERVICE, Kind::PERSISTENT_VOLUME_CLAIM] {
        let objects = api.list(&kind, &Scope::namespace(NAMESPACE)).await?;
        together(objects.iter().map(|object| api.delete_exactly(object))).await?;
    }
    api.delete_exactly(&namespace).await?;

    let is_gone = |found: &[Value]| if found.is_empty() { Ok(()) } else { Err("it is still terminating".to_owned()) };
    let what = format!("the namespace {NAMESPACE} to go");
    api.wait_for(&Kind::NAMESPACE, &Scope::all().named(NAMESPACE), subject.timeout, &what, is_gone).await?;
    let has_no_volume = |volumes: &[Value]| {
        let is_ours = |volume: &Value| text(&volume["spec"]["claimRef"]["namespace"]) == NAMESPACE;
        if volumes.iter().any(is_ours) { Err("its provisioner has not deleted it".to_owned()) } else { Ok(()) }
    };
    api.wait_for(&Kind::PERSISTENT_VOLUME, &Scope::all(), subject.timeout, "the check's volume to go", has_no_volume)
        .await
}

/// A pod that runs `keelyard-node` with these arguments, without any privilege.
pub(super) fn pod_running(subject: &Subject, name: &str, job: &str, arguments: &[String]) -> Value {
    let container = json!({
        "name": "probe", "image": subject.site.node_image, "imagePullPolicy": "Never", "args": arguments,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let spec = json!({
        "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}], "containers": [container],
        "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsUser": NOBODY, "runAsGroup": NOBODY, "fsGroup": NOBODY},
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": NAMESPACE, "labels": {LABEL: job}}, "spec": spec})
}

/// Adds why the pods of this job do not run, as far as their statuses and events tell.
pub(super) async fn with_causes(subject: &Subject<'_>, job: &str, error: anyhow::Error) -> anyhow::Error {
    let stuck = subject.api.why_pods_are_stuck(&scope_of(job)).await.unwrap_or_default();
    let causes: String = stuck.iter().map(|pod| format!("\n{}", pod.summary())).collect();
    anyhow::anyhow!("{error:#}{causes}")
}

pub(super) fn scope_of(job: &str) -> Scope {
    Scope::namespace(NAMESPACE).labels(&format!("{LABEL}={job}"))
}

/// Repeats an attempt that fails, since rules reach the nodes a moment after their objects are stored.
pub(super) async fn eventually<T>(within: Duration, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < within => tokio::time::sleep(Duration::from_millis(250)).await,
            result => return result,
        }
    }
}

impl<'a> ProbePods<'a> {
    pub(super) async fn start(subject: &'a Subject<'a>) -> Result<Self> {
        let Some(first) = subject.nodes.first() else {
            let has_no_network = subject.expected.spec().network.cni == Cni::None;
            bail!(NotApplicable(if has_no_network {
                "with `cni: none` there is no pod network"
            } else {
                "no node is Ready"
            }));
        };
        let api = &subject.api;
        let within = subject.short_timeout();
        let exists = |found: &[Value]| {
            if found.is_empty() { Err("is the controller-manager running?".to_owned()) } else { Ok(()) }
        };
        api.wait_for(
            &Kind::SERVICE_ACCOUNT,
            &Scope::namespace(NAMESPACE).named("default"),
            within,
            "a ServiceAccount",
            exists,
        )
        .await?;

        let placed: Vec<_> = subject
            .nodes
            .iter()
            .chain([first])
            .zip(1..)
            .map(|(node, number)| (format!("probe-{number}"), node))
            .collect();
        let arguments =
            ["probe", "listen", "--seconds=1800", &PORT.to_string(), &SECOND_PORT.to_string()].map(str::to_owned);
        let create = async |(name, node): &(String, &Node)| {
            let mut pod = pod_running(subject, name, "listen", &arguments);
            pod["spec"]["nodeName"] = node.name().into();
            let probe = json!({"tcpSocket": {"port": SECOND_PORT}, "periodSeconds": 1, "failureThreshold": 60});
            pod["spec"]["containers"][0]["startupProbe"] = probe;
            api.create(&pod).await
        };
        together(placed.iter().map(create)).await?;

        let all_ready = |found: &[Pod]| {
            let ready = |(name, node): &(String, &'a Node)| {
                let pod = found.iter().find(|pod| pod::name(pod) == name && pod::is_ready(pod));
                let address = pod.and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok());
                let address = address.ok_or_else(|| format!("the pod on {} is not Ready", node.name()))?;
                Ok(ProbePod { name: name.clone(), node, address })
            };
            placed.iter().map(ready).collect::<Result<Vec<_>, String>>()
        };
        match api.wait_for_typed(&scope_of("listen"), within, "the probe pods", all_ready).await {
            Ok(pods) => Ok(Self { subject, pods }),
            Err(error) => Err(with_causes(subject, "listen", error).await),
        }
    }

    pub(super) fn all(&self) -> &[ProbePod<'a>] {
        &self.pods
    }

    pub(super) fn one_per_node(&self) -> &[ProbePod<'a>] {
        &self.pods[..self.subject.nodes.len()]
    }

    /// Runs `keelyard-node` in a pod with the real kubectl, and gives its output.
    pub(super) async fn exec(&self, pod: &ProbePod<'_>, arguments: &[String]) -> Result<Vec<u8>> {
        let program = keelyard_bundle::node_image_command(&pod.node.remote.program.path)?;
        let kubectl = format!("{}/kubectl", paths::BIN);
        // With this directory, kubectl leaves no cache on the node.
        let mut words = vec![kubectl.as_str(), "--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/dev/null"];
        words.extend(["--namespace", NAMESPACE, "exec", &pod.name, "--"]);
        words.extend(program.iter().chain(arguments).map(String::as_str));
        let answer = tokio::time::timeout(self.subject.short_timeout(), self.subject.gateway.machine.run(&words, &[]));
        answer.await.with_context(|| format!("the pod on {} does not answer", pod.node.name()))?
    }

    pub(super) async fn connect(&self, from: &ProbePod<'_>, targets: &[Target]) -> Result<Vec<Probed>> {
        Ok(serde_json::from_slice(&self.exec(from, &connect_words(targets)).await?)?)
    }

    pub(super) async fn try_logs_and_exec(&self) -> Result<String> {
        let api = self.subject.api.with_retries_for(Duration::ZERO);
        let try_one = async |pod: &ProbePod<'_>| {
            let both = async {
                let log = tokio::time::timeout(self.subject.short_timeout(), api.logs(NAMESPACE, &pod.name, None, 1))
                    .await??;
                ensure!(log.contains(&PORT.to_string()), "the pod's log is empty");
                self.connect(pod, &[tcp(Ipv4Addr::LOCALHOST, PORT)]).await
            };
            let cause = "the API server may not reach its kubelet on 10250/tcp, or not trust its certificate";
            both.await.with_context(|| format!("{}: {cause}", pod.node.name()))
        };
        together(self.one_per_node().iter().map(try_one)).await?;
        Ok("both work on every node".to_owned())
    }

    /// Creates a Service in front of the pods, and gives it as the API stored it.
    pub(super) async fn create_service(&self, name: &str, kind: &str) -> Result<Value> {
        let spec =
            json!({"type": kind, "selector": {LABEL: "listen"}, "ports": [{"port": SERVICE_PORT, "targetPort": PORT}]});
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.subject
            .api
            .create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
            .await
    }
}
