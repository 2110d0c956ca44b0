use keelyard_model::ClusterFacts;
use keelyard_spec::Protocol;

use crate::support::blueprint;

const HOSTS: &str = "pools: [{name: control, role: control-plane, hosts: 192.0.2.11}, {name: web, hosts: 192.0.2.12}]
firewall: {enabled: true, apiAccess: 198.51.100.0/24}\n";
const SHARED: &str = "provider: {hosts: {apiVIP: 192.0.2.10}}\nnetwork: {loadBalancer: {addresses: 192.0.2.64/28}}";

#[test]
fn heartbeats_are_open_only_between_the_nodes_that_share_an_address() {
    let on = blueprint(&format!("{HOSTS}{SHARED}"));
    let off = blueprint(&format!("{HOSTS}provider: hosts"));
    for (from, to, port, is_open) in [
        ("web", "control", 6450, true),
        ("198.51.100.7", "web", 6450, false),
        ("control", "control", 6451, true),
        ("web", "control", 6451, false),
    ] {
        assert_eq!(on.reach(from, to, port, Protocol::Udp).unwrap().open, is_open, "{from} to {to} on {port}");
        assert!(!off.reach(from, to, port, Protocol::Udp).unwrap().open);
    }
    assert_eq!(off.explain_load_balancers(None), None);
}

#[test]
fn explain_knows_the_shared_addresses() {
    let blueprint = blueprint(&format!("{HOSTS}{SHARED}"));
    let reach = |from, to, port| blueprint.reach(from, to, port, Protocol::Tcp);
    assert!(reach("198.51.100.7", "192.0.2.10", 6443).unwrap().open);
    assert!(!reach("203.0.113.9", "192.0.2.10", 6443).unwrap().open);
    assert!(reach("203.0.113.9", "192.0.2.70", 80).unwrap().why.contains("the ports of the Service"));
    assert!(reach("203.0.113.9", "192.0.2.80", 80).is_err());
    assert!(blueprint.explain_load_balancers(None).unwrap().contains("192.0.2.64-192.0.2.79"));
}

#[test]
fn the_agent_gets_the_last_quarter_of_the_range_that_was_picked_with_any_pod_network() {
    for cni in ["builtin", "flannel", "none"] {
        let blueprint = blueprint(&format!("nodeAgent: daemonSet\nnetwork: {{cni: {cni}}}"));
        let facts = ClusterFacts { node_range: "10.200.7.0/24".parse().ok(), ..ClusterFacts::default() };
        let objects = blueprint.addons(&facts).into_iter().flat_map(|addon| addon.objects);
        let flag = "--load-balancer-addresses=10.200.7.192-10.200.7.254";
        assert_eq!(objects.filter(|object| object.value.to_string().contains(flag)).count(), 1, "{cni}");
    }
}
