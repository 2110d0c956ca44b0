use keelyard_model::{Blueprint, FlowSource, NodeScope};
use keelyard_spec::Protocol;

use crate::support::blueprint;
use crate::{accepted, assert_contains, assert_no_warnings, assert_warns, object, on_host, workload};

const OUTSIDE: &str = "203.0.113.9";
const TIERS: &str = "pools: [{name: control, role: control-plane}, {name: web, count: 2}, {name: db, count: 2}]";

fn service(name: &str, spec: &str) -> String {
    object("v1", "Service", name, &format!("spec: {{selector: {{app: {name}}}, {spec}}}"))
}

fn is_open(blueprint: &Blueprint, from: &str, to: &str, port: u16) -> bool {
    blueprint.reach(from, to, port, Protocol::Tcp).unwrap().open
}

fn reasons(blueprint: &Blueprint, port: &str) -> String {
    blueprint.explain_firewall().into_iter().filter(|row| row.ports == port).map(|row| row.reason).collect()
}

#[test]
fn what_the_api_server_calls_in_the_host_network_is_open_to_the_control_plane_alone() {
    let backend =
        on_host("Deployment", "guard", 9443, "", "") + &service("guard", "ports: [{port: 443, targetPort: 9443}]");
    let reference = "service: {name: guard, namespace: default}";
    let webhooks = format!("webhooks: [{{name: a, clientConfig: {{{reference}}}}}]");
    let conversion = format!("spec: {{conversion: {{webhook: {{clientConfig: {{{reference}}}}}}}}}");
    for (caller, reason) in [
        (object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "m", &webhooks), "webhook m"),
        (
            object("apiregistration.k8s.io/v1", "APIService", "v1.a", &format!("spec: {{{reference}}}")),
            "aggregated API v1.a",
        ),
        (object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "c", &conversion), "conversion webhook"),
    ] {
        let objects = backend.clone() + &caller;
        let blueprint = accepted("", &objects);
        let open = ["control", "workers", OUTSIDE].map(|from| is_open(&blueprint, from, "workers", 9443));
        assert_eq!(open, [true, false, false], "{reason}");
        assert!(!is_open(&blueprint, "control", "control", 9443));
        assert_contains(reasons(&blueprint, "9443"), &["add-on extra", reason]);
        assert_no_warnings("", &objects);
    }
}

#[test]
fn a_service_in_the_host_network_is_open_to_the_cluster_on_its_own_pools() {
    let gauge = |pod| on_host("DaemonSet", "gauge", 9100, "", pod) + &service("gauge", "ports: [{port: 9100}]");
    let on_db = accepted(TIERS, &gauge("nodeSelector: {keelyard.io/pool: db}"));
    assert!(is_open(&on_db, "web", "db", 9100) && is_open(&on_db, "control", "db", 9100));
    assert!(!is_open(&on_db, "db", "web", 9100) && !is_open(&on_db, OUTSIDE, "db", 9100));
    assert_contains(reasons(&on_db, "9100"), &["add-on extra", "Service default/gauge"]);

    let everywhere = accepted(TIERS, &gauge("tolerations: [{operator: Exists}]"));
    assert_eq!(everywhere.addon_flows().iter().map(|flow| &flow.to).collect::<Vec<_>>(), [&NodeScope::All]);
}

#[test]
fn a_named_port_and_its_protocol_are_followed() {
    let ports = "ports: [{name: dns, containerPort: 5353, protocol: UDP}]";
    let objects = workload("DaemonSet", "dns", "", "hostNetwork: true", ports)
        + &service("dns", "ports: [{port: 53, targetPort: dns, protocol: UDP}]");
    let traffic: Vec<_> = accepted("", &objects).addon_flows().iter().map(|flow| flow.traffic()).collect();
    assert_eq!(traffic, ["5353/udp"]);
}

#[test]
fn pods_with_an_address_of_their_own_need_no_flow() {
    let objects =
        workload("Deployment", "web", "", "", "ports: [{containerPort: 80}]") + &service("web", "ports: [{port: 80}]");
    assert_eq!(accepted("", &objects).flows(), blueprint("").flows());
}

