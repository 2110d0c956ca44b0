//! Checks the optional features: volumes, load balancers and NetworkPolicy.

use anyhow::{Context, Result, bail, ensure};
use keelyard_kube::object::{name, text};
use keelyard_kube::{Kind, ListScope, Pod, pod};
use keelyard_model::ports;
use keelyard_protocol::probe::{self, ProbeOutcome, ProbeProtocol, ProbeTarget};
use keelyard_spec::Cni;
use serde_json::{Value, json};

use super::NotApplicable;
use super::cluster_under_test::{CONNECT_TIMEOUT, ClusterUnderTest};
use super::network::{PROPAGATION_TIMEOUT, all_answered};
use super::pods::{
    LABEL, NAMESPACE, PORT, ProbePod, ProbePods, SECOND_PORT, SERVICE_PORT, eventually, pod_running, scope_of, tcp,
    with_causes,
};
use crate::run_all;

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

pub async fn volume(pods: &ProbePods<'_>) -> Result<String> {
    let cluster = pods.cluster;
    let api = &cluster.api;
    let classes = api.list(&Kind::STORAGE_CLASS, &ListScope::all()).await?;
    let class = classes.iter().find(|class| class["metadata"]["annotations"][DEFAULT_CLASS] == "true");
    let class = name(class.ok_or(NotApplicable("the cluster has no default StorageClass"))?);

    // A claim binds to a volume that is free before a new one is provisioned, and that volume may hold somebody's data.
    let is_free = |volume: &Value| volume["spec"]["storageClassName"] == class && volume["spec"]["claimRef"].is_null();
    let has_free_volume = api.list(&Kind::PERSISTENT_VOLUME, &ListScope::all()).await?.iter().any(is_free);
    ensure!(!has_free_volume, NotApplicable("its claim would take a volume of the default class that is Available"));

    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let metadata = json!({"name": "volume", "namespace": NAMESPACE});
    api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
        .await?;
    api.create(&volume_pod(cluster)).await?;
    let has_ended = |found: &[Pod]| match found.first() {
        Some(pod) if matches!(pod::phase(pod), Some("Succeeded" | "Failed")) => Ok(pod.clone()),
        _ => Err(format!("the provisioner of the class {class} may be down, or may lack permissions")),
    };
    let ended = api.wait_for_typed(&scope_of("volume"), cluster.timeout, "a pod with a volume", has_ended).await;
    delete_volume_with_its_claim(cluster).await?;
    let pod = match ended {
        Ok(pod) => pod,
        Err(error) => return Err(with_causes(cluster, "volume", error).await),
    };
    if pod::phase(&pod) == Some("Failed") {
        let message =
            pod::unready_containers(&pod).find_map(|container| pod::terminated_state(container)?.message.clone());
        bail!(
            "{}\nThe class {class} may ignore `fsGroup`, or its disk may be full",
            message.unwrap_or_default().trim()
        );
    }
    Ok(format!("a pod that is not root wrote to a volume of the class {class}"))
}

/// The scheduler must place this pod, because its volume is provisioned only then.
/// Only keelyard's nodes have its image.
fn volume_pod(cluster: &ClusterUnderTest) -> Value {
    let on = |node: &str| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let terms: Vec<_> = cluster.nodes.iter().map(|node| on(node.name())).collect();
    let mut pod = pod_running(cluster, "volume", "volume", &["probe", "write", "/data/probe"].map(str::to_owned));
    let spec = &mut pod["spec"];
    spec["affinity"] =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "volume"}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    pod
}

/// The default class may retain its volumes, and this one must not stay behind.
async fn delete_volume_with_its_claim(cluster: &ClusterUnderTest<'_>) -> Result<()> {
    let claim = cluster.api.get(&Kind::PERSISTENT_VOLUME_CLAIM, NAMESPACE, "volume").await?.unwrap_or_default();
    // A provisioner names a volume after the claim that it was provisioned for. Any other is not the check's own.
    let volume = text(&claim["spec"]["volumeName"]);
    if claim["metadata"]["uid"].as_str().is_some_and(|uid| volume.ends_with(uid)) {
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        cluster.api.merge_patch(&Kind::PERSISTENT_VOLUME, "", volume, &patch).await?;
    }
    Ok(())
}

