//! Add-ons: their rollout, drift and pruning.

use serde_json::{Value, json};

use crate::charts::Charts;
use crate::harness::{Cluster, NO_UPLINK, TOOLBOX, pools};

fn on_the_host_network(port: u16, image: &str) -> Value {
    let labels = json!({"app": "hook"});
    let pod = json!({
        "hostNetwork": true,
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{
            "name": "hook", "image": image, "imagePullPolicy": "Never",
            "command": ["httpd", "-f", "-p", port.to_string()],
            "ports": [{"containerPort": port}], "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
        }],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "hook", "namespace": "default"}, "spec": spec})
}

/// A webhook that fails closed, and at whose address nothing listens.
fn dead_webhook() -> Value {
    let rule = json!({"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps", "secrets", "deployments"]});
    let webhook = json!({
        "name": "dead.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"url": "https://127.0.0.1:1/"}, "rules": [rule],
    });
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"}, "webhooks": [webhook],
    })
}

#[test]
#[ignore = "needs root"]
fn addons_roll_out_run_their_hooks_show_drift_and_are_pruned() {
    let base = NO_UPLINK.to_owned() + &pools(1, 1);
    let mut cluster = Cluster::new("addons", &base);
    let mut charts = Charts::publish(&mut cluster);
    let write_spec =
        |others: &str| cluster.write_spec(&format!("{base}addons: [{{name: mine, manifest: mine.yaml}}, {others}]"));
    write_spec(&charts.addons("1.0.0"));
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "default"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    });
    let write =
        |port, image| cluster.write("mine.yaml", &format!("{}\n---\n{claim}", on_the_host_network(port, image)));
    let listens = |port: u16| {
        cluster.try_on("control-1", &format!("grep -q ':{port:04X} [0:]* 0A' /proc/net/tcp /proc/net/tcp6")).code
            == Some(0)
    };
    write(9808, TOOLBOX);
    cluster.apply();
    assert!(listens(9808));
    charts.assert_installed(&cluster);
    charts.upgrade(&cluster, write_spec);

    write(9809, TOOLBOX);
    cluster.keelyard("plan").ok().says("9809");
    cluster.apply();
    assert!(listens(9809) && !listens(9808));
    write(10257, TOOLBOX);
    cluster.keelyard("apply --yes").exits(2).says("controller-manager");

    write(9809, TOOLBOX);
    cluster.kubectl("set image deployment/hook hook=example.invalid/other:1");
    let plan = cluster.plan();
    assert!(plan.len() == 1 && plan[0]["name"] == "default/hook" && plan[0]["action"] == "update", "{plan:?}");
    write(9809, "example.invalid/missing:1");
    cluster.keelyard("apply --yes --timeout 15s").exits(1).says("default/hook-").says("ErrImageNeverPull");
    cluster.keelyard("status").says("ErrImageNeverPull");

    cluster
        .write("mine.yaml", &format!("{}\n---\n{claim}\n---\n{}", on_the_host_network(9809, TOOLBOX), dead_webhook()));
    cluster.apply();
    crate::harness::eventually("the webhook blocks writes", || {
        let output = cluster.try_kubectl("create configmap probe --dry-run=server");
        if output.err.contains("failed calling webhook") { Ok(()) } else { Err(output.out) }
    });

    // The webhook guards the Secret that lists its add-on's objects, so it must go before anything else is written.
    cluster.change_to(&base).says("PersistentVolumeClaim default/data");
    cluster.kubectl("create configmap probe");
    cluster.try_kubectl("get deployment/hook").exits(1);
    cluster.kubectl("get pvc/data");
    charts.assert_removed(&cluster);
}
