//! Pods, Services, kubectl and loaded images.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Cluster, TOOLBOX, WEB_PORT, eventually, eventually_ok, http_get, run};

const TIMEOUT: Duration = Duration::from_secs(5);

/// `creation` is the log of the first `apply`. On a busy machine the controllers may come first, and the result must be
/// the same.
pub fn the_controllers_keep_the_first_pods(cluster: &Cluster, creation: &str) {
    assert!(creation.contains("create the first pods"), "{creation}");
    assert!(!creation.contains("so their controllers create them"), "{creation}");
    let creator = if creation.contains("leaving the first pods") { "the controllers" } else { "keelyard" };
    eprintln!("{creator} created the first pods");
    assert_eq!(cluster.kubectl("get --namespace kube-system replicasets --output name").lines().count(), 1);
    let deletions = "get --namespace kube-system events --field-selector reason=SuccessfulDelete --output name";
    assert_eq!(cluster.kubectl(deletions), "");
    // keelyard leaves the pods to the controllers if this check passes, so it must exist.
    assert_eq!(cluster.kubectl("get --raw /readyz/poststarthook/rbac/bootstrap-roles"), "ok");
}

pub fn pods_services_and_kubectl_work(cluster: &Cluster) {
    let pods = cluster.start_web();
    let field = |pod: &Value, pointer| pod.pointer(pointer).unwrap().as_str().unwrap().to_owned();
    let one = field(&pods[0], "/metadata/name");
    let other = field(&pods[1], "/metadata/name");
    assert_ne!(field(&pods[0], "/spec/nodeName"), field(&pods[1], "/spec/nodeName"));

    let sum =
        cluster.in_pod(&one, &format!("wget -T 20 -qO- {}:8080/large | md5sum", field(&pods[1], "/status/podIP")));
    assert_eq!(sum.ok().out, cluster.in_pod(&other, "md5sum < /tmp/www/large").ok().out);
    assert_eq!(cluster.in_pod(&one, "cat /sys/class/net/eth0/mtu").ok().out.trim(), "1410");
    let by_name =
        eventually_ok("the Service answers", || cluster.in_pod(&one, "wget -T 5 -qO- web.default.svc.cluster.local"));
    assert!(by_name.starts_with("web-"), "{by_name}");
    for node in crate::NODES {
        assert!(
            eventually("the NodePort answers", || http_get((cluster.address(node), WEB_PORT), TIMEOUT))
                .starts_with("web-")
        );
    }
    assert_eq!(cluster.kubectl(&format!("logs {one}")), "serving\n");

    let mut forward =
        cluster.kubectl_command(&format!("port-forward {one} :8080")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
    let first = lines.next().unwrap().unwrap();
    let address: SocketAddr = first.split_whitespace().nth(2).unwrap().parse().unwrap();
    let page = http_get((Ipv4Addr::LOCALHOST, address.port()), TIMEOUT);
    forward.kill().unwrap();
    forward.wait().unwrap();
    assert_eq!(page.unwrap().trim(), one);

    let passed = run(cluster.command("exec workers-1 -- sh -c").arg("cat; exit 7"), "it's $HOME").exits(7);
    assert_eq!(passed.out, "it's $HOME");
}

pub fn a_loaded_image_runs(cluster: &Cluster) {
    let image = "example.invalid/mine:1";
    let export = format!(
        "ctr='/opt/keelyard/bin/ctr -n k8s.io images'; $ctr tag {TOOLBOX} {image} >&2; $ctr export - {image}; $ctr rm {image} >&2"
    );
    let mut command = cluster.command("exec control-1 -- sh -ec");
    let archive = std::fs::File::create(cluster.path("mine.tar")).unwrap();
    assert!(command.arg(export).stdin(Stdio::null()).stdout(archive).stderr(Stdio::null()).status().unwrap().success());
    cluster.keelyard("image load mine.tar").ok();
    cluster.kubectl(&format!("run mine --image {image} --image-pull-policy Never -- sleep 600"));
    cluster.kubectl("wait --for condition=Ready pod/mine --timeout 2m");
}