pub async fn load_balancer(pods: &ProbePods<'_>) -> Result<String> {
    let cluster = pods.cluster;
    let spec = cluster.expected.spec();
    let is_cloud = spec.provider.kind().is_cloud();
    ensure!(is_cloud || spec.network.load_balancer.enabled, NotApplicable("`network.loadBalancer` is off"));
    let created = pods.create_service("balanced", "LoadBalancer").await?;
    let has_address = |found: &[Value]| {
        let ingress = found.first().map(|service| &service["status"]["loadBalancer"]["ingress"][0]);
        let address = ingress.and_then(|ingress| ingress["ip"].as_str().or(ingress["hostname"].as_str()));
        address.map(str::to_owned).ok_or_else(|| "it has none".to_owned())
    };
    // A cloud takes minutes to create a load balancer.
    let timeout = if is_cloud { cluster.timeout } else { cluster.short_timeout() };
    let scope = ListScope::namespace(NAMESPACE).named(text(&created["metadata"]["name"]));
    let address =
        match cluster.api.wait_for(&Kind::SERVICE, &scope, timeout, "the Service's address", has_address).await {
            Ok(address) => address,
            Err(error) => {
                let cause = cluster.api.last_warning(&created).await;
                bail!("{error:#}\n{}", cause.as_deref().unwrap_or("Whatever hands out the addresses is probably down"));
            }
        };

    if !is_cloud && !reaches_nodes_directly(cluster).await {
        return Ok(format!("it got {address}, which was not called, since this machine has no route to the nodes"));
    }
    let attempt = async || {
        let resolved =
            tokio::net::lookup_host((address.as_str(), SERVICE_PORT)).await?.next().context("it has no address")?;
        let probed =
            probe::connect(&[ProbeTarget { address: resolved, protocol: ProbeProtocol::Tcp }], CONNECT_TIMEOUT).await;
        let cause =
            "the address may not be on the nodes' network, or a switch or firewall may drop its ARP or its packets";
        ensure!(all_answered(&probed), "{address} does not answer this machine; {cause}");
        Ok(())
    };
    eventually(if is_cloud { timeout } else { PROPAGATION_TIMEOUT }, attempt).await?;
    Ok(format!("{address} answers this machine"))
}

/// A call from a node would prove nothing, since kube-proxy answers it without the load balancer.
async fn reaches_nodes_directly(cluster: &ClusterUnderTest<'_>) -> bool {
    let control_plane = cluster.nodes.iter().filter(|node| node.record.is_control_plane());
    let targets: Vec<_> = control_plane.map(|node| tcp(node.record.place.address, ports::API_SERVER.port)).collect();
    probe::connect(&targets, CONNECT_TIMEOUT).await.iter().any(|probed| probed.outcome == ProbeOutcome::Answered)
}

pub async fn policy(pods: &ProbePods<'_>) -> Result<String> {
    let network = &pods.cluster.expected.spec().network;
    let has_own_engine =
        matches!(network.cni, Cni::Cilium | Cni::Calico) && !pods.cluster.expected.builtin_replaces_cni();
    let enforces = network.enforces_policies() || has_own_engine;
    ensure!(enforces, NotApplicable("keelyard has set up nothing that enforces policies"));
    let spec = json!({"podSelector": {"matchLabels": {LABEL: "listen"}}, "ingress": [{"ports": [{"port": PORT}]}]});
    let metadata = json!({"name": "probe", "namespace": NAMESPACE});
    let policy =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec});
    pods.cluster.api.create(&policy).await?;

    // The last pod is beside the first, so traffic within a node is tried too.
    let try_pair = async |(to, from): (&ProbePod<'_>, &ProbePod<'_>)| {
        let attempt = async || {
            let probed = pods.connect(from, &[PORT, SECOND_PORT].map(|port| tcp(to.address, port))).await?;
            let (allowed, denied) = probed.split_at(1);
            let cause = "the log of the network's agent there should say why";
            ensure!(all_answered(allowed), "a port that the policy allows is closed on {}; {cause}", to.node.name());
            ensure!(!all_answered(denied), "a port that the policy denies is open on {}; {cause}", to.node.name());
            Ok(())
        };
        eventually(PROPAGATION_TIMEOUT, attempt).await
    };
    run_all(pods.all().iter().zip(pods.all().iter().cycle().skip(1)).map(try_pair)).await?;
    Ok("on every node, it closes one port and leaves another open".to_owned())
}
