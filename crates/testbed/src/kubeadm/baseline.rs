//! The yardstick for keelyard's speed. kubeadm gets every fair advantage: unpacked images, parallel joins, and static
//! routes in place of a pod network that would have to start.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_bundle::Bundle;
use keelyard_spec::release::{Part, Release};
use serde_json::json;

use super::{has_cgroup_v2, install, join};
use crate::{Bed, Host, Setup, in_parallel};

const TOKEN: &str = "testbd.0000000000000000";
const CONFIG: &str = "/root/kubeadm.yaml";
const KUBECTL: &str = "kubectl --kubeconfig /etc/kubernetes/admin.conf";
/// The bundle's CoreDNS does not know all of kubeadm's options.
const COREFILE: &str = ".:53 {\n  errors\n  health\n  ready\n  kubernetes cluster.local in-addr.arpa\n  cache 30\n}\n";

/// Each from the moment that the hosts were powered on.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub booted: Duration,
    pub initialised: Duration,
    pub joined: Duration,
    pub nodes_ready: Duration,
    /// On every node. This is where keelyard calls a cluster Ready.
    pub dns_answers: Duration,
}

/// Makes a cluster on a bed of its own, and removes it.
pub fn baseline(bundle: &Bundle, control_plane: usize, workers: usize) -> Result<Timings> {
    ensure!(control_plane > 0, "a cluster needs a control plane");
    let bed = Bed::with(&vec![Setup { containerd: true, ..Setup::default() }; control_plane + workers])?;
    let (first, others, workers) = (&bed[0], &bed[1..control_plane], &bed[control_plane..]);
    in_parallel(&bed, |host| {
        install(host, bundle)?;
        host.write(CONFIG, &config(bundle, first, !others.is_empty()))?;
        rename_images(host, bundle)?;
        host.write("/etc/cni/net.d/10-pods.conflist", &pod_network(host))?;
        host.power_off()
    })?;
    first.write("/root/corefile.json", &json!({"data": {"Corefile": COREFILE}}).to_string())?;
    rustix::fs::sync();

    let start = Instant::now();
    in_parallel(&bed, |host| {
        host.power_on()?;
        let peers = bed.iter().filter(|peer| peer.number() != host.number());
        let routes = peers.map(|peer| format!("ip route add {} via {}\n", pod_range(peer), peer.address()));
        host.run(&routes.collect::<String>()).map(drop)
    })?;
    let booted = start.elapsed();

    first.run(&format!(
        "kubeadm init --config {CONFIG} {}
         {KUBECTL} -n kube-system patch configmap coredns --patch-file /root/corefile.json",
        if others.is_empty() { "" } else { "--upload-certs" }
    ))?;
    let initialised = start.elapsed();

    let as_worker =
        format!("kubeadm join {}:6443 --token {TOKEN} --discovery-token-unsafe-skip-ca-verification", first.address());
    let as_member = format!("{as_worker} --control-plane --certificate-key {}", certificate_key());
    std::thread::scope(|scope| {
        // etcd takes one learner at a time.
        let members = scope.spawn(|| others.iter().try_for_each(|host| join(host, &as_member)));
        in_parallel(workers, |host| join(host, &as_worker))?;
        members.join().map_err(|_| anyhow!("a join panicked"))?
    })?;
    let joined = start.elapsed();

    first.run(&format!("{KUBECTL} wait --for=condition=Ready nodes --all --timeout=180s"))?;
    let nodes_ready = start.elapsed();

    let lookup = "busybox timeout 0.5 busybox nslookup -type=a kubernetes.default.svc.cluster.local 10.96.0.10";
    let wait = format!("timeout 180 sh -c 'until {lookup} 2>&1 | grep -q \" 10.96.0.1$\"; do sleep 0.2; done'");
    in_parallel(&bed, |host| host.run(&wait).map(drop).context("cluster DNS does not answer"))?;
    Ok(Timings { booted, initialised, joined, nodes_ready, dns_answers: start.elapsed() })
}

fn certificate_key() -> String {
    "0".repeat(64)
}

fn config(bundle: &Bundle, first: &Host, is_highly_available: bool) -> String {
    let endpoint = if is_highly_available { format!("{}:6443", first.address()) } else { String::new() };
    let documents = [
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": TOKEN}],
            "certificateKey": certificate_key(),
            "nodeRegistration": {"imagePullPolicy": "Never", "ignorePreflightErrors": ["all"]},
        }),
        json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{}", bundle.version),
            "controlPlaneEndpoint": endpoint,
            "networking": {"podSubnet": "10.244.0.0/16"},
            "etcd": {"local": {"imageTag": Release::new(bundle.source, bundle.version).etcd.to_string()}},
        }),
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": if has_cgroup_v2() { "systemd" } else { "cgroupfs" },
            "failSwapOn": false,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        }),
        json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        }),
    ];
    documents.map(|document| format!("---\n{document}\n")).concat()
}

/// Gives the bundle's images the names that kubeadm expects.
fn rename_images(host: &Host, bundle: &Bundle) -> Result<()> {
    for expected in host.run(&format!("kubeadm config images list --config {CONFIG}"))?.lines() {
        let part = Part::ALL.into_iter().find(|part| expected.contains(&format!("/{}:", part.name())));
        let image = bundle.image(part.with_context(|| format!("the bundle has nothing for {expected}"))?)?;
        host.run(&format!("ctr -n k8s.io images tag {} {expected}", image.reference))?;
    }
    Ok(())
}

fn pod_range(host: &Host) -> String {
    format!("10.244.{}.0/24", host.number())
}

fn pod_network(host: &Host) -> String {
    let addresses = json!({"type": "host-local", "ranges": [[{"subnet": pod_range(host)}]]});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": addresses});
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}).to_string()
}