#[test]
fn a_service_cannot_open_a_port_of_keelyards_own() {
    let objects = workload("DaemonSet", "agent", "", "hostNetwork: true, tolerations: [{operator: Exists}]", "")
        + &service("agent", "ports: [{port: 2379}, {port: 80, targetPort: 10250}]");
    assert_eq!(accepted("", &objects).flows(), blueprint("").flows());
}

#[test]
fn an_add_on_that_may_read_kubelets_metrics_reaches_them() {
    let reader = |resource| {
        let binding = "roleRef: {name: reader}, subjects: [{kind: ServiceAccount, name: reader, namespace: default}]";
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "reader",
            &format!("rules: [{{resources: [{resource}]}}]"),
        ) + &object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "reader", binding)
    };
    let blueprint = accepted("", &reader("nodes/metrics"));
    assert!(is_open(&blueprint, "workers", "control", 10250) && !is_open(&blueprint, OUTSIDE, "workers", 10250));
    assert!(!is_open(&accepted("", &reader("nodes")), "workers", "control", 10250));
}

#[test]
fn a_node_port_or_load_balancer_opens_nothing_to_the_outside_and_gets_a_warning() {
    let objects = on_host("DaemonSet", "gateway", 8443, "", "")
        + &service("gateway", "type: LoadBalancer, ports: [{port: 8443}]");
    assert!(accepted("", &objects).addon_flows().iter().all(|flow| matches!(flow.from, FlowSource::Nodes(_))));
    assert_warns("", &objects, &["Service gateway", "8443/tcp", "outside the cluster"]);
    assert_no_warnings("firewall: {rules: [{from: 0.0.0.0/0, to: workers, ports: 8443}]}", &objects);
}

#[test]
fn a_host_port_that_the_firewall_closes_gets_a_warning() {
    let web = |more: &str| {
        workload("DaemonSet", "web", "", "", &format!("ports: [{{containerPort: 8080, hostPort: 80, {more}}}]"))
    };
    assert_warns("", &web(""), &["hostPort 80/tcp", "to: workers, protocol: tcp, ports: 80"]);
    assert!(!is_open(&accepted("", &web("")), OUTSIDE, "workers", 80));
    assert_warns("firewall: {allowAllInClusterTraffic: true}", &web(""), &["closes to clients outside"]);
    assert_warns("firewall: {rules: [{from: 0.0.0.0/0, to: control, ports: 80}]}", &web(""), &["hostPort 80/tcp"]);
    assert_no_warnings("firewall: {rules: [{from: 0.0.0.0/0, to: workers, ports: 80-90}]}", &web(""));
    assert_no_warnings("firewall: {enabled: false}", &web(""));
    assert_no_warnings("", &web("hostIP: 127.0.0.1"));
}

#[test]
fn a_closed_port_in_the_host_network_gets_a_warning_unless_it_is_for_probes() {
    let speaker = |container| workload("DaemonSet", "speaker", "", "hostNetwork: true", container);
    let gossip = speaker("ports: [{containerPort: 7946}]");
    assert_warns("", &gossip, &["host-network port 7946/tcp", "other nodes"]);
    assert_no_warnings("firewall: {allowAllInClusterTraffic: true}", &gossip);
    assert_no_warnings(
        "",
        &speaker("ports: [{name: health, containerPort: 81}], livenessProbe: {httpGet: {port: health}}"),
    );
}

#[test]
fn stored_flows_give_a_blueprint_without_objects_the_same_firewall() {
    let objects = on_host("DaemonSet", "gauge", 9100, "", "nodeSelector: {keelyard.io/pool: db}")
        + &service("gauge", "ports: [{port: 9100}]");
    let applied = accepted(TIERS, &objects);
    let stored: Vec<_> = serde_json::from_value(crate::to_json(applied.addon_flows())).unwrap();
    assert_eq!(blueprint(TIERS).with_addon_flows(&stored).flows(), applied.flows());
    assert_eq!(blueprint("").with_addon_flows(&stored).flows(), blueprint("").flows());
}
