use serde_json::json;

use crate::support::blueprint;
use crate::{AWS, accepted, assert_contains, assert_refused, check, on_host, to_json, workload};

const TIERS: &str = "pools:
  - {name: control, role: control-plane, count: 1}
  - {name: web, count: 1, labels: {tier: web, size: '4'}}
  - {name: db, count: 2, labels: {tier: db, size: '16'}}
  - {name: gpu, count: 1, taints: ['gpu=yes:NoSchedule']}";

fn daemon(name: &str, port: u16, pod: &str) -> String {
    on_host("DaemonSet", name, port, "", pod)
}

fn with_ports(name: &str, ports: &str) -> String {
    workload("DaemonSet", name, "", "", &format!("ports: [{ports}]"))
}

fn affinity(terms: &str) -> String {
    format!(
        "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
    )
}

fn pools_of(pod: &str) -> Vec<String> {
    let rows = accepted(TIERS, &daemon("one", 9808, pod)).explain_ports();
    rows.into_iter().filter(|row| row.port == 9808).map(|row| row.pool).collect()
}

#[test]
fn two_daemons_on_one_port_are_both_named_with_their_lines() {
    let objects = daemon("files-driver", 9808, "") + &daemon("disks-driver", 9808, "");
    assert_refused(check("", &objects), &["9808", "files-driver", "disks-driver", "pool workers", "nodeSelector"]);
    assert_contains(check("", &objects).unwrap_err(), &["extra.yaml:12", " 4 | metadata"]);
}

#[test]
fn one_port_on_separate_pools_is_listed_for_each() {
    let objects = daemon("files-driver", 9808, "nodeSelector: {tier: web}")
        + &daemon("disks-driver", 9808, "nodeSelector: {tier: db}");
    let rows: Vec<_> = accepted(TIERS, &objects).explain_ports().into_iter().filter(|row| row.port == 9808).collect();
    assert_eq!(rows.len(), 2);
    let expected = json!({
        "pool": "web", "port": 9808, "protocol": "tcp", "owner": "DaemonSet default/files-driver (add-on extra)",
        "address": "0.0.0.0", "purpose": "host-network port of container main",
    });
    assert_eq!(to_json(&rows[0]), expected);
    assert_contains(&rows[1].owner, &["disks-driver"]);
}

#[test]
fn a_daemon_on_the_kubelets_port_is_refused() {
    assert_refused(check("", &daemon("exporter", 10250, "")), &["10250", "kubelet", "exporter"]);
}

#[test]
fn more_replicas_than_nodes_are_refused() {
    let gateway = |replicas| {
        on_host("Deployment", "gateway", 8443, &format!("replicas: {replicas}, strategy: {{type: Recreate}}"), "")
    };
    assert_refused(check("", &gateway(3)), &["gateway", "8443", "(3)", "(2)"]);
    accepted("", &gateway(2));
    assert_refused(check("", &on_host("StatefulSet", "db", 5432, "replicas: 3", "")), &["db", "5432"]);
}

#[test]
fn a_rollout_is_refused_only_when_its_surge_pod_has_nowhere_to_go() {
    let gateway = |spec: &str| check("", &on_host("Deployment", "gateway", 8443, spec, ""));
    assert_refused(gateway("replicas: 2"), &["gateway", "8443", "maxSurge: 0"]);
    gateway("replicas: 1").unwrap();
    gateway("replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 1}}").unwrap();
    gateway("replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 50%}}").unwrap();
    gateway("replicas: 2, strategy: {rollingUpdate: {maxSurge: 0}}").unwrap();
    let surging = on_host("DaemonSet", "agent", 8443, "updateStrategy: {rollingUpdate: {maxSurge: 10%}}", "");
    assert_refused(check("", &surging), &["agent", "surge"]);
}

