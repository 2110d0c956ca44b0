//! Changes to a running cluster disrupt no more than they must, and a change that fails is rolled back.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Cluster, NO_UPLINK, TOOLBOX};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];
/// Kubernetes 1.34 removes its ValidatingAdmissionPolicy.
const REMOVED_API: &str = "admissionregistration.k8s.io/v1beta1";

fn disrupted_nodes(cluster: &Cluster) -> BTreeSet<String> {
    let plan = cluster.plan();
    assert!(!plan.is_empty());
    plan.iter()
        .flat_map(|change| change["disruptedNodes"].as_array().unwrap())
        .map(|node| node.as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs root"]
fn settings_converge_with_the_least_disruption_and_bad_ones_stop_the_roll() {
    let spec = |kubernetes: &str, workers: &str| {
        format!(
            "{NO_UPLINK}kubernetes: {{{kubernetes}}}\npools: [{{name: control, role: control-plane}}, {{name: workers, {workers}}}]"
        )
    };
    let cluster = Cluster::up("settings", &spec("", "labels: {old: x}, taints: ['old:PreferNoSchedule']"));
    cluster.kubectl("label node workers-1 theirs=1");
    let before = cluster.running(&NODES);

    cluster.write_spec(&spec("apiSANs: [api.example.org]", "labels: {tier: web}"));
    assert_eq!(disrupted_nodes(&cluster), BTreeSet::new());
    cluster.apply();
    assert_eq!(cluster.running(&NODES), before);
    let node = cluster.get("node workers-1");
    let labels = &node["metadata"]["labels"];
    assert_eq!(
        json!([labels["tier"], labels["theirs"], labels["old"], node["spec"]["taints"]]),
        json!(["web", "1", null, null])
    );
    crate::harness::eventually_ok("the new name is served", || {
        cluster.try_kubectl("--tls-server-name api.example.org get nodes")
    });

    let workers = cluster.running(&NODES[1..]);
    cluster.write_spec(&spec("extraArgs: {scheduler: {v: 2}}", ""));
    assert_eq!(disrupted_nodes(&cluster), BTreeSet::from(["control-1".to_owned()]));
    cluster.apply();
    cluster.write_spec(&spec("extraArgs: {apiServer: {no-such-flag: 1}}", ""));
    cluster.keelyard("apply --yes").exits(2).says("has no flag `no-such-flag`");
    // `check` knows the types of flags but not their ranges, so a negative count shows only when the program starts.
    cluster.write_spec(&spec("extraArgs: {apiServer: {max-requests-inflight: -1}}", ""));
    // The timeout is the default's five minutes, so it is the crash loop that ends the wait.
    let failed = cluster.keelyard("apply --yes").exits(1).says("keeps exiting");
    failed.says("max-requests-inflight can not be negative").says("rolled back to its previous manifests");
    cluster.kubectl("get nodes");
    cluster.keelyard("status").says("the last `apply` did not finish");

    cluster.write_spec(&spec("extraArgs: {scheduler: {v: 2}, kubelet: {event-burst: -1}}", ""));
    cluster
        .keelyard("plan")
        .ok()
        .says("--event-burst: (none) -> \"-1\"")
        .says("Restarted: control-1, workers-1, workers-2");
    let failed = cluster.keelyard("apply --yes").exits(1).says("(--event-burst) -1 must not be a negative number");
    failed.says("previous settings, and is healthy").says("the roll stops here");
    assert_eq!(cluster.running(&NODES[1..]), workers);
    cluster.change_to(&spec("extraArgs: {scheduler: {v: 2}, kubelet: {max-pods: 50}}", ""));
    cluster.assert_ready(&NODES);

    cluster.write_spec(&format!("{NO_UPLINK}network: {{podCIDR: 10.1.0.0/16}}"));
    cluster.keelyard("apply --yes").exits(2).says("cannot change");
}

#[test]
#[ignore = "needs root"]
fn a_failed_upgrade_can_be_taken_back_and_lost_etcd_data_is_never_an_empty_cluster() {
    let spec = |version: &str, scheduler: &str| {
        format!(
            "{NO_UPLINK}pools: [{{name: all, role: control-plane}}]
kubernetes:
  version: {version}
  clusterDomain: corp.example
  featureGates: {{ImageVolume: true}}
  extraArgs:
    apiServer: {{runtime-config: {REMOVED_API}=true, enable-admission-plugins: DenyServiceExternalIPs}}
    scheduler: {{{scheduler}}}
"
        )
    };
    let cluster = Cluster::up("back", &spec("1.33.4", ""));
    the_domain_the_gates_and_both_admission_plugins_are_in_effect(&cluster);

    cluster.write_spec(&spec("1.34.3", "feature-gates: PDBUnhealthyPodEvictionPolicy=true"));
    cluster.keelyard("plan").exits(2).says("removed it");
    cluster.write_spec(&spec("1.34.3", ""));
    cluster.kubectl(&format!("get --raw /apis/{REMOVED_API}/validatingadmissionpolicies"));
    cluster.keelyard("plan").ok().says(&format!("no longer serves validatingadmissionpolicies in {REMOVED_API}"));

    cluster.kubectl("create configmap precious");
    cluster.write_spec(&spec("1.34.3", "leader-elect-retry-period: -1s"));
    cluster.keelyard("apply --yes --skip-phases control-plane").exits(2).says("during an upgrade");
    let failed = cluster.keelyard("apply --yes").exits(1).says("rolled back to its previous manifests");
    cluster.change_to(&spec("1.33.4", ""));
    cluster.try_kubectl("get --raw /version").ok().says("v1.33.4");

    cluster.on(
        "all-1",
        "rm -rf /var/lib/etcd/*; for process in /proc/[0-9]*; do
        if [ \"$(cat $process/comm 2>&1)\" = etcd ]; then kill -9 ${process#/proc/}; fi; done",
    );
    crate::harness::eventually_ok("etcd has tried to start", || {
        cluster.try_on("all-1", "grep -r 'with-the-data.crt: no such' /var/log/pods")
    });
    cluster.keelyard("apply --yes").exits(1).says("keelyard restore");
    let backup = failed.err.split_whitespace().find_map(|word| word.strip_prefix("/var/backups/keelyard/")).unwrap();
    let backup = crate::harness::data_directory().join("backups").join(&cluster.name).join(backup);
    cluster.keelyard(&format!("restore --yes {}", backup.display())).ok();
    cluster.kubectl("get configmap precious");
}

fn the_domain_the_gates_and_both_admission_plugins_are_in_effect(cluster: &Cluster) {
    let name = "kubernetes.default.svc.corp.example";
    cluster
        .try_kubectl(&format!("--tls-server-name {name} get --raw /.well-known/openid-configuration"))
        .ok()
        .says(name);
    cluster.kubectl(&format!("run client --image {TOOLBOX} -- sleep 600"));
    cluster.kubectl("wait --for condition=Ready pod/client --timeout 1m");
    cluster.in_pod("client", "cat /etc/resolv.conf").ok().says("search default.svc.corp.example");
    cluster.in_pod("client", &format!("nslookup -type=a {name}")).ok().says("10.96.0.1");

    let of_api_server = cluster.kubectl("get --raw /metrics");
    let of_kubelet = cluster.kubectl("get --raw /api/v1/nodes/all-1/proxy/metrics");
    let of_kube_proxy = cluster.on("all-1", "curl --silent http://127.0.0.1:10249/metrics");
    for metrics in [&of_api_server, &of_kubelet, &of_kube_proxy] {
        assert!(metrics.contains(r#"kubernetes_feature_enabled{name="ImageVolume",stage="BETA"} 1"#));
    }
    for plugin in ["NodeRestriction", "DenyServiceExternalIPs"] {
        assert!(of_api_server.contains(&format!(r#"admission_duration_seconds_count{{name="{plugin}""#)), "{plugin}");
    }
}
