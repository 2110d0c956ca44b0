//! A cluster that stock kubeadm creates. Its pod network is a bridge on each host, with static routes between them.

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_bundle::Bundle;
use keelyard_spec::release::{CoreImage, Release};
use serde_json::{Value, json};

use super::{has_cgroup_v2, install, join};
use crate::{Host, in_parallel};

const TOKEN: &str = "testbd.0000000000000000";
const CONFIG: &str = "/root/kubeadm.yaml";
const KUBECTL: &str = "kubectl --kubeconfig /etc/kubernetes/admin.conf";
/// The bundle's CoreDNS does not know all of kubeadm's options.
const COREFILE: &str = ".:53 {\n  errors\n  health\n  ready\n  kubernetes cluster.local in-addr.arpa\n  cache 30\n}\n";

pub struct Cluster<'a> {
    /// The hosts, with the control plane first.
    hosts: &'a [Host],
    bundle: &'a Bundle,
    control_plane: usize,
    /// The documents of kubeadm's configuration.
    config: Vec<Value>,
}

impl<'a> Cluster<'a> {
    /// Changes no host yet. Each host needs its own containerd.
    pub fn new(hosts: &'a [Host], bundle: &'a Bundle, control_plane: usize) -> Result<Self> {
        ensure!((1..=hosts.len()).contains(&control_plane), "a cluster needs a control plane");
        Ok(Self { hosts, bundle, control_plane, config: stock_config(bundle, &hosts[0], control_plane > 1) })
    }

    /// Sets a field in the configuration's document of this kind, such as `ClusterConfiguration`.
    pub fn with(mut self, kind: &str, field: &str, value: Value) -> Self {
        for document in self.config.iter_mut().filter(|document| document["kind"] == kind) {
            document[field] = value.clone();
        }
        self
    }

    /// Returns once every node is Ready.
    pub fn create(&self) -> Result<()> {
        self.install()?;
        in_parallel(self.hosts, |host| self.add_routes(host))?;
        self.init()?;
        self.join_the_others()?;
        self.await_nodes()
    }

    pub(super) fn install(&self) -> Result<()> {
        let config: String = self.config.iter().map(|document| format!("---\n{document}\n")).collect();
        in_parallel(self.hosts, |host| {
            install(host, self.bundle)?;
            host.write(CONFIG, &config)?;
            rename_images(host, self.bundle)?;
            host.write("/etc/cni/net.d/10-pods.conflist", &pod_network(host))
        })?;
        self.hosts[0].write("/root/corefile.json", &json!({"data": {"Corefile": COREFILE}}).to_string())
    }

    /// Adds routes to the other hosts' pods. They last until the host is powered off.
    pub(super) fn add_routes(&self, host: &Host) -> Result<()> {
        let peers = self.hosts.iter().filter(|peer| peer.number() != host.number());
        let routes = peers.map(|peer| format!("ip route add {} via {}\n", pod_range(peer), peer.address()));
        host.run(&routes.collect::<String>()).map(drop)
    }

    pub(super) fn init(&self) -> Result<()> {
        let script = format!(
            "kubeadm init --config {CONFIG} {}
             {KUBECTL} -n kube-system patch configmap coredns --patch-file /root/corefile.json",
            if self.control_plane > 1 { "--upload-certs" } else { "" }
        );
        self.hosts[0].run(&script).map(drop)
    }

    pub(super) fn join_the_others(&self) -> Result<()> {
        let (members, workers) = self.hosts[1..].split_at(self.control_plane - 1);
        let server = self.hosts[0].address();
        let as_worker =
            format!("kubeadm join {server}:6443 --token {TOKEN} --discovery-token-unsafe-skip-ca-verification");
        let as_member = format!("{as_worker} --control-plane --certificate-key {}", certificate_key());
        std::thread::scope(|scope| {
            // The control-plane nodes join in turn, because etcd accepts one learner at a time.
            let members = scope.spawn(|| members.iter().try_for_each(|host| join(host, &as_member)));
            in_parallel(workers, |host| join(host, &as_worker))?;
            members.join().map_err(|_| anyhow!("a join panicked"))?
        })
    }

    pub(super) fn await_nodes(&self) -> Result<()> {
        self.hosts[0].run(&format!("{KUBECTL} wait --for=condition=Ready nodes --all --timeout=180s")).map(drop)
    }
}

fn certificate_key() -> String {
    "0".repeat(64)
}

fn stock_config(bundle: &Bundle, first: &Host, is_highly_available: bool) -> Vec<Value> {
    let endpoint = if is_highly_available { format!("{}:6443", first.address()) } else { String::new() };
    vec![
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
    ]
}

/// Gives the bundle's images the names that kubeadm expects.
fn rename_images(host: &Host, bundle: &Bundle) -> Result<()> {
    for expected in host.run(&format!("kubeadm config images list --config {CONFIG}"))?.lines() {
        let part = CoreImage::ALL.into_iter().find(|part| expected.contains(&format!("/{}:", part.name())));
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