#[test]
fn protocol_and_address_keep_claims_apart() {
    let pair = |one: &str, other: &str| {
        let [one, other] = [one, other].map(|more| format!("{{containerPort: 53, hostPort: 5353, {more}}}"));
        check("", &(with_ports("one", &one) + &with_ports("other", &other)))
    };
    pair("protocol: UDP", "").unwrap();
    pair("hostIP: 127.0.0.1", "hostIP: 127.0.0.2").unwrap();
    assert_refused(pair("hostIP: 127.0.0.1", ""), &["5353/tcp"]);
    assert_refused(pair("hostIP: 127.0.0.1", "hostIP: '::'"), &["5353/tcp"]);
    accepted("", &with_ports("beside-kubelet", "{containerPort: 1, hostPort: 10248, hostIP: 169.254.20.10}"));
}

#[test]
fn ports_in_the_pod_network_are_no_claims() {
    let probed = "ports: [{containerPort: 10250}], livenessProbe: {tcpSocket: {port: 10248}}";
    let blueprint = accepted("", &workload("Deployment", "web", "replicas: 50", "", probed));
    assert!(blueprint.claims().iter().all(|claim| !claim.owner.contains("web")));
}

#[test]
fn a_probe_in_the_host_network_shows_a_port() {
    let probing = |probe: &str| check("", &workload("DaemonSet", "agent", "", "hostNetwork: true", probe));
    assert_refused(probing("livenessProbe: {httpGet: {port: 10256}}"), &["10256", "kube-proxy", "agent"]);
    assert_refused(probing("startupProbe: {tcpSocket: {port: 6444, host: localhost}}"), &["api-proxy"]);
    assert_refused(probing("readinessProbe: {grpc: {port: 10249}}"), &["kube-proxy"]);
    probing("livenessProbe: {httpGet: {port: 10256, host: example.com}}").unwrap();
    probing(
        "ports: [{name: a, containerPort: 81}], livenessProbe: {httpGet: {port: a}}, startupProbe: {grpc: {port: 81}}",
    )
    .unwrap();

    let undeclared = workload("Deployment", "shy", "", "hostNetwork: true", "livenessProbe: {grpc: {port: 81}}");
    assert_contains(accepted("", &undeclared).warnings(), &["shy", "declares no port"]);
}

#[test]
fn the_node_port_range_is_taken_wherever_it_is() {
    assert_refused(check("", &daemon("agent", 30080, "")), &["30080", "NodePort range 30000-32767"]);
    accepted("", &with_ports("agent", "{containerPort: 1, hostPort: 30080, hostIP: 127.0.0.1}"));
    let moved = |range| format!("kubernetes: {{extraArgs: {{apiServer: {{service-node-port-range: {range}}}}}}}");
    accepted(&moved("20000-22000"), &daemon("agent", 30080, ""));
    assert_refused(check(&moved("20000-22000"), &daemon("agent", 21000, "")), &["20000-22000"]);
    assert_refused(check(&moved("6000-6443"), ""), &["6443", "kube-apiserver"]);
    assert_refused(check(&moved("many"), ""), &["not a range"]);
}

#[test]
fn services_cannot_share_a_node_port() {
    let service = |name, port| {
        format!(
            "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{ports: [{{nodePort: {port}}}]}}}}\n"
        )
    };
    assert_refused(check("", &(service("one", 30080) + &service("other", 30080))), &["30080", "one", "other"]);
    assert_refused(check("", &service("one", 80)), &["outside 30000-32767"]);
}

#[test]
fn placement_follows_selectors_affinity_and_taints() {
    let expression = |text| affinity(&format!("{{matchExpressions: [{text}]}}"));
    assert_eq!(pools_of(""), ["web", "db"]);
    assert_eq!(pools_of("tolerations: [{operator: Exists}]"), ["control", "web", "db", "gpu"]);
    assert_eq!(pools_of("tolerations: [{key: gpu, value: 'yes'}]"), ["web", "db", "gpu"]);
    assert_eq!(
        pools_of("tolerations: [{key: gpu, value: 'no'}, {operator: Exists, effect: NoExecute}]"),
        ["web", "db"]
    );
    assert_eq!(pools_of("nodeSelector: {keelyard.io/pool: db, kubernetes.io/arch: amd64}"), ["db"]);
    assert_eq!(pools_of(&expression("{key: tier, operator: NotIn, values: [db]}")), ["web"]);
    assert_eq!(pools_of(&expression("{key: size, operator: Gt, values: ['8']}")), ["db"]);
    assert_eq!(pools_of(&affinity("{}, {matchFields: [{key: metadata.name, operator: In, values: [db-2]}]}")), ["db"]);
    assert_eq!(pools_of("nodeName: control-1"), ["control"]);
}

