//! Kubernetes' metadata concealment check, as a Job.

use std::sync::atomic::{AtomicUsize, Ordering};

use keelyard_testbed::cloud::METADATA;
use keelyard_testbed::gce::concealment_check::{allowed, refused};
use serde_json::{Value, json};

use crate::harness::{Cluster, TOOLBOX, eventually};

/// Defines `ask STATUS HOST TARGET HEADER`. It uses nc, because wget would normalize the target.
const ASK: &str = r#"failed=0
ask() {
    request="GET $3 HTTP/1.0\r\nHost: $2\r\n$4\r\n\r\n"
    answer=$(nc -w 10 "$2" 80 -e sh -c 'printf %b "$0"; cat >&3' "$request" 3>&1 2>&1)
    status=$(echo "$answer" | head -n 1 | cut -d ' ' -f 2)
    case $status:$answer in "$1":*kube-env*) status=kube-env ;; esac
    [ "$status" = "$1" ] || { echo "$3 gave $status"; failed=1; }
}
"#;

/// Runs the script as a Job on the node. If it fails, the error is its log.
fn run_job(cluster: &Cluster, node: &str, script: &str) -> Result<(), String> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("check-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let container = json!({"name": "check", "image": TOOLBOX, "command": ["sh", "-c", script.replace('$', "$$")]});
    let pod = json!({"nodeName": node, "restartPolicy": "Never", "containers": [container]});
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    cluster.create(&[json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})]);
    let status = eventually("the Job has ended", || {
        let status: Value = cluster.get(&format!("job {name}"))["status"].take();
        if status["succeeded"] == 1 || status["failed"] == 1 { Ok(status) } else { Err(status.to_string()) }
    });
    if status["succeeded"] == 1 { Ok(()) } else { Err(cluster.kubectl(&format!("logs job/{name}"))) }
}

pub fn check(cluster: &Cluster, node: &str) -> Result<(), String> {
    let name = "metadata.google.internal".to_owned();
    let address = METADATA.to_string();
    let flavor = "Metadata-Flavor: Google";
    let forwarded = "X-Forwarded-For: 192.0.2.1";
    let open = allowed().into_iter().map(|target| (&name, target)).chain([(&address, "/".to_owned())]);
    let asks = open.flat_map(|(host, target)| [(200, host, target.clone(), flavor), (403, host, target, forwarded)]);
    let asks = asks.chain(refused().into_iter().map(|target| (403, &name, target, flavor)));
    let lines = String::from_iter(
        asks.map(|(status, host, target, header)| format!("ask {status} {host} '{target}' '{header}'\n")),
    );
    run_job(cluster, node, &format!("{ASK}{lines}exit $failed"))
}

pub fn fails_closed(cluster: &Cluster, node: &str) {
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"stopped": "true"}}}}});
    cluster.kubectl(&format!("patch daemonset metadata-proxy --namespace kube-system --patch {nowhere}"));
    eventually("the proxies have stopped", || match cluster.kubectl("get pods -A -l k8s-app=metadata-proxy -o name") {
        pods if pods.is_empty() => Ok(()),
        pods => Err(pods),
    });
    let output = check(cluster, node).unwrap_err();
    assert!(output.lines().count() > allowed().len() + refused().len() && !output.contains(" gave 200"), "{output}");
    assert_eq!(run_job(cluster, node, &format!("nslookup -type=a metadata.google.internal. {METADATA}")), Ok(()));
}