#[test]
fn a_daemon_that_fits_no_node_gets_a_warning() {
    assert_contains(accepted("", &daemon("agent", 10250, "nodeSelector: {gpu: found}")).warnings(), &["fits no node"]);
}

#[test]
fn the_control_plane_is_shared_only_when_there_is_no_worker() {
    accepted("", &daemon("agent", 2379, ""));
    assert_refused(check("pools: [{name: solo, role: control-plane}]", &daemon("agent", 2379, "")), &["etcd"]);
}

#[test]
fn single_nodes_of_one_pool_are_told_apart() {
    let pinned = |name, node| daemon(name, 9808, &format!("nodeSelector: {{kubernetes.io/hostname: {node}}}"));
    accepted(TIERS, &(pinned("one", "db-1") + &pinned("other", "db-2")));
    assert_refused(check(TIERS, &(pinned("one", "db-2") + &pinned("other", "db-2"))), &["pool db"]);
}

#[test]
fn anti_affinity_keeps_deployments_apart() {
    let deployment = |name, pod| on_host("Deployment", name, 8443, "strategy: {type: Recreate}", pod);
    let avoids_other = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                       [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: other}}}]}}";
    accepted("", &(deployment("one", avoids_other) + &deployment("other", "")));
    assert_refused(check("", &(deployment("one", avoids_other) + &deployment("third", ""))), &["one", "third"]);
    assert_refused(check("", &(deployment("one", avoids_other) + &daemon("other", 8443, ""))), &["one", "other"]);
}

#[test]
fn every_kind_of_workload_is_read_and_no_look_alike() {
    let pod =
        "{hostNetwork: true, containers: [{name: a}], initContainers: [{name: b, ports: [{containerPort: 10250}]}]}";
    let object =
        |api, kind, spec: &str| format!("{{apiVersion: {api}, kind: {kind}, metadata: {{name: it}}, spec: {spec}}}");
    let template = format!("{{template: {{spec: {pod}}}}}");
    for text in [
        object("v1", "Pod", pod),
        object("v1", "ReplicationController", &template),
        object("apps/v1", "ReplicaSet", &template),
        object("batch/v1", "Job", &template),
        object("batch/v1", "CronJob", &format!("{{jobTemplate: {{spec: {template}}}}}")),
        format!("{{apiVersion: v1, kind: List, items: [{}]}}", object("v1", "Pod", pod)),
    ] {
        assert_refused(check("", &text), &["kubelet", "default/it"]);
    }
    accepted("", &object("example.com/v1", "Job", &template));
    accepted("", &on_host("Deployment", "idle", 10250, "replicas: 0", ""));
}

#[test]
fn the_ledger_follows_the_cni_and_the_provider() {
    assert_refused(check("network: {cni: calico}", &daemon("agent", 5473, "")), &["calico-typha"]);
    assert_refused(check("network: {cni: cilium}", &daemon("agent", 4240, "")), &["cilium"]);
    accepted("", &daemon("agent", 22, ""));
    assert_refused(check(AWS, &daemon("agent", 22, "")), &["sshd"]);
}

#[test]
fn a_default_worker_has_upstreams_ports() {
    let rows = blueprint("").explain_ports().into_iter().filter(|row| row.pool == "workers");
    let ports: Vec<_> = rows.map(|row| format!("{}/{}", row.port, row.protocol)).collect();
    let expected = "6444/tcp 6446/tcp 6450/udp 8472/udp 10248/tcp 10249/tcp 10250/tcp 10256/tcp 30000/tcp 30000/udp";
    assert_eq!(ports.join(" "), expected);
}

#[test]
fn many_claims_on_one_port_give_one_error_each() {
    let objects: String = (0..200).map(|index| daemon(&format!("agent-{index}"), 9808, "")).collect();
    assert_eq!(check("", &objects).unwrap_err().errors().count(), 199);
}
